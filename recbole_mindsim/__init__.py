"""A simulator of news readers, learned from click logs, inside RecBole.

The public names load on first use, so importing the package loads neither torch nor RecBole.
"""

from importlib import import_module
from typing import Any

from recbole_mindsim.errors import InputError as InputError

_HOMES = {
    "convert": "experiments.convert",
    "train": "experiments.train",
    "load": "runs.run",
    "register": "integration.registry",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
