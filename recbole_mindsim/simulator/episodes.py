"""The episodes of many users at once. Both forms of every environment run on this.

A reader's *habits* are their own tendencies to stay, to return and to read slowly. Only a simulator with a model of
visits has them. ``period.news`` [moments, columns] lists the articles of each moment, so an article's *column* is its
index there. ``readers.transformer`` is MINDSim's compiled state, which has no rows for any other user model.
"""

from dataclasses import replace

import numpy as np
import psutil

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.team import Team
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.memory import blank_traces
from recbole_mindsim.simulator.kernel import episodes as kernel
from recbole_mindsim.simulator.kernel.layout import (
    CANDIDATE,
    EPISODE_RECORD,
    JOB_RECORD,
    TILE,
    EpisodeBatch,
    EpisodeRules,
    PoolTables,
    StepJob,
)
from recbole_mindsim.simulator.kernel.readers import AFTER_CLICKS, BEFORE_CLICKS
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.pools import (
    Pools,
    blank_pool_state,
    clock_pool_tables,
    observation_arrays,
    pool_scratch,
    queue_pool_tables,
)
from recbole_mindsim.simulator.reader.hidden import log_ages
from recbole_mindsim.simulator.readers import Readers
from recbole_mindsim.simulator.simulator import Arrivals, Period, Simulator

Observation = dict[str, np.ndarray]

_NO_ACTIONS = np.zeros((0, 0), np.int64)
_MIN_USERS_PER_THREAD = 16
_DEFAULT_MAX_DAYS = 7
_PILOT_USERS = 200
_PILOT_SLATES = 15


class Episodes:
    """Joins ``user_count`` readers and their pools, and starts a new episode in each row when its last one ends.

    ``empty_share`` is the share of random slates without a click. In every method, ``rows`` picks some of the users.
    """

    def __init__(
        self, simulator: Simulator, options: EnvOptions, user_count: int, empty_share: float = 0.0
    ) -> None:
        self.simulator = simulator
        self.options = options
        self.period = simulator.period(options.split)
        self.rules = _episode_rules(simulator, options)
        pool_tables = _pool_tables(self.period, options, self.rules)
        pool_bytes = sum(array.nbytes for array in blank_pool_state(pool_tables, options.pool_size, 1))
        require_memory(simulator, options, pool_bytes, user_count)
        self.readers = Readers(
            simulator, self.period, options, user_count, _arriving_users(simulator, options), empty_share
        )
        self.pools = Pools(pool_tables, blank_pool_state(pool_tables, options.pool_size, user_count))
        self._hidden_appeals = _hidden_appeals(
            simulator, self.period, self.readers.tables.replications.article_states
        )
        self.records = np.zeros(user_count, EPISODE_RECORD)
        self.state = observation_arrays(self.readers.state, self.pools.state)
        """The arrays of the observation. They change with every step, so users get copies."""
        self.info_keys = ("seconds", "visit_ended", "time") if options.follows_clock else ()
        """These fields of the readers' records go into Gymnasium's ``info``."""
        self._all_rows = np.arange(user_count)
        self._batches: list[Reference] = []  # an ``EpisodeBatch`` for each thread
        self._team = Team(most_parts=0)
        self._slates_before_start: tuple[np.ndarray, np.ndarray] | None = None

    def observe(self) -> Observation:
        """Return a copy of every user's observation."""
        return {key: array.copy() for key, array in self.state.items()}

    def start(self, rows: np.ndarray) -> None:
        """Start the next episode of these users. Any others whose episode is over wait for the next step.

        The flag ``RESTART`` makes the compiled step draw a new user and pool for each row whose record says "is_over".
        """
        if self._slates_before_start is None:
            self._slates_before_start = self.state["slate"].copy(), self.state["clicks"].copy()
        self.records["is_over"][rows] = True
        self._run_kernel(rows, _NO_ACTIONS, kernel.RESTART)
        if not len(self.readers.transformer.queries):  # the kernel starts only MINDSim's users
            self.readers.start_user_model(rows)

    def step(self, actions: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Show each user their slate or, if their episode is over, start the next. The records say what happened.

        ``actions`` [users, slate] are checked indices into the pools, for all users or for those in ``rows``.

        The compiled step has three phases. ``BEFORE_CLICKS`` computes the logits and draws MINDSim's clicks.
        ``AFTER_CLICKS`` applies the clicks to the reader, the pool and the reward. ``RESTART`` starts the next
        episodes.
        """
        rows = self._all_rows if rows is None else rows
        self._slates_before_start = None
        if len(self.readers.transformer.queries):  # the user model is MINDSim, so one compiled call does all
            self._run_kernel(rows, actions, BEFORE_CLICKS | AFTER_CLICKS | kernel.RESTART)
            return
        is_running = ~self.records["is_over"][rows]
        running_rows = rows[is_running]
        articles = self.state["pool"][running_rows[:, None], actions[is_running]]
        self.readers.click_in_python(
            running_rows, articles, lambda: self._run_kernel(rows, actions, BEFORE_CLICKS)
        )
        self._run_kernel(rows, actions, AFTER_CLICKS | kernel.RESTART)
        self.readers.start_user_model(rows[~is_running])

    def truncate_after(self, slates: int) -> None:
        """End the episodes of the users who have been shown at least ``slates`` slates."""
        is_at_limit = self.readers.records["slates"] >= slates
        self.records["truncated"] |= is_at_limit
        self.records["is_over"] |= is_at_limit

    @property
    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """The articles and the 0/1 clicks [users, slate] of the last step, even for users who were restarted since."""
        return self._slates_before_start or (self.state["slate"], self.state["clicks"])

    @property
    def signal_table(self) -> np.ndarray:
        """The log's traffic signals [moments * columns, STORED_SIGNALS] of every article at every moment."""
        traffic = self.readers.tables.traffic
        return traffic.reshape(-1, traffic.shape[2])

    @property
    def signal_rows(self) -> np.ndarray:
        """The row of ``signal_table`` for each article of each pool, as [users, pool]."""
        pools = self.pools.state
        return np.asarray(pools.records["moment"][:, None] * self.period.news.shape[1] + pools.columns)

    @property
    def pool_logits(self) -> np.ndarray:
        """The result of ``logits_of`` for all users."""
        return self.logits_of(self._all_rows)

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the simulator's true click logits [rows, pool], for each article on its own.

        They hold at the time of each reader's next slate, which their record calls "now".
        """
        if not self.state["pool"][0, 0]:  # a pool holds only padding until the first episode starts
            raise InputError("No episode is running, so there is no pool to score. Call reset() first.")
        return self.readers.logits(rows, self.readers.records["now"][rows], self.pool_candidates(rows))

    def pool_candidates(self, rows: np.ndarray) -> np.ndarray:
        """Return the ``CANDIDATE`` records [rows, pool] of these users' pools, at the time of their next slates."""
        candidates = np.empty((len(rows), self.options.pool_size), CANDIDATE)
        batch = self._current_batches(thread_count=1)[0]
        kernel.describe_pools(batch, rows, np.arange(self.options.pool_size), candidates)
        return candidates

    def hidden_state(self) -> dict[str, np.ndarray]:
        """Return the true state that no recommender sees, with a row for each user.

        "logits" [users, pool] is always there. Where the environment has them, there are also "boredom" [users,
        topics], "response" [users], which is each user's member of the ensembles, and "habits" [users, fields of
        ``HabitTables``].

        ``topic_limit`` is above 0 only in the environment that assumes boredom with a topic. ``distinct_members`` is 1
        if the response networks have learned nothing, so that their members are all alike.
        """
        readers = self.readers
        hidden = {"logits": self.pool_logits}
        if readers.tables.topic_limit:
            hidden["boredom"] = readers.state.boredom.copy()
        if self.simulator.response.distinct_members > 1:
            hidden["response"] = readers.responses
        if readers.has_habits:
            hidden["habits"] = np.column_stack(
                [habit[readers.records["user"]] for habit in readers.tables.visits.habits]
            )
        return hidden

    def _run_kernel(self, rows: np.ndarray, actions: np.ndarray, phases: int) -> None:
        """Run the compiled step for ``rows``, on more threads the more rows there are. ``phases`` holds its flags.

        A ``Reference`` passes a named tuple to compiled code without copying it. Afterwards MINDSim's attention caches
        are grown for the next slate, since compiled code cannot allocate.
        """
        thread_count = threads_for(len(rows), _MIN_USERS_PER_THREAD)
        batches = self._current_batches(thread_count)
        if thread_count > 1:
            self._team.call_helpers(
                lambda thread: kernel.step(batches[thread], rows, actions, phases, thread_count), thread_count
            )
        most_tokens = kernel.UNFINISHED  # an interrupt leaves it so
        try:
            most_tokens = kernel.step(batches[0], rows, actions, phases, thread_count)
        finally:
            # Even with one thread, a helper of an earlier step may have taken a tile.
            if most_tokens == kernel.UNFINISHED:
                self._team.sleep_until_finished()
                most_tokens = self.readers.transformer.token_counts.max(initial=0)
            self.readers.grow_caches(most_tokens)

    def _current_batches(self, thread_count: int) -> list[Reference]:
        """Return the arguments of the compiled code for each of at least ``thread_count`` threads."""
        # A grown cache has new arrays, so the batches are rebuilt. They get a new board, so that a helper with the old
        # arrays is never offered work.
        if (
            len(self._batches) < thread_count
            or self._batches[0].fields.transformer is not self.readers.transformer
        ):
            self._team = Team(most_parts=len(self.records) // TILE + thread_count)
            actions = np.zeros(self.readers.state.slate.shape, np.int64)
            job = StepJob(self._team.board, np.zeros(1, JOB_RECORD), np.zeros_like(self._all_rows), actions)
            self._batches = [Reference(self._new_batch(thread, job)) for thread in range(thread_count)]
        return self._batches

    def _new_batch(self, thread: int, job: StepJob) -> EpisodeBatch:
        """Gather the arguments of the compiled step for one thread. Threads share all but the scratch buffers."""
        return EpisodeBatch(
            thread=thread,
            job=job,
            rules=self.rules,
            records=self.records,
            hidden_appeals=self._hidden_appeals,
            reader_tables=self.readers.tables,
            readers=self.readers.state,
            transformer=self.readers.transformer,
            reader_scratch=self.readers.scratch(thread).fields,
            pool_tables=self.pools.tables,
            pools=self.pools.state,
            pool_scratch=pool_scratch(),
        )


def _arriving_users(simulator: Simulator, options: EnvOptions) -> Arrivals:
    """Return the users whom episodes draw from, with their habits if the environment has a clock to use them."""
    period = simulator.period(options.split)
    if (options.user_source or simulator.user_source) == "log":
        return Arrivals(
            period.population,
            period.habits if options.follows_clock else None,
            period.states,
            period.summaries,
            period.requests.first_codes(simulator.catalogue.coders.users) if period.requests else None,
        )
    if not simulator.generated:
        raise InputError(
            f"{simulator.name} has no generated users. Only MINDSim makes them, and any that may copy real ones "
            'are kept in users.safetensors. Leave user_source out, or pass "log".'
        )
    return Arrivals(
        simulator.generated,
        simulator.generated_habits if options.follows_clock else None,
        states=None,
        summaries=None,
    )


def _hidden_appeals(simulator: Simulator, period: Period, article_states: np.ndarray) -> np.ndarray:
    """Return the hidden appeal [replications, moments, columns] of the period's articles.

    ``article_states`` is [replications, articles, state size]. An article without a time of publication, such as a new
    headline, is always of the typical age.
    """
    states = article_states[:, period.news]
    if simulator.filtered:  # then the states are standard normal draws, which scatter what earlier events say
        means, variances = simulator.filtered.appeals(period.news, period.times, horizons=period.times)
        return kernel_array(means + np.sqrt(variances) * states[..., 0], np.float32)
    published = simulator.lives.published[period.news]
    log_age = log_ages(period.times[:, None], published)
    log_age[np.isinf(published)] = simulator.hidden.typical_log_age.item()
    return kernel_array(
        simulator.hidden.appeals(simulator.features[period.news], log_age, states), np.float32
    )


def _episode_rules(simulator: Simulator, options: EnvOptions) -> EpisodeRules:
    """Return when episodes begin and end, and what they reward, in the form that compiled code reads.

    An ``episode_length`` of "log" draws the number of slates from the training users' numbers of impressions.
    ``period.span`` holds the period's first and last time, and comes only with a model of visits. ``slate_seconds`` is
    the time between two slates where there is no clock.
    """
    period = simulator.period(options.split)
    if options.lasts_for_days:
        length_counts = np.ones(1)  # a placeholder, since time ends these episodes and not a number of slates
    elif options.episode_length == "log":
        length_counts = simulator.impressions_per_user
    else:
        length_counts = np.arange(options.episode_length + 1) == options.episode_length
    first_time, last_time = period.span if simulator.visits else period.times[[0, -1]]
    return EpisodeRules(
        cumulative_length_shares=length_counts.cumsum() / length_counts.sum(),
        moment_times=kernel_array(period.times, np.float64),
        first_time=float(first_time),
        last_time=float(last_time),
        seconds=episode_seconds(simulator, options) if options.lasts_for_days else 0.0,
        slate_seconds=float(simulator.response.slate_seconds),
        rewards_seconds=options.reward == "seconds",
    )


def episode_seconds(simulator: Simulator, options: EnvOptions) -> float:
    """Return how long an episode of ``MINDSimVisits-v0`` lasts, or refuse what the simulator cannot play."""
    if simulator.visits is None:
        raise InputError(
            f"{simulator.name} has no model of visits: too few users of its training days come back. "
            "Use MINDSim-v0, or train again on a log with more repeat visits."
        )
    refuse_seconds_without_reading_times(simulator, options)
    # A split's first and last impression lie a little within its days, so up to an hour more is allowed.
    logged_days = (np.ptp(simulator.period(options.split).span) + HOUR) / DAY
    days = options.days or min(_DEFAULT_MAX_DAYS, np.floor(logged_days) or logged_days)
    if days > logged_days:
        raise InputError(
            f"days is {days:g}, but the {options.split} days of this log last only "
            f"{np.floor(logged_days * 100) / 100:g}. "
            "Ask for fewer, or hold more days out with --valid_start and --test_start."
        )
    return float(days * DAY)


def refuse_seconds_without_reading_times(simulator: Simulator, options: EnvOptions) -> None:
    """Refuse to reward seconds of reading if the simulator has no model of them."""
    if options.reward == "seconds" and not simulator.reading:
        raise InputError(f'reward cannot be "seconds": the log of {simulator.name} has no reading times.')


def _pool_tables(period: Period, options: EnvOptions, rules: EpisodeRules) -> PoolTables:
    """Return the tables for pools that follow the clock or, without a clock, that are renewed from a queue."""
    if not options.follows_clock:
        longest_episode = (
            len(rules.cumulative_length_shares) if options.episode_length == "log" else options.episode_length
        )
        return queue_pool_tables(period, options, longest_episode)
    # An episode of some days ends within the period. One with a fixed number of slates may run past its
    # end, so the period's articles repeat after a whole number of days.
    lap_seconds = np.inf if options.lasts_for_days else (np.ptp(period.times) // DAY + 1) * DAY
    return clock_pool_tables(period, options, lap_seconds)


def require_memory(simulator: Simulator, options: EnvOptions, pool_bytes: int, user_count: int) -> None:
    """Raise an ``InputError`` if an estimate of the memory for ``user_count`` users exceeds what is free.

    Allocating would not fail, since memory is taken only when it is first written. The process would be killed later.
    ``pool_bytes`` is what one user's pool and their record of showings take.
    """
    articles = simulator.catalogue.facts
    trace_bytes = sum(np.asarray(field).nbytes for field in blank_traces(articles, 1))
    # The rest is counted in numbers of four bytes.
    slate_state = 16 * options.slate_size
    # An observation has two arrays by pool and two by slate. The 5 allows for its copies and its space's bounds.
    observations = 5 * 2 * (options.pool_size + options.slate_size)
    # These are MINDSim's attention caches, with a key and a value for each token.
    keys_and_values = (16 + 2 * options.slate_size) * 2 * articles.vectors.shape[1]
    needed = user_count * (pool_bytes + trace_bytes + 4 * (slate_state + observations + keys_and_values))
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{user_count:,} users need about {needed / 2**30:.0f} GiB, and {free / 2**30:.0f} are free. "
            "Lower num_envs or users."
        )


def share_of_empty_slates(simulator: Simulator, options: EnvOptions) -> float:
    """Return the share of random slates that get no click, from a short pilot run.

    Only a model of visits that was learned without such slates needs it. For any other, the result is 0.

    Such a log misses the readers who left without a click, so its rates of staying and returning are corrected by this
    share. A record's "stepped" is false if the step only started a new episode, and showed no slate.
    """
    if not (simulator.visits and options.follows_clock) or simulator.response.has_empty_slates:
        return 0.0
    rows = np.arange(_PILOT_USERS)
    # A replication's ``no_click_leaving`` must not change the share that is meant to offset it.
    pilot = Episodes(replace(simulator, replication=None), options, _PILOT_USERS)
    pilot.readers.seed(rows, np.random.default_rng(0))
    pilot.start(rows)
    random_slates = np.tile(np.arange(options.slate_size), (_PILOT_USERS, 1))  # since pools are shuffled
    is_empty = []
    for _ in range(_PILOT_SLATES):
        pilot.step(random_slates)
        is_empty.append(pilot.readers.records["click_count"][pilot.records["stepped"]] == 0)
    return float(np.concatenate(is_empty).mean())
