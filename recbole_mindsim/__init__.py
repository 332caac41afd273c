"""A simulator of news readers, learned from click logs, inside RecBole.

The public names load on first use, so importing the package loads neither torch nor RecBole.
"""

from importlib import import_module
from typing import Any, get_args

import gymnasium

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError as InputError
from recbole_mindsim.core.settings import EnvId

_MODULE_OF_NAME = {
    "convert": "studies.convert",
    "train": "studies.train",
    "predict": "studies.predict",
    "agent": "studies.agent",
    "benchmark": "studies.benchmark.command",
    "tune": "studies.tune.command",
    "augment": "studies.augment.command",
    "fidelity": "studies.fidelity.command",
    "simulate": "studies.simulate.command",
    "compare": "studies.compare.command",
    "backtest": "studies.backtest.command",
    "add_users": "studies.augment.add_users",
    "sample_frames": "studies.sample",
    "Policy": "rl.policy",
    "Edited": "site.levers",
    "QueryAction": "rl.wrappers",
    "VectorQueryAction": "rl.wrappers",
    "ClickSummary": "rl.wrappers",
    "VectorClickSummary": "rl.wrappers",
    "CustomReward": "rl.wrappers",
    "VectorCustomReward": "rl.wrappers",
    "ScoreAction": "rl.candidate_wrappers",
    "VectorScoreAction": "rl.candidate_wrappers",
    "CandidateFeatures": "rl.candidate_wrappers",
    "VectorCandidateFeatures": "rl.candidate_wrappers",
    "DiscreteAction": "rl.candidate_wrappers",
    "VectorDiscreteAction": "rl.candidate_wrappers",
    "AgentRecommender": "site.agent_recommender",
    "SB3VecEnv": "rl.sb3",
    "load": "runs.run",
    "NewsRecommender": "model.base",
    "register": "model.trainer.registry",
    "Batch": "features.batch",
    "Log": "data.formats.frames",
    "Settings": "core.settings",
}
# SB3VecEnv needs an optional dependency, so ``import *`` leaves it out.
__all__ = ["InputError", *(name for name in _MODULE_OF_NAME if name != "SB3VecEnv")]

for _env_id in get_args(EnvId):
    gymnasium.register(
        _env_id,
        entry_point=f"{__name__}.rl.env:MINDSimEnv",
        vector_entry_point=f"{__name__}.rl.env:MINDSimVectorEnv",
        kwargs={"env": _env_id},
    )
migrations.add_stored_entry_point()


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is asked for."""
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULE_OF_NAME[name]}")
    # The public Log is the subclass that can be built from DataFrames.
    return getattr(module, "FramesLog" if name == "Log" else name)


def __dir__() -> list[str]:
    return ["InputError", *_MODULE_OF_NAME]
