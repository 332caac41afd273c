"""The baselines of CAUM's table."""
