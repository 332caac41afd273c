"""A whole site: its readers share one clock and one stream of news, and keep their state from day to day."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.behaviour.response import RESPONSES
from recbole_mindsim.simulator.episodes import Episodes, Observation, share_of_empty_slates
from recbole_mindsim.simulator.kernel.layout import CLICKED
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.site_traffic import TICK, SiteTraffic

GROUPS = 8 * RESPONSES
"""Readers fall into groups, for intervals. A group has one response, and all copies of its logged readers."""


@dataclass(frozen=True, eq=False)
class Served:
    """Slates that were shown, a row each. The last six are [slates, places]."""

    request: np.ndarray  # numbered from 0
    reader: np.ndarray
    time: np.ndarray
    begins_visit: np.ndarray
    news: np.ndarray
    clicks: np.ndarray
    seconds: np.ndarray
    shown: np.ndarray  # how often the reader had been shown it before
    hours_out: np.ndarray
    counts: np.ndarray  # with a last axis for ``Site.counts``, or an empty one

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))


class Site:
    """``options`` are those of ``MINDSimVisits-v0``. For each of ``ticks``, ``serve`` while there are ``requests``."""

    def __init__(self, simulator: Simulator, options: EnvOptions, readers: int, seed: int) -> None:
        simulator = _with_readers_of_today(simulator, options.split)
        period, rng = simulator.period(options.split), np.random.default_rng(seed)
        assert period.requests and options.days
        self.simulator, self.logged = simulator, period.requests
        self.begin, self.lap_seconds = self.logged.begin, float(self.logged.days * DAY)
        self.now, self.end = self.begin, self.begin + options.days * DAY

        own = episode_options(simulator, options)
        self.episodes = episodes = Episodes(simulator, own, readers, share_of_empty_slates(simulator, own))
        episodes.task = episodes.task._replace(is_site=True, first_time=self.begin, lap=self.lap_seconds)
        self._choose_audience(rng)
        everyone, records = np.arange(readers), episodes.records
        self.responses = np.arange(GROUPS) % RESPONSES
        """By group."""
        records["user"], records["response"] = self.logged_reader, self.responses[self.group]
        episodes.seed(everyone, rng)
        episodes.start(everyone)
        records["end"] = self.end
        self._jitter = (self.copy > 0) * rng.uniform(-HOUR / 2, HOUR / 2, readers)
        self._arrivals = self.logged.times.sorted_by(self._into_lap(self.logged.times.values))
        self._due, self._is_away = self._logged_time(everyone), np.ones(readers, bool)

        self.news = np.unique(period.news)
        """By slot."""
        self.slots = np.searchsorted(self.news, np.arange(len(simulator.catalogue)))
        self.traffic = SiteTraffic(simulator.catalogue.topics[self.news])
        self.rows, self.served, self.unfamiliar, self.keeps_counts = everyone[:0], 0, 0, False
        self._pinned: list[int] = []

    def _choose_audience(self, rng: np.random.Generator) -> None:
        """Nobody comes twice before all have come. Busy readers stand together, so their long memories share pages."""
        episodes, order = self.episodes, rng.permutation(len(self.logged.times))
        traits, lengths = episodes.clock.traits, episodes.population.histories.lengths
        copy, place = np.divmod(np.arange(len(episodes.records)), len(order))
        activity = traits[:, 4] if len(traits) else self.logged.times.lengths
        rows = np.lexsort((place, activity[order[place]]))
        self.logged_reader, self.copy, self.group = order[place[rows]], copy[rows], place[rows] % GROUPS
        self.activity = (activity if len(traits) else lengths)[self.logged_reader]

    @property
    def lap(self) -> int:
        """How often the split's days have come round."""
        return int((self.now - self.begin) // self.lap_seconds)

    def hours_out(self, news: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        published = self.episodes.period.published[news] + self.lap * self.lap_seconds
        return np.asarray(np.maximum(times - published, 0) / HOUR, np.float32)

    def counts(self, news: np.ndarray) -> np.ndarray:
        """[..., 4]: showings and clicks in the last hour, and in the last day."""
        table = np.concatenate([self.traffic.counts(seconds)[:2] for seconds in (HOUR, DAY)])
        return np.asarray(table.T[self.slots[news]], np.int32)

    def pin(self, item: str) -> int:
        """The number of that news. From now on it is in every pool while it is out, until the reader has read it."""
        ids = self.simulator.catalogue.news["item_id"]
        if (news := ids.index(item).as_py() + 1) == 0 or news not in self.news:
            raise InputError(
                f"{excerpt(item)} cannot be pinned: it is not a news of the {self.episodes.options.split} days."
            )
        self._pinned.append(news)
        return int(news)

    def ticks(self) -> Iterator[None]:
        """``now`` is when each begins."""
        for tick in range(int(np.ceil((self.end - self.begin) / TICK))):
            self.now = self.begin + tick * TICK
            if tick and tick * TICK % self.lap_seconds == 0:  # the news comes round as new items
                self.episodes.arrays.showings[:] = 0
                self.traffic = SiteTraffic(self.simulator.catalogue.topics[self.news])
            self.rows, self._parts = np.flatnonzero(self._due < self.now + TICK), list[Served]()
            yield

    def requests(self) -> Observation | None:
        """Of the readers ``rows``, who want a slate in this tick. One who wants another is in the next batch too."""
        self.rows = rows = self.rows[self._due[self.rows] < min(self.now + TICK, self.end)]
        if not len(rows):
            return None
        records = self.episodes.records
        records["now"][rows], records["is_over"][rows] = self._due[rows], False
        self.episodes.offer(rows)
        for news in self._pinned:
            self._add_to_pools(news)
        return {key: value[rows] for key, value in self.episodes.state.items()}

    def serve(self, actions: np.ndarray) -> None:
        """``actions`` [rows, places] are indices into the pools, without repeats."""
        rows, state, records = self.rows, self.episodes.arrays, self.episodes.records
        times, shown = self._due[rows], state.shown[rows[:, None], actions]
        self.episodes.show(rows, actions)
        news, clicks = state.slate[rows], state.clicks[rows]
        self._parts.append(
            Served(
                request=self.served + np.arange(len(rows)),
                reader=rows,
                time=times,
                begins_visit=self._is_away[rows],
                news=news,
                clicks=clicks,
                seconds=state.seconds[rows] * clicks.astype(np.float32),
                shown=shown,
                hours_out=self.hours_out(news, times[:, None]),
                counts=self.counts(news) if self.keeps_counts else np.zeros((*news.shape, 0), np.int32),
            )
        )
        self.unfamiliar += int(records["is_unfamiliar"][rows].sum())
        self.served, self._is_away[rows] = self.served + len(rows), records["visit_ended"][rows]
        self._due[rows] = records["now"][rows] if self.simulator.visits else self._logged_time(rows)

    def close_tick(self) -> Served | None:
        """Count this tick's slates, and return them."""
        served, nothing = Served.joined(self._parts) if self._parts else None, np.zeros((0, 1), np.int64)
        self.traffic.add_tick(*((self.slots[served.news], served.clicks) if served else (nothing, nothing)))
        return served

    def _into_lap(self, times: np.ndarray) -> np.ndarray:
        return np.asarray((times - self.begin) % self.lap_seconds)

    def _logged_time(self, rows: np.ndarray) -> np.ndarray:
        """Of these readers' next requests, by the log's. A reader's copy comes up to half an hour apart from them."""
        logged, arrivals = self.logged_reader[rows], self._arrivals
        lap, number = np.divmod(self.episodes.records["slates"][rows], arrivals.lengths[logged])
        since = self._into_lap(arrivals.values[arrivals.offsets[logged] + number]) + self._jitter[rows]
        return np.asarray(self.begin + lap * self.lap_seconds + np.clip(since, 0, self.lap_seconds - 1))

    def _add_to_pools(self, news: int) -> None:
        state, rows, period = self.episodes.arrays, self.rows, self.episodes.period
        is_listed, shown = period.news == news, state.showings[rows, self.slots[news]]
        moments = self.episodes.records["moment"][rows]
        is_due = (
            is_listed.any(axis=1)[moments]
            & (shown != CLICKED)
            & (self.hours_out(np.array(news), self._due[rows]) > 0)
        )
        is_due &= ~(state.pool[rows] == news).any(axis=1)
        rows = rows[is_due]
        place = np.isin(state.pool[rows], self._pinned).argmin(axis=1)
        state.pool[rows, place], state.shown[rows, place] = news, shown[is_due]
        state.columns[rows, place] = is_listed.argmax(axis=1)[moments[is_due]]


def _with_readers_of_today(simulator: Simulator, split: str) -> Simulator:
    """What readers clicked on earlier days joins their histories, since a recommender may have learned from it."""
    period, model = simulator.period(split), simulator.user_model
    assert period.requests
    parts, everyone = (
        (period.population.histories, period.requests.earlier),
        np.arange(len(period.population)),
    )
    joined = Ragged.from_padded(np.hstack([part.padded(everyone) for part in parts]))
    histories, vectors = (
        joined.take(everyone, model.source.settings["MAX_ITEM_LIST_LENGTH"]),
        period.population.vectors.copy(),
    )
    changed = np.flatnonzero(period.requests.earlier.lengths)
    vectors[changed] = model.encode(histories.take(changed))
    population = replace(period.population, histories=histories, vectors=vectors)
    return replace(simulator, periods=simulator.periods | {split: replace(period, population=population)})


def episode_options(simulator: Simulator, options: EnvOptions) -> EnvOptions:
    """Those of the episodes under a site. Without a model of visits, the site sets each reader's clock."""
    shared: dict[str, Any] = options.model_dump(include=set(EnvOptions.model_fields)) | {
        "user_source": "log",
        "days": None,
    }
    if simulator.visits:
        return EnvOptions.model_construct(**shared)
    if options.reward == "seconds" or options.no_click_leaving:
        raise InputError(
            f"{simulator.name} has no model of visits, so its readers have no seconds and do not leave. "
            "Leave out reward and no_click_leaving."
        )
    shared.update(env="MINDSim-v0", clock=True)
    return EnvOptions.model_construct(**shared)
