"""Fits a simulator, given a trained user model and its log."""
