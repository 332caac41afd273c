"""Episodes with a clock, whose pools are what the log was showing at the time."""

import numpy as np

from recbole_mindsim.data.log import DAY
from recbole_mindsim.errors import InputError
from recbole_mindsim.model.behaviour.visits import HOUR
from recbole_mindsim.simulator.arrivals import weighted_orders
from recbole_mindsim.simulator.clock import EvenClock, LearnedClock
from recbole_mindsim.simulator.episodes import Episodes
from recbole_mindsim.simulator.options import EnvOptions, SharedOptions, VisitOptions
from recbole_mindsim.simulator.stored import Simulator

NO_CLICK_LEAVING = 0.25
_CLICKED = 255
_LAST = np.float32(1e30)


class TimedEpisodes(Episodes):
    """With ``VisitOptions`` an episode is some days of a reader's life, and otherwise a number of slates."""

    def __init__(
        self,
        simulator: Simulator,
        options: EnvOptions | VisitOptions,
        users: int,
        long_term: bool,
        is_pilot: bool = False,
    ) -> None:
        shared = {name: getattr(options, name) for name in SharedOptions.model_fields}
        visits = options if isinstance(options, VisitOptions) else None
        seconds = _episode_seconds(simulator, visits) if visits else None
        slates = 1 if isinstance(options, VisitOptions) else options.episode_length
        super().__init__(simulator, EnvOptions(clock=True, episode_length=slates, **shared), users, long_term)
        self._counts_slates, self._rewards_seconds = not visits, bool(visits and visits.reward == "seconds")
        period, leaving = self.arrivals.period, visits.no_click_leaving if visits else None
        self.clock: EvenClock | LearnedClock = EvenClock(period.times[0], period.times[-1], users)
        if simulator.visits:
            reaches_click = 1.0
            if not simulator.visits.has_empty_slates:
                leaving = leaving or NO_CLICK_LEAVING
                empty = 0 if is_pilot else _share_of_empty_slates(simulator, options)
                reaches_click = max(0.05, (1 - empty) / (1 - empty * (1 - leaving)))
            generated = self.arrivals.are_generated
            self.clock = LearnedClock(
                simulator, options.split, generated, users, seconds, leaving, reaches_click
            )

        distinct, index = np.unique(period.news, return_inverse=True)
        self._slots = index.reshape(period.news.shape)
        self._showings = np.zeros((users, len(distinct)), np.uint8)
        """Of each of the period's news, or ``_CLICKED``."""
        with np.errstate(divide="ignore"):
            self._waits = 1 / period.weights[:, : max(512, 2 * options.pool_size)]
        self.info = {
            "seconds": np.zeros(users),
            "visit_ended": np.zeros(users, bool),
            "time": np.zeros(users),
        }

    def start(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        super().start(rows, rng)
        assert self.last_starts
        self.clock.start(rows, self.last_starts.user, self.last_starts.length, rng)
        self._showings[rows] = 0
        self._draw_pools(rows, rng)

    def clock_times(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.clock.now[rows])

    def _move_on(
        self,
        rows: np.ndarray,
        slate: np.ndarray,
        places: np.ndarray,
        turns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        clicked, self.info["time"][rows] = turns > 0, self.clock.now[rows]
        seconds, self.info["visit_ended"][rows] = self.clock.move_on(rows, slate * clicked, rng)
        self.info["seconds"][rows] = seconds
        owner, column = slate.nonzero()
        cells = rows[owner], self._slots.take(self.pool_cells.take(places[owner, column]))
        self._showings[cells] = np.where(
            clicked[owner, column], _CLICKED, np.minimum(self._showings[cells], 253) + 1
        )
        self._draw_pools(rows, rng)
        is_over = self.clock.now[rows] >= self.clock.end[rows]
        is_over |= self._counts_slates & (self._slates[rows] + 1 >= self._length[rows])
        self._slates[rows] += 1
        return seconds if self._rewards_seconds else clicked.sum(axis=1), is_over

    def _draw_pools(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """From the stored moment that is nearest to each clock, without what the user has clicked.

        Clicked news is drawn last, to fill a pool that nothing else could.
        """
        period = self.arrivals.period
        moments = self.moment[rows] = np.searchsorted(
            (period.times[1:] + period.times[:-1]) / 2, self.clock.now[rows]
        )
        showings = self._showings[rows[:, None], self._slots[moments, : self._waits.shape[1]]]
        waits = np.where(showings == _CLICKED, _LAST, self._waits[moments])
        columns = rng.permuted(
            weighted_orders(waits, rng)[:, : self.options.pool_size].astype(np.int64), axis=1
        )
        self.pool_cells[rows] = cells = moments[:, None] * period.news.shape[1] + columns
        self.state["pool"][rows] = period.news.take(cells)
        self.state["shown"][rows] = np.take_along_axis(showings, columns, axis=1)


def _share_of_empty_slates(simulator: Simulator, options: EnvOptions | VisitOptions) -> float:
    """In a short pilot run. Pools are shuffled, so their first places are a random slate."""
    rows, rng = np.arange(200), np.random.default_rng(0)
    pilot = TimedEpisodes(simulator, options, len(rows), False, is_pilot=True)
    pilot.start(rows, rng)
    slates = np.tile(np.arange(options.slate_size), (len(rows), 1))
    return float(np.mean([pilot.step(rows, slates, rng)[0] == 0 for _ in range(15)]))


def _episode_seconds(simulator: Simulator, options: VisitOptions) -> float:
    """A split's first and last impression lie a little within its days, so up to an hour more is allowed."""
    path = simulator.folder.path
    if simulator.folder.result["format"] == 1:
        raise InputError(f"{path} is a run of format 1, which learned no visits. Train it again.")
    if simulator.visits is None:
        raise InputError(
            f"{path} has no model of visits: too few users of its training days come back. "
            "Use MINDSim-v0, or train on a log with more repeat visits."
        )
    if options.reward == "seconds" and not simulator.reading:
        raise InputError(f'reward cannot be "seconds": the log of {path} has no reading times.')
    simulator.period(options.split)  # says if it has no such days
    most = (np.ptp(simulator.arrays[f"{options.split}.span"]) + HOUR) / DAY
    days = options.days or min(7, np.floor(most) or most)
    if days > most:
        raise InputError(
            f"days is {days:g}, but the {options.split} days of this log last only {np.floor(most * 100) / 100:g}. "
            "Ask for fewer, or hold more days out with --valid_start and --test_start."
        )
    return float(days * DAY)
