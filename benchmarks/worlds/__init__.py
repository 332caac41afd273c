"""The synthetic world, whose readers follow known rules."""
