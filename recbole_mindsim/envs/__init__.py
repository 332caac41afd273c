"""Gymnasium's two forms of the environment, their wrappers, and Stable-Baselines3's form."""
