"""Fitting a model, and its run folder."""
