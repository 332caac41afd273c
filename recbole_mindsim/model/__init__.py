"""The recommenders, and the layers that they share."""
