"""What the compiled step works on. Floats are float32 unless they are times, and news is int32."""

from typing import NamedTuple

import numpy as np

CLICKED = 255
"""In place of a news's number of showings."""
TILE = 192
"""Users go through the networks this many at a time, so that their tokens stay in the processor's cache."""

USER_RECORD = np.dtype(
    [
        ("key", np.uint64),  # of their draws: from the seed and their row
        ("episode_key", np.uint64),
        ("step_key", np.uint64),
        *((name, np.int64) for name in ("episodes", "user", "length", "moment", "slates")),
        ("drawn", np.int64),  # how much of their queue
        ("read", np.int64),  # how many news, the history's included
        ("tokens", np.int64),  # in the encoder's cache
        ("without_click", np.int64),  # slates in a row
        ("place", np.int64),  # in the visit
        ("visit", np.float64, 3),  # the sums of its clicks and their two lengths
        ("now", np.float64),  # the time of their next slate
        ("end", np.float64),
        ("is_over", np.bool_),  # so that the next step starts them again
        # What the last step did
        ("stepped", np.bool_),
        *((name, np.bool_) for name in ("terminated", "truncated", "visit_ended")),
        *((name, np.float64) for name in ("reward", "seconds", "time")),
    ],
    align=True,
)


class State(NamedTuple):
    """Every array has a row for each user."""

    records: np.ndarray
    # The observation
    pool: np.ndarray
    shown: np.ndarray
    slate: np.ndarray
    clicks: np.ndarray
    history: np.ndarray
    columns: np.ndarray  # [pool]: where each news stands among its moment's
    queue: np.ndarray  # without a clock: the columns of the pool, then of its replacements
    showings: np.ndarray  # with a clock: of each news of the period, or CLICKED
    read: np.ndarray  # the latest news read, as a ring: number n stands at n modulo its size
    read_times: np.ndarray
    boredom: np.ndarray  # [topics]
    # The slate of this step
    offsets: np.ndarray  # all of a news's logit but the user's taste
    turns: np.ndarray  # 1 for the first click, 2 for the second, and 0 for no click
    chances: np.ndarray  # of being the first click


class Task(NamedTuple):
    """What is the same for all users of an environment."""

    # Who comes, and for how many slates
    history_values: np.ndarray
    history_offsets: np.ndarray
    length_shares: np.ndarray  # cumulative, by number of slates
    # The news
    vectors: np.ndarray
    topics: np.ndarray
    news: np.ndarray  # [moments, news]
    popularity: np.ndarray  # [moments, news]
    waits: np.ndarray  # [moments, some of the news]: one over its weight in the draw of a pool
    # Pools without a clock
    supply: np.ndarray  # [moments]: how many news an episode can draw
    expiring: int
    reserve: int
    # Pools with one
    has_clock: bool
    slots: np.ndarray  # [moments, news]: the column of ``State.showings``
    moment_ends: np.ndarray
    first_time: float
    lap: float  # the seconds after which the days of news come round again
    shares: np.ndarray  # like ``waits``: the cumulative weights, out of 2 to the power of 32
    guide: np.ndarray  # [moments, steps]: the first column that each equal step of those reaches into
    # Logits
    position_bias: np.ndarray
    repeat_penalties: np.ndarray  # by number of showings
    effect_weights: np.ndarray
    outside_likeness: np.ndarray  # by the slate's size: to the rest of the list that it stands for
    fatigue_clicks: int
    fatigue_seconds: float
    tolerated: int  # how many news of a topic do not bore, or 0 without the assumed long-term effects
    rewards_seconds: bool


class Clock(NamedTuple):
    """``VisitModel`` and ``ReadingModel`` as tables. Without ``traits``, slates are spread evenly over the span."""

    first: float
    last: float
    seconds: float  # of an episode, or 0 if its length is in slates
    traits: (
        np.ndarray
    )  # [users who can arrive, 5]: levels of staying and returning, pace, spread, visits an hour
    lengths: np.ndarray  # [news, 2]
    noise: np.ndarray  # quantiles, or none in a log without seconds
    mean: float
    cap: float
    browsing: np.ndarray  # quantiles
    by_place: np.ndarray  # from place 1
    by_hours_away: np.ndarray  # from hour 0
    by_hour_of_day: np.ndarray
    stay_effects: np.ndarray
    return_effects: np.ndarray
    has_empty_slates: bool
    no_click_leaving: float  # or 0 where it is learned
    reaches_click: float


class Network(NamedTuple):
    """A ``CausalTransformer``. Each array but the first has an entry for each layer, and an absent one has none."""

    positions: np.ndarray
    query: np.ndarray
    key_value: np.ndarray
    merge: np.ndarray
    widen: np.ndarray
    narrow: np.ndarray
    norms: np.ndarray  # [layers, 4, size]: the weight and the bias of each of two
    heads: int
    cache: (
        np.ndarray
    )  # [position, user, layer, keys then values]: a position that nobody reaches takes no memory


class Minds(NamedTuple):
    """MINDSim's second stage under the choice model, and its state for each user."""

    encoder: Network
    decoder: Network
    user_vectors: np.ndarray  # of all who can arrive
    user_weight: float
    scale: float  # of the queries
    sharpness: float
    elasticity: float
    stop_by_state: np.ndarray
    stop_by_progress: np.ndarray  # [the slate's size, clicks so far]
    most_clicks: int
    totals: np.ndarray  # [users, size]: of the encoder's outputs
    queries: np.ndarray  # [users, size]


class Work(NamedTuple):
    """One thread's room."""

    floats: np.ndarray  # [2, as many as the longest list that is worked on]
    keys: np.ndarray  # [3, news of a moment]
    rows: np.ndarray  # [3, TILE]
    tokens: np.ndarray  # [TILE, size]
    first: np.ndarray  # three results of products, [TILE, padded outputs]
    second: np.ndarray
    wide: np.ndarray
    products: np.ndarray  # its first entry counts the multiplications of all products so far
