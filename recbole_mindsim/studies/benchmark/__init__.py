"""The command ``benchmark``."""
