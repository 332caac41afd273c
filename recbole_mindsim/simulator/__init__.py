"""Readers and news: user models, the fitting of responses, episodes and their compiled step."""
