"""The checks of the fidelity report."""
