"""This package holds the command ``simulate``, and writes the episodes that it plays."""
