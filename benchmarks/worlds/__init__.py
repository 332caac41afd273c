"""Synthetic worlds, whose readers follow known rules, so that a simulator can be held against the truth."""
