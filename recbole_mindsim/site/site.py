"""A whole site: its readers share one clock and one stream of articles, and keep their state from day to day.

Time moves in *ticks* of ten minutes. Where the site is played for longer than its log's days last, those days come
round again, and each round is a *lap*. A *slot* is an article's index among all articles of those days.

``period.news`` [moments, columns] holds the articles that the log was showing at each moment, and an article is *live*
while it is among them. It counts as *published* from the time at which the log first showed it. A reader's *habits* are
their own tendencies to stay, to come back and to read slowly. Only a simulator with a model of visits has them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.served import Served
from recbole_mindsim.simulator.episodes import (
    Observation,
    refuse_seconds_without_reading_times,
    require_memory,
    share_of_empty_slates,
)
from recbole_mindsim.simulator.kernel.layout import CLICKED
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.pools import Pools, clock_pool_tables, observation_arrays
from recbole_mindsim.simulator.readers import Readers
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import GROUP_COUNT, Audience, segment_indices
from recbole_mindsim.site.traffic import TICK, SiteTraffic


class Site:
    """Decides when its readers come and what is on offer, and passes a policy's slates on to them.

    ``options`` are those of ``MINDSimVisits-v0``. To play it, go through ``ticks``. In each, ``serve`` while there are
    ``requests``, and then call ``close_tick``.
    """

    def __init__(self, simulator: Simulator, options: EnvOptions, reader_count: int, seed: int) -> None:
        self.simulator = _with_earlier_clicks_in_histories(simulator, options.split)
        self.options = reader_options(simulator, options)
        self.period = self.simulator.period(options.split)
        assert self.period.requests and options.days
        self.logged = self.period.requests
        """When the logged readers asked for their impressions in the period."""
        self.begin = self.logged.begin
        self.end = self.begin + options.days * DAY
        self.lap_seconds = float(self.logged.days * DAY)
        self.now = self.begin
        """The time at which the present tick began."""

        # A pool is drawn from the nearest moment, which may lie a little in the future. ``only_published`` leaves out
        # the articles of that moment which are not published yet at the request, unless no others are left.
        pool_tables = clock_pool_tables(
            self.period, self.options, self.begin, self.lap_seconds, only_published=True
        )
        require_memory(self.simulator, self.options, pool_tables, reader_count)
        rng = np.random.default_rng(seed)
        self._start_readers(reader_count, rng)
        self.pools = Pools(pool_tables, options.pool_size, reader_count)
        # These are the arrays of every reader's observation, by its keys. They change in place as the site is played.
        self.state = observation_arrays(self.readers.state, self.pools.state)

        # A copy of a logged reader comes up to half an hour earlier or later than that reader did.
        # These shifts are used only for readers without habits.
        self._time_shifts = np.where(self.copy_numbers > 0, rng.uniform(-HOUR / 2, HOUR / 2, reader_count), 0)
        self._logged_times = self.logged.times.sorted_by(self._seconds_into_lap(self.logged.times.values))
        self._next_times = self._next_logged_times(np.arange(reader_count))
        self._is_between_visits = np.ones(reader_count, bool)

        self.articles = np.unique(self.period.news)
        """The article in each slot."""
        self.slots = np.searchsorted(self.articles, np.arange(len(simulator.catalogue)))
        """The slot of each article of the catalogue."""
        self.traffic = SiteTraffic(simulator.catalogue.topics[self.articles])
        self.rows = np.zeros(0, np.int64)
        """The readers whose requests are waiting."""
        self.slates_served = 0
        # A slate is unfamiliar if it gives the response networks an input outside the range that the log had.
        self.unfamiliar_slates = 0
        self.keeps_counts = False
        """Whether ``serve`` records the articles' recent counts, which only a recommender that learns needs."""
        self._served_in_tick: list[Served] = []
        self._pinned_articles: list[int] = []

    def _start_readers(self, count: int, rng: np.random.Generator) -> None:
        """Choose an audience of ``count`` among the logged readers at random, and start them.

        A larger audience than the log's is filled with copies, and every logged reader is used before any is copied.
        """
        period = self.period
        # Without a model of visits there are no habits, and readers come when their logged reader did.
        habits = period.habits if self.simulator.visits else None
        # This is the share of random slates that get no click, or 0 unless the model of visits needs it. A model that
        # was fitted on a log without such slates uses it to correct the rates of staying and returning.
        no_click_share = share_of_empty_slates(self.simulator, self.options)
        self.readers = Readers(self.simulator, self.options, count, period.population, habits, no_click_share)

        shuffled_users = rng.permutation(len(self.logged.times))
        copy_numbers, ranks = np.divmod(np.arange(count), len(shuffled_users))
        # Rows are sorted by activity. Only busy readers reach the late positions of MINDSim's attention caches,
        # and in neighbouring rows they touch fewer pages of memory there.
        busyness = self.readers.user_activity if habits else self.logged.times.lengths
        order = np.lexsort((ranks, busyness[shuffled_users[ranks]]))
        users = shuffled_users[ranks[order]]
        # The intervals of the site's figures take these groups as independent, so a user's copies share a group.
        groups = ranks[order] % GROUP_COUNT
        self.copy_numbers = copy_numbers[order]
        """For each reader, 0 if they are the logged reader, 1 if they are the first copy, and so on."""

        rows = np.arange(count)
        self.readers.seed(rows, rng)
        # The groups take the replications in turn. ``replications.response`` has an entry for each replication.
        replications = groups % len(self.readers.tables.replications.response)
        self.readers.start(rows, users, replications, self.end)
        history_lengths = period.population.histories.lengths[users]
        # A reader's segment is "new", "light" or "heavy".
        segments = segment_indices(history_lengths, self.readers.user_activity[users])
        self.audience = Audience(users, groups, self.readers.responses, segments)

    @property
    def lap(self) -> int:
        """The number of complete replays of the log's days so far."""
        return int((self.now - self.begin) // self.lap_seconds)

    @property
    def request_times(self) -> np.ndarray:
        """The time of each waiting request."""
        return np.asarray(self._next_times[self.rows])

    def age_hours(self, articles: np.ndarray, times: np.ndarray | float) -> np.ndarray:
        """Return the hours since ``articles`` were published, or 0 before that, at ``times`` in the present lap."""
        published = self.period.published[articles] + self.lap * self.lap_seconds
        return np.asarray(np.maximum(times - published, 0) / HOUR, np.float32)

    def counts(self, articles: np.ndarray) -> np.ndarray:
        """Return the showings and clicks of ``articles`` in the last hour and then in the last day, as [..., 4]."""
        by_slot = np.concatenate([self.traffic.counts(seconds)[:2] for seconds in (HOUR, DAY)])
        return np.asarray(by_slot.T[self.slots[articles]], np.int32)

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the simulator's true click logits [rows, pool] for these readers' waiting requests."""
        times = self._next_times[rows]
        return self.readers.logits(rows, times, self._candidates(rows, times))

    def pin(self, item_id: str) -> int:
        """Put the article ``item_id`` in each reader's pool while it is live and unread. Return its number."""
        # Articles are numbered from 1. An unknown id has the index -1, and so gets the number 0.
        article = int(self.simulator.catalogue.news["item_id"].index(item_id).as_py()) + 1
        if article == 0 or article not in self.articles:
            raise InputError(
                f"{excerpt(item_id)} cannot be pinned: it is not an article of the {self.options.split} days."
            )
        self._pinned_articles.append(article)
        return article

    def ticks(self) -> Iterator[None]:
        """Move the clock to the start of each tick in turn."""
        for tick in range(int(np.ceil((self.end - self.begin) / TICK))):
            self.now = self.begin + tick * TICK
            if tick and tick * TICK % self.lap_seconds == 0:  # the articles come round as new ones
                self.pools.state.showings[:] = 0
                self.traffic = SiteTraffic(self.simulator.catalogue.topics[self.articles])
            self.rows = np.flatnonzero(self._next_times < self.now + TICK)
            self._served_in_tick = []
            yield

    def requests(self) -> Observation | None:
        """Set ``rows`` to the readers who want a slate in this tick, draw their pools, and return their observation.

        Return None if nobody is waiting. A reader who wants another slate in the same tick is in the next batch too.
        """
        self.rows = self.rows[self._next_times[self.rows] < min(self.now + TICK, self.end)]
        if not len(self.rows):
            return None
        # A reader's ``step_key`` is the seed of the random draws for their next slate.
        self.pools.draw(self.rows, self.request_times, self.readers.records["step_key"][self.rows])
        for article in self._pinned_articles:
            self._add_to_pools(article)
        return {key: array[self.rows] for key, array in self.state.items()}

    def serve(self, actions: np.ndarray) -> None:
        """Show the waiting readers the slates ``actions`` [rows, positions], which are distinct indices into pools.

        Record what was shown and clicked for ``close_tick`` to return, and set the time of each reader's next request.
        """
        rows = self.rows
        times = self.request_times
        candidates = self._candidates(rows, times, actions)
        articles = candidates["article"]
        responses = self.readers.respond(rows, times, candidates)
        self.pools.record(rows, times, actions, responses.clicks)
        served = Served(
            request=self.slates_served + np.arange(len(rows)),
            reader=rows,
            time=times,
            begins_visit=self._is_between_visits[rows],
            articles=articles.copy(),
            clicks=responses.clicks,
            seconds=responses.seconds,
            times_shown=candidates["times_shown"].copy(),
            age_hours=self.age_hours(articles, times[:, None]),
            counts=self.counts(articles) if self.keeps_counts else np.zeros((*articles.shape, 0), np.int32),
        )
        self._served_in_tick.append(served)
        self.slates_served += len(rows)
        self.unfamiliar_slates += int(responses.is_unfamiliar.sum())
        self._is_between_visits[rows] = responses.visit_ended
        self._next_times[rows] = (
            responses.next_times if self.readers.has_habits else self._next_logged_times(rows)
        )

    def close_tick(self) -> Served | None:
        """Add this tick's slates to the site's traffic and return them, or None if there were none."""
        if not self._served_in_tick:
            no_slates = np.zeros((0, 1), np.int64)
            self.traffic.add_tick(no_slates, no_slates)
            return None
        served = Served.joined(self._served_in_tick)
        self.traffic.add_tick(self.slots[served.articles], served.clicks)
        return served

    def _candidates(
        self, rows: np.ndarray, times: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return what the simulator needs to know of each candidate of the readers ``rows``, as ``CANDIDATE`` records.

        ``indices`` [rows, any] selects candidates within each pool. None selects the whole pools.
        """
        candidates = self.pools.describe(rows, times, indices)
        # In a later lap an article is a new one, even to a reader who remembers it from an earlier lap.
        # So it is read only if it was clicked in this lap, which sets its ``times_shown`` to the marker CLICKED.
        is_in_later_lap = times >= self.begin + self.lap_seconds
        candidates["is_read"][is_in_later_lap] = candidates["times_shown"][is_in_later_lap] == CLICKED
        return candidates

    def _seconds_into_lap(self, times: np.ndarray) -> np.ndarray:
        """Return how many seconds after the start of its lap each of ``times`` is."""
        return np.asarray((times - self.begin) % self.lap_seconds)

    def _next_logged_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the time of each reader's next request, taken from the log.

        In every lap, a reader repeats the request times of their logged reader, shifted a little if they are a copy.
        """
        users = self.audience.user[rows]
        logged = self._logged_times
        # ``records["slates"]`` counts the slates that each reader has been shown so far.
        laps, request_numbers = np.divmod(self.readers.records["slates"][rows], logged.lengths[users])
        seconds = self._seconds_into_lap(logged.values[logged.offsets[users] + request_numbers])
        seconds = np.clip(seconds + self._time_shifts[rows], 0, self.lap_seconds - 1)
        return np.asarray(self.begin + laps * self.lap_seconds + seconds)

    def _add_to_pools(self, article: int) -> None:
        """Put a pinned ``article`` in the waiting readers' pools, where it is live, unread and not there already."""
        pools = self.pools.state
        is_in_moment = self.period.news == article  # [moments, columns]
        moments = pools.records["moment"][self.rows]
        # ``showings`` [readers, slots] counts each reader's showings, or holds the marker CLICKED after a click.
        times_shown = pools.showings[self.rows, self.slots[article]]
        is_live = is_in_moment.any(axis=1)[moments] & (
            self.age_hours(np.array(article), self.request_times) > 0
        )
        is_missing = ~(pools.articles[self.rows] == article).any(axis=1)
        is_added = is_live & is_missing & (times_shown != CLICKED)

        rows = self.rows[is_added]
        # The article replaces the first candidate of each pool that is not pinned itself.
        first_unpinned = np.isin(pools.articles[rows], self._pinned_articles).argmin(axis=1)
        pools.articles[rows, first_unpinned] = article
        pools.times_shown[rows, first_unpinned] = times_shown[is_added]
        # A candidate's column is its index among the articles of its pool's moment.
        pools.columns[rows, first_unpinned] = is_in_moment.argmax(axis=1)[moments[is_added]]


def _with_earlier_clicks_in_histories(simulator: Simulator, split: str) -> Simulator:
    """Return a copy of ``simulator`` in which the histories of ``split`` include the readers' clicks before it.

    A recommender may have learned from those clicks, so the simulated readers must have read them too.
    """
    period = simulator.period(split)
    user_model = simulator.user_model
    assert period.requests
    # For each reader of the population, these are the last articles that they clicked before the split began.
    earlier_clicks = period.requests.earlier
    everyone = np.arange(len(period.population))
    padded = np.hstack([period.population.histories.padded(everyone), earlier_clicks.padded(everyone)])
    histories = Ragged.from_padded(padded).take(
        everyone, last=user_model.source.settings["MAX_ITEM_LIST_LENGTH"]
    )
    changed = np.flatnonzero(earlier_clicks.lengths)
    vectors = period.population.vectors.copy()
    vectors[changed] = user_model.encode(histories.take(changed))
    population = replace(period.population, histories=histories, vectors=vectors)
    return replace(simulator, periods=simulator.periods | {split: replace(period, population=population)})


def reader_options(simulator: Simulator, options: EnvOptions) -> EnvOptions:
    """Return the environment options with which a site sets up its readers and pools, given the site's ``options``.

    The readers are always logged ones. A simulator without a model of visits gets ``MINDSim-v0`` with a clock.
    """
    arguments: dict[str, Any] = options.model_dump(include=set(EnvOptions.model_fields))
    # ``days`` is the length of an episode, which the readers do not need, because the site ends their play itself.
    arguments |= {"user_source": "log", "days": None}
    if simulator.visits:
        refuse_seconds_without_reading_times(simulator, options)
    # ``no_click_leaving`` is the probability that a reader ends their visit after a slate without a click.
    elif options.reward == "seconds" or options.no_click_leaving:
        raise InputError(
            f"{simulator.name} has no model of visits, so its readers have no seconds and do not leave. "
            "Leave out reward and no_click_leaving."
        )
    else:
        arguments |= {"env": "MINDSim-v0", "clock": True}
    return EnvOptions.model_construct(**arguments)
