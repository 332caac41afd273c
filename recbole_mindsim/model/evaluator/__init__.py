"""Scores impressions, computes metrics within each of them, and gives means their confidence intervals."""
