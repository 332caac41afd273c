"""Checks what has to hold of a loaded simulator's arrays. A breach raises ``ValueError`` with the array's name."""

from dataclasses import replace
from typing import Any

import numpy as np

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.simulator.kernel.pools import MAX_MOMENT_ARTICLES
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.hidden import ARTICLE_STATE_SIZE, Posterior
from recbole_mindsim.simulator.reader.visits import VisitModel
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.population import Population

_MAX_MAGNITUDE = 100
"""No logit and no entry of a user vector comes near this."""
_ENCODED_AGAIN = 16
"""This many users' vectors are computed again from their histories, to see that the files belong together."""


def check_arrays(simulator: Simulator) -> None:
    """Check the shapes and ranges of all arrays that compiled code will read.

    ``impressions_per_user`` counts the training users who had 0, 1, 2 ... impressions. ``period.lengths`` has the two
    parts of what each article adds to a reading time, and ``period.span`` the period's first and last time.
    ``visits.by_place`` has the log-odds of staying after each slate of a visit, and ``slate_seconds`` is the time
    between two slates without a clock.
    """
    catalogue = simulator.catalogue
    mean_squares = np.square(catalogue.news_vectors).mean(axis=1)
    # The padding's vector is zero. Every other has a mean square of 1, or is about zero too.
    _require("news_vectors", mean_squares[0] == 0, (np.abs(mean_squares - 1) < 0.01) | (mean_squares < 0.01))
    for name in ("history_counts", "shown_counts", "click_counts"):
        _require(name, _are_integers_below(getattr(catalogue, name), np.inf, (len(catalogue),)))
    impressions = simulator.impressions_per_user
    _require(
        "impressions_per_user",
        _are_integers_below(impressions, np.inf),
        impressions[1:].any(),
        impressions[0] == 0,
    )
    for split, period in simulator.periods.items():
        _check_moments(split, period, len(catalogue))
        _check_users(split, period.population, simulator)
        first_users = period.population.take(np.arange(min(_ENCODED_AGAIN, len(period.population))))
        vectors = simulator.user_model.encode(first_users.histories)
        _require(f"{split}.users", np.allclose(vectors, first_users.vectors, atol=0.05))
        _check_requests(split, period, simulator)
        summary_shape = (len(period.population), simulator.hidden.feature_count)
        _require(
            f"{split}.history_summaries", period.summaries is None or period.summaries.shape == summary_shape
        )
        _check_states(split, period.states, len(period.population), simulator.hidden.feature_count)
        _check_states(f"{split}.articles", period.article_states, len(catalogue), ARTICLE_STATE_SIZE)
        if simulator.visits:
            _check_habits(split, period.habits, len(period.population), simulator.visits)
            _require(
                f"{split}.lengths", period.lengths.shape == (len(catalogue), 2), period.span.shape == (2,)
            )
    _check_states("articles", simulator.article_states, len(catalogue), ARTICLE_STATE_SIZE)
    _check_site_start(simulator)
    _require("visits.by_place", not simulator.visits or simulator.visits.by_place.size > 0)
    _require("response.slate_seconds", 0 < simulator.response.slate_seconds.item() < np.inf)
    if simulator.generated is not None:
        _check_users("generated", simulator.generated, simulator)
        if simulator.visits:
            _check_habits("generated", simulator.generated_habits, len(simulator.generated), simulator.visits)


def _check_moments(split: str, period: Period, article_count: int) -> None:
    """Check that each moment lists distinct articles, the most shown first, each with a weight, appeal and signals."""
    shape = len(period.times), period.news.shape[1]
    _require(f"{split}.times", np.isfinite(period.times), np.diff(period.times) >= 0, shape[0] > 0)
    _require(
        f"{split}.news",
        _are_integers_below(period.news, article_count, shape),
        shape[1] <= MAX_MOMENT_ARTICLES,
    )
    sorted_articles = np.sort(period.news, axis=1)
    _require(f"{split}.news", (np.diff(sorted_articles) > 0) | (sorted_articles[:, 1:] == 0))
    weights = period.weights
    _require(
        f"{split}.weights", weights.shape == shape, np.isfinite(weights), weights >= 0, np.diff(weights) <= 0
    )
    _require(f"{split}.weights", (weights > 0) == (period.news > 0))
    _require(f"{split}.appeal", period.appeal.shape == shape, np.abs(period.appeal) < _MAX_MAGNITUDE)
    _require(f"{split}.signals", period.signals.shape == (*shape, len(STORED_SIGNALS)))
    _require(f"{split}.list_lengths", _are_integers_below(period.list_lengths, np.inf))


def _check_requests(split: str, period: Period, simulator: Simulator) -> None:
    """Check the times, clicks and earlier clicks of the period's logged requests, if it has them.

    A request is a logged impression without its articles. ``requests.earlier`` has each reader's clicks in the log's
    impressions before the period, which are checked as if they were histories.
    """
    requests = period.requests
    if requests is None:
        return
    times = requests.times
    _require(
        f"{split}.request_times",
        len(times) == len(period.population),
        times.lengths > 0,
        times.offsets[[0, -1]].tolist() == [0, len(times.values)],
        times.values.shape == requests.clicks.shape == requests.seconds.shape,
        np.isfinite(times.values),
        requests.users.shape == requests.readers.shape == (len(times),),
        0 < requests.kept_share.item() <= 1,
        requests.attributes is None or len(requests.attributes) == len(times.values),
    )
    _check_users(f"{split}.earlier", replace(period.population, histories=requests.earlier), simulator)


def _check_states(name: str, states: Posterior | None, count: int, size: int) -> None:
    """Check that a posterior, if there is one, has a finite mean and root for ``count`` hidden states of ``size``."""
    if states is not None:
        _require(
            f"{name}.state_means", states.means.shape == (count, size), np.abs(states.means) < _MAX_MAGNITUDE
        )
        _require(f"{name}.state_roots", states.roots.shape == (count, size, size), np.isfinite(states.roots))


def _check_site_start(simulator: Simulator) -> None:
    """Check what a site starts from: when the articles were live, their traffic, and the readers' earlier slates."""
    article_count = len(simulator.catalogue)
    for name, times in simulator.lives.arrays("articles.").items():
        _require(name, times.shape == (article_count,), ~np.isnan(times))
    if traffic := simulator.hourly_traffic:
        _check_lists("hourly_traffic.articles", traffic.articles, len(traffic.starts), article_count)
        _require("hourly_traffic.counts", traffic.counts.shape == (len(traffic.articles.values), 3))
    if slates := simulator.logged_slates:
        _check_lists("logged_slates.articles", slates.articles, len(slates.time), article_count)
        _require("logged_slates.user", slates.user.shape == slates.reader.shape == slates.time.shape)
        _require("logged_slates.is_clicked", slates.is_clicked.shape == slates.articles.values.shape)


def _check_lists(name: str, lists: Ragged, list_count: int, article_count: int) -> None:
    """Check that ``lists`` are ``list_count`` lists of known articles."""
    _require(
        name,
        _are_integers_below(lists.values, article_count),
        _are_integers_below(lists.lengths, np.inf, (list_count,)),
        lists.offsets[[0, -1]].tolist() == [0, len(lists.values)],
    )


def _check_habits(name: str, habits: Habits | None, user_count: int, visits: VisitModel) -> None:
    """Check that each of ``user_count`` users has habits, with an index within the grid of habits of ``visits``.

    ``visits.shares`` is that grid, of tendencies to stay by tendencies to return, and ``habits.levels`` indexes it
    flat. ``pace`` and ``spread`` are each user's offset and factor on the noise in the logarithm of their reading
    times.
    """
    if habits is None:
        raise ValueError(f"{name}.habits")
    _require(f"{name}.habits", _are_integers_below(habits.levels, visits.shares.size, (user_count,)))
    _require(f"{name}.pace", habits.pace.shape == habits.spread.shape == (user_count,))


def _check_users(name: str, users: Population, simulator: Simulator) -> None:
    """Check that there are users, each with a vector of the right size and a history of known articles."""
    histories = users.histories
    size = simulator.catalogue.news_vectors.shape[1]
    _require(
        f"{name}.users",
        users.vectors.shape == (len(histories), size),
        len(users) > 0,
        np.abs(users.vectors) < _MAX_MAGNITUDE,
    )
    _require(
        f"{name}.history_values",
        _are_integers_below(histories.values, len(simulator.catalogue)),
        histories.values > 0,
    )
    _require(
        f"{name}.history_offsets",
        _are_integers_below(histories.lengths, np.inf),
        histories.offsets[[0, -1]].tolist() == [0, len(histories.values)],
    )


def _are_integers_below(array: np.ndarray, limit: float, shape: tuple[int, ...] | None = None) -> bool:
    """Return whether ``array`` holds integers from 0 to below ``limit``, and has this ``shape``.

    Without ``shape``, it must have one axis of any length.
    """
    return (
        array.dtype.kind == "i"
        and array.shape == (shape or (array.size,))
        and bool(((array >= 0) & (array < limit)).all())
    )


def _require(name: str, *conditions: Any) -> None:
    """Raise ``ValueError(name)`` unless each condition, which may be an array, is true throughout."""
    if not all(np.all(condition) for condition in conditions):
        raise ValueError(name)
