"""This package holds the command ``tune``, with its search spaces, early stopping and use of Ray Tune."""
