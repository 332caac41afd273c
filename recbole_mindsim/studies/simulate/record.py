"""Rollouts as a log, as trajectories for offline RL, and as a few figures."""

from typing import Any

import numpy as np
import pyarrow as pa

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import Rollout, pair_cosines
from recbole_mindsim.simulator.assumptions import unfamiliar_share
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import distinct_per_user

_SECONDS_A_SLATE = 60
Tally = dict[str, Any]
"""What a record keeps of one rollout."""
Group = tuple[pa.Table, Tally]
"""The trajectories of some users, and their tally."""


def trajectory_table(rollout: Rollout, first_user: int, holds_real_data: bool) -> pa.Table:
    user = rollout.steps["user"]
    columns = rollout.steps | {"user": user + first_user, "history": rollout.history[user]}

    def column(values: np.ndarray) -> pa.Array:
        if values.ndim == 1:
            return pa.array(values)
        return pa.ListArray.from_arrays(
            np.arange(len(values) + 1, dtype=np.int32) * values.shape[1], values.ravel()
        )

    return pa.table(
        {key: column(values) for key, values in columns.items()},
        metadata={"format": "1", "synthetic": "true", "holds_real_data": str(holds_real_data).lower()},
    )


def part_of(rollout: Rollout, first_user: int, news_vectors: np.ndarray) -> Tally:
    user, slate = rollout.steps["user"], rollout.steps["slate"]
    sizes, cosines = np.count_nonzero(slate, axis=1), pair_cosines(news_vectors, slate)
    return {
        "histories": rollout.population.histories,
        "candidates": Ragged.from_lengths(slate[slate > 0], sizes),
        "labels": rollout.steps["clicks"][slate > 0].astype(np.int8),
        "reader": (user + first_user).astype(np.int32),
        "time": np.floor(rollout.steps["time"])
        if "time" in rollout.steps
        else rollout.start_time[user] + _SECONDS_A_SLATE * rollout.steps["step"],
        "returns": rollout.returns,
        "response": rollout.response,
        "unfamiliar": rollout.unfamiliar,
        "clicks": np.bincount(user, rollout.steps["clicks"].sum(axis=1)),
        "slates": np.bincount(user),
        "pairs": np.bincount(user, sizes * (sizes - 1)),
        "cosines": np.bincount(user, cosines),
        "offered": distinct_per_user(user, rollout.steps["pool"]),
        "used": distinct_per_user(user, slate),
    }


class Record:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.parts: list[Tally] = []

    def _all(self, key: str) -> np.ndarray:
        return np.concatenate([part[key] for part in self.parts])

    def figures(self) -> dict[str, intervals.Estimate]:
        """Intervals take each user as one independent draw, and cover the spread of the responses."""
        responses, pairs = self._all("response"), self._all("pairs")
        ratios = {
            "clicks_per_slate": (self._all("clicks"), self._all("slates")),
            "return_per_episode": (self._all("returns"), None),
            "slates_per_episode": (self._all("slates"), None),
            "coverage": (self._all("used"), self._all("offered")),
            "diversity": (pairs - self._all("cosines"), pairs),
        }
        return {
            name: intervals.over_users_and_responses(totals, np.arange(len(totals)), responses, counts)[0]
            for name, (totals, counts) in ratios.items()
        }

    @property
    def unfamiliar_slates(self) -> float | None:
        return unfamiliar_share(self._simulator, self._all("unfamiliar"), self._all("slates"))

    def log(self) -> Log:
        candidates = Ragged.concatenate([part["candidates"] for part in self.parts])
        return Log.generated(
            "simulation",
            self._simulator.catalogue.news,
            Ragged.concatenate([part["histories"] for part in self.parts]),
            self._all("reader"),
            self._all("time"),
            candidates,
            self._all("labels"),
            user_prefix="S",
        )
