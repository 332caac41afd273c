"""The loops behind ``rl/features.py``, compiled by Numba.

Compiled code cannot allocate, so each function writes into arrays that its caller provides, scratch space
included. ``tests/test_candidates.py`` checks the features against plain loops.

An article is given by its number, and the number 0 is padding. A "direction" is an article's vector scaled to
length 1.

The function ``dots(vector, table, rows, out)`` writes the dot product of ``vector`` with each of those rows
of ``table``, and ``copy(source, target, count)`` copies the first ``count`` entries.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, uint32

from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import MOST_LANES, copy, dot, dots, log, whole_registers
from recbole_mindsim.core.prefetch import prefetch_entry
from recbole_mindsim.core.simd import LANES, load, store, store_past_cache
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import FATIGUE_SECONDS
from recbole_mindsim.features.traffic import SHARED_SIGNALS

_DECAY_PER_SLATE = 0.9
"""The factor by which a user's recent counts for each category shrink with each slate."""
_DECAY_PER_CLICK = 0.7
"""The factor by which the profile of a user's recent reads shrinks with each new click."""
_HISTORY_WEIGHT = 0.1
"""The weight in that profile of an article that was read before the episode."""
_CLICK_WEIGHT = 1.0
"""The weight in that profile of an article that has just been clicked."""
_REPEAT_PENALTY = 0.3
"""What a candidate's match score loses for each unit of the log of its earlier showings."""
_PRIOR_SLATES = 3
"""Added to the slates in a user's clicks per slate, to steady that ratio early in an episode."""
_PRIOR_HOURS = 12
"""Added to the hours in a user's slates per day, for the same reason."""
_MIN_NORM = 1e-12
"""Keeps an empty profile from being divided by zero."""
_CACHED_FLOATS = 2**20
"""A larger output than this would only push all else out of the processor's cache."""

# The rows of a user's profiles. Each is a sum of the directions of the articles that the user has read.
_ALL_READS = 0  # with equal weights
_RECENT_READS = 1  # with more weight on the latest clicks
PROFILE_COUNT = 2

# The rows of a user's counts for each category.
_READS = 0  # articles in the history, and clicks
_RECENT_CLICKS = 1  # decays with each slate and with time
_RECENT_SHOWINGS = 2  # the category's share of each slate; decays with each slate
_RECENT_CROWDING = 3  # the share of each slate's pairs with both articles in it; decays with each slate
CATEGORY_COUNTER_COUNT = 4

# The columns of a user's counters for the episode.
_SLATES = 0
_CLICKS = 1
_SLATES_SINCE_CLICK = 2
_SLATES_IN_VISIT = 3
_START_TIME = 4  # in seconds
_LAST_REQUEST_TIME = 5  # in seconds
EPISODE_COUNTER_COUNT = 6

# The columns of a candidate's features, in the order of ``features.CANDIDATE_FEATURES``.
_COSINE_TO_ALL_READS = 0
_COSINE_TO_RECENT_READS = 1
_LOG_SHOWINGS = 2
_FIRST_CATEGORY_FEATURE = 3  # There is one for each of the user's counts for a category.
_LOG_BETTER_MATCHES = 7
_LOG_READING_TIME = 8
_FIRST_SIGNAL = 9  # The signals of age and popularity fill the remaining columns.
_SIGNAL_COUNT = len(SHARED_SIGNALS)

# The columns of a user's features, in the order of ``features.USER_FEATURES``.
_SHARE_LEFT = 0
_LOG_READS = 1
_LOG_SLATES = 2
_CLICKS_PER_SLATE = 3
_LOG_SLATES_SINCE_CLICK = 4
_LOG_SLATES_IN_VISIT = 5
_LOG_SLATES_PER_DAY = 6
_CROWDING_OF_READ_CATEGORIES = 7


class ArticleTables(NamedTuple):
    """What a recommender knows about the articles, indexed by article number."""

    vectors: np.ndarray  # [articles, dim]
    directions: np.ndarray  # [articles, dim]: the vectors, scaled to length 1
    categories: np.ndarray  # [articles]: the number of the category
    log_reading_times: np.ndarray  # [articles]: what the title adds to the log of the seconds of reading


class UserMemory(NamedTuple):
    """What a recommender remembers about each user's current episode."""

    profiles: np.ndarray  # [users, PROFILE_COUNT, dim]
    category_counts: np.ndarray  # [users, CATEGORY_COUNTER_COUNT, categories]
    counters: np.ndarray  # [users, EPISODE_COUNTER_COUNT]


class Requests(NamedTuple):
    """A batch of requests for a slate. Every array but ``signals`` has a row for each request."""

    user: np.ndarray  # the user's row in ``UserMemory``
    has_stepped: np.ndarray  # whether the user has taken a step since the features were last computed
    slate: np.ndarray  # [requests, slate]: the last slate's articles, or zeros at the start of an episode
    clicks: np.ndarray  # [requests, slate]: 1 where that slate was clicked
    history: np.ndarray  # [requests, history]: the articles read before the episode
    pool: np.ndarray  # [requests, pool]: the candidate articles
    shown: np.ndarray  # [requests, pool]: how often this user has been shown each candidate
    now: np.ndarray  # the time of the request, in seconds
    share_left: np.ndarray  # the share of the episode that is left
    signal_rows: np.ndarray  # [requests, pool]: each candidate's row in ``signals``
    signals: np.ndarray  # [any, signals]: the features on age and popularity come first in each row


class FeatureScratch(NamedTuple):
    """Scratch buffers for one thread. Those by candidate have room for ``whole_registers``."""

    # These are by category.
    category_features: np.ndarray  # [categories, CATEGORY_COUNTER_COUNT]
    slate_counts: np.ndarray
    group_ends: np.ndarray  # of int32
    # These are by candidate.
    cosines_to_all_reads: np.ndarray
    cosines_to_recent_reads: np.ndarray
    log_showings: np.ndarray
    match_scores: np.ndarray
    log_better_matches: np.ndarray
    # In these, the candidates of each category lie together.
    grouped_candidates: np.ndarray  # of int32
    grouped_scores: np.ndarray


@compiled
def fill_features(
    articles: ArticleTables,
    memory: UserMemory,
    requests: Requests,
    candidate_features: np.ndarray,
    user_features: np.ndarray,
    categories: np.ndarray,
    vectors: np.ndarray,
    scratch: FeatureScratch,
    first: int,
    last: int,
) -> None:
    """Update ``memory`` with the requests in ``range(first, last)``, and write their features.

    The outputs are ``candidate_features`` [requests, pool, features], ``user_features`` [requests, features],
    ``categories`` [requests, pool] and ``vectors`` [requests, pool, dim], which is skipped if it is empty.
    """
    for row in range(first, last):
        user = requests.user[row]
        profiles = memory.profiles[user]
        category_counts = memory.category_counts[user]
        counters = memory.counters[user]
        if requests.has_stepped[row]:
            if requests.slate[row, 0] == 0:  # An empty last slate marks a new episode.
                _start_episode(articles, requests, row, profiles, category_counts, counters)
            else:
                _remember_slate(articles, requests, row, profiles, category_counts, counters, scratch)
        read_count, crowding = _fill_category_features(category_counts, scratch.category_features)
        _compare_with_reads(articles, requests, row, profiles, scratch, categories[row])
        _count_better_matches(categories[row], scratch)
        _write_candidate_features(articles, requests, row, scratch, categories[row], candidate_features[row])
        _fill_user_features(requests, row, counters, read_count, crowding, user_features[row])
        if len(vectors):
            _copy_vectors(articles.vectors, requests.pool[row], vectors[row], vectors.size > _CACHED_FLOATS)


@inlined
def _copy_vectors(
    table: np.ndarray, pool: np.ndarray, vectors: np.ndarray, is_too_large_to_cache: bool
) -> None:
    """Copy the rows ``pool`` of ``table`` to ``vectors``, which is part of an ``aligned`` array."""
    size = table.shape[1]
    for candidate, article in enumerate(pool):
        if is_too_large_to_cache and size % LANES == 0:
            for start in range(0, size, LANES):
                store_past_cache(vectors[candidate], start, load(table[uint32(article)], start, LANES))
        else:
            copy(table[uint32(article)], vectors[candidate], size)


@inlined
def _fill_category_features(category_counts: np.ndarray, features: np.ndarray) -> tuple[float, float]:
    """Turn one user's ``category_counts`` [counters, categories] into ``features`` [categories, counters].

    The reads become a smoothed share of all the user's reads, and the other counts become log(1 + count).
    Return the number of reads, and the categories' recent crowding weighted by their shares of the reads.
    """
    read_count = 0.0
    for count in category_counts[_READS]:
        read_count += count
    crowding = 0.0
    for category in range(category_counts.shape[1]):
        features[category, _READS] = category_counts[_READS, category] / (read_count + 1)
        crowding += features[category, _READS] * category_counts[_RECENT_CROWDING, category]
        for counter in range(_RECENT_CLICKS, _RECENT_CROWDING + 1):
            features[category, counter] = log(1 + category_counts[counter, category])
    return read_count, crowding


@inlined
def _compare_with_reads(
    articles: ArticleTables,
    requests: Requests,
    row: int,
    profiles: np.ndarray,
    scratch: FeatureScratch,
    pool_categories: np.ndarray,
) -> None:
    """Write each candidate's category, and to ``scratch`` its two cosines, its showings and its *match score*.

    That score is its cosine to all that the user has read, less a penalty for earlier showings.
    """
    pool = requests.pool[row]
    for candidate in range(len(pool)):
        # Unsigned indices spare Numba's handling of negative ones.
        pool_categories[candidate] = articles.categories[uint32(pool[candidate])]
    _cosines(profiles[_ALL_READS], articles.directions, pool, scratch.cosines_to_all_reads)
    _cosines(profiles[_RECENT_READS], articles.directions, pool, scratch.cosines_to_recent_reads)
    log_showings = scratch.log_showings
    copy(requests.shown[row], log_showings, len(pool))
    for candidate in range(whole_registers(len(pool))):
        log_showings[candidate] = log(float32(1) + log_showings[candidate])
        penalty = float32(_REPEAT_PENALTY) * log_showings[candidate]
        scratch.match_scores[candidate] = scratch.cosines_to_all_reads[candidate] - penalty


@inlined
def _cosines(profile: np.ndarray, directions: np.ndarray, pool: np.ndarray, cosines: np.ndarray) -> None:
    """Write the cosine of ``profile`` with each article of ``pool``."""
    dots(profile, directions, pool, cosines)
    inverse_norm = float32(1 / max(np.sqrt(dot(profile, profile)), _MIN_NORM))
    for candidate in range(len(pool)):
        cosines[candidate] *= inverse_norm


@inlined
def _count_better_matches(pool_categories: np.ndarray, scratch: FeatureScratch) -> None:
    """Write to ``scratch``, for each candidate, how many others of its category have a higher match score.

    Of two equal candidates, the earlier counts as better.
    """
    _group_by_category(pool_categories, scratch)
    counts = scratch.log_better_matches
    group_start = 0
    for group_end in scratch.group_ends:
        for place in range(group_start, group_end):
            candidate = uint32(scratch.grouped_candidates[uint32(place)])
            counts[candidate] = _count_better(scratch.grouped_scores, group_start, group_end, place)
        group_start = group_end
    for candidate in range(whole_registers(len(pool_categories))):
        counts[candidate] = log(float32(1) + counts[candidate])


@inlined
def _group_by_category(pool_categories: np.ndarray, scratch: FeatureScratch) -> None:
    """Fill the grouped buffers of ``scratch``, and its ``group_ends``, by a counting sort."""
    next_places = scratch.group_ends  # when all are placed, each group's next place is its end
    next_places[:] = 0
    for category in pool_categories:
        next_places[uint32(category)] += 1
    group_start = 0
    for category, group_size in enumerate(next_places):
        next_places[category] = group_start
        group_start += group_size
    for candidate, category in enumerate(pool_categories):
        place = uint32(next_places[uint32(category)])
        scratch.grouped_candidates[place] = candidate
        scratch.grouped_scores[place] = scratch.match_scores[candidate]
        next_places[uint32(category)] += 1


@inlined
def _count_better(scores: np.ndarray, start: int, end: int, place: int) -> int:
    """Count the ``scores[start:end]`` that are higher than the one at ``place``, or equal to it and earlier."""
    own_score = scores[uint32(place)]
    count = int32(0)
    for register_start in range(start, end, MOST_LANES):
        # This loop has a fixed length, no branches and only 32-bit values, so it becomes a few vector instructions.
        for lane in range(MOST_LANES):
            other = int32(register_start + lane)
            score = scores[uint32(register_start) + uint32(lane)]
            is_better = (score > own_score) | ((score == own_score) & (other < int32(place)))
            count = int32(count + int32(is_better & (other < int32(end))))
    return count


@inlined
def _write_candidate_features(
    articles: ArticleTables,
    requests: Requests,
    row: int,
    scratch: FeatureScratch,
    pool_categories: np.ndarray,
    pool_features: np.ndarray,
) -> None:
    """Gather ``pool_features`` [pool, features] for the request in ``row``, most of them from ``scratch``."""
    pool = requests.pool[row]
    next_row = min(row + 1, len(requests.pool) - 1)
    for candidate in range(len(pool)):
        features = pool_features[candidate]
        features[_COSINE_TO_ALL_READS] = scratch.cosines_to_all_reads[candidate]
        features[_COSINE_TO_RECENT_READS] = scratch.cosines_to_recent_reads[candidate]
        features[_LOG_SHOWINGS] = scratch.log_showings[candidate]
        of_category = scratch.category_features[uint32(pool_categories[candidate])]
        store(features, _FIRST_CATEGORY_FEATURE, load(of_category, 0, CATEGORY_COUNTER_COUNT))
        features[_LOG_BETTER_MATCHES] = scratch.log_better_matches[candidate]
        features[_LOG_READING_TIME] = articles.log_reading_times[uint32(pool[candidate])]
        signals = requests.signals[uint32(requests.signal_rows[row, candidate])]
        store(features, _FIRST_SIGNAL, load(signals, 0, _SIGNAL_COUNT))
        prefetch_entry(requests.signals[uint32(requests.signal_rows[next_row, candidate])], 0)


@inlined
def _fill_user_features(
    requests: Requests,
    row: int,
    counters: np.ndarray,
    read_count: float,
    crowding: float,
    features: np.ndarray,
) -> None:
    """Write one user's ``features`` for the request in ``row``, from their ``counters`` for the episode.

    ``read_count`` and ``crowding`` are what ``_fill_category_features`` returned for that user.
    """
    slates = counters[_SLATES]
    hours_elapsed = (requests.now[row] - counters[_START_TIME]) / HOUR
    features[_SHARE_LEFT] = requests.share_left[row]
    features[_LOG_READS] = np.log1p(read_count)
    features[_LOG_SLATES] = np.log1p(slates)
    features[_CLICKS_PER_SLATE] = counters[_CLICKS] / (slates + _PRIOR_SLATES)
    features[_LOG_SLATES_SINCE_CLICK] = np.log1p(counters[_SLATES_SINCE_CLICK])
    features[_LOG_SLATES_IN_VISIT] = np.log1p(counters[_SLATES_IN_VISIT])
    features[_LOG_SLATES_PER_DAY] = np.log1p(24 * slates / (hours_elapsed + _PRIOR_HOURS))
    features[_CROWDING_OF_READ_CATEGORIES] = crowding


@inlined
def _start_episode(
    articles: ArticleTables,
    requests: Requests,
    row: int,
    profiles: np.ndarray,
    category_counts: np.ndarray,
    counters: np.ndarray,
) -> None:
    """Clear one user's rows of ``UserMemory``, and fill them from the history of the request in ``row``."""
    profiles[:, :] = 0
    category_counts[:, :] = 0
    counters[:] = 0
    counters[_START_TIME] = requests.now[row]
    counters[_LAST_REQUEST_TIME] = requests.now[row]
    for article in requests.history[row]:
        _add_read(articles, article, _HISTORY_WEIGHT, profiles, category_counts)


@inlined
def _remember_slate(
    articles: ArticleTables,
    requests: Requests,
    row: int,
    profiles: np.ndarray,
    category_counts: np.ndarray,
    counters: np.ndarray,
    scratch: FeatureScratch,
) -> None:
    """Update one user's rows of ``UserMemory`` with the last slate, and its clicks, of the request in ``row``."""
    slate = requests.slate[row]
    clicks = requests.clicks[row]
    now = requests.now[row]
    # The slate was clicked at the time of the last request, so its own clicks have faded by now too.
    # They shrink by a factor of e in ``FATIGUE_SECONDS``, which is six hours.
    time_decay = float32(np.exp((counters[_LAST_REQUEST_TIME] - now) / FATIGUE_SECONDS))
    _decay_and_count_showings(articles, slate, time_decay, category_counts, scratch.slate_counts)

    click_count = 0
    for position in range(len(slate)):
        click_count += clicks[position]
    profile_decay = float32(_DECAY_PER_CLICK**click_count)
    for column in range(profiles.shape[1]):
        profiles[_RECENT_READS, column] *= profile_decay
    for position in range(len(slate)):
        if clicks[position]:
            _add_read(articles, slate[position], _CLICK_WEIGHT, profiles, category_counts)
            category_counts[_RECENT_CLICKS, articles.categories[slate[position]]] += time_decay
    _advance_counters(counters, click_count, now)


@inlined
def _decay_and_count_showings(
    articles: ArticleTables,
    slate: np.ndarray,
    time_decay: float,
    category_counts: np.ndarray,
    slate_counts: np.ndarray,
) -> None:
    """Decay one user's recent ``category_counts`` by one slate, and add the showings and crowding of ``slate``.

    Recent clicks also shrink by the factor ``time_decay``. ``slate_counts`` is scratch space for the number of
    the slate's articles in each category.
    """
    slate_counts[:] = 0
    for position in range(len(slate)):
        if slate[position] > 0:
            slate_counts[articles.categories[slate[position]]] += 1
    for category in range(category_counts.shape[1]):
        category_counts[_RECENT_CLICKS, category] *= _DECAY_PER_SLATE * time_decay
        earlier_showings = _DECAY_PER_SLATE * category_counts[_RECENT_SHOWINGS, category]
        share_of_slate = slate_counts[category] / len(slate)
        category_counts[_RECENT_SHOWINGS, category] = earlier_showings + share_of_slate
        earlier_crowding = _DECAY_PER_SLATE * category_counts[_RECENT_CROWDING, category]
        share_of_pairs = slate_counts[category] * (slate_counts[category] - 1) / len(slate) ** 2
        category_counts[_RECENT_CROWDING, category] = earlier_crowding + share_of_pairs


@inlined
def _advance_counters(counters: np.ndarray, click_count: int, now: float) -> None:
    """Add a slate with ``click_count`` clicks to one user's ``counters``. ``now`` is the time of their new request."""
    counters[_SLATES] += 1
    counters[_CLICKS] += click_count
    if click_count == 0:
        counters[_SLATES_SINCE_CLICK] += 1
    else:
        counters[_SLATES_SINCE_CLICK] = 0
    # A pause of ``VISIT_GAP`` seconds, which is half an hour, ends a visit.
    if now - counters[_LAST_REQUEST_TIME] < VISIT_GAP:
        counters[_SLATES_IN_VISIT] += 1
    else:
        counters[_SLATES_IN_VISIT] = 0
    counters[_LAST_REQUEST_TIME] = now


@inlined
def _add_read(
    articles: ArticleTables,
    article: int,
    recent_weight: float,
    profiles: np.ndarray,
    category_counts: np.ndarray,
) -> None:
    """Add an article that one user has read to their ``profiles`` and ``category_counts``.

    ``recent_weight`` is its weight in the profile of recent reads. Padding adds nothing: its direction is zero.
    """
    for column in range(profiles.shape[1]):
        profiles[_ALL_READS, column] += articles.directions[article, column]
        profiles[_RECENT_READS, column] += float32(recent_weight) * articles.directions[article, column]
    if article > 0:
        category_counts[_READS, articles.categories[article]] += 1
