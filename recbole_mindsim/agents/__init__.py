"""Policies, their rollouts, and the files that record them."""
