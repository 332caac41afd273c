"""One reader for each format of log, and the writers."""
