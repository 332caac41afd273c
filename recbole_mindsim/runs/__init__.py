"""Trains a model, keeps it in a run folder, and gives scores and recommendations from it."""
