"""Properties and flags to typed, checked settings."""
