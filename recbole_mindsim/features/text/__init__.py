"""This package turns titles into vectors, and caches them."""
