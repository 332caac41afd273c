"""This package makes a model's inputs: text vectors, signals and batches."""
