"""A simulated news site, where one policy serves a whole audience that shares a clock and a stream of articles."""
