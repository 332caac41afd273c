"""A batch of simulated readers, who respond to whatever slates they are shown. Episodes and the site both use it.

The compiled code has two phases. ``BEFORE_CLICKS`` computes the logits and, for MINDSim, draws the clicks.
``AFTER_CLICKS`` draws reading times and the next request, and updates the traces. A ``Reference`` passes a named tuple
to it without copying. A ``CANDIDATE`` record has an article's number, where its traffic is stored, and this reader's
earlier showings of it. *Habits* are a user's own tendencies to stay, to return and to read slowly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.arrays import aligned
from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.core.maths import MOST_LANES
from recbole_mindsim.core.parallel import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.memory import Memory, blank_traces, list_scratch
from recbole_mindsim.model.layers.response_network import WIDTH
from recbole_mindsim.simulator.kernel import readers as kernel
from recbole_mindsim.simulator.kernel.draws import fill_reader_keys
from recbole_mindsim.simulator.kernel.layout import (
    CANDIDATE,
    CANDIDATE_COLUMNS,
    READER_COLUMNS,
    READER_RECORD,
    TILE,
    ReaderScratch,
    ReaderState,
    ReaderTables,
    TransformerState,
)
from recbole_mindsim.simulator.kernel.logits import offsets_outside_slate
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.reader_tables import reader_tables
from recbole_mindsim.simulator.sampling import sample_clicks
from recbole_mindsim.simulator.simulator import Arrivals, Period, Simulator
from recbole_mindsim.simulator.users.transformer_state import (
    MIN_USERS_PER_THREAD,
    MINDSimUsers,
    no_transformer_state,
    transformer_scratch,
)


class Responses(NamedTuple):
    """What some readers did with their slates. Each array has a row for each of them."""

    clicks: np.ndarray  # [readers, slate]: 1 or 0
    seconds: np.ndarray  # [readers, slate]: of reading, or 0 without a click
    visit_ended: np.ndarray
    next_times: np.ndarray  # when each wants their next slate; only readers with habits decide that
    is_unfamiliar: np.ndarray  # whether the slate was unlike any in the log


class Readers:
    """Holds the state of ``count`` readers. In every method, ``rows`` picks some of them.

    They meet the articles and the traffic of ``period``, and ``arrivals`` are all the users who can arrive. If those
    have habits, readers take time to read and decide when they come back. ``empty_share`` is then the share of random
    slates without a click.
    """

    def __init__(
        self,
        simulator: Simulator,
        period: Period,
        options: EnvOptions,
        count: int,
        arrivals: Arrivals,
        empty_share: float,
    ) -> None:
        self.simulator = simulator
        self.population = arrivals.population
        self.tables = reader_tables(simulator, period, options, arrivals, empty_share)
        self.state = blank_reader_state(self.tables, options, count)
        self.records = self.state.records
        self.users = simulator.user_model.users(count)
        self._pool_size = options.pool_size
        self._no_transformer = no_transformer_state()
        self._transformer_reference = Reference(self._no_transformer)  # ``scratch`` keeps it up to date
        self._scratch: list[Reference] = []
        self._tables_reference = Reference(self.tables)
        self._state_reference = Reference(self.state)
        self.grow_caches(most_tokens=0)

    @property
    def transformer(self) -> TransformerState:
        """MINDSim's state. For any other user model it has no users, and Python runs that model."""
        return self.users.state if isinstance(self.users, MINDSimUsers) else self._no_transformer

    @property
    def has_habits(self) -> bool:
        """Whether the readers have habits, and so take time to read, end their visits and come back."""
        return len(self.tables.visits.habits.visit_rate) > 0

    @property
    def responses(self) -> np.ndarray:
        """Which member of the ensembles each reader responds by. Where the members are all alike, it is 0."""
        members = self.tables.replications.response[self.records["replication"]]
        return np.asarray(members % self.simulator.response.distinct_members)

    @property
    def user_activity(self) -> np.ndarray:
        """For each user who can arrive, their visits an hour or, without habits, the length of their history."""
        return self.tables.visits.habits.visit_rate if self.has_habits else self.population.histories.lengths

    def seed(self, rows: np.ndarray, rng: np.random.Generator, as_rows: np.ndarray | None = None) -> None:
        """Give these readers new random keys, which depend only on one draw of ``rng`` and on each reader's row.

        With ``as_rows``, they get the keys that the readers in those rows would.

        A key is the 64-bit root of all of a reader's random draws. Each episode's key comes from it and from the count
        "episodes", so that count starts again too.
        """
        as_rows = rows if as_rows is None else as_rows
        keys = np.empty(as_rows.max(initial=0) + 1, np.uint64)
        fill_reader_keys(int(rng.integers(2**63)), keys)
        self.records["key"][rows] = keys[as_rows]
        self.records["episodes"][rows] = 0

    def start(self, rows: np.ndarray, users: np.ndarray, end: float) -> None:
        """Start the readers as these ``users`` of the population, in the first replication, until the time ``end``."""
        self.records["user"][rows] = users
        self.records["replication"][rows] = 0
        self.records["end"][rows] = end
        kernel.start_readers(self._tables_reference, self._state_reference, rows)
        self.start_user_model(rows)

    def start_after_clicks(
        self, users: np.ndarray, end: float, clicks: np.ndarray, later_clicks: int
    ) -> None:
        """Start all readers as ``users`` who have read ``clicks`` since their history ended.

        ``clicks`` has a row for each reader, padded with 0. ``later_clicks`` is a guess at how many more a busy reader
        will make. It affects only the speed.
        """
        # The caches get room for each user's vector and clicks while they are empty, and so need not be copied.
        self.grow_caches(most_tokens=1 + clicks.shape[1] + later_clicks)
        self.start(np.arange(len(users)), users, end)
        rows = np.flatnonzero(clicks[:, 0])
        if len(rows):
            self.users.read(rows, clicks[rows])
        history = self.state.history
        history[:] = Ragged.from_padded(np.hstack([history, clicks])).fixed_width(history.shape[1])

    def remember_slates(self, rows: np.ndarray, times: np.ndarray, clicks: Ragged) -> None:
        """Add slates from before the start to the traces of the readers ``rows``, each reader's in order of time.

        ``clicks`` has the clicked articles of each slate. They count as read for as long as is usual for them.
        """
        memory = Memory(self.tables.articles, reader_count=0)
        memory.traces = self.state.traces
        lengths = clicks.means(self.tables.visits.reading_lengths) * clicks.lengths[:, None]
        # The last column is by how much longer than usual the reader read.
        reading = np.column_stack([lengths, np.zeros(len(rows))])
        memory.add_slates(rows, times, clicks.padded(np.arange(len(rows))), reading)

    def start_user_model(self, rows: np.ndarray) -> None:
        """Reset the user model's state of these readers to that of the users whom their records name."""
        if len(rows):
            self.users.start(rows, self.population.take(self.records["user"][rows]))

    def respond(self, rows: np.ndarray, times: np.ndarray, candidates: np.ndarray) -> Responses:
        """Show each reader a slate at their time in ``times`` [rows], and return what they do.

        ``candidates`` [rows, slate] holds the slates, as ``CANDIDATE`` records.
        """
        self.records["now"][rows] = times
        self.state.candidates[rows] = candidates
        thread_count = threads_for(len(rows), MIN_USERS_PER_THREAD)
        scratch = [self.scratch(thread) for thread in range(thread_count)]

        def run(phases: int) -> None:
            def respond_for_rows(thread: int, first: int, last: int) -> None:
                kernel.respond(
                    self._tables_reference,
                    self._state_reference,
                    self._transformer_reference,
                    scratch[thread],
                    rows,
                    phases,
                    first,
                    last,
                )

            in_parallel(respond_for_rows, len(rows), thread_count)

        if len(self.transformer.queries):  # the user model is MINDSim, so one compiled call does all
            run(kernel.BEFORE_CLICKS | kernel.AFTER_CLICKS)
            self.grow_caches(self.transformer.token_counts[rows].max(initial=0))
        else:
            self.click_in_python(rows, candidates["article"], lambda: run(kernel.BEFORE_CLICKS))
            run(kernel.AFTER_CLICKS)
        clicks = self.state.clicks[rows]
        return Responses(
            clicks=clicks,
            seconds=np.where(clicks, self.state.seconds[rows], np.float32(0)),
            visit_ended=self.records["visit_ended"][rows],
            next_times=self.records["now"][rows],
            is_unfamiliar=self.records["is_unfamiliar"][rows],
        )

    def click_in_python(
        self, rows: np.ndarray, articles: np.ndarray, run_before_clicks: Callable[[], object]
    ) -> None:
        """Draw the clicks on ``articles`` [rows, slate] for a user model that compiled code cannot run.

        ``run_before_clicks`` runs the compiled phase that takes the scores and computes the offsets, which are the
        rest of each logit. The clicks are written to ``state.click_order``.

        ``logged_list`` is the typical logged list, of which each slate is treated as a part. "step_key" is the random
        key of the reader's draws on this slate.
        """
        state = self.state
        if len(rows):
            state.scores[rows] = self.scores(rows, articles)
        run_before_clicks()
        if len(rows):
            clicks = sample_clicks(
                self.simulator.choice,
                self.users,
                rows,
                state.slate[rows],
                state.scores[rows],
                state.offsets[rows],
                list_lengths=np.full(len(rows), self.tables.logged_list.length),
                step_keys=self.records["step_key"][rows],
                max_clicks=self.tables.choice.max_clicks,
            )
            state.click_order[rows] = clicks.order
            state.first_click_probabilities[rows] = clicks.first_click_probabilities

    def scores(self, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Return the user model's scores for ``articles`` [rows, articles]."""
        return np.ascontiguousarray(self.users.scores(rows, articles).cpu().numpy(), np.float32)

    def logits(self, rows: np.ndarray, times: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the click logits [rows, pool] of ``candidates``, which are ``CANDIDATE`` records, at ``times``.

        The inputs for an article's position and for the rest of its slate are set to their means in the log.

        A logit is the user model's score times the fitted factor ``sharpness``, plus an offset that holds all the rest.
        """
        scores = self.scores(rows, candidates["article"])
        offsets = np.empty(scores.shape, np.float32)
        offsets_outside_slate(
            self._tables_reference,
            self._state_reference,
            self.scratch(0),
            rows,
            times,
            candidates,
            scores,
            offsets,
        )
        return offsets + np.float32(self.tables.choice.sharpness) * scores

    def grow_caches(self, most_tokens: int) -> None:
        """Grow MINDSim's caches for another slate, where no reader has more than ``most_tokens`` in the encoder."""
        if isinstance(self.users, MINDSimUsers):
            max_clicks = self.tables.choice.max_clicks
            self.users.reserve(max(most_tokens, 1) + max_clicks, max_clicks)

    def scratch(self, thread: int) -> Reference:
        """Return the ``ReaderScratch`` of a thread, which is allocated on first use and after a cache has grown."""
        if self._transformer_reference.fields is not self.transformer:
            self._transformer_reference = Reference(self.transformer)
            self._scratch = []
        while len(self._scratch) <= thread:
            self._scratch.append(
                Reference(_reader_scratch(self.transformer, len(self.records), self._pool_size))
            )
        return self._scratch[thread]


def blank_reader_state(tables: ReaderTables, options: EnvOptions, count: int) -> ReaderState:
    """Allocate the state of ``count`` readers.

    ``boredom`` has no columns unless the environment assumes it, which ``topic_limit`` above 0 says. ``offsets`` is all
    of each logit but the score's part, and ``click_order`` is 1 for the first click, 2 for the second and 0 for none.
    """
    by_position = (count, options.slate_size)
    topic_count = tables.articles.topics.max() + 1
    return ReaderState(
        records=np.zeros(count, READER_RECORD),
        history=np.zeros((count, options.history_length), np.int32),
        traces=blank_traces(tables.articles, count, np.bitwise_or.reduce(tables.responses.groups)),
        boredom=np.zeros((count, topic_count if tables.topic_limit else 0), np.float32),
        candidates=np.zeros(by_position, CANDIDATE),
        slate=np.zeros(by_position, np.int32),
        scores=np.zeros(by_position, np.float32),
        offsets=np.zeros(by_position, np.float32),
        click_order=np.zeros(by_position, np.int32),
        clicks=np.zeros(by_position, np.int32),
        first_click_probabilities=np.zeros(by_position, np.float32),
        seconds=np.zeros(by_position, np.float32),
    )


def _reader_scratch(transformer: TransformerState, reader_count: int, pool_size: int) -> ReaderScratch:
    """Allocate one thread's scratch buffers.

    A thread works on at most ``TILE`` readers at a time. ``WIDTH`` is the size of a response network's hidden layers.
    Buffers by candidate have room for a whole pool, since ``Readers.logits`` scores all of one at once.
    """
    tile = min(reader_count, TILE)
    pool_size += MOST_LANES
    return ReaderScratch(
        rows=aligned((tile,), np.int64),
        choosing_rows=aligned((tile,), np.int64),
        articles=aligned((pool_size,), np.int32),
        attractions=aligned((pool_size,)),
        logits=aligned((pool_size,)),
        lists=list_scratch(pool_size),
        inputs=aligned((pool_size, CANDIDATE_COLUMNS)),
        reader_inputs=aligned((READER_COLUMNS,)),
        clipped_inputs=aligned((pool_size, CANDIDATE_COLUMNS)),
        clipped_reader_inputs=aligned((1, READER_COLUMNS)),
        reader_hidden=aligned((1, WIDTH)),
        first_hidden=aligned((pool_size, WIDTH)),
        second_hidden=aligned((pool_size, WIDTH)),
        outputs=aligned((pool_size,)),
        transformer=transformer_scratch(transformer),
    )
