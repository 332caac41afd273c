"""What has to hold of a simulator's arrays. A breach raises ``ValueError``, with the array's name."""

from dataclasses import replace
from typing import Any

import numpy as np

from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.simulator.habits import Habits
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.population import Population


def check_arrays(simulator: Simulator) -> None:
    catalogue, count = simulator.catalogue, len(simulator.catalogue)
    squares = np.square(catalogue.news_vectors).mean(axis=1)
    _require("news_vectors", squares[0] == 0, (np.abs(squares - 1) < 0.01) | (squares < 0.01))
    for name in ("history_counts", "shown_counts", "click_counts"):
        _require(name, _are_numbers(getattr(catalogue, name), np.inf, (count,)))
    impressions = simulator.impressions_per_user
    _require(
        "impressions_per_user", _are_numbers(impressions, np.inf), impressions[1:].any(), impressions[0] == 0
    )
    for split, period in simulator.periods.items():
        shape = len(period.times), period.news.shape[1]
        _require(f"{split}.times", np.isfinite(period.times), np.diff(period.times) >= 0, shape[0] > 0)
        _require(f"{split}.news", _are_numbers(period.news, count, shape), shape[1] <= MOMENT_NEWS)
        in_order = np.sort(period.news, axis=1)
        _require(f"{split}.news", (np.diff(in_order) > 0) | (in_order[:, 1:] == 0))
        weights = period.weights
        _require(
            f"{split}.weights",
            weights.shape == shape,
            np.isfinite(weights),
            weights >= 0,
            np.diff(weights) <= 0,
        )
        _require(f"{split}.weights", (weights > 0) == (period.news > 0))
        _require(f"{split}.appeal", period.appeal.shape == shape, np.abs(period.appeal) < 100)
        _require(f"{split}.signals", period.signals.shape == (*shape, len(STORED_SIGNALS)))
        _require(f"{split}.list_lengths", _are_numbers(period.list_lengths, np.inf))
        _check_users(split, period.population, simulator)
        some = period.population.take(np.arange(min(16, len(period.population))))
        _require(
            f"{split}.users",
            np.allclose(simulator.user_model.encode(some.histories), some.vectors, atol=0.05),
        )
        if requests := period.requests:
            times = requests.times
            _require(
                f"{split}.request_times",
                len(times) == len(period.population),
                times.lengths > 0,
                times.offsets[[0, -1]].tolist() == [0, len(times.values)],
                times.values.shape == requests.clicks.shape == requests.seconds.shape,
                np.isfinite(times.values),
                period.published.shape == (count,),
            )
            _check_users(
                f"{split}.earlier", replace(period.population, histories=requests.earlier), simulator
            )
        if simulator.visits:
            _check_habits(split, period.habits, len(period.population), simulator.visits.shares.size)
            _require(f"{split}.lengths", period.lengths.shape == (count, 2), period.span.shape == (2,))
    _require("visits.by_place", not simulator.visits or simulator.visits.by_place.size > 0)
    _require("response.slate_seconds", 0 < simulator.response.slate_seconds.item() < np.inf)
    if simulator.generated is not None:
        _check_users("generated", simulator.generated, simulator)
        if simulator.visits:
            _check_habits(
                "generated",
                simulator.generated_habits,
                len(simulator.generated),
                simulator.visits.shares.size,
            )


def _check_habits(name: str, habits: Habits | None, user_count: int, level_count: int) -> None:
    if habits is None:
        raise ValueError(f"{name}.habits")
    _require(f"{name}.habits", _are_numbers(habits.levels, level_count, (user_count,)))
    _require(f"{name}.pace", habits.pace.shape == habits.spread.shape == (user_count,))


def _check_users(name: str, users: Population, simulator: Simulator) -> None:
    histories, size = users.histories, simulator.catalogue.news_vectors.shape[1]
    _require(
        f"{name}.users",
        users.vectors.shape == (len(histories), size),
        len(users) > 0,
        np.abs(users.vectors) < 100,
    )
    _require(
        f"{name}.history_values",
        _are_numbers(histories.values, len(simulator.catalogue)),
        histories.values > 0,
    )
    ends = histories.offsets[[0, -1]].tolist()
    _require(
        f"{name}.history_offsets", _are_numbers(histories.lengths, np.inf), ends == [0, len(histories.values)]
    )


def _are_numbers(array: np.ndarray, limit: float, shape: tuple[int, ...] | None = None) -> bool:
    """Whole ones, from 0 to below ``limit``. By default ``array`` is a list."""
    return (
        array.dtype.kind == "i"
        and array.shape == (shape or (array.size,))
        and bool(((array >= 0) & (array < limit)).all())
    )


def _require(name: str, *conditions: Any) -> None:
    if not all(np.all(condition) for condition in conditions):
        raise ValueError(name)
