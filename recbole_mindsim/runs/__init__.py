"""The run folder: save and load."""
