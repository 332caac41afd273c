"""The environment, its wrappers, policies and learners."""
