"""The click engine, the environments, their wrappers and policies."""
