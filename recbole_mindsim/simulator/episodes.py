"""The episodes of many users at once: pools, slates and ends. Both forms of the environment run on this."""

from typing import Any

import numpy as np

from recbole_mindsim.errors import InputError
from recbole_mindsim.simulator.arrivals import Arrivals
from recbole_mindsim.simulator.engine import Engine
from recbole_mindsim.simulator.longterm import Mood
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import Simulator

Observation = dict[str, np.ndarray]


class Episodes:
    def __init__(self, simulator: Simulator, options: EnvOptions, users: int, long_term: bool) -> None:
        self.simulator, self.options = simulator, options
        self.engine, self.arrivals = Engine(simulator, users), Arrivals(simulator, options)
        self.mood = Mood(simulator.topics, users, options.slate_size) if long_term else None
        self.list_length = simulator.typical_list_length(options.slate_size)
        self._position_bias = -options.position_bias * np.log1p(
            np.arange(options.slate_size, dtype=np.float32)
        )

        def table(width: int, kind: type = np.int32) -> np.ndarray:
            return np.zeros((users, width), kind)

        self.state = {
            "pool": table(options.pool_size),
            "shown": table(options.pool_size),
            "slate": table(options.slate_size),
            "clicks": table(options.slate_size),
        }
        if options.history_length:
            self.state["history"] = table(options.history_length)
        self.users = table(simulator.table.size(1), np.float32)
        self.appeal, self._queue = (
            table(options.pool_size, np.float32),
            table(self.arrivals.queue_length, np.int16),
        )
        self.logged, self.moment, self._length, self._slates, self._drawn = np.zeros((5, users), np.int64)
        self.last_slates = self.state["slate"].copy(), self.state["clicks"].copy()
        """The slates and clicks of the last step, which a reset in the same step does not clear."""

    def observe(self) -> Observation:
        return {key: value.copy() for key, value in self.state.items()}

    def start(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        starts, period = self.arrivals.take(len(rows), rng), self.arrivals.period
        cells = starts.moment[:, None] * period.news.shape[1] + starts.queue[:, : self.options.pool_size]
        fresh = {"pool": period.news.take(cells), "history": starts.history}
        for key, value in self.state.items():
            value[rows] = fresh.get(key, 0)
        self.users[rows], self.appeal[rows], self._queue[rows] = (
            starts.user,
            period.appeal.take(cells),
            starts.queue,
        )
        self.moment[rows], self._length[rows], self._slates[rows] = starts.moment, starts.length, 0
        self.logged[rows], self._drawn[rows] = starts.logged, self.options.pool_size
        self.engine.start(rows, starts.user)
        if self.mood:
            self.mood.start(rows)

    def checked(self, action: Any, shape: tuple[int, ...]) -> np.ndarray:
        """``action`` as indices into the pool, or an error that says what is wrong with it."""
        try:
            indices = np.asarray(action)
        except ValueError:
            raise InputError(
                f"The action has rows of different lengths; its shape should be {shape}."
            ) from None
        if indices.shape != shape:
            raise InputError(
                f"The action has the shape {indices.shape}; it should be {shape}, indices into the pool."
            )
        if indices.dtype.kind not in "iu":
            raise InputError(f"The action holds {indices.dtype}; indices into the pool are integers.")
        if indices.min() < 0 or indices.max() >= self.options.pool_size:
            wrong = indices.min() if indices.min() < 0 else indices.max()
            raise InputError(
                f"The action holds {wrong}; it should hold indices into the pool, from 0 to "
                f"{self.options.pool_size - 1}, not news numbers."
            )
        return indices.astype(np.int64, copy=False)

    def step(
        self, rows: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For the users ``rows``: their clicks, who left, whose episode is over, and the first click's chances."""
        options, state = self.options, self.state
        self.last_slates = np.zeros_like(state["slate"]), np.zeros_like(state["clicks"])
        if not len(rows):
            return np.zeros(0), np.zeros(0, bool), np.zeros(0, bool), np.zeros(actions.shape)
        cells = rows[:, None] * options.pool_size + actions
        slate, repeats = state["pool"].take(cells) * _first_of_each(actions), state["shown"].take(cells)
        outcome = self.engine.show(
            rows,
            slate,
            self.appeal.take(cells),
            repeats,
            np.full(len(rows), self.list_length),
            rng,
            bias=self._position_bias + (self.mood.bias(rows, slate) if self.mood else 0),
            clicks=(0, 1 if options.single_click else None),
        )
        clicked = outcome.turns > 0
        state["shown"].ravel()[cells] = repeats + 1
        state["slate"][rows] = self.last_slates[0][rows] = slate
        state["clicks"][rows] = self.last_slates[1][rows] = clicked

        owner, place = clicked.nonzero()
        clicks = np.bincount(owner, minlength=len(rows))
        self._replace(rows[owner], cells[owner, place], outcome.turns[owner, place] - 1)
        self._drawn[rows] += clicks
        self._expire(rows)
        self._slates[rows] += 1
        over = (self._slates[rows] >= self._length[rows]) | (self._spare(rows) < 0)
        left = self.mood.leaves(rows, slate, clicks, rng) if self.mood else np.zeros(len(rows), bool)
        return clicks, left, over & ~left, outcome.first_chances

    def pool_logits(self) -> np.ndarray:
        """[users, pool]: the simulator's own scores."""
        rows, pool = np.arange(len(self.users)), self.state["pool"]
        logits = self.engine.logits(rows, pool, self.appeal, self.state["shown"])
        return logits + self.mood.bias(rows, pool) if self.mood else logits

    def _spare(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.arrivals.supply[self.moment[rows]] - self._drawn[rows])

    def _expire(self, rows: np.ndarray) -> None:
        """Renew the next few places of each pool, in turn, while enough fresh news is left for clicks."""
        count, size = self.arrivals.expiring, self.options.pool_size
        slates_left = self._length[rows] - self._slates[rows]
        rows = rows[self._spare(rows) >= count + np.maximum(2 * slates_left, 2 * self.options.slate_size)]
        places = np.arange(count)
        cells = rows[:, None] * size + (self._slates[rows, None] * count + places) % size
        self._replace(rows[:, None], cells, places)
        self._drawn[rows] += count

    def _replace(self, rows: np.ndarray, cells: np.ndarray, ahead: np.ndarray) -> None:
        """Put in ``cells`` of the pools the news that is ``ahead`` of the next in each queue, or 0 past its end."""
        period, length = self.arrivals.period, self._queue.shape[1]
        places = self._drawn[rows] + ahead
        columns = self._queue.take(rows * length + np.minimum(places, length - 1))
        source = self.moment[rows] * period.news.shape[1] + columns
        self.state["pool"].ravel()[cells] = period.news.take(source) * (places < length)
        self.state["shown"].ravel()[cells] = 0
        self.appeal.ravel()[cells] = period.appeal.take(source)


def _first_of_each(actions: np.ndarray) -> np.ndarray:
    """False where an index repeats an earlier one of its row."""
    columns = np.ascontiguousarray(actions.T, np.int16)
    first = np.ones(columns.shape, bool)
    for place in range(1, len(columns)):
        first[place] = (columns[:place] != columns[place]).all(axis=0)
    return first.T
