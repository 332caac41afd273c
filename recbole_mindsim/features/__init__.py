"""What a model is fed: text vectors, signals and batches."""
