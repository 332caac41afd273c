"""Training a model, its run folder, and scores and recommendations from it."""
