"""The command ``tune``: search spaces, early stopping and Ray Tune."""
