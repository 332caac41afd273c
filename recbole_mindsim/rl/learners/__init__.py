"""Agents that learn from observations alone, one file each. ``base`` has what they share."""
