"""The baselines that the MINDSim paper compares itself with, in the text-based forms that it gives them."""
