"""A simulator of news readers, learned from click logs, inside RecBole.

The public names load on first use, so importing the package loads neither torch nor RecBole.
"""

from importlib import import_module
from typing import Any, get_args

import gymnasium

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError as InputError
from recbole_mindsim.core.settings import EnvId

_NAMES = {
    **{f"studies.{name}": name for name in ("convert", "train", "predict", "agent")},
    **{
        f"studies.{name}.command": name
        for name in ("benchmark", "tune", "augment", "fidelity", "simulate", "compare")
    },
    "studies.augment.add_users": "add_users",
    "studies.sample": "sample_frames",
    "rl.policy": "Policy",
    "rl.levers": "Edited",
    "rl.wrappers": "QueryAction VectorQueryAction ClickSummary VectorClickSummary CustomReward VectorCustomReward",
    "rl.candidate_wrappers": "ScoreAction VectorScoreAction CandidateFeatures VectorCandidateFeatures "
    "DiscreteAction VectorDiscreteAction",
    "rl.agent_recommender": "AgentRecommender",
    "rl.sb3": "SB3VecEnv",
    "runs.run": "load",
    "model.base": "NewsRecommender",
    "model.trainer.registry": "register",
    "features.batch": "Batch",
    "data.formats.frames": "Log",
    "core.settings": "Settings",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = ["InputError", *(name for name in _HOMES if name != "SB3VecEnv")]  # which needs an extra

for _id in get_args(EnvId):
    gymnasium.register(
        _id,
        entry_point=f"{__name__}.rl.env:MINDSimEnv",
        vector_entry_point=f"{__name__}.rl.env:MINDSimVectorEnv",
        kwargs={"env": _id},
    )
migrations.add_stored_entry_point()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), "FramesLog" if name == "Log" else name)


def __dir__() -> list[str]:
    return ["InputError", *_HOMES]
