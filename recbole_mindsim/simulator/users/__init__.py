"""A user model says what a simulated user likes, and how their clicks change that."""
