"""The episodes of many users at once: pools, slates and ends. Both forms of the environment run on this."""

import numpy as np

from recbole_mindsim.simulator.arrivals import Arrivals, Starts
from recbole_mindsim.simulator.long_term import LongTermEffects
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.stored import Simulator

Observation = dict[str, np.ndarray]


class Episodes:
    def __init__(self, simulator: Simulator, options: EnvOptions, users: int, long_term: bool) -> None:
        self.simulator, self.options = simulator, options
        self.engine, self.arrivals = simulator.engine(users), Arrivals(simulator, options)
        self.assumed = (
            LongTermEffects(simulator.catalogue.topics, users, options.slate_size) if long_term else None
        )
        self._effects = simulator.effects(users)
        self.list_length = simulator.typical_list_length(options.slate_size, options.split)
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
        self.pool_cells = table(options.pool_size)
        """Where each news of the pools stands in the period's flattened tables [moments, news]."""
        self._queue = table(self.arrivals.queue_length, np.int16)
        self.moment, self._length, self._slates, self._drawn = np.zeros((4, users), np.int64)
        self.last_slates = self.state["slate"].copy(), self.state["clicks"].copy()
        """The slates and clicks of the last step, which a reset in the same step does not clear."""
        self.last_starts: Starts | None = None
        self.info: dict[str, np.ndarray] = {}
        """What the last step adds to Gymnasium's ``info``, with an entry for each user."""

    def observe(self) -> Observation:
        return {key: value.copy() for key, value in self.state.items()}

    def start(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.last_starts = starts = self.arrivals.take(len(rows), rng)
        period, options = self.arrivals.period, self.options
        cells = starts.moment[:, None] * period.news.shape[1] + starts.queue[:, : options.pool_size]
        history = starts.population.histories.fixed_width(options.history_length)
        fresh = {"pool": period.news.take(cells), "history": history}
        for key, value in self.state.items():
            value[rows] = fresh.get(key, 0)
        self.pool_cells[rows], self._queue[rows], self._drawn[rows] = cells, starts.queue, options.pool_size
        self.moment[rows], self._length[rows], self._slates[rows] = starts.moment, starts.length, 0
        self.engine.users.start(rows, starts.population)
        self._effects.start(rows, starts.population.histories)
        if self.assumed:
            self.assumed.start(rows)

    def step(
        self, rows: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For the users ``rows``: their rewards, terminated, truncated, and the first click's chances."""
        options, state = self.options, self.state
        self.last_slates = np.zeros_like(state["slate"]), np.zeros_like(state["clicks"])
        if not len(rows):
            return np.zeros(0), np.zeros(0, bool), np.zeros(0, bool), np.zeros(actions.shape)
        places = rows[:, None] * options.pool_size + actions
        slate, repeats = state["pool"].take(places) * _first_of_each(actions), state["shown"].take(places)
        times = self.clock_times(rows)
        bias = self._position_bias + self._effects.on_slates(rows, slate, times, self.list_length)
        outcome = self.engine.show(
            rows,
            slate,
            self.arrivals.period.popularity.take(self.pool_cells.take(places)),
            repeats,
            np.full(len(rows), self.list_length),
            rng,
            bias=bias + (self.assumed.bias(rows, slate) if self.assumed else 0),
            most=1 if options.single_click else None,
        )
        clicked = outcome.turns > 0
        self._effects.remember(rows, slate * clicked, times)
        state["shown"].ravel()[places] = repeats + 1
        state["slate"][rows] = self.last_slates[0][rows] = slate
        state["clicks"][rows] = self.last_slates[1][rows] = clicked
        rewards, truncated = self._move_on(rows, slate, places, outcome.turns, rng)
        terminated = (
            self.assumed.leaves(rows, slate, clicked.sum(axis=1), rng)
            if self.assumed
            else np.zeros(len(rows), bool)
        )
        return rewards, terminated, truncated & ~terminated, outcome.first_chances

    def clock_times(self, rows: np.ndarray) -> np.ndarray | None:
        """The time of each user's next slate, if there is a clock."""
        return None

    def _move_on(
        self,
        rows: np.ndarray,
        slate: np.ndarray,
        places: np.ndarray,
        turns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """After the clicks ``turns`` on the ``places`` of the pools: the rewards, and whose episode is over."""
        owner, column = turns.nonzero()
        clicks = np.bincount(owner, minlength=len(rows))
        self._replace(rows[owner], places[owner, column], turns[owner, column] - 1)
        self._drawn[rows] += clicks
        self._expire(rows)
        self._slates[rows] += 1
        return clicks, (self._slates[rows] >= self._length[rows]) | (self._spare(rows) < 0)

    def pool_logits(self) -> np.ndarray:
        """[users, pool]: the simulator's own scores, for each news on its own."""
        pool, popularity = self.state["pool"], self.arrivals.period.popularity.take(self.pool_cells)
        rows = np.arange(len(pool))
        logits = self.engine.logits(rows, pool, popularity, self.state["shown"])
        logits += self._effects.on_pools(rows, pool, self.clock_times(rows))
        return logits + self.assumed.bias(rows, pool) if self.assumed else logits

    def _spare(self, rows: np.ndarray) -> np.ndarray:
        """How many fresh news each user has left."""
        return np.asarray(self.arrivals.supply[self.moment[rows]] - self._drawn[rows])

    def _expire(self, rows: np.ndarray) -> None:
        """Renew the next few places of each pool, in turn, until only the reserve for clicks is left."""
        count, size = self.arrivals.expiring, self.options.pool_size
        rows = rows[self._spare(rows) >= count + self.arrivals.reserve]
        ahead = np.arange(count)
        places = rows[:, None] * size + (self._slates[rows, None] * count + ahead) % size
        self._replace(rows[:, None], places, ahead)
        self._drawn[rows] += count

    def _replace(self, rows: np.ndarray, places: np.ndarray, ahead: np.ndarray) -> None:
        """Put in ``places`` of the pools the news that is ``ahead`` of the next in each queue, or 0 past its end."""
        period, length = self.arrivals.period, self._queue.shape[1]
        turns = self._drawn[rows] + ahead
        columns = self._queue.take(rows * length + np.minimum(turns, length - 1))
        cells = self.moment[rows] * period.news.shape[1] + columns
        self.state["pool"].ravel()[places] = period.news.take(cells) * (turns < length)
        self.state["shown"].ravel()[places] = 0
        self.pool_cells.ravel()[places] = cells


def _first_of_each(actions: np.ndarray) -> np.ndarray:
    """False where an index repeats an earlier one of its row."""
    columns = np.ascontiguousarray(actions.T, np.int16)
    first = np.ones(columns.shape, bool)
    for place in range(1, len(columns)):
        first[place] = (columns[:place] != columns[place]).all(axis=0)
    return first.T
