"""A simulator of news readers, learned from click logs, inside RecBole.

The public names load on first use, so importing the package loads neither torch nor RecBole.
"""

from importlib import import_module
from typing import Any

import gymnasium

from recbole_mindsim.errors import InputError as InputError

_HOMES = {
    "convert": "experiments.convert",
    "train": "experiments.train",
    "load": "runs.run",
    "NewsRecommender": "model.base",
    "Batch": "inputs.batch",
    "Settings": "settings.schema",
    "predict": "experiments.predict",
    "benchmark": "experiments.benchmark",
    "fidelity": "experiments.fidelity",
    "augment": "experiments.augment",
    "add_users": "experiments.augment",
    "tune": "experiments.tune",
    "simulate": "experiments.simulate",
    "Policy": "simulator.policies",
    "QueryAction": "simulator.wrappers",
    "VectorQueryAction": "simulator.wrappers",
    "ClickSummary": "simulator.wrappers",
    "VectorClickSummary": "simulator.wrappers",
    "CustomReward": "simulator.wrappers",
    "VectorCustomReward": "simulator.wrappers",
    "SB3VecEnv": "simulator.sb3",
    "register": "integration.registry",
}
__all__ = ["InputError", *(name for name in _HOMES if name != "SB3VecEnv")]  # which needs an extra

for _name, _long_term in (("MINDSim-v0", False), ("MINDSimLongTerm-v0", True)):
    gymnasium.register(
        _name,
        entry_point=f"{__name__}.simulator.env:MINDSimEnv",
        vector_entry_point=f"{__name__}.simulator.env:MINDSimVectorEnv",
        kwargs={"long_term": _long_term},
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return ["InputError", *_HOMES]
