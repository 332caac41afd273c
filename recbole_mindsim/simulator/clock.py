"""When each slate is shown: a clock that moves on by the reading and by the gaps between visits."""

import numpy as np
from scipy.special import expit

from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.model.behaviour.visits import HOUR, RETURN_LEVELS, STAY_LEVELS, slate_features
from recbole_mindsim.simulator.stored import Simulator

_GLANCE = 30
"""The most seconds that a slate without a click takes, in a log that has no such slates."""


class EvenClock:
    """For a log that shows no visits: an episode's slates are spread evenly over the days of the split."""

    def __init__(self, first: float, last: float, users: int) -> None:
        self._first, self._last = first, last
        self.now, self._gaps = np.zeros((2, users))
        """The time of each user's next slate."""
        self.end = np.full(users, np.inf)

    def start(
        self, rows: np.ndarray, users: np.ndarray, slates: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._gaps[rows] = (self._last - self._first) / slates
        self.now[rows] = self._first + rng.random(len(rows)) * self._gaps[rows]

    def move_on(
        self, rows: np.ndarray, clicks: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        self.now[rows] += self._gaps[rows]
        return np.zeros(len(rows)), self._gaps[rows] >= VISIT_GAP


class LearnedClock:
    """Episodes last ``seconds``. Without those they may last to the split's end.

    ``reaches_click`` is the chance that a reader who goes on clicks before they leave, under random slates. A log
    without empty slates shows only those who did, so its rates of staying and of coming back are divided by this.
    """

    def __init__(
        self,
        simulator: Simulator,
        split: str,
        are_generated: bool,
        users: int,
        seconds: float | None,
        no_click_leaving: float | None,
        reaches_click: float,
    ) -> None:
        assert simulator.visits
        self._model, self._reading, arrays = simulator.visits, simulator.reading, simulator.arrays
        self._span, self._lengths = arrays[f"{split}.span"], arrays[f"{split}.lengths"]
        self._seconds, self._no_click_leaving, self._reaches_click = seconds, no_click_leaving, reaches_click
        source, own = ("train", arrays["generated.likes"]) if are_generated else (split, slice(None))
        habits, pace, spread = (arrays[f"{source}.{name}"][own] for name in ("habits", "pace", "spread"))
        stay, back = np.divmod(habits, len(RETURN_LEVELS))
        rates = self._visit_rates()[back]
        self._traits = np.stack([STAY_LEVELS[stay], RETURN_LEVELS[back], pace, spread, rates])
        """[5, all the users who can arrive]."""
        self._own = np.zeros((len(self._traits), users))
        self.now, self.end = np.zeros((2, users))
        self._place, self._visit = np.zeros(users, np.int64), np.zeros((users, 3))

    def start(
        self, rows: np.ndarray, users: np.ndarray, slates: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._own[:, rows], self._place[rows], self._visit[rows] = self._traits[:, users], 0, 0
        (first, last), rates = self._span, self._traits[4, users]
        # Without a set length, there is room for a visit for each slate.
        room = self._seconds or HOUR * slates / rates
        begin = first + rng.random(len(rows)) * np.maximum(0, last - first - room)
        self.end[rows] = begin + self._seconds if self._seconds else last
        self.now[rows] = self._first_visits(rates, begin, self.end[rows], rng)

    def move_on(
        self, rows: np.ndarray, clicks: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """``clicks`` holds the slates, with 0 for what was not clicked. Returns the seconds read, and who left."""
        model, clicked, now = self._model, clicks > 0, self.now[rows]
        stay_level, return_level, pace, spread, _ = self._own[:, rows]
        counts, lengths = clicked.sum(axis=1), self._lengths[clicks] * clicked[..., None]
        seconds, noise = np.zeros((2, len(rows)))
        if self._reading:
            noises = rng.choice(self._reading.noise, clicks.shape) * spread[:, None] * clicked
            each = self._reading.seconds(pace[:, None], lengths.sum(axis=2), noises)
            seconds, noise = (each * clicked).sum(axis=1), noises.sum(axis=1)

        # A log without empty slates counts a visit's places without them.
        is_logged = (counts > 0) | bool(model.has_empty_slates)
        self._place[rows] += is_logged
        self._visit[rows] += np.column_stack([counts, lengths.sum(axis=1)])
        features = slate_features(counts, lengths.sum(axis=1), noise)
        staying = expit(model.stay_logits(stay_level, np.maximum(self._place[rows], 1), features))
        staying /= self._reaches_click
        if self._no_click_leaving is not None:
            staying[counts == 0] = 1 - self._no_click_leaving
        ended = (rng.random(len(rows)) >= staying) | (seconds >= VISIT_GAP)
        browsing = np.minimum(rng.choice(model.browsing, len(rows)), np.where(is_logged, np.inf, _GLANCE))
        self.now[rows] += np.minimum(seconds + browsing, VISIT_GAP - 1)
        if len(gone := rows[ended]):
            factors = np.exp(return_level[ended]) * model.return_factors(self._visit[gone])
            self.now[gone] = np.maximum(self._returns(factors, now[ended], rng), (now + seconds)[ended])
            self._place[gone], self._visit[gone] = 0, 0
        return seconds, ended

    def _returns(self, factors: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """When each comes back after a visit whose last slate was at ``last``, or a time past their episode."""
        hours = np.arange(int((self._seconds or np.ptp(self._span)) // HOUR) + 1)
        hazards = self._model.hazards(last[:, None], hours) / self._reaches_click
        return np.asarray(
            last + VISIT_GAP + HOUR * _reached(hazards, rng.exponential(size=len(last)) / factors)
        )

    def _visit_rates(self) -> np.ndarray:
        """Visits an hour in the long run, at each level of coming back."""
        usual = np.cumsum(self._model.hazards(np.arange(24)[:, None] * HOUR, np.arange(14 * 24)).mean(axis=0))
        mean_gaps = np.exp(-np.exp(RETURN_LEVELS)[:, None] * usual).sum(axis=1) + 1
        return np.asarray(1 / self._reaches_click / mean_gaps)

    def _first_visits(
        self, rates: np.ndarray, begin: np.ndarray, end: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each comes at their own long-run rate, given that they come at all, as a logged user did."""
        by_hour, length = self._model.by_hour_of_day, (end - begin)[:, None] / HOUR
        hours = np.arange(np.ceil(length.max()))
        of_day = by_hour[((begin[:, None] / HOUR + hours + 0.5) % 24).astype(int)] / by_hour.mean()
        hazards = rates[:, None] * of_day * np.clip(length - hours, 1e-9, 1)
        draws = -np.log1p(rng.random(len(rates)) * np.expm1(-hazards.sum(axis=1)))
        return np.asarray(np.minimum(begin + HOUR * _reached(hazards, draws), end - 1))


def _reached(hazards: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The hours after which each row of hourly ``hazards`` has added up to its total, or all of its hours."""
    before = np.cumsum(hazards, axis=1) - hazards
    return np.asarray(np.clip((totals[:, None] - before) / hazards, 0, 1).sum(axis=1))
