"""The features of each candidate and each user that agents learn from.

They come from observations and the log alone, so they hold only what a real recommender could know.
"""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.arrays import aligned, kernel_array
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.maths import MOST_LANES
from recbole_mindsim.core.parallel import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.features.traffic import SHARED_SIGNALS
from recbole_mindsim.rl.feature_kernel import (
    CATEGORY_COUNTER_COUNT,
    EPISODE_COUNTER_COUNT,
    PROFILE_COUNT,
    ArticleTables,
    FeatureScratch,
    Requests,
    UserMemory,
    fill_features,
)
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import checked_article_numbers, unit

# The names of the columns, in the order in which ``feature_kernel`` writes them.
CANDIDATE_FEATURES = (
    "likeness to the history and the clicks",
    "likeness to the latest clicks",
    "showings to this user",
    "its category's share of the history and the clicks",
    "recent clicks on its category",
    "recent showings of its category",
    "recent slates crowded with its category",
    "better matches of its category in the pool",
    "expected reading time",
    # These are the article's recent click-through rates and showings among all readers, and its age.
    *SHARED_SIGNALS,
)
USER_FEATURES = (
    "share of the episode left",
    "news read",
    "slates",
    "clicks a slate",
    "slates since a click",
    "slates in this visit",
    "slates a day",
    "recent slates crowded with the categories read",
)

_MIN_REQUESTS_PER_THREAD = 64


class RawFeatures(NamedTuple):
    """The features of a batch of users and their pools, before standardisation. A count n is given as log(1 + n)."""

    candidates: np.ndarray  # [users, pool, CANDIDATE_FEATURES]
    user: np.ndarray  # [users, USER_FEATURES]
    categories: np.ndarray  # [users, pool]: the number of each candidate's category
    vectors: np.ndarray  # [users, pool, dim], or empty unless they were asked for


class Features:
    """Computes the features for the users of one environment.

    It remembers each user's episode so far, so call it with every observation in turn.
    """

    def __init__(self, view: EnvView, with_vectors: bool = False) -> None:
        self._view = view
        self._with_vectors = with_vectors
        catalogue = view.catalogue
        # ``reading_lengths`` is what each title adds to the log of the seconds of reading.
        self._articles = build_article_tables(
            catalogue.news_vectors, catalogue.topics, view.reading_lengths()
        )
        self._memory = empty_user_memory(self._articles, view.users)
        self._all_users = np.arange(view.users)

    def __call__(self, observation: Observation, has_stepped: np.ndarray | bool = True) -> RawFeatures:
        """Add the last slates of ``observation`` to the users' memory, and return the features of its pools.

        ``has_stepped`` [users] says who has taken a step since the last call. The others' memory stays as it is.
        """
        view = self._view
        # ``view.rows`` picks the users whom the observation is of.
        users = self._all_users[view.rows]
        # A single environment's observation becomes a batch of one.
        batch = {key: np.atleast_2d(observation[key]) for key in ("slate", "clicks", "pool", "shown")}
        no_history = batch["slate"][:, :0]
        batch["history"] = np.atleast_2d(observation.get("history", no_history))

        # The compiled code checks no index, so the shapes and the article numbers are checked here.
        has_row_per_user = all(len(array) == len(users) for array in batch.values())
        has_whole_pools = view.is_site or batch["pool"].shape[1] == view.options.pool_size
        if not (has_row_per_user and has_whole_pools):
            raise InputError("The features need the observation of their own environment.")
        slate = checked_article_numbers(batch["slate"], self._articles.vectors)
        history = checked_article_numbers(batch["history"], self._articles.vectors)
        pool = checked_article_numbers(batch["pool"], self._articles.vectors)

        # These are the time of each request, and the share of its episode that is left.
        now, share_left = view.clocks()
        # ``signal_rows`` [users, pool] is each candidate's row in the table ``signals``.
        signals, signal_rows = view.signal_table()
        requests = Requests(
            user=users,
            has_stepped=np.full(len(users), has_stepped),
            slate=slate,
            clicks=np.ascontiguousarray(batch["clicks"], np.int32),
            history=history,
            pool=pool,
            shown=np.ascontiguousarray(batch["shown"], np.int32),
            now=np.ascontiguousarray(now),
            share_left=share_left,
            signal_rows=signal_rows,
            signals=signals,
        )
        return features_of(self._articles, self._memory, requests, self._with_vectors)


def build_article_tables(
    vectors: np.ndarray, categories: np.ndarray, log_reading_times: np.ndarray
) -> ArticleTables:
    """Copy arrays with a row for each article into the types and the memory layout that the compiled code takes.

    ``categories`` are numbers. ``log_reading_times`` is what each title adds to the log of the seconds of reading.
    """
    return ArticleTables(
        vectors=kernel_array(vectors, np.float32),
        directions=kernel_array(unit(vectors), np.float32),
        categories=kernel_array(categories, np.int32),
        log_reading_times=kernel_array(log_reading_times, np.float32),
    )


def empty_user_memory(articles: ArticleTables, user_count: int) -> UserMemory:
    """Return a memory of zeros for ``user_count`` users, sized for the vectors and categories of ``articles``.

    A user's *profiles* are sums of the unit vectors of what they have read. ``category_counts`` holds their reads,
    clicks and showings by category, and ``counters`` their episode's counts of slates and clicks, and its times.
    """
    vector_size = articles.vectors.shape[1]
    category_count = articles.categories.max() + 1
    return UserMemory(
        profiles=aligned((user_count, PROFILE_COUNT, vector_size)),
        category_counts=np.zeros((user_count, CATEGORY_COUNTER_COUNT, category_count), np.float32),
        counters=np.zeros((user_count, EPISODE_COUNTER_COUNT)),
    )


def features_of(
    articles: ArticleTables, memory: UserMemory, requests: Requests, with_vectors: bool = False
) -> RawFeatures:
    """Update ``memory`` in place with ``requests``, and return their features. Large batches use several threads."""
    request_count, pool_size = requests.pool.shape
    vector_rows = request_count if with_vectors else 0
    features = RawFeatures(
        candidates=np.empty((request_count, pool_size, len(CANDIDATE_FEATURES)), np.float32),
        user=np.empty((request_count, len(USER_FEATURES)), np.float32),
        categories=np.empty((request_count, pool_size), np.int32),
        vectors=aligned((vector_rows, pool_size, articles.vectors.shape[1]), allocate=np.empty),
    )
    category_count = memory.category_counts.shape[2]

    def fill_rows(_thread: int, first: int, last: int) -> None:
        """Write the features of the requests in ``range(first, last)``, which are one thread's part of the batch."""
        scratch = _scratch(pool_size, category_count)
        fill_features(articles, memory, requests, *features, scratch, first, last)

    in_parallel(fill_rows, request_count, threads_for(request_count, _MIN_REQUESTS_PER_THREAD))
    return features


def _scratch(pool_size: int, category_count: int) -> FeatureScratch:
    """Allocate one thread's scratch buffers."""
    length = pool_size + MOST_LANES
    return FeatureScratch(
        category_features=np.zeros((category_count, CATEGORY_COUNTER_COUNT), np.float32),
        slate_counts=np.zeros(category_count, np.float32),
        group_ends=np.zeros(category_count, np.int32),
        cosines_to_all_reads=np.zeros(length, np.float32),
        cosines_to_recent_reads=np.zeros(length, np.float32),
        log_showings=np.zeros(length, np.float32),
        match_scores=np.zeros(length, np.float32),
        log_better_matches=np.zeros(length, np.float32),
        grouped_candidates=np.zeros(length, np.int32),
        grouped_scores=np.zeros(length, np.float32),
    )
