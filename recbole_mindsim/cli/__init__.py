"""The command line turns its arguments into one call, and prints the result."""

from recbole_mindsim.cli.main import main

__all__ = ["main"]
