"""What the compiled step works on. Floats are float32 unless they are times, and news is int32."""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.features.traces import NewsFacts, Traces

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
        ("drawn", np.int64),  # how many news have left their queue, which is a ring
        ("queued", np.int64),  # and how many have joined it
        ("response", np.int64),  # which of the fitted ones is theirs
        ("tokens", np.int64),  # in the encoder's cache
        ("without_click", np.int64),  # slates in a row
        ("place", np.int64),  # in the visit
        ("now", np.float64),  # the time of their next slate
        ("end", np.float64),
        ("is_over", np.bool_),  # so that the next step starts them again
        # What the last step did
        ("stepped", np.bool_),
        *((name, np.bool_) for name in ("terminated", "truncated", "visit_ended", "is_unfamiliar")),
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
    showings: (
        np.ndarray
    )  # of each news of the period, or CLICKED; without a clock, of the columns that expired
    shown_at: np.ndarray  # like ``showings``: the latest, from ``Task.first_time`` on
    traces: Traces
    boredom: np.ndarray  # [topics]
    # The slate of this step
    scores: np.ndarray  # from the user model
    inputs: np.ndarray  # [slate, OF_CANDIDATE]
    reader: np.ndarray  # [OF_READER]
    offsets: np.ndarray  # all of a news's logit but the user's taste
    turns: np.ndarray  # 1 for the first click, 2 for the second, and 0 for no click
    chances: np.ndarray  # of being the first click
    seconds: np.ndarray  # of reading, where it was clicked


class Responses(NamedTuple):
    """A ``Response``. The layers are [outcomes, responses, packed], and take inputs that are not scaled."""

    is_zero: np.ndarray  # [outcomes]
    bounds: np.ndarray  # [outcomes, 2, INPUTS]
    usual: np.ndarray  # [INPUTS]
    is_watched: np.ndarray  # [INPUTS]: whether a slate is unfamiliar once that leaves its bounds
    of_reader: np.ndarray
    of_candidate: np.ndarray
    second: np.ndarray
    last: np.ndarray
    levels: np.ndarray


class Task(NamedTuple):
    """What is the same for all users of an environment."""

    # Who comes, and for how many slates
    is_site: bool  # then the records say who each user is, and which response they have
    history_values: np.ndarray
    history_offsets: np.ndarray
    length_shares: np.ndarray  # cumulative, by number of slates
    # The news
    facts: NewsFacts
    lengths: np.ndarray  # [news, 2], of reading
    times: np.ndarray  # [moments]
    news: np.ndarray  # [moments, news]
    popularity: np.ndarray  # [moments, news]
    signals: np.ndarray  # [moments, news, STORED_SIGNALS]
    on_offer: np.ndarray  # [moments, STORED_SIGNALS]: their mean over what was being shown
    waits: np.ndarray  # [moments, some of the news]: one over its weight in the draw of a pool
    # Pools without a clock
    supply: np.ndarray  # [moments]: how many news an episode can draw
    expiring: int
    slate_seconds: float
    # Pools with one
    has_clock: bool
    slots: np.ndarray  # [moments, news]: the column of ``State.showings``
    moment_ends: np.ndarray
    published: np.ndarray  # [news]: on a site, no news is offered before this time
    first_time: float
    lap: float  # the seconds after which the days of news come round again
    shares: np.ndarray  # like ``waits``: the cumulative weights, out of 2 to the power of 32
    guide: np.ndarray  # [moments, steps]: the first column that each equal step of those reaches into
    # Logits
    position_bias: np.ndarray
    repeat_penalties: np.ndarray  # by number of showings
    responses: Responses
    places: np.ndarray  # the input for each place of a slate
    whole_list: tuple[float, float, float]  # ``Response.rest_of_list`` for an empty slate
    has_empty_slates: bool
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
    noise: np.ndarray  # quantiles, or none in a log without seconds
    mean: float
    cap: float
    browsing: np.ndarray  # quantiles
    by_place: np.ndarray  # from place 1
    by_hours_away: np.ndarray  # from hour 0
    by_hour_of_day: np.ndarray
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

    floats: np.ndarray  # [4, as many as the longest list that is worked on]
    keys: np.ndarray  # [3, news of a moment]
    rows: np.ndarray  # [3, TILE]
    tokens: np.ndarray  # [TILE, size]
    first: np.ndarray  # three results of products, [TILE, padded outputs]
    second: np.ndarray
    wide: np.ndarray
    inputs: np.ndarray  # [2, pool, OF_CANDIDATE]: of a whole pool, and within their bounds
    reader: np.ndarray  # [2, 1, OF_READER], likewise
    hidden: np.ndarray  # [3, pool, units]
    added: np.ndarray  # [pool]: a response network's outputs
    products: np.ndarray  # its first entry counts the multiplications of all products so far
