"""Metrics within an impression, and their intervals."""
