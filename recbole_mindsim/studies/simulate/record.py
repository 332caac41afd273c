"""This module turns rollouts into a click log, trajectories for offline RL, and a few summary metrics.

A rollout holds one episode for each user of a group. Its ``steps`` have a row for each slate, by user and then by
step, and number the group's users from 0. ``first_user`` is the number of that user 0 in the whole simulation.
"""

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

_SECONDS_PER_SLATE = 60
"""In an environment without a clock, a user's slates are logged this far apart."""
RolloutTotals = dict[str, Any]
"""A tally is what is kept in memory of one rollout: its part of the click log, and totals for each user."""
PlayedGroup = tuple[pa.Table, RolloutTotals]
"""A played group is the trajectories of a group of users, and their tally."""


def trajectory_table(rollout: Rollout, first_user: int, holds_real_data: bool) -> pa.Table:
    """Return the rollout's steps as an Arrow table with a row for each slate, which repeats the user's history.

    ``holds_real_data`` says whether the histories may be those of real users. It goes only into the table's metadata.
    """
    user = rollout.steps["user"]
    columns = rollout.steps | {"user": user + first_user, "history": rollout.history[user]}
    return pa.table(
        {name: _to_arrow(values) for name, values in columns.items()},
        metadata={"format": "1", "synthetic": "true", "holds_real_data": str(holds_real_data).lower()},
    )


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Return an array [rows] as a column of scalars, or an array [rows, length] as a column of lists."""
    if values.ndim == 1:
        return pa.array(values)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())


def tally_rollout(rollout: Rollout, first_user: int, news_vectors: np.ndarray) -> RolloutTotals:
    """Return what the click log and the metrics need of ``rollout``.

    ``news_vectors`` [articles, dim] are used to measure how similar the articles within a slate are.
    """
    steps = rollout.steps
    user = steps["user"]
    slates = steps["slate"]  # [steps, slate size], with 0 in an empty position
    is_filled = slates > 0  # ``steps["clicks"]`` has the same shape, and marks the clicked positions
    slate_sizes = np.count_nonzero(slates, axis=1)
    # Only an environment with a clock records it, in seconds since 1970.
    if "time" in steps:
        times = np.floor(steps["time"])
    else:
        times = rollout.start_time[user] + _SECONDS_PER_SLATE * steps["step"]
    return {
        # These make the click log, in which each slate is an impression.
        "histories": rollout.population.histories,
        "candidates": Ragged.from_lengths(slates[is_filled], slate_sizes),
        "labels": steps["clicks"][is_filled].astype(np.int8),
        "reader": (user + first_user).astype(np.int32),
        "time": times,
        # These have one entry for each user.
        "returns": rollout.returns,
        "response_model": rollout.response,  # which of the simulator's fitted response models the user had
        "unfamiliar_slates": rollout.unfamiliar,  # how many slates were unlike any in the real log
        "clicks": np.bincount(user, steps["clicks"].sum(axis=1)),
        "slates": np.bincount(user),
        "article_pairs": np.bincount(user, slate_sizes * (slate_sizes - 1)),  # ordered pairs within a slate
        "pair_cosine_sum": np.bincount(user, pair_cosines(news_vectors, slates)),
        # These two count the different articles in all of a user's pools, and in all of their slates.
        "distinct_in_pools": distinct_per_user(user, steps["pool"]),
        "distinct_in_slates": distinct_per_user(user, slates),
    }


class SimulationRecord:
    """The record collects the tallies of all groups, in order, and makes the click log and the metrics from them."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self.tallies: list[RolloutTotals] = []

    def _concatenated(self, key: str) -> np.ndarray:
        """Return the arrays under ``key`` of all tallies, joined into one."""
        return np.concatenate([tally[key] for tally in self.tallies])

    def metrics(self) -> dict[str, intervals.Estimate]:
        """Return the simulation's summary metrics, each with a 95% interval.

        Coverage is the share of the articles in a user's pools that reached one of their slates. Diversity is the
        mean cosine distance between two articles of a slate. The intervals take each user as one independent draw,
        and also cover the spread among the simulator's fitted response models.
        """
        response_models = self._concatenated("response_model")
        slates = self._concatenated("slates")
        article_pairs = self._concatenated("article_pairs")
        # Each metric is a ratio of two sums over users. A denominator of None counts 1 for each user.
        ratios = {
            "clicks_per_slate": (self._concatenated("clicks"), slates),
            "return_per_episode": (self._concatenated("returns"), None),
            "slates_per_episode": (slates, None),
            "coverage": (self._concatenated("distinct_in_slates"), self._concatenated("distinct_in_pools")),
            "diversity": (article_pairs - self._concatenated("pair_cosine_sum"), article_pairs),
        }
        estimates = {}
        for name, (numerators, denominators) in ratios.items():
            users = np.arange(len(numerators))
            estimate, _ = intervals.over_users_and_responses(numerators, users, response_models, denominators)
            estimates[name] = estimate
        return estimates

    @property
    def unfamiliar_slates(self) -> float | None:
        """Return the share of slates that were unlike any in the real log, or None if the simulator cannot tell."""
        unfamiliar_counts = self._concatenated("unfamiliar_slates")
        return unfamiliar_share(self._simulator, unfamiliar_counts, self._concatenated("slates"))

    def log(self) -> Log:
        """Return the simulation as a synthetic click log, with an impression for each slate and users S1, S2, ..."""
        candidates = Ragged.concatenate([tally["candidates"] for tally in self.tallies])
        histories = Ragged.concatenate([tally["histories"] for tally in self.tallies])
        # The first two arguments are the log's name and its table of articles.
        return Log.generated(
            "simulation",
            self._simulator.catalogue.news,
            histories,
            self._concatenated("reader"),
            self._concatenated("time"),
            candidates,
            self._concatenated("labels"),
            user_prefix="S",
        )
