"""Sets a site up: its days, its articles, its readers and their past. All policies and replications share this.

``period.requests`` holds when each logged reader came. A *user* here is a row of the period's population, and a
*reader* is a member of the site's audience, who is such a user or a copy of one. A user's *habits* are their own
tendencies to stay, to come back and to read slowly. ``articles.py`` explains *slots*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recbole_mindsim.core.errors import InputError, count_of, excerpt, suggestion
from recbole_mindsim.data.attributes import MIN_OWNERS
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.episodes import (
    refuse_seconds_without_reading_times,
    require_memory,
    share_of_empty_slates,
)
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.reader_tables import visit_rates
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.simulator import Arrivals, Period, Simulator
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.site.articles import Slots
from recbole_mindsim.site.audience import Audience, segment_indices
from recbole_mindsim.site.days import SiteDays
from recbole_mindsim.site.readers_past import ReadersPast

_BYTES_PER_SLOT = 5
"""A site keeps, for each reader and slot, a byte that counts the showings and four for the time of the latest."""
_PILOT_POOL_SIZE = 100
_MAX_SEGMENT_VALUES = 20


@dataclass(frozen=True, eq=False)
class SitePlan:
    """All about a site that is known before a policy or a replication is chosen."""

    simulator: Simulator
    options: EnvOptions  # as its readers take them; ``pool_size`` is the most candidates of a request
    draws_pools: bool  # whether a request gets a sample of the live articles, and not all of them
    days: SiteDays
    slots: Slots
    arrivals: Arrivals
    empty_share: float  # the share of the log's slates that got no click, where the model of visits needs it
    logged_requests: (
        Ragged  # by user: their requests during the site's days, as indices into ``requests.times.values``
    )
    logged_user_count: int  # how many of the population came during those days
    audience: Audience
    copy_numbers: np.ndarray  # for each reader, 0 if they are the logged user, 1 for the first copy, etc.
    time_shifts: np.ndarray  # for each reader, how many seconds later than their logged user they come
    past: ReadersPast

    @classmethod
    def of(
        cls, simulator: Simulator, settings: Any, days: SiteDays, reader_count: int | None, seed: int
    ) -> Self:
        """Plan a site for ``reader_count`` readers or, if that is None, for the logged users who came in ``days``.

        ``settings`` has the fields of ``EnvOptions``, but a ``pool_size`` of None offers every live article. Its
        ``segments`` name the attributes by which the audience is divided.
        """
        period = simulator.period(days.period_name)
        assert period.requests
        slots = Slots.of(
            simulator, days, fewest=fewest_live_articles(settings.slate_size, settings.pool_size)
        )
        if len(slots) <= settings.slate_size:
            raise InputError(
                f"slate_size is {settings.slate_size}, but the log of {simulator.name} has only "
                f"{count_of(len(slots) - 1, 'article')} to show."
            )
        options = _reader_options(simulator, settings, pool_size=settings.pool_size or len(slots) - 1)
        logged_requests = _requests_in_days(period.requests, days)
        logged_users = np.flatnonzero(logged_requests.lengths)
        if not len(logged_users):
            raise InputError(f"No logged reader comes in {count_of(days.day_count, 'day')}. Raise days.")
        arrivals = Arrivals(
            _population_at_start(simulator, period), period.habits, period.states, period.summaries
        )
        past = ReadersPast.of(simulator, period, arrivals.population, slots, days.begin)
        reader_count = reader_count or len(logged_users)
        # MINDSim keeps a key and a value, of four bytes an entry, for each earlier click.
        click_bytes = 8 * simulator.catalogue.news_vectors.shape[1] * past.clicks.lengths[logged_users].mean()
        estimate_options = options.model_copy(update={"pool_size": options.slate_size})
        require_memory(
            simulator, estimate_options, int(_BYTES_PER_SLOT * len(slots) + click_bytes), reader_count
        )

        rng = np.random.default_rng(seed)
        history_lengths = arrivals.population.histories.lengths + past.clicks.lengths
        activity = history_lengths
        if simulator.visits and period.habits:
            activity = visit_rates(simulator.visits, period.habits)
        users, copy_numbers = _choose_readers(logged_users, activity, reader_count, rng)
        first_requests = logged_requests.values[logged_requests.offsets[users]]
        attributes = _segmenting_values(simulator, period.requests, settings.segments, first_requests)
        return cls(
            simulator=simulator,
            options=options,
            draws_pools=settings.pool_size is not None,
            days=days,
            slots=slots,
            arrivals=arrivals,
            empty_share=_empty_share(simulator, options, days),
            logged_requests=logged_requests,
            logged_user_count=len(logged_users),
            audience=Audience(users, segment_indices(history_lengths[users], activity[users]), attributes),
            copy_numbers=copy_numbers,
            time_shifts=np.where(copy_numbers > 0, rng.uniform(-HOUR / 2, HOUR / 2, reader_count), 0),
            past=past,
        )

    @property
    def requests(self) -> LoggedRequests:
        """When the period's logged readers came, and what they did."""
        assert self.slots.period.requests
        return self.slots.period.requests

    @cached_property
    def request_times(self) -> Ragged:
        """By user, when they came during the site's days, in rising order."""
        return self.logged_requests.like(self.requests.times.values[self.logged_requests.values])

    @cached_property
    def user_codes(self) -> np.ndarray:
        """The codes [requests, codes] of the users' attributes at each of the period's logged requests."""
        return self.simulator.catalogue.coders.users.codes(
            self.requests.attributes, len(self.requests.clicks)
        )

    @cached_property
    def user_columns(self) -> dict[str, np.ndarray]:
        """The same attributes by name, as a recommender gets them."""
        return self.simulator.catalogue.coders.users.typed(self.requests.attributes)

    def latest_requests(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the latest logged request of each of the readers ``rows`` at these ``times``, or else their first.

        A reader has the attributes of that request, so one who changed their device in the log does so on the site.
        """
        users = self.audience.user[rows]
        keys = users * self._key_stride + times - self.time_shifts[rows] - self.days.begin
        latest = np.searchsorted(self._request_keys, keys, side="right") - 1
        return np.asarray(
            self.logged_requests.values[np.maximum(latest, self.logged_requests.offsets[users])]
        )

    @property
    def _key_stride(self) -> float:
        """This is longer than the site is open, so that keys sort by user and then by time."""
        return (self.days.day_count + 1) * DAY

    @cached_property
    def _request_keys(self) -> np.ndarray:
        return np.asarray(
            self.request_times.owners() * self._key_stride + self.request_times.values - self.days.begin
        )

    @property
    def traffic_share(self) -> float:
        """The size of the audience, as a share of all the log's users who came during the site's days."""
        return float(len(self.audience) * self.requests.kept_share.item() / self.logged_user_count)

    def with_first_readers(self, count: int) -> Self:
        """Return the same site for at most ``count`` of its readers."""
        audience = Audience(self.audience.user[:count], self.audience.segment[:count])
        return replace(
            self,
            audience=audience,
            copy_numbers=self.copy_numbers[:count],
            time_shifts=self.time_shifts[:count],
        )


def fewest_live_articles(slate_size: int, pool_size: int | None) -> int:
    """Return how many articles a site keeps live at the least, so that a policy always has a choice."""
    return max(2 * slate_size, pool_size or 0)


def _reader_options(simulator: Simulator, settings: Any, pool_size: int) -> EnvOptions:
    """Return the environment options with which a site sets up its readers, given the site's ``settings``.

    The readers are always logged ones. A simulator without a model of visits gets ``MINDSim-v0`` with a clock.
    """
    arguments: dict[str, Any] = settings.model_dump(include=set(EnvOptions.model_fields))
    # ``days`` is the length of an episode, which the readers do not need, because the site ends their play itself.
    arguments |= {
        "user_source": "log",
        "days": None,
        "pool_size": pool_size,
        "split": settings.split or "test",
    }
    if simulator.visits:
        refuse_seconds_without_reading_times(simulator, settings)
    # ``no_click_leaving`` is the probability that a reader ends their visit after a slate without a click.
    elif settings.reward == "seconds" or settings.no_click_leaving:
        raise InputError(
            f"{simulator.name} has no model of visits, so its readers have no seconds and do not leave. "
            "Leave out reward and no_click_leaving."
        )
    else:
        arguments |= {"env": "MINDSim-v0", "clock": True}
    return EnvOptions.model_construct(**arguments)


def _empty_share(simulator: Simulator, options: EnvOptions, days: SiteDays) -> float:
    """Return the share of slates without a click, where slates are drawn from what the log was showing.

    It is 0 unless the model of visits was fitted on a log without such slates, and needs it to correct its rates.
    ``pilot.py`` improves on it.
    """
    pool_size = min(_PILOT_POOL_SIZE, simulator.period(days.period_name).largest_pool())
    changes = {
        "split": days.period_name,
        "pool_size": pool_size,
        "slate_size": min(options.slate_size, pool_size),
    }
    return share_of_empty_slates(simulator, options.model_copy(update=changes))


def _requests_in_days(requests: LoggedRequests, days: SiteDays) -> Ragged:
    """Return, for each row of the population, its logged requests during ``days`` in order of time.

    A log may know one person under several histories, each with a row. The row that comes first gets all of that
    person's requests, so that nobody is on the site twice.
    """
    times = requests.times.values
    in_days = np.flatnonzero((times >= days.begin) & (times < days.end))
    in_days = in_days[np.argsort(times[in_days], kind="stable")]
    rows = requests.times.owners()[in_days]
    _, first_requests, person = np.unique(requests.users[rows], return_index=True, return_inverse=True)
    return Ragged.grouped(rows[first_requests][person], in_days, len(requests.times))


def _segmenting_values(
    simulator: Simulator, requests: LoggedRequests, names: list[str], first_requests: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the value that each reader has at their first request, for each of the attributes ``names``.

    Values that hardly a reader has are pooled, so that no report singles one out.
    """
    known_names = [] if requests.attributes is None else requests.attributes.column_names
    values = {}
    for name in names:
        if name not in known_names:
            raise InputError(
                f"segments names {excerpt(name)}, which is not among the user_attributes that {simulator.name} was "
                f"trained with.{suggestion(name, known_names)}"
            )
        assert requests.attributes is not None
        cells = np.array(requests.attributes[name].take(first_requests).to_pylist())
        # Copies of a reader have the same first request, and count once.
        distinct, reader_counts = np.unique(
            cells[np.unique(first_requests, return_index=True)[1]], return_counts=True
        )
        values[name] = np.where(np.isin(cells, distinct[reader_counts >= MIN_OWNERS]), cells, "(rare)")
        if (count := len(distinct)) > _MAX_SEGMENT_VALUES:
            raise InputError(
                f"{excerpt(name)} has {count:,} values, and segments takes at most {_MAX_SEGMENT_VALUES}. "
                "Group them in the log."
            )
    return values


def _population_at_start(simulator: Simulator, period: Period) -> Population:
    """Return the period's users, with those of their clicks added to their histories that no stored slate holds."""
    user_model = simulator.user_model
    population = period.population
    assert period.requests
    earlier_clicks = period.requests.earlier
    everyone = np.arange(len(population))
    padded = np.hstack([population.histories.padded(everyone), earlier_clicks.padded(everyone)])
    histories = Ragged.from_padded(padded).take(
        everyone, last=user_model.source.settings["MAX_ITEM_LIST_LENGTH"]
    )
    changed = np.flatnonzero(earlier_clicks.lengths)
    vectors = population.vectors.copy()
    vectors[changed] = user_model.encode(histories.take(changed))
    return replace(population, histories=histories, vectors=vectors)


def _choose_readers(
    logged_users: np.ndarray, activity: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose ``count`` readers among ``logged_users`` at random. Return the user and the copy number of each.

    Every logged user is taken before any is copied. Readers are sorted by their user's ``activity``, because only busy
    ones reach the late positions of MINDSim's attention caches, and in neighbouring rows they touch less memory there.
    """
    shuffled_users = rng.permutation(logged_users)
    copy_numbers, ranks = np.divmod(np.arange(count), len(shuffled_users))
    order = np.lexsort((ranks, activity[shuffled_users[ranks]]))
    return shuffled_users[ranks[order]], copy_numbers[order]
