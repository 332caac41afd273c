"""One reader a format, atomic files, the log, its splits, and the synthetic world."""
