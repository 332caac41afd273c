"""The click log, where it comes from, and its splits."""
