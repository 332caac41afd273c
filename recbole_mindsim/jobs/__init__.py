"""Training jobs: one run from its split to its folder, and grids of models by seeds."""
