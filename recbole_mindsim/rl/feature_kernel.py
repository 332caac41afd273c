"""The loops behind ``rl/features.py`` and the learners, compiled by Numba.

Compiled code cannot allocate, so each function writes into arrays that its caller provides, scratch space
included. ``tests/test_candidates.py`` checks the features against plain loops.

An article is given by its number, and the number 0 is padding. A "direction" is an article's vector scaled to
length 1.

The function ``dots(vector, table, rows, out)`` writes the dot product of ``vector`` with each of those rows
of ``table``, and ``copy(source, target, count)`` copies the first ``count`` entries.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint32

from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import copy, dot, dots, exp, log
from recbole_mindsim.core.prefetch import prefetch
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import FATIGUE_SECONDS
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.simulator.kernel.matmul import multiply_narrow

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

# The rows of the scratch array. The rows before these hold the features of each category.
_SLATE_CATEGORY_COUNTS = 4
_DOTS_WITH_ALL_READS = 5
_DOTS_WITH_RECENT_READS = 6
_MATCH_SCORES = 7
_BETTER_MATCH_COUNTS = 8
SCRATCH_ROWS = 9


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


@compiled
def fill_features(
    articles: ArticleTables,
    memory: UserMemory,
    requests: Requests,
    candidate_features: np.ndarray,
    user_features: np.ndarray,
    categories: np.ndarray,
    vectors: np.ndarray,
    scratch: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Update ``memory`` with the requests in ``range(first, last)``, and write their features.

    The outputs are ``candidate_features`` [requests, pool, features], ``user_features`` [requests, features],
    ``categories`` [requests, pool] and ``vectors`` [requests, pool, dim], which is skipped if it is empty.
    ``scratch`` is [SCRATCH_ROWS, the larger of the pool size and the number of categories].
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
        read_count, crowding = _fill_category_features(category_counts, scratch)
        _fill_candidate_features(
            articles, requests, row, profiles, scratch, candidate_features[row], categories[row]
        )
        _fill_better_matches(categories[row], scratch, candidate_features[row])
        _fill_user_features(requests, row, counters, read_count, crowding, user_features[row])
        if len(vectors):
            for candidate, article in enumerate(requests.pool[row]):
                copy(articles.vectors[article], vectors[row, candidate], vectors.shape[2])


@inlined
def _fill_category_features(category_counts: np.ndarray, scratch: np.ndarray) -> tuple[float, float]:
    """Turn one user's ``category_counts`` [counters, categories] into features, in the same rows of ``scratch``.

    The reads become a smoothed share of all the user's reads, and the other counts become log(1 + count).
    Return the number of reads, and the categories' recent crowding weighted by their shares of the reads.
    """
    read_count = 0.0
    for count in category_counts[_READS]:
        read_count += count
    crowding = 0.0
    for category in range(category_counts.shape[1]):
        scratch[_READS, category] = category_counts[_READS, category] / (read_count + 1)
        crowding += scratch[_READS, category] * category_counts[_RECENT_CROWDING, category]
        for counter in range(_RECENT_CLICKS, _RECENT_CROWDING + 1):
            scratch[counter, category] = log(1 + category_counts[counter, category])
    return read_count, crowding


@inlined
def _fill_candidate_features(
    articles: ArticleTables,
    requests: Requests,
    row: int,
    profiles: np.ndarray,
    scratch: np.ndarray,
    pool_features: np.ndarray,
    pool_categories: np.ndarray,
) -> None:
    """Write ``pool_features`` [pool, features] and ``pool_categories`` [pool] for the request in ``row``.

    ``profiles`` are those of its user, and ``scratch`` must hold that user's features of each category. The
    count of better matches is left for ``_fill_better_matches``, since it compares all candidates.
    """
    pool = requests.pool[row]
    all_reads = profiles[_ALL_READS]
    recent_reads = profiles[_RECENT_READS]
    all_reads_inverse_norm = float32(1 / max(np.sqrt(dot(all_reads, all_reads)), _MIN_NORM))
    recent_reads_inverse_norm = float32(1 / max(np.sqrt(dot(recent_reads, recent_reads)), _MIN_NORM))
    dots(all_reads, articles.directions, pool, scratch[_DOTS_WITH_ALL_READS])
    dots(recent_reads, articles.directions, pool, scratch[_DOTS_WITH_RECENT_READS])
    for candidate in range(len(pool)):
        features = pool_features[candidate]
        # Unsigned indices spare Numba's handling of negative ones.
        category = uint32(articles.categories[uint32(pool[candidate])])
        pool_categories[candidate] = category
        features[_COSINE_TO_ALL_READS] = all_reads_inverse_norm * scratch[_DOTS_WITH_ALL_READS, candidate]
        features[_COSINE_TO_RECENT_READS] = (
            recent_reads_inverse_norm * scratch[_DOTS_WITH_RECENT_READS, candidate]
        )
        showings = requests.shown[row, candidate]
        features[_LOG_SHOWINGS] = log(1 + showings) if showings else 0
        for counter in range(CATEGORY_COUNTER_COUNT):
            features[_FIRST_CATEGORY_FEATURE + counter] = scratch[counter, category]
        features[_LOG_READING_TIME] = articles.log_reading_times[pool[candidate]]
        signals = requests.signals[uint32(requests.signal_rows[row, candidate])]
        copy(signals, features[_FIRST_SIGNAL:], _SIGNAL_COUNT)
        if row + 1 < len(requests.pool):
            prefetch(requests.signals[uint32(requests.signal_rows[row + 1, candidate])])


@inlined
def _fill_better_matches(pool_categories: np.ndarray, scratch: np.ndarray, pool_features: np.ndarray) -> None:
    """Write the feature that says, for each candidate, how many others of its category match the user better.

    A candidate's match score is its cosine to all that the user has read, less a penalty for earlier showings.
    Both come from ``pool_features`` [pool, features]. Of two equal candidates, the earlier counts as better.
    """
    pool_size = len(pool_categories)
    match_scores = scratch[_MATCH_SCORES]
    for candidate in range(pool_size):
        penalty = float32(_REPEAT_PENALTY) * pool_features[candidate, _LOG_SHOWINGS]
        match_scores[candidate] = pool_features[candidate, _COSINE_TO_ALL_READS] - penalty

    better_counts = scratch[_BETTER_MATCH_COUNTS]
    better_counts[:pool_size] = 0
    for other in range(pool_size):
        other_category = pool_categories[other]
        other_score = match_scores[other]
        # This loop has no branches and only 32-bit values, so that the compiler can vectorise it.
        for candidate in range(pool_size):
            wins_tie = (other_score == match_scores[candidate]) & (np.int32(other) < np.int32(candidate))
            is_better = (other_score > match_scores[candidate]) | wins_tie
            same_category = pool_categories[candidate] == other_category
            better_counts[candidate] += float32(1) if is_better & same_category else float32(0)

    for candidate in range(pool_size):
        pool_features[candidate, _LOG_BETTER_MATCHES] = log(1 + better_counts[candidate])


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
    scratch: np.ndarray,
) -> None:
    """Update one user's rows of ``UserMemory`` with the last slate, and its clicks, of the request in ``row``."""
    slate = requests.slate[row]
    clicks = requests.clicks[row]
    now = requests.now[row]
    # The slate was clicked at the time of the last request, so its own clicks have faded by now too.
    # They shrink by a factor of e in ``FATIGUE_SECONDS``, which is six hours.
    time_decay = float32(np.exp((counters[_LAST_REQUEST_TIME] - now) / FATIGUE_SECONDS))
    _decay_and_count_showings(articles, slate, time_decay, category_counts, scratch[_SLATE_CATEGORY_COUNTS])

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
    slate_counts[: category_counts.shape[1]] = 0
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


@compiled
def fill_scores(
    candidate_features: np.ndarray,
    user_terms: np.ndarray,
    candidate_layer: np.ndarray,
    output_weights: np.ndarray,
    skip_weights: np.ndarray,
    hidden: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Run the network ``learners.base.Scores`` on ``candidate_features`` [users, pool, features].

    The result goes into ``scores`` [users, pool]. ``user_terms`` [users, units] is what each user adds to the
    hidden layer before its ReLU, and ``candidate_layer`` holds that layer's weights for the candidates, packed
    for ``multiply_narrow``. It works on one user at a time, so that the scratch array ``hidden`` [pool, units]
    never leaves the processor's cache.
    """
    for user in range(len(scores)):
        features = candidate_features[user]
        user_term = user_terms[user]
        # This matrix product writes the layer's output for all of the user's candidates into ``hidden``.
        multiply_narrow(features, candidate_layer, hidden, len(features))
        for candidate in range(len(features)):
            for unit in range(len(output_weights)):
                hidden[candidate, unit] = max(hidden[candidate, unit] + user_term[unit], float32(0))
        for candidate in range(len(features)):
            hidden_term = dot(output_weights, hidden[candidate])
            scores[user, candidate] = hidden_term + dot(skip_weights, features[candidate])


@compiled
def fill_slates_by_position(
    logits: np.ndarray,
    crowding_terms: np.ndarray,
    categories: np.ndarray,
    uniform_draws: np.ndarray,
    weights: np.ndarray,
    slates: np.ndarray,
) -> None:
    """Fill ``slates`` [users, slate] with indices into the pool, one position after another, as PPO does.

    Each pick is sampled from the softmax of ``logits`` [users, pool] with its number in ``uniform_draws``
    [users, slate]. If that array is empty, the highest logit wins. The pick then adds ``crowding_terms[user, k]``
    to the logits of its category, where k counts the earlier picks from that category. ``categories`` is
    [users, pool], ``weights`` [pool] is scratch space, and ``logits`` is overwritten.
    """
    pool_size = len(weights)
    for user in range(len(logits)):
        pool_logits = logits[user]
        pool_categories = categories[user]
        for position in range(slates.shape[1]):
            pick = 0
            highest_logit = pool_logits[0]
            for candidate in range(pool_size):
                if pool_logits[candidate] > highest_logit:
                    pick = candidate
                    highest_logit = pool_logits[candidate]

            if len(uniform_draws):
                # Sample by the inverse of the cumulative weights. If rounding leaves some weight over at the
                # end, the highest logit stays the pick.
                total_weight = float32(0)
                for candidate in range(pool_size):
                    weights[candidate] = exp(pool_logits[candidate] - highest_logit)
                    total_weight += weights[candidate]
                remaining_weight = uniform_draws[user, position] * total_weight
                for candidate in range(pool_size):
                    remaining_weight -= weights[candidate]
                    if remaining_weight < 0:
                        pick = candidate
                        break

            category = pool_categories[pick]
            earlier_count = 0
            for earlier_pick in slates[user, :position]:
                earlier_count += pool_categories[earlier_pick] == category
            crowding_term = crowding_terms[user, earlier_count]
            for candidate in range(pool_size):
                pool_logits[candidate] += (
                    crowding_term if pool_categories[candidate] == category else float32(0)
                )
            slates[user, position] = pick
            pool_logits[pick] = -np.inf  # It cannot be picked again.
