"""Titles to vectors, and their cache."""
