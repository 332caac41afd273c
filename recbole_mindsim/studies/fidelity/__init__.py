"""The command ``fidelity``, and a file for each group of its checks."""
