"""This package holds the command ``fidelity``, with one module for each group of its checks."""
