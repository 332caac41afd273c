"""The search for settings: spaces, early stopping and Ray Tune."""
