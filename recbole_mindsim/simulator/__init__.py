"""The stored simulator, arrivals and pools, the step and its plain reference."""
