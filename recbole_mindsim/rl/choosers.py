"""The interface ``Chooser``, which is the part of a policy that picks slates, and the built-in choosers.

A "site" is the simulated news site, where one policy serves a whole audience and popularity comes from the site's
own traffic. A chooser plays either there or in a Gymnasium environment.

In an observation, "pool" holds the candidates' article numbers, which on a site are padded with 0, and "shown" how
often the user has been shown each. "slate" holds the articles of the last slate, and "clicks" is 1 where it was
clicked. ``view.users`` is the number of all users, and ``view.rows`` picks those whom the observation is of.
"""

from abc import ABC, abstractmethod
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.traffic import STORED_SIGNALS, WINDOWS
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import (
    best_slates,
    dots,
    latest_articles,
    standardised,
    unit,
    vector_sums,
)

if TYPE_CHECKING:
    import pandas as pd

REPEAT_PENALTY = 2.0
"""What each earlier showing takes from a score, in standard deviations of the pool's scores."""
_PRIOR_SHOWINGS = 25
"""An article's click-through rate on the training days is smoothed with this many showings at the mean rate."""
_TIE_BREAKER_DIVISOR = 1000
"""The logs of those rates are divided by this, which makes them so small that they only break ties."""
_OPTIMISM = 0.5
"""How many standard errors ``Popular`` adds to an article's recent click-through rate."""
_OVER_LIMIT_PENALTY = 1000
"""Taken from a logit, this ranks an article below all that are not penalised."""


class Chooser(ABC):
    """Picks the slates for the users of one environment. ``Policy`` adds the exploration."""

    is_random = False
    """Whether ``Policy`` should ignore the slates and fill every position at random."""
    learns = False
    """Whether a site calls ``learn``."""

    def __init__(self, view: EnvView) -> None:
        self.view = view
        self.faults: Counter[str] = Counter()
        """This counts what was wrong with the lists that a user's recommender returned."""

    @abstractmethod
    def slates(self, observation: Observation) -> np.ndarray:
        """Return each user's ranking [users, view.ranking_length], as indices into the pool.

        ``view.ranking_length`` is the slate size, unless an editor's rules need a longer ranking. The method gets every
        observation of each user exactly once and in order, so it may remember them.
        """

    def learn(self, served: Served) -> None:  # noqa: B027
        """Learn from the slates that the site has shown since the last call. By default, do nothing."""

    def learn_earlier(self, events: "pd.DataFrame") -> None:  # noqa: B027
        """Learn from the real log's events before the site's first day. By default, do nothing."""

    def require_scores_in_row_order(self, earlier_events: "pd.DataFrame | None") -> None:  # noqa: B027
        """Raise an ``InputError`` if a user's recommender returns scores in another order than its candidates' rows.

        It first learns from the real log's ``earlier_events``, unless they are None. By default, do nothing.
        """

    def require_latest(self, observation: Observation, name: str) -> None:
        """Raise an ``InputError`` about the policy ``name`` unless the observed pools are the current ones.

        A site always gives the current ones, so nothing is checked there.
        """
        if self.view.is_site:
            return
        if not np.array_equal(observation["pool"], self.view.observed("pool")):
            raise InputError(
                f"{name} needs its environment's latest observation, and not a logged one: "
                "it also asks the environment for the time and for popularity."
            )

    def best(self, scores: np.ndarray) -> np.ndarray:
        """Return the indices of each user's ``view.ranking_length`` highest ``scores`` [users, pool], best first."""
        is_offered = self.view.is_offered()
        if is_offered is not None:  # padding ends each pool, so it also loses every tie
            scores = np.where(is_offered, scores, -np.inf)
        return best_slates(scores, self.view.ranking_length)

    def best_with_repeat_penalty(self, interest: np.ndarray, observation: Observation) -> np.ndarray:
        """Rank the candidates by ``interest`` [users, pool], less a penalty for each earlier showing to the user.

        The interest is first standardised within each pool, so it may have any scale.
        """
        is_offered = self.view.is_offered()
        scores = standardised(interest, np.ones(interest.shape, bool) if is_offered is None else is_offered)
        scores -= np.multiply(observation["shown"], REPEAT_PENALTY, dtype=scores.dtype)
        # ``standardised`` has already put the padding last.
        return best_slates(scores, self.view.ranking_length)


class AtRandom(Chooser):
    """The policy ``"random"``, which shows uniformly random candidates."""

    is_random = True

    def slates(self, observation: Observation) -> np.ndarray:
        """Return the first candidates of each pool as placeholders, which ``Policy`` replaces with random ones."""
        return np.tile(np.arange(self.view.options.slate_size), (len(observation["pool"]), 1))


class ObservedClicks:
    """Keeps each user's clicks in the current episode, as an agent can collect them from its observations.

    The clicks are kept as article numbers, and only each user's latest ``max_length``.
    """

    def __init__(self, user_count: int, max_length: int) -> None:
        self._max_length = max_length
        self._clicks = np.zeros((user_count, 1), np.int32)  # This widens as the lists grow.

    def update(
        self, observation: Observation, rows: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Record the clicks in ``observation``, which is of the users ``rows``.

        Return these users' history before the episode, their clicks in the episode, and the two joined. Each is
        [users, length] with the latest article numbers, padded with 0.
        """
        # An empty last slate marks a new episode, which drops the clicks of the previous one.
        episode_continues = observation["slate"][:, :1] > 0
        clicked_earlier = self._clicks[rows] * episode_continues
        just_clicked = observation["slate"] * observation["clicks"]  # article numbers, or 0 where not clicked
        clicked_articles = self._join_latest(clicked_earlier, just_clicked)
        self._store(rows, clicked_articles)
        no_history = clicked_articles[:, :0]
        history = self._join_latest(observation.get("history", no_history))
        return history, clicked_articles, self._join_latest(history, clicked_articles)

    def _store(self, rows: np.ndarray | slice, clicks: np.ndarray) -> None:
        """Replace the stored clicks of the users ``rows`` with the article numbers ``clicks`` [users, length]."""
        length = clicks.shape[1]
        missing_columns = length - self._clicks.shape[1]
        if missing_columns > 0:
            self._clicks = np.pad(self._clicks, ((0, 0), (0, missing_columns)))
        self._clicks[rows, :length] = clicks
        self._clicks[rows, length:] = 0

    def _join_latest(self, *article_lists: np.ndarray) -> np.ndarray:
        """Join each user's ``article_lists`` [users, any], drop the zeros, and return the latest, padded with 0."""
        return latest_articles(self._max_length, *article_lists)


class Popular(Chooser):
    """The policy ``"popular"``, which ranks by recent click-through rates, whoever the user is.

    Articles that have had few showings get a bonus. The click-through rates of the training days break ties, so
    they decide alone in a simulator that keeps no recent counts.
    """

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        # These are each article's counts in the training impressions.
        showings = view.catalogue.shown_counts
        clicks = view.catalogue.click_counts
        # At the mean click-through rate, an article's clicks would have taken this many showings.
        equivalent_showings = clicks / clicks.sum() * showings.sum()
        relative_rates = (equivalent_showings + _PRIOR_SHOWINGS) / (showings + _PRIOR_SHOWINGS)
        self._tie_breakers = np.log(relative_rates, dtype=np.float32) / _TIE_BREAKER_DIVISOR
        if view.is_site:  # There, only the site's own traffic counts.
            self._tie_breakers *= 0

    def slates(self, observation: Observation) -> np.ndarray:
        """Rank each pool by popularity, less the penalty for earlier showings."""
        self.require_latest(observation, "popular")
        # ``from_signals`` gives the function's value for each candidate, as [users, pool].
        popularity = self.view.from_signals(optimistic_rates) + self._tie_breakers[observation["pool"]]
        return self.best_with_repeat_penalty(popularity, observation)


def optimistic_rates(signals: np.ndarray) -> np.ndarray:
    """Return an optimistic estimate of each article's popularity from its ``signals`` [..., STORED_SIGNALS].

    The estimate is the log of clicks over expected clicks, averaged over the last hour, six hours and day, plus
    half its standard error. The expected clicks are those at the usual click-through rate.
    """
    # The first signals are those log-ratios, one for each of the three ``WINDOWS``. The last is the day's.
    log_ratios = signals[..., : len(WINDOWS)]
    day_log_ratio = log_ratios[..., -1]
    # This signal is log(1 + clicks).
    day_log_clicks = signals[..., STORED_SIGNALS.index("clicks, last day")]
    # This equals 1 / sqrt(1 + the last day's expected clicks).
    standard_error = np.exp((day_log_ratio - day_log_clicks) / 2)
    return np.asarray(log_ratios.mean(axis=-1) + _OPTIMISM * standard_error)


class Content(Chooser):
    """The policy ``"content"``, which ranks by the cosine to the mean of the user's history and clicks so far."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self._observed_clicks = ObservedClicks(view.users, view.max_history_length)
        self._unit_vectors = unit(view.catalogue.news_vectors)

    def slates(self, observation: Observation) -> np.ndarray:
        """Rank each pool by its similarity to what the user has read, less the penalty for earlier showings."""
        _, _, read_articles = self._observed_clicks.update(observation, self.view.rows)
        # The length of a profile does not matter, because ``best_with_repeat_penalty`` standardises the scores.
        profiles = vector_sums(self._unit_vectors, read_articles)
        similarities = dots(self._unit_vectors, observation["pool"], profiles)
        return self.best_with_repeat_penalty(similarities, observation)


class Oracle(Chooser):
    """The policy ``"oracle"``, which reads the simulator's hidden state to show the best slate for the next click."""

    def slates(self, observation: Observation) -> np.ndarray:
        """Rank each pool by the simulator's own click logits, which already allow for earlier showings."""
        return self.best(self.view.true_logits())


class Lookahead(Chooser):
    """The policy ``"lookahead"``: like ``Oracle``, but it gives up clicks now so as never to bore the user."""

    def slates(self, observation: Observation) -> np.ndarray:
        """Rank by the simulator's own logits, but put last the articles that exceed their category's limit.

        The limit is how many articles of one category a slate can hold without boring the user, or 0 for any.
        """
        logits = self.view.true_logits()
        limit = self.view.topic_limit
        if not limit:
            return self.best(logits)
        categories = self.view.catalogue.topics[observation["pool"]]
        # Sorted by category and then by falling logit, an article is over the limit exactly if the article
        # ``limit`` positions before it has the same category.
        order = np.lexsort((-logits, categories), axis=1)
        sorted_categories = np.take_along_axis(categories, order, axis=1)
        sorted_is_over_limit = sorted_categories[:, limit:] == sorted_categories[:, :-limit]
        is_over_limit = np.zeros(categories.shape, bool)
        np.put_along_axis(is_over_limit, order[:, limit:], sorted_is_over_limit, axis=1)
        return self.best(logits - _OVER_LIMIT_PENALTY * is_over_limit)


BUILT_IN: dict[str, type[Chooser]] = {
    "random": AtRandom,
    "popular": Popular,
    "content": Content,
    "oracle": Oracle,
    "lookahead": Lookahead,
}
