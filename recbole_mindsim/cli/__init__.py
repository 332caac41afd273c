"""Arguments in, one call, a table out."""

from recbole_mindsim.cli.main import main

__all__ = ["main"]
