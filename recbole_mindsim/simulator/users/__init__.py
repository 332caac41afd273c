"""User models: what a simulated user likes, and how their clicks change that."""
