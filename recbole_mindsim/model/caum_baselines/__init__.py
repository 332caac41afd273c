"""The baselines that the CAUM paper compares itself with."""
