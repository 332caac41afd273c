"""Reinforcement learning algorithms, one in each file, that learn from observations alone.

``base`` holds what they share.
"""
