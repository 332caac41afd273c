"""MINDSim and its networks.

The class ``MINDSim`` is imported on first use, so that a simulator can load the networks without importing RecBole.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    """Import the class ``MINDSim`` when it is first asked for."""
    if name != "MINDSim":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from recbole_mindsim.model.mindsim.model import MINDSim

    return MINDSim
