"""A file or a folder for each command, with its own checks and report."""
