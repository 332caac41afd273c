"""The baselines of the MINDSim paper, in its text-based forms."""
