"""This package holds the command ``benchmark``, which compares models on one split, and its report."""
