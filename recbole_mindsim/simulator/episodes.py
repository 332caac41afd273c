"""The episodes of many users at once. Both forms of every environment run on this."""

import operator

import numpy as np
import psutil

from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.jit import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.features.inputs import OF_CANDIDATE, OF_READER
from recbole_mindsim.features.memory import blank_traces, own_copy
from recbole_mindsim.simulator.clock import episode_seconds, even_clock, learned_clock
from recbole_mindsim.simulator.kernel import step as kernel
from recbole_mindsim.simulator.kernel.layout import USER_RECORD, State, Task, Work
from recbole_mindsim.simulator.minds import make_minds, make_work, no_minds, with_room
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import dots
from recbole_mindsim.simulator.task import make_task

Observation = dict[str, np.ndarray]
_USERS_A_THREAD = 64
"""With fewer, waking the thread takes longer than its work."""
_NO_ACTIONS = np.zeros((0, 0), np.int64)


class Episodes:
    """The compiled step keeps the books. Where it cannot run the user model, the engine makes the clicks."""

    def __init__(
        self, simulator: Simulator, options: EnvOptions, users: int, empty_share: float = 0.0
    ) -> None:
        """``empty_share`` is from ``share_of_empty_slates``."""
        self.simulator, self.options, self.period = simulator, options, simulator.period(options.split)
        if options.user_source == "generated" and not simulator.generated:
            raise InputError(
                f"{simulator.name} has no generated users. Only MINDSim makes them, and any that may copy real ones "
                'are kept in users.safetensors. Leave user_source out, or pass "log".'
            )
        if options.lives_days:
            episode_seconds(simulator, options)  # says what it cannot do
        generated = (
            simulator.generated if (options.user_source or simulator.user_source) == "generated" else None
        )
        self.population = generated or self.period.population
        """All who can arrive."""
        self.task = make_task(simulator, self.population, options)
        self.clock = even_clock(self.period.times[0], self.period.times[-1])
        if self.task.has_clock and simulator.visits:
            self.clock = learned_clock(simulator, options, bool(generated), empty_share)

        self.list_length = self.period.typical_list_length(options.slate_size)
        self._most_clicks = 1 if options.single_click else options.slate_size
        _require_memory(simulator, self.task, options, users)
        self.minds, self.engine = no_minds(), None
        if networks := simulator.user_model.click_model:
            sizes = users, options.slate_size, self._most_clicks, self.list_length
            self.minds = make_minds(networks, simulator.choice, self.population.vectors, *sizes)
        else:
            self.engine = simulator.engine(users)

        self.arrays = state = _blank_state(self.task, options, users)
        self.records, self.chances = state.records, state.chances
        names = ["pool", "shown", "slate", "clicks"] + ["history"] * bool(options.history_length)
        self.state: Observation = {name: getattr(state, name) for name in names}
        self.info_keys = ("seconds", "visit_ended", "time") if self.task.has_clock else ()
        """The fields of ``records`` that go into Gymnasium's ``info``."""
        self.works: list[Work] = []
        self._references: list[Reference] = []
        self._everyone = np.arange(users)
        self._kept_slates: tuple[np.ndarray, np.ndarray] | None = None

    def observe(self) -> Observation:
        return {key: value.copy() for key, value in self.state.items()}

    def seed(self, rows: np.ndarray, rng: np.random.Generator, as_rows: np.ndarray | None = None) -> None:
        """What these users meet and do now depends only on one draw of ``rng``, their row and the actions."""
        as_rows = rows if as_rows is None else as_rows
        keys = np.empty(as_rows.max(initial=0) + 1, np.uint64)
        kernel.user_keys(int(rng.integers(2**63)), keys)
        self.records["key"][rows], self.records["episodes"][rows] = keys[as_rows], 0

    def start(self, rows: np.ndarray) -> None:
        """The next episode of these users. Others whose episode is over go on waiting for the next step."""
        self._kept_slates = self._kept_slates or (self.arrays.slate.copy(), self.arrays.clicks.copy())
        self.records["is_over"][rows] = True
        self._run(rows, _NO_ACTIONS, kernel.START | kernel.OFFER * (not self.task.is_site))
        self._start_engine(rows)

    def step(self, actions: np.ndarray) -> None:
        """Show each user their slate or, if their episode is over, start the next. ``records`` says what happened."""
        self.show(self._everyone, actions, kernel.START | kernel.OFFER)
        if self.engine:
            self._start_engine(np.flatnonzero(~self.records["stepped"]))

    def truncate_after(self, slates: int) -> None:
        """End the episodes of the users who have just been shown their slate number ``slates``."""
        is_at_limit = self.records["slates"] >= slates
        self.records["truncated"] |= is_at_limit
        self.records["is_over"] |= is_at_limit

    def offer(self, rows: np.ndarray) -> None:
        """On a site: draw these users' pools, for the times that their records have now."""
        self._run(rows, _NO_ACTIONS, kernel.OFFER)

    def show(self, users: np.ndarray, actions: np.ndarray, then: int = 0) -> None:
        """Show the rows ``users`` their slates. ``then`` are the kernel's phases that follow."""
        self._kept_slates = None
        if not self.engine:
            return self._run(users, actions, kernel.SHOW | kernel.MOVE_ON | then)
        state, is_live = self.arrays, ~self.records["is_over"][users]
        if len(rows := users[is_live]):
            scores = self.engine.users.scores(
                rows, np.take_along_axis(state.pool[rows], actions[is_live], axis=1)
            )
            state.scores[rows] = scores.cpu().numpy()
        self._run(users, actions, kernel.SHOW)
        if len(rows):
            slates, lengths = state.slate[rows], np.full(len(rows), self.list_length)
            luck = self.records["step_key"][rows]
            outcome = self.engine.show(
                rows,
                slates,
                state.offsets[rows],
                0 * slates,
                lengths,
                luck,
                most=self._most_clicks,
                scores=scores,
            )
            state.turns[rows], state.chances[rows] = outcome.turns, outcome.first_chances
        return self._run(users, actions, kernel.MOVE_ON | then)

    @property
    def last_slates(self) -> tuple[np.ndarray, np.ndarray]:
        """The slates and clicks of the last step, which a reset in the same step does not clear."""
        return self._kept_slates or (self.arrays.slate, self.arrays.clicks)

    @property
    def signal_rows(self) -> np.ndarray:
        """[users, pool]: where each news stands in ``signal_table``."""
        return np.asarray(self.records["moment"][:, None] * self.task.signals.shape[1] + self.arrays.columns)

    @property
    def signal_table(self) -> np.ndarray:
        """[moments and news, STORED_SIGNALS], as the log had them."""
        return self.task.signals.reshape(-1, self.task.signals.shape[2])

    def tastes(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """[rows, news]: the part of each logit that is the user's taste."""
        return np.float32(self.simulator.choice.sharpness.item()) * self._scores(rows, news)

    def _scores(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        if self.engine:
            return own_copy(self.engine.users.scores(rows, news).cpu().numpy(), np.float32)
        return dots(self.task.facts.vectors, news, self.minds.queries[rows])

    @property
    def pool_logits(self) -> np.ndarray:
        return self.logits_of(self._everyone)

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        """[rows, pool]: the simulator's own scores, for each news on its own."""
        if not self.works:
            raise InputError("No episode is running, so there is no pool to score. Call reset() first.")
        pool = self.arrays.pool[rows]
        offsets, scores = np.empty(pool.shape, np.float32), self._scores(rows, pool)
        task, _, state, _, work, *_ = self._by_reference()
        kernel.pool_offsets(task, state, work, rows, np.arange(pool.shape[1]), scores, offsets)
        return offsets + np.float32(self.simulator.choice.sharpness.item()) * scores

    def hidden_state(self) -> dict[str, np.ndarray]:
        """What no recommender sees. Only what this environment has is there."""
        hidden = {"logits": self.pool_logits}
        if self.task.tolerated:
            hidden["boredom"] = self.arrays.boredom.copy()
        if self.simulator.response.count > 1:
            hidden["response"] = self.records["response"].copy()
        if len(self.clock.traits):
            hidden["habits"] = self.clock.traits[self.records["user"]]
        return hidden

    def _run(self, rows: np.ndarray, actions: np.ndarray, phases: int) -> None:
        users, threads, works = len(self.records), threads_for(len(rows), _USERS_A_THREAD), self.works
        while len(works) < threads:
            works.append(make_work(self.minds, users, self.options.pool_size))
        task, clock, state, minds, *rooms = self._by_reference()
        tokens = in_parallel(
            lambda thread, *share: kernel.step(
                task, clock, state, minds, rooms[thread], rows, actions, phases, *share
            ),
            len(rows),
            threads,
        )
        if 0 < len(self.minds.encoder.cache) < max(tokens) + self._most_clicks:
            self.minds = with_room(self.minds, max(tokens) + self._most_clicks, self.records["tokens"])
            self.works = [
                make_work(self.minds, users, self.options.pool_size)._replace(products=own.products)
                for own in works
            ]

    def _by_reference(self) -> list[Reference]:
        """The task, clock, state, minds and each thread's room. They are packed again if one was replaced."""
        parts = (self.task, self.clock, self.arrays, self.minds, *self.works)
        packed = [own.fields for own in self._references]
        if len(parts) != len(packed) or not all(map(operator.is_, parts, packed)):
            self._references = [Reference(part) for part in parts]
        return self._references

    def _start_engine(self, rows: np.ndarray) -> None:
        if self.engine and len(rows):
            self.engine.users.start(rows, self.population.take(self.records["user"][rows]))


def _require_memory(simulator: Simulator, task: Task, options: EnvOptions, users: int) -> None:
    """Memory is taken as it is first written, so too many users would get the process killed, and no error."""
    one = _blank_state(task, options, 1)
    observed = (
        5 * 4 * 2 * (options.pool_size + options.slate_size)
    )  # with its copies, and the bounds of its space
    state = sum(getattr(array, "nbytes", 0) for array in (*one, *one.traces)) + observed
    tokens = 16 + 2 * options.slate_size
    needed = users * (state + 4 * tokens * 2 * simulator.catalogue.news_vectors.shape[1])
    if needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{users:,} users need about {needed / 2**30:.0f} GiB, and {free / 2**30:.0f} are free. Lower num_envs."
        )


def _blank_state(task: Task, options: EnvOptions, users: int) -> State:
    def table(width: int, kind: type = np.int32) -> np.ndarray:
        return np.zeros((users, width), kind)

    pool, slate = options.pool_size, options.slate_size
    slots = task.slots.max() + 1 if task.has_clock else task.waits.shape[1]
    return State(
        records=np.zeros(users, USER_RECORD),
        pool=table(pool),
        shown=table(pool),
        slate=table(slate),
        clicks=table(slate),
        history=table(options.history_length),
        columns=table(pool, np.uint16),
        queue=table(task.supply.max(), np.uint16),
        showings=table(slots, np.uint8),
        shown_at=table(slots, np.float32),
        traces=blank_traces(task.facts, users),
        boredom=table(task.facts.topics.max() + 1 if task.tolerated else 0, np.float32),
        scores=table(slate, np.float32),
        inputs=np.zeros((users, slate, len(OF_CANDIDATE)), np.float32),
        reader=table(len(OF_READER), np.float32),
        offsets=table(slate, np.float32),
        turns=table(slate),
        chances=table(slate, np.float32),
        seconds=table(slate, np.float32),
    )


def share_of_empty_slates(simulator: Simulator, options: EnvOptions) -> float:
    """Under random slates, from a short pilot run. Only a clock that was learned without empty slates needs it."""
    if (
        not (simulator.visits and (options.clock or options.lives_days))
        or simulator.response.has_empty_slates
    ):
        return 0.0
    rows, empty = np.arange(200), []
    pilot = Episodes(simulator, options, len(rows))
    pilot.seed(rows, np.random.default_rng(0))
    pilot.start(rows)
    for _ in range(15):  # pools are shuffled, so their first places are a random slate
        pilot.step(np.tile(np.arange(options.slate_size), (len(rows), 1)))
        empty.append(pilot.state["clicks"][pilot.records["stepped"]].sum(axis=1) == 0)
    return float(np.concatenate(empty).mean())
