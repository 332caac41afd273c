"""From a trained user model and its log to a simulator."""
