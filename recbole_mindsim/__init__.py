"""A simulator of news readers, learned from click logs, inside RecBole.

The public names load on first use, so importing the package loads neither torch nor RecBole.
"""

from importlib import import_module
from typing import Any

import gymnasium

from recbole_mindsim.errors import InputError as InputError

_HOMES = {
    "convert": "commands.convert",
    "train": "commands.train",
    "load": "runs.run",
    "NewsRecommender": "model.base",
    "Batch": "inputs.batch",
    "Settings": "settings.schema",
    "predict": "commands.predict",
    "benchmark": "commands.benchmark",
    "fidelity": "commands.fidelity",
    "augment": "commands.augment",
    "add_users": "commands.add_users",
    "tune": "commands.tune",
    "simulate": "commands.simulate",
    "agent": "commands.agent",
    "compare": "commands.compare",
    "Policy": "agents.policy",
    "QueryAction": "envs.wrappers",
    "VectorQueryAction": "envs.wrappers",
    "ClickSummary": "envs.wrappers",
    "VectorClickSummary": "envs.wrappers",
    "CustomReward": "envs.wrappers",
    "VectorCustomReward": "envs.wrappers",
    "ScoreAction": "envs.candidates",
    "VectorScoreAction": "envs.candidates",
    "CandidateFeatures": "envs.candidates",
    "VectorCandidateFeatures": "envs.candidates",
    "SB3VecEnv": "envs.sb3",
    "register": "trainer.registry",
}
__all__ = ["InputError", *(name for name in _HOMES if name != "SB3VecEnv")]  # which needs an extra

for _name, _long_term in (("MINDSim-v0", False), ("MINDSimLongTerm-v0", True)):
    gymnasium.register(
        _name,
        entry_point=f"{__name__}.envs.env:MINDSimEnv",
        vector_entry_point=f"{__name__}.envs.env:MINDSimVectorEnv",
        kwargs={"long_term": _long_term},
    )
gymnasium.register(
    "MINDSimVisits-v0",
    entry_point=f"{__name__}.envs.visits:MINDSimVisitsEnv",
    vector_entry_point=f"{__name__}.envs.visits:MINDSimVisitsVectorEnv",
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return ["InputError", *_HOMES]
