"""A whole site: its readers share one clock and one stream of articles, and keep their state from day to day.

Time moves in *ticks* of ten minutes. A request's *pool* holds its candidates, which are the live articles that its
reader has not read. Pools differ in length, so they are padded with 0. ``articles.py`` explains *slots* and *laps*. A
reader's *habits* are their own tendencies to stay, to come back and to read slowly. Only a simulator with a model of
visits has them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.parallel import fill_in_parallel
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.traffic import TICK
from recbole_mindsim.rl.served import Served
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.layout import CANDIDATE, CLICKED, FROM_TRACES
from recbole_mindsim.simulator.reader.replications import Replication
from recbole_mindsim.simulator.readers import Readers
from recbole_mindsim.simulator.requests import days_reached
from recbole_mindsim.simulator.slates import ascending_order
from recbole_mindsim.site.articles import LiveArticles
from recbole_mindsim.site.plan import SitePlan, fewest_live_articles
from recbole_mindsim.site.traffic import SiteTraffic

_MOST_DEFERRED_REQUESTS = 32
_MOST_DEFERRED_SHARE = 0.1
"""Each call of a recommender has a fixed cost. So a tick's last requests wait for the next tick, once they are fewer
than this number and than this share of those served. Their readers keep their own clocks, but meet newer articles and
counts. That flatters a recommender that learns from counts: if half of all requests wait, it gains 2% in a newsroom."""
_READ_KEY = 1e30
"""This is added to the sorting key of an article that the reader has read, which puts it after all others."""
_BUSY_READERS_CLICKS_PER_DAY = 3
"""The user model's caches start with room for at least this many clicks on each day that is played. They grow if need
be, but that copies them."""


class Site:
    """Decides when its readers come and what is on offer, and passes a policy's slates on to them.

    To play it, go through ``ticks``. In each, ``serve`` while there are ``requests``, and then call ``close_tick``.
    """

    def __init__(self, plan: SitePlan, replication: Replication) -> None:
        self.plan = plan
        self.replication = replication
        self.simulator = replace(plan.simulator, replication=replication)
        self.options = plan.options
        self.audience = plan.audience
        self.begin = plan.days.begin
        self.end = plan.days.end
        self.now = self.begin
        """The time at which the present tick began."""

        self.readers = self._started_readers(replication.luck_seed)
        # These two are [readers, slots].
        self._showings = _dense_rows(plan.past.showings, self.audience.user)
        self._shown_at = _dense_rows(plan.past.shown_at, self.audience.user)
        self._next_times = self._next_logged_times(np.arange(len(self.audience)))
        self._is_between_visits = np.ones(len(self.audience), bool)
        # A log without empty slates records only a share of the visits, so its first stands for one over that share.
        rng = np.random.default_rng([replication.luck_seed, 1])
        self._extra_visits = rng.geometric(self.readers.tables.visits.logged_share, len(self.audience)) - 1
        self.last_items = np.zeros(self.readers.state.slate.shape, np.int32)
        """Each reader's last slate, as the ``item_numbers`` of its articles."""

        (article_states,) = self.readers.tables.replications.article_states
        self.articles = LiveArticles(
            self.simulator, plan.slots, article_states, replication.state_seed, self.begin
        )
        self.traffic = SiteTraffic(self.simulator.catalogue.topics[plan.slots.articles])
        if self.simulator.hourly_traffic:
            self.traffic.start_from(self.simulator.hourly_traffic, plan.slots, self.begin, plan.traffic_share)
        self.live_slots = np.zeros(0, np.int64)
        self.counts = np.zeros((len(plan.slots), 4), np.int64)
        """By slot, the showings and clicks in the hour before this tick, and then in the day before it."""
        self._appeals = np.zeros(len(plan.slots), np.float32)
        self._pinned_articles: list[int] = []

        self.rows = np.zeros(0, np.int64)
        """The readers whose requests are waiting."""
        self.logged_requests = np.zeros(0, np.int64)
        """For each, the request in the log whose attributes they have now."""
        self.pool_slots = np.zeros((0, 0), np.int64)
        """The slots [rows, pool] of their candidates."""
        self.observation: Observation = {}
        self.slates_served = 0
        # A slate is unfamiliar if it gives the response networks an input outside the range that the log had.
        self.unfamiliar_slates = 0
        self.keeps_counts = False
        """Whether ``serve`` records the articles' recent counts, which only a recommender that learns needs."""
        self._served_in_tick: list[Served] = []
        self._slots_in_tick: list[np.ndarray] = []

    def _started_readers(self, seed: int) -> Readers:
        """Return the audience in the state that their logged past has left them in."""
        plan = self.plan
        users = self.audience.user
        rows = np.arange(len(users))
        readers = Readers(
            self.simulator, plan.slots.period, self.options, len(rows), plan.arrivals, plan.empty_share
        )
        readers.seed(rows, np.random.default_rng(seed))
        later_clicks = round(_BUSY_READERS_CLICKS_PER_DAY * plan.days.day_count)
        readers.start_after_clicks(users, self.end, plan.past.clicks.padded(users), later_clicks)
        slates = plan.past.slates.take(users)
        readers.remember_slates(
            slates.owners(), plan.past.slate_times[slates.values], plan.past.slate_clicks.take(slates.values)
        )
        return readers

    @property
    def request_times(self) -> np.ndarray:
        """The time of each waiting request, as the site sees it. One that has waited counts as made now."""
        return np.maximum(self._next_times[self.rows], self.now)

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the simulator's true click logits [rows, pool] for the waiting readers, who are ``rows``."""
        return self.readers.logits(rows, self._next_times[rows], self._candidates(self.pool_slots))

    def pin(self, item_id: str) -> int:
        """Put the article ``item_id`` in each reader's pool while it is live and unread. Return its item number."""
        # Articles are numbered from 1. An unknown id has the index -1, and so gets the number 0.
        article = int(self.simulator.catalogue.news["item_id"].index(item_id).as_py()) + 1
        if article == 0 or article not in self.plan.slots.articles:
            raise InputError(
                f"{excerpt(item_id)} cannot be pinned: it is not live in the days that are played."
            )
        self._pinned_articles.append(article)
        return article

    def ticks(self) -> Iterator[None]:
        """Move the clock to the start of each tick in turn."""
        for tick in range(int(np.ceil((self.end - self.begin) / TICK))):
            self.now = self.begin + tick * TICK
            if len(renewed := self.articles.renew(self.now)):
                self._showings[:, renewed] = 0
                self.traffic.forget(renewed)
            self.rows = np.flatnonzero(self._next_times < self.now + TICK)
            self._served_in_tick = []
            self._slots_in_tick = []
            if len(self.rows):
                self._refresh_articles()
            yield

    def _refresh_articles(self) -> None:
        """Work out which articles are live in this tick, with their appeal and their recent counts."""
        pool_size = self.options.pool_size if self.plan.draws_pools else None
        self.live_slots = self.articles.live_slots(
            self.now, fewest_live_articles(self.options.slate_size, pool_size)
        )
        self._appeals = self.articles.appeals(self.now)
        counts = np.concatenate([self.traffic.counts(seconds)[:2] for seconds in (HOUR, DAY)])
        self.counts[:] = counts.T.round()  # the log's share of them need not be whole

    def requests(self) -> Observation | None:
        """Set ``rows`` to the next batch of readers who want a slate in this tick, and return their observation.

        Return None if the tick is over. A reader who wants another slate in the same tick is in the next batch too.
        """
        self.rows = self.rows[self._next_times[self.rows] < min(self.now + TICK, self.end)]
        served_count = sum(map(len, self._slots_in_tick))
        are_few = len(self.rows) < min(_MOST_DEFERRED_REQUESTS, _MOST_DEFERRED_SHARE * served_count)
        if not len(self.rows) or (are_few and self.now + TICK < self.end):
            return None
        self.logged_requests = self.plan.latest_requests(self.rows, self._next_times[self.rows])
        self.pool_slots, times_shown = self._draw_pools()
        state = self.readers.state
        self.observation = {
            "pool": self.articles.articles.take(self.pool_slots),
            "shown": times_shown.astype(np.int32),
            "slate": state.slate[self.rows],
            "clicks": state.clicks[self.rows],
        }
        if state.history.shape[1]:
            self.observation["history"] = state.history[self.rows]
        return self.observation

    def _draw_pools(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots [rows, pool] of the waiting readers' candidates, and how often each was shown to them.

        The order is random, so it says nothing about an article. One that the reader has read is offered only if their
        slate could not be filled otherwise. Its count of showings is ``CLICKED``, as is that of padding.
        """
        times_shown = self._showings[self.rows].take(self.live_slots, axis=1)
        read_keys = np.float32(_READ_KEY) * (times_shown == CLICKED)
        keys = self._exponentials(draws.SHUFFLE) + read_keys + self._undrawn_keys(read_keys)
        order = ascending_order(keys)[:, : self.options.pool_size]
        row_starts = len(self.live_slots) * np.arange(len(self.rows))[:, None]
        times_shown = times_shown.take(row_starts + order)  # this is faster than take_along_axis
        is_padding = times_shown == CLICKED
        is_padding[:, : self.options.slate_size] = False
        slots = self.live_slots.take(order)
        slots[is_padding] = 0
        return slots, times_shown

    def _undrawn_keys(self, read_keys: np.ndarray) -> np.ndarray | np.float32:
        """Return a sorting key [rows, live articles] that is infinite for those that a ``pool_size`` leaves out.

        Such a pool is drawn by how much the log was showing each article. Each waits an exponential time whose mean is
        one over that weight, and the shortest waits win. A pinned article does not wait.
        """
        if self.options.pool_size >= len(self.live_slots):
            return np.float32(0)
        weights = self.plan.slots.period.weights[
            self.articles.moments(self.live_slots, self.now), self.live_slots
        ]
        is_pinned = np.isin(self.articles.item_numbers(self.live_slots), self._pinned_articles)
        waits = self._exponentials(draws.WAITING_TIMES) * ~is_pinned / weights + read_keys
        undrawn = np.argpartition(waits, self.options.pool_size - 1, axis=1)[:, self.options.pool_size :]
        keys = np.zeros_like(read_keys)
        np.put_along_axis(keys, undrawn, np.inf, axis=1)
        return keys

    def _exponentials(self, purpose: int) -> np.ndarray:
        """Return an exponential draw [rows, live articles], which is the same for a request under every policy."""
        values = np.empty((len(self.rows), len(self.live_slots)), np.float32)
        # A reader's ``step_key`` is the seed of the random draws for their next slate.
        draws.fill_exponentials(self.readers.records["step_key"][self.rows], purpose, self.live_slots, values)
        return values

    def serve(self, actions: np.ndarray) -> None:
        """Show the waiting readers the slates ``actions`` [rows, positions], which are distinct indices into pools.

        Record what was shown and clicked for ``close_tick`` to return, and set the time of each reader's next request.
        """
        rows = self.rows
        site_times = self.request_times
        reader_times = self._next_times[rows]
        slots = np.take_along_axis(self.pool_slots, actions, axis=1)
        candidates = self._candidates(slots)
        responses = self.readers.respond(rows, reader_times, candidates)
        times_shown = candidates["times_shown"].copy()
        is_read = (responses.clicks > 0) | (times_shown == CLICKED)
        self._showings[rows[:, None], slots] = np.where(
            is_read, CLICKED, np.minimum(times_shown + 1, CLICKED - 1)
        )
        self._shown_at[rows[:, None], slots] = (reader_times - self.begin)[:, None]
        self.last_items[rows] = self.articles.item_numbers(slots)
        served = Served(
            request=self.slates_served + np.arange(len(rows)),
            reader=rows,
            time=site_times,
            begins_visit=self._is_between_visits[rows],
            logged_request=self.logged_requests,
            articles=candidates["article"].copy(),
            items=self.last_items[rows],
            clicks=responses.clicks,
            seconds=responses.seconds,
            times_shown=times_shown,
            age_hours=self.articles.age_hours(slots, site_times[:, None]),
            counts=self.counts[slots] if self.keeps_counts else np.zeros((*slots.shape, 0), np.int64),
        )
        self._served_in_tick.append(served)
        self._slots_in_tick.append(slots)
        self.slates_served += len(rows)
        self.unfamiliar_slates += int(responses.is_unfamiliar.sum())
        self._is_between_visits[rows] = responses.visit_ended
        self._next_times[rows] = (
            responses.next_times if self.readers.has_habits else self._next_logged_times(rows)
        )
        comes_again = responses.visit_ended & (self._extra_visits[rows] > 0)
        self._extra_visits[rows] -= comes_again
        soon = reader_times + responses.seconds.sum(axis=1) + VISIT_GAP
        self._next_times[rows] = np.where(
            comes_again, np.minimum(soon, self._next_times[rows]), self._next_times[rows]
        )

    def close_tick(self) -> Served | None:
        """Add this tick's slates to the site's traffic and return them, or None if there were none."""
        if not self._served_in_tick:
            no_slates = np.zeros((0, 1), np.int64)
            self.traffic.add_tick(no_slates, no_slates)
            return None
        served = Served.joined(self._served_in_tick)
        slots = np.concatenate(self._slots_in_tick)
        self.traffic.add_tick(slots, served.clicks)
        self.articles.note_showings(slots, self.now)
        return served

    def _candidates(self, slots: np.ndarray) -> np.ndarray:
        """Return what the simulator needs to know of the waiting readers' articles in ``slots`` [rows, any].

        The result holds ``CANDIDATE`` records. Their ``moment`` and ``column`` say where the log's traffic is stored.
        """
        rows = self.rows[:, None]
        times_shown = self._showings[rows, slots]
        candidates = np.empty(slots.shape, CANDIDATE)
        candidates["article"] = self.articles.articles[slots]
        candidates["moment"] = self.articles.moments(slots, self.now)
        candidates["column"] = slots
        candidates["appeal"] = self._appeals[slots]
        # A reader's attributes can change, so their effect is not part of the taste.
        if self.plan.user_codes.shape[1]:
            tastes = self.simulator.hidden.attribute_tastes(self.plan.user_codes[self.logged_requests])
            candidates["appeal"] += np.einsum(
                "rcf,rf->rc", self.simulator.features[candidates["article"]], tastes
            )
        candidates["times_shown"] = times_shown
        candidates["seconds_since_shown"] = self._next_times[rows] - self.begin - self._shown_at[rows, slots]
        # A new article is unread even if the reader's traces remember the logged one whose text it has.
        candidates["is_read"] = np.where(self.articles.laps[slots] > 0, times_shown == CLICKED, FROM_TRACES)
        return candidates

    def _next_logged_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the time of each reader's next request, taken from the log.

        A reader repeats the request times of their logged user, shifted a little if they are a copy. Once the log's
        days are over, those times come round again.
        """
        users = self.audience.user[rows]
        logged = self.plan.request_times
        logged_seconds = min(self.end - self.begin, DAY * days_reached(self.begin, self.plan.requests.end))
        # ``records["slates"]`` counts the slates that each reader has been shown so far.
        rounds, request_numbers = np.divmod(self.readers.records["slates"][rows], logged.lengths[users])
        seconds = (
            logged.values[logged.offsets[users] + request_numbers] - self.begin + self.plan.time_shifts[rows]
        )
        seconds = np.clip(seconds, 0, max(logged_seconds - 1, 0))
        return np.asarray(self.begin + rounds * logged_seconds + seconds)


def _dense_rows(table: csr_array, rows: np.ndarray) -> np.ndarray:
    """Return these ``rows`` of ``table`` as a dense array. It can take gigabytes, so threads share the work."""
    dense = np.empty((len(rows), table.shape[1]), table.dtype)

    def fill_block(block_rows: np.ndarray, block: np.ndarray) -> None:
        table[block_rows].toarray(out=block)

    fill_in_parallel(fill_block, (), rows, dense)
    return dense
