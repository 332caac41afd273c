"""Simulated users in a log."""
