"""The arrays that the compiled code works on.

*Tables* are the same for all readers and never change. *State* has a row for each reader. *Scratch* buffers belong to
one thread. Floats are float32 unless they are times, and articles are int32 numbers, where 0 is an empty position.

A *moment* is one of the times for which a simulator stores the articles that its log was showing, with their traffic.
An article's *column* is its index among those of a moment.
"""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.maths import MOST_LANES
from recbole_mindsim.core.team import Board
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, READER_INPUTS
from recbole_mindsim.features.trace_inputs import ListScratch, RestOfList
from recbole_mindsim.features.traces import ArticleFacts, Traces
from recbole_mindsim.simulator.reader.choice import ClickLink
from recbole_mindsim.simulator.reader.replications import Replications

TILE = 64
"""Readers go through the networks this many at a time, so that their tokens stay in the processor's cache."""
CLICKED = 255
"""This stands in place of an article's number of showings once the reader has clicked it."""
FROM_TRACES = -1
"""As ``CANDIDATE["is_read"]``, this leaves it to the reader's traces whether they have read the article."""
CANDIDATE_COLUMNS = len(CANDIDATE_INPUTS) + -len(CANDIDATE_INPUTS) % MOST_LANES
"""The buffers of the response networks' inputs are padded to whole registers."""
READER_COLUMNS = len(READER_INPUTS) + -len(READER_INPUTS) % MOST_LANES

CANDIDATE = np.dtype(
    [
        ("article", np.int32),
        ("moment", np.int32),
        ("column", np.int32),
        ("times_shown", np.int32),  # to this reader
        ("seconds_since_shown", np.float64),
        ("appeal", np.float32),  # the article's hidden appeal now, in this reader's replication
        ("is_read", np.int8),  # 1, 0 or FROM_TRACES
    ],
    align=True,
)
"""Whoever offers an article to a reader describes it with such a record."""


class Network(NamedTuple):
    """A ``CausalTransformer``. Each of its weights has an entry for each layer, and an absent network has no layers.

    The linear layers are in the form that ``matmul.packed`` gives.
    """

    positions: np.ndarray  # [positions, size]
    query: np.ndarray
    key_value: np.ndarray
    merge: np.ndarray
    widen: np.ndarray
    narrow: np.ndarray
    attention_norm: np.ndarray  # [layers, 2, size]: the weight and the bias
    output_norm: np.ndarray
    heads: int
    cache: np.ndarray
    """The keys and values [users, layers, positions, 2 * size]. Positions that a user never reaches take no memory."""


class TransformerState(NamedTuple):
    """MINDSim's two networks, and their state for each user. For any other user model it has no users."""

    encoder: Network
    decoder: Network
    user_weight: float  # the user vector counts as this many clicks in the user's interest
    query_scale: float
    token_counts: np.ndarray  # [users]: the user vector and the clicks that the encoder has read
    encoder_sums: np.ndarray  # [users, size]: the weighted sum of the encoder's outputs
    queries: np.ndarray  # [users, size]: an article's score is its vector's dot product with this


class TransformerScratch(NamedTuple):
    """Scratch buffers for one thread's tile of users. The outputs of products are padded to whole panels."""

    tokens: np.ndarray  # [TILE, size]: a network's inputs, and afterwards its outputs
    positions: np.ndarray  # [TILE]: where each token stands in its user's sequence
    attended: np.ndarray  # [TILE, size]
    narrow: np.ndarray  # [TILE, size]
    wide: np.ndarray  # [TILE, 4 * size]
    attention_weights: np.ndarray  # [positions]


class ResponseTables(NamedTuple):
    """A ``Response``. The layers are [outcomes, members, packed], and take inputs that are not standardised."""

    groups: np.ndarray  # [outcomes]: the flags of the groups of inputs that have to be computed
    is_zero: np.ndarray  # [outcomes]
    reader_ranges: np.ndarray
    """As [outcomes, 3, READER_COLUMNS], each input's lowest and highest value in the log, and how far beyond them it
    may lie before the slate is unfamiliar. That tolerance is infinite for an input that is not *watched*."""
    candidate_ranges: np.ndarray
    reader_columns: np.ndarray  # [outcomes, READER_INPUTS]: it begins with the inputs that the network uses
    candidate_columns: np.ndarray
    column_counts: np.ndarray  # [outcomes, 2]: how many of those two it uses
    means: np.ndarray  # [INPUTS]: the inputs' means in the log's clicks
    reader_layer: np.ndarray  # the first layer's part for the reader's inputs, with its bias
    candidate_layer: np.ndarray
    second_layer: np.ndarray
    output_weights: np.ndarray
    output_constants: np.ndarray  # [outcomes, members]: a constant that is added to the output


class ChoiceTables(NamedTuple):
    """A ``ChoiceModel`` for slates of one size."""

    sharpness: float
    link: ClickLink
    floor: float
    ceiling: float
    stretch: float  # the factor on an attraction, before it levels off at those two
    level_at_zero: float  # what those two make of an attraction of 0, which is subtracted
    certainty: float  # beyond this, a logit rises more steeply than the sum of its effects
    stop_by_state: np.ndarray  # [state size]
    stop_by_progress: np.ndarray  # [articles on the slate, clicks so far]
    repeat_penalties: np.ndarray  # by the number of earlier showings
    position_effects: np.ndarray  # [slate]: the learned effect of each position, apart from the network's
    position_bias: np.ndarray  # [slate]: what an assumed bias adds to each position's finished logit
    position_inputs: np.ndarray  # [slate]: each position's input of the response networks
    max_clicks: int


class HabitTables(NamedTuple):
    """Each array has an entry for each user who can arrive. All are empty where readers do not live through visits."""

    stay_level: np.ndarray  # added to the log-odds of staying
    return_level: np.ndarray  # added to the log of the hazard of returning
    pace: np.ndarray  # added to the log of each reading time
    spread: np.ndarray  # a factor on the noise of reading times
    visit_rate: np.ndarray  # visits an hour in the long run


class VisitTables(NamedTuple):
    """A ``VisitModel`` and a ``ReadingModel``."""

    habits: HabitTables
    reading_lengths: np.ndarray  # [articles, 2]: each one's length by its text, and by other readers' times
    reading_noise: np.ndarray  # its quantiles, or none where reading is not timed
    reading_mean: float
    max_reading_seconds: float
    browsing_seconds: np.ndarray  # quantiles
    stay_logits: np.ndarray  # after a visit's first slate, its second, and so on
    hazard_by_hours_away: np.ndarray  # from hour 0; the last entry holds for all later hours
    hazard_by_hour_of_day: np.ndarray  # a factor with a mean of 1
    no_click_leaving: float  # the probability of leaving after a slate without a click; 0 if it is learned
    logged_share: float
    """The probability that a reader who wants a slate goes on to one that the log would record. It is 1 if the log
    has slates without a click. Otherwise the log's rates of staying and returning are divided by it."""
    clicked_odds: float
    """The odds that a slate gets a click, which bound a drawn ``no_click_leaving``. They are infinite otherwise."""


class ReaderTables(NamedTuple):
    """All that decides how readers respond."""

    articles: ArticleFacts
    features: np.ndarray  # [articles, features]: the dot product with a reader's hidden taste adds to a logit
    history_values: np.ndarray  # the histories of all users who can arrive, as in ``Ragged``
    history_offsets: np.ndarray
    user_vectors: np.ndarray  # of those users
    appeal: np.ndarray  # [moments, columns]: what the log's traffic adds to an article's logit
    traffic: np.ndarray  # [moments, columns, STORED_SIGNALS]
    mean_traffic: np.ndarray  # [moments, STORED_SIGNALS]: the mean over what was being shown
    logged_list: RestOfList  # the typical logged list, of which each slate is treated as a part
    has_empty_slates: bool  # whether the log has slates without a click
    topic_limit: int  # a slate with more articles of one topic causes boredom; 0 without long-term effects
    replications: Replications
    choice: ChoiceTables
    responses: ResponseTables
    visits: VisitTables


READER_RECORD = np.dtype(
    [
        ("key", np.uint64),  # the root of the reader's random draws, from the seed and their row
        ("episode_key", np.uint64),
        ("step_key", np.uint64),
        ("episodes", np.int64),  # how often this row has been started
        ("user", np.int64),  # which of the users who can arrive this is
        ("replication", np.int64),  # their row in ``ReaderTables.replications``
        ("slates", np.int64),
        ("slates_in_visit", np.int64),
        ("slates_without_click", np.int64),  # in a row
        ("now", np.float64),  # the time of their next slate
        ("end", np.float64),  # no visit is looked for after this time, which may be infinite
        # The rest describe the response to the last slate.
        ("time", np.float64),
        ("seconds", np.float64),
        ("click_count", np.int64),
        ("visit_ended", np.bool_),
        ("has_left", np.bool_),  # for good, which is one of the assumed long-term effects
        ("is_unfamiliar", np.bool_),  # whether some input lay outside the log's range
    ],
    align=True,
)


class ReaderState(NamedTuple):
    """The state of a batch of readers."""

    records: np.ndarray  # of READER_RECORD
    history: np.ndarray  # [readers, history_length]: the latest articles of each history, for observations
    traces: Traces
    boredom: np.ndarray  # [readers, topics]
    # The rest are [readers, slate] unless noted, and concern the present slate or else the last one.
    candidates: np.ndarray  # of CANDIDATE
    slate: np.ndarray  # the articles alone
    scores: np.ndarray  # from the user model
    offsets: np.ndarray  # all of each logit but the part from the score
    click_order: np.ndarray  # 1 for the first click, 2 for the second, and 0 for no click
    clicks: np.ndarray  # 1 or 0
    first_click_probabilities: np.ndarray
    seconds: np.ndarray  # of reading; it is meaningful only where there was a click


class ReaderScratch(NamedTuple):
    """Scratch buffers for one thread. Those by candidate have room for a whole pool, in ``whole_registers``."""

    rows: np.ndarray  # [TILE]: the readers of the tile that is being worked on
    choosing_rows: np.ndarray  # [TILE]: those of them who have not stopped clicking yet
    articles: np.ndarray  # [candidates]
    attractions: np.ndarray  # [candidates]
    logits: np.ndarray  # [candidates]
    lists: ListScratch
    inputs: np.ndarray  # [candidates, CANDIDATE_COLUMNS]
    reader_inputs: np.ndarray  # [READER_COLUMNS]
    clipped_inputs: np.ndarray  # [candidates, CANDIDATE_COLUMNS]
    clipped_reader_inputs: np.ndarray  # [1, READER_COLUMNS]
    reader_hidden: np.ndarray  # [1, units]
    first_hidden: np.ndarray  # [candidates, units]
    second_hidden: np.ndarray
    outputs: np.ndarray  # [candidates]: of a response network
    transformer: TransformerScratch


class PoolTables(NamedTuple):
    """What pools are drawn from. A pool either follows the clock, or is renewed from a queue that is drawn once."""

    articles: np.ndarray  # [moments, columns], the most shown first
    mean_waits: np.ndarray  # [moments, the first columns]: one over each article's weight in a draw
    start: float  # the time from which ``PoolState.shown_at`` counts
    follows_clock: bool
    # These are for pools with a queue.
    queue_lengths: np.ndarray  # [moments]
    expiring: int  # how many articles are replaced after each slate
    # These are for pools that follow the clock.
    slots: np.ndarray  # [moments, columns]: each article's index among all of the period
    moment_ends: np.ndarray  # the times at which the next moment becomes the nearest
    lap_seconds: float  # after this long the period's articles come round again
    aliases: (
        np.ndarray
    )  # like ``mean_waits``: the table for drawing a column by its weight, from ``alias_table``


POOL_RECORD = np.dtype(
    [
        ("moment", np.int64),
        ("taken", np.int64),  # how many articles have left the queue, which is a ring
        ("queued", np.int64),  # how many have joined it
    ],
    align=True,
)


class PoolState(NamedTuple):
    """The pool of each reader, and what they have been shown."""

    records: np.ndarray  # of POOL_RECORD
    articles: np.ndarray  # [readers, pool]
    times_shown: np.ndarray  # [readers, pool]
    columns: np.ndarray  # [readers, pool]
    showing_indices: np.ndarray  # [readers, pool]: where ``showings`` and ``shown_at`` keep each article
    queue: np.ndarray  # the columns of the first pool, and then of its replacements
    showings: np.ndarray
    """By slot, how often each article was shown, or CLICKED. With a queue it is by column, for those that expired."""
    shown_at: np.ndarray  # like ``showings``: the seconds from ``PoolTables.start`` to the latest showing


class PoolScratch(NamedTuple):
    """Scratch buffers for one thread. Each has room for all columns of a moment."""

    waits: np.ndarray  # waiting times as integers, with the column in the lowest bits
    half_sorted: np.ndarray
    digit_starts: np.ndarray
    draws: np.ndarray
    chosen: np.ndarray  # the columns that are in the new pool so far
    is_drawn: np.ndarray  # by column


EPISODE_RECORD = np.dtype(
    [
        ("length", np.int64),  # in slates, unless the episode lasts for some days
        ("is_over", np.bool_),  # so that the next step starts another
        # The rest describe the last step.
        ("stepped", np.bool_),  # whether it showed a slate, and did not just start an episode
        ("terminated", np.bool_),
        ("truncated", np.bool_),
        ("reward", np.float64),
    ],
    align=True,
)


class EpisodeRules(NamedTuple):
    """When episodes begin and end, and what they reward."""

    cumulative_length_shares: np.ndarray  # by the number of slates
    moment_times: np.ndarray
    first_time: float  # of the period in which episodes with a clock begin
    last_time: float
    seconds: float  # how long an episode lasts, or 0 if its length is in slates
    slate_seconds: float  # the time between two slates without a clock
    rewards_seconds: bool


JOB_RECORD = np.dtype(
    [("row_count", np.int64), ("phases", np.int64), ("thread_count", np.int64), ("tile_count", np.int64)],
    align=True,
)


class StepJob(NamedTuple):
    """The step that is under way, as the threads that help with it see it. The arrays have room for all users."""

    board: Board
    records: np.ndarray  # one JOB_RECORD
    rows: np.ndarray
    actions: np.ndarray  # [rows, slate]


class EpisodeBatch(NamedTuple):
    """All that one thread needs for a step of an environment."""

    thread: int
    job: StepJob
    rules: EpisodeRules
    records: np.ndarray  # of EPISODE_RECORD
    hidden_appeals: np.ndarray  # [replications, moments, columns]
    reader_tables: ReaderTables
    readers: ReaderState
    transformer: TransformerState
    reader_scratch: ReaderScratch
    pool_tables: PoolTables
    pools: PoolState
    pool_scratch: PoolScratch
