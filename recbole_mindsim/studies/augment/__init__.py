"""Simulated users in a small log: ``augment`` and ``add_users``."""
