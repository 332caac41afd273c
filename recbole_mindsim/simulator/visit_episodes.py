"""Episodes that are some days of a reader's life: a clock moves on by the reading and by the gaps between visits."""

import numpy as np
from scipy.special import expit

from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.errors import InputError
from recbole_mindsim.model.behaviour.visits import (
    HOUR,
    RETURN_LEVELS,
    STAY_LEVELS,
    VisitModel,
    slate_features,
)
from recbole_mindsim.simulator.arrivals import weighted_orders
from recbole_mindsim.simulator.episodes import Episodes
from recbole_mindsim.simulator.options import EnvOptions, SharedOptions, VisitOptions
from recbole_mindsim.simulator.stored import Simulator

NO_CLICK_LEAVING = 0.25
_GLANCE = 30
"""The most seconds that a slate without a click takes, in a log that has no such slates."""
_CLICKED = 255
_LAST = np.float32(1e30)


class VisitEpisodes(Episodes):
    def __init__(
        self, simulator: Simulator, options: VisitOptions, users: int, is_pilot: bool = False
    ) -> None:
        self._model, self._reading = _visit_model(simulator), simulator.reading
        shared = {name: getattr(options, name) for name in SharedOptions.model_fields}
        super().__init__(
            simulator, EnvOptions(turnover=0, episode_length=1, **shared), users, long_term=False
        )
        if options.reward == "seconds" and not self._reading:
            raise InputError(
                f'reward cannot be "seconds": the log of {simulator.folder.path} has no reading times.'
            )
        self._own = {
            name: simulator.arrays[f"{options.split}.{name}"]
            for name in ("span", "habits", "pace", "spread", "lengths")
        }
        self._seconds = _episode_seconds(options, float(np.ptp(self._own["span"])))
        self._rewards_seconds, self._no_click_leaving = options.reward == "seconds", options.no_click_leaving
        if options.no_click_leaving is None and not self._model.has_empty_slates:
            self._no_click_leaving = NO_CLICK_LEAVING
        self._reaches_click = 1.0
        """The chance that a reader who goes on clicks before they leave, under random slates.

        A log without empty slates shows only those who did, so its rates of staying and of coming back are
        divided by this. Random slates then give about the log's visits, as far as staying can be raised.
        """
        if self._no_click_leaving and not self._model.has_empty_slates and not is_pilot:
            empty = _share_of_empty_slates(simulator, options)
            self._reaches_click = max(0.05, (1 - empty) / (1 - empty * (1 - self._no_click_leaving)))

        period = self.arrivals.period
        distinct, index = np.unique(period.news, return_inverse=True)
        self._slots = index.reshape(period.news.shape)
        self._showings = np.zeros(
            (users, len(distinct)), np.uint8
        )  # of each of the period's news, or _CLICKED
        with np.errstate(divide="ignore"):
            self._waits = 1 / period.weights[:, : max(512, 2 * options.pool_size)]
        self._clock, self._end = np.zeros((2, users))
        self._stay_level, self._return_level, self._pace, self._spread = np.zeros((4, users))
        self._place, self._visit = np.zeros(users, np.int64), np.zeros((users, 3))
        self.info = {
            "seconds": np.zeros(users),
            "visit_ended": np.zeros(users, bool),
            "time": np.zeros(users),
        }

    def start(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        super().start(rows, rng)
        logged = self._logged_users()
        self._pace[rows], self._spread[rows] = self._own["pace"][logged], self._own["spread"][logged]
        stay, back = np.divmod(self._own["habits"][logged], len(RETURN_LEVELS))
        self._stay_level[rows], self._return_level[rows] = STAY_LEVELS[stay], RETURN_LEVELS[back]
        first, last = self._own["span"]
        begin = first + rng.random(len(rows)) * max(0, last - first - self._seconds)
        self._clock[rows], self._end[rows] = self._first_visits(rows, begin, rng), begin + self._seconds
        self._place[rows], self._visit[rows], self._showings[rows] = 0, 0, 0
        self._draw_pools(rows, rng)

    def _logged_users(self) -> np.ndarray:
        """Whose habits those who have just started have. A generated user has the nearest logged user's."""
        assert self.last_starts
        logged = self.last_starts.logged
        if logged[0] < 0:
            real, new = self.arrivals.period.population.vectors, self.last_starts.population.vectors
            sizes = np.square(real).sum(axis=1)
            logged = np.concatenate([(sizes - 2 * some @ real.T).argmin(axis=1) for some in _chunks(new)])
        return logged

    def _move_on(
        self,
        rows: np.ndarray,
        slate: np.ndarray,
        places: np.ndarray,
        turns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model, clicked, now = self._model, turns > 0, self._clock[rows]
        clicks, lengths = clicked.sum(axis=1), self._own["lengths"][slate] * clicked[..., None]
        seconds, noise = np.zeros((2, len(rows)))
        if self._reading:
            noises = rng.choice(self._reading.noise, slate.shape) * self._spread[rows, None] * clicked
            each = self._reading.seconds(self._pace[rows, None], lengths.sum(axis=2), noises)
            seconds, noise = (each * clicked).sum(axis=1), noises.sum(axis=1)

        # A log without empty slates counts a visit's places without them.
        is_logged = (clicks > 0) | bool(model.has_empty_slates)
        self._place[rows] += is_logged
        self._visit[rows] += np.column_stack([clicks, lengths.sum(axis=1)])
        features = slate_features(clicks, lengths.sum(axis=1), noise)
        staying = expit(model.stay_logits(self._stay_level[rows], np.maximum(self._place[rows], 1), features))
        staying /= self._reaches_click
        if self._no_click_leaving is not None:
            staying[clicks == 0] = 1 - self._no_click_leaving
        ended = (rng.random(len(rows)) >= staying) | (seconds >= VISIT_GAP)
        browsing = np.minimum(rng.choice(model.browsing, len(rows)), np.where(is_logged, np.inf, _GLANCE))
        self._clock[rows] += np.minimum(seconds + browsing, VISIT_GAP - 1)
        if len(gone := rows[ended]):
            self._clock[gone] = np.maximum(self._returns(gone, now[ended], rng), (now + seconds)[ended])
            self._place[gone], self._visit[gone] = 0, 0

        owner, column = slate.nonzero()
        cells = rows[owner], self._slots.take(self.pool_cells.take(places[owner, column]))
        self._showings[cells] = np.where(
            clicked[owner, column], _CLICKED, np.minimum(self._showings[cells], 253) + 1
        )
        self._draw_pools(rows, rng)
        for name, values in (("seconds", seconds), ("visit_ended", ended), ("time", now)):
            self.info[name][rows] = values
        truncated = self._clock[rows] >= self._end[rows]
        return seconds if self._rewards_seconds else clicks, np.zeros(len(rows), bool), truncated

    def _returns(self, rows: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """When each comes back after a visit whose last slate was at ``last``, or a time past their episode."""
        factors = np.exp(self._return_level[rows]) * self._model.return_factors(self._visit[rows])
        hours = np.arange(int(self._seconds // HOUR) + 1)
        hazards = self._model.hazards(last[:, None], hours) / self._reaches_click
        return np.asarray(
            last + VISIT_GAP + HOUR * _reached(hazards, rng.exponential(size=len(rows)) / factors)
        )

    def _first_visits(self, rows: np.ndarray, begin: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each comes at their own long-run rate, given that they come at all, as a logged user did."""
        model, hours = self._model, np.arange(14 * 24)
        usual = np.cumsum(model.hazards(np.arange(24)[:, None] * HOUR, hours).mean(axis=0))
        mean_gaps = np.exp(-np.exp(RETURN_LEVELS)[:, None] * usual).sum(axis=1) + 1
        rates = 1 / self._reaches_click / mean_gaps[np.searchsorted(RETURN_LEVELS, self._return_level[rows])]
        hours = np.arange(np.ceil(self._seconds / HOUR))
        of_day = model.by_hour_of_day[((begin[:, None] / HOUR + hours + 0.5) % 24).astype(int)]
        hazards = (
            rates[:, None]
            * of_day
            / model.by_hour_of_day.mean()
            * np.minimum(self._seconds / HOUR - hours, 1)
        )
        draws = -np.log1p(rng.random(len(rows)) * np.expm1(-hazards.sum(axis=1)))
        return np.asarray(begin + np.minimum(HOUR * _reached(hazards, draws), self._seconds - 1))

    def _draw_pools(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """From the stored moment that is nearest to each clock, without what the user has clicked.

        Clicked news is drawn last, to fill a pool that nothing else could.
        """
        period = self.arrivals.period
        moments = self.moment[rows] = np.searchsorted(
            (period.times[1:] + period.times[:-1]) / 2, self._clock[rows]
        )
        showings = self._showings[rows[:, None], self._slots[moments, : self._waits.shape[1]]]
        waits = np.where(showings == _CLICKED, _LAST, self._waits[moments])
        columns = rng.permuted(
            weighted_orders(waits, rng)[:, : self.options.pool_size].astype(np.int64), axis=1
        )
        self.pool_cells[rows] = cells = moments[:, None] * period.news.shape[1] + columns
        self.state["pool"][rows] = period.news.take(cells)
        self.state["shown"][rows] = np.take_along_axis(showings, columns, axis=1)


def _share_of_empty_slates(simulator: Simulator, options: VisitOptions) -> float:
    """In a short pilot run. Pools are shuffled, so their first places are a random slate."""
    rows, rng = np.arange(200), np.random.default_rng(0)
    pilot = VisitEpisodes(
        simulator, options.model_copy(update={"reward": "clicks"}), len(rows), is_pilot=True
    )
    pilot.start(rows, rng)
    slates = np.tile(np.arange(options.slate_size), (len(rows), 1))
    return float(np.mean([pilot.step(rows, slates, rng)[0] == 0 for _ in range(15)]))


def _reached(hazards: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The hours after which each row of hourly ``hazards`` has added up to its total, or all of its hours."""
    before = np.cumsum(hazards, axis=1) - hazards
    return np.asarray(np.clip((totals[:, None] - before) / hazards, 0, 1).sum(axis=1))


def _chunks(vectors: np.ndarray) -> list[np.ndarray]:
    return np.array_split(vectors, -(-len(vectors) // 512))


def _visit_model(simulator: Simulator) -> VisitModel:
    if simulator.folder.result["format"] == 1:
        raise InputError(
            f"{simulator.folder.path} is a run of format 1, which learned no visits. Train it again."
        )
    if simulator.visits is None:
        raise InputError(
            f"{simulator.folder.path} has no model of visits: too few users of its training days come back. "
            "Use MINDSim-v0, or train on a log with more repeat visits."
        )
    return simulator.visits


def _episode_seconds(options: VisitOptions, span: float) -> float:
    """A split's first and last impression lie a little within its days, so up to an hour more is allowed."""
    most = (span + HOUR) / DAY
    days = options.days or min(7, np.floor(most) or most)
    if days > most:
        raise InputError(
            f"days is {days:g}, but the {options.split} days of this log last only {np.floor(most * 100) / 100:g}. "
            "Ask for fewer, or hold more days out with --valid_start and --test_start."
        )
    return float(days * DAY)
