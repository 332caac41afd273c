"""What a model is fed: RecBole's dataset, its batches, and all that is fitted to make them."""
