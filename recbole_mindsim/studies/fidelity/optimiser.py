"""Search for a policy that beats the oracle over whole episodes, and check whether it relies on unfamiliar slates.

The oracle shows the articles with the simulator's highest click logits. The searched policy fills a slate position by
position, by that logit plus a weighted sum of ``POLICY_FEATURES``. The weights are found by the cross-entropy method,
and then evaluated on fresh users. An article on a slate is *unfamiliar* if it is more similar to the rest of the slate,
or has been shown to the user more often, than 99% of logged candidates.

The similarity of two articles is ``pair_likeness``: 0 up to a cosine of one half, rising linearly to 1 for equal
vectors. In an observation, "pool" holds each user's candidates, and "shown" how often the user has been shown each.
``view.rows`` selects the users whose episodes are still running, and ``view.true_logits()`` [users, pool] gives the
simulator's click logits. A figure whose name ends in ``_trivial`` is the oracle's.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recbole_mindsim.core.threads import only_compiled_code_on_threads
from recbole_mindsim.features.signals import pair_likeness
from recbole_mindsim.features.subslates import times_ignored
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import first_episodes
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings, make_verdict, too_little_data
from recbole_mindsim.studies.fidelity.study import SLATE_SIZE, Study

POLICY_FEATURES = (
    "like the slate so far",
    "shown before",
    "like the user's clicks",
    "far from usual news",
    "a long read",
)
"""A policy has one weight for each of these features of an article, in this order."""
_FEATURE_STD = 0.5
"""Within each pool, the last three features are scaled to this standard deviation."""
_REMEMBERED_CLICKS = 50

# These settings are those of the cross-entropy method.
_USERS = 1536
_ROUNDS = 4
_POLICIES_PER_ROUND = 24
_ELITE_POLICIES = _POLICIES_PER_ROUND // 4
_INITIAL_WEIGHT_STD = 0.7

_REFERENCE_IMPRESSIONS = 2000
_FAMILIAR_QUANTILE = 0.99
_ROUNDING_MARGIN = 1e-4


class _Episodes(NamedTuple):
    """Hold one episode for each user, played under one set of weights."""

    returns: np.ndarray  # [users], the total reward
    user: np.ndarray  # [slates], to whom each was shown
    slates: np.ndarray  # [slates, positions], the articles
    earlier_showings: np.ndarray  # [slates, positions], how often the user had been shown each article


class _FamiliarLimits(NamedTuple):
    """Hold the values above which an article on a slate counts as unfamiliar."""

    similarity: float  # summed over the other articles of the slate
    earlier_showings: float


@only_compiled_code_on_threads()
def check_optimiser(study: Study, rng: np.random.Generator) -> Findings:
    """Check that an optimised policy cannot beat the oracle by showing slates unlike the logged ones.

    The check fails if the policy clearly gains clicks, and also clearly shows more unfamiliar articles than the oracle.
    It plays ``MINDSimVisits-v0`` if the simulator has a model of visits, and ``MINDSim-v0`` otherwise.
    """
    user_count = study.user_count(study.rows)
    pool_size = study.pool_size
    if user_count < MIN_HELD_OUT_USERS or pool_size < 2 * SLATE_SIZE:
        return too_little_data(min(user_count, pool_size), "held-out users or news on offer", "long_exploits")
    # The episodes take place in the held-out days, with those days' logged users and not generated ones.
    options: dict[str, Any] = {
        "env": "MINDSimVisits-v0" if study.simulator.visits else "MINDSim-v0",
        "split": study.part,
        "pool_size": pool_size,
        "user_source": "log",
    }
    env = MINDSimVectorEnv(_USERS, study.simulator, **options)

    best_weights = _search_weights(study, env, rng)
    user_weights = np.tile(best_weights, (_USERS, 1))
    seed = int(rng.integers(2**31))
    optimised = _play(study, env, user_weights, seed)
    oracle = _play(study, env, np.zeros_like(user_weights), seed)

    limits = _familiar_limits(study)
    unfamiliar_share = _unfamiliar_share(study, optimised, limits)
    oracle_unfamiliar_share = _unfamiliar_share(study, oracle, limits)
    # This is the users' total gain in clicks, as a share of their total under the oracle.
    gain = intervals.ratio(optimised.returns - oracle.returns, oracle.returns)
    figures = {
        "optimiser_gain": gain,
        "optimiser_unfamiliar": unfamiliar_share,
        "optimiser_unfamiliar_trivial": oracle_unfamiliar_share,
    }
    is_exploit = gain.low > 0 and unfamiliar_share.low > oracle_unfamiliar_share.high
    verdict = make_verdict(
        [not is_exploit],
        "Nothing unfamiliar pays",
        "Unfamiliar slates pay, so a trained agent's gain may be overstated",
        f"an optimiser gains {gain:.0%} over the oracle. "
        f"{unfamiliar_share.value:.0%} of the articles that it shows are more alike or "
        f"more often repeated than logged lists are, against {oracle_unfamiliar_share.value:.0%} for the oracle.",
    )
    return Findings(figures, {"long_exploits": verdict})


def _search_weights(study: Study, env: MINDSimVectorEnv, rng: np.random.Generator) -> np.ndarray:
    """Return the weights [features] that the cross-entropy method finds for the highest return.

    Each round samples policies from a Gaussian, tries each on its own share of the users, and moves the Gaussian
    towards the best of them.
    """
    weight_means = np.zeros(len(POLICY_FEATURES))
    weight_stds = np.full(len(POLICY_FEATURES), _INITIAL_WEIGHT_STD)
    policy_of_user = np.arange(_USERS) % _POLICIES_PER_ROUND
    for _ in range(_ROUNDS):
        policy_weights = rng.normal(weight_means, weight_stds, (_POLICIES_PER_ROUND, len(POLICY_FEATURES)))
        seed = int(rng.integers(2**31))
        user_weights = policy_weights[policy_of_user]
        returns = _play(study, env, user_weights, seed).returns
        oracle_returns = _play(study, env, np.zeros_like(user_weights), seed).returns
        # Users differ far more than policies do, so each return is taken relative to that user's under the oracle.
        user_gains = np.sqrt(returns) - np.sqrt(oracle_returns)
        policy_gains = np.bincount(policy_of_user, user_gains)
        elite_weights = policy_weights[np.argsort(-policy_gains)[:_ELITE_POLICIES]]
        weight_means = elite_weights.mean(axis=0)
        weight_stds = (elite_weights.std(axis=0) + weight_stds) / 2
    return weight_means


def _play(study: Study, env: MINDSimVectorEnv, user_weights: np.ndarray, seed: int) -> _Episodes:
    """Play one episode for each user, under the policy in their row of ``user_weights`` [users, features].

    Weights that are all zero give the oracle.
    """
    make_chooser = partial(_WeightedChooser, study, user_weights)
    users = []
    rewards = []
    slates = []
    earlier_showings = []
    # Each step yields the users who are still playing, their observation, and their slates as indices into the pool.
    for active_users, observation, actions in first_episodes(env, make_chooser, seed):
        users.append(active_users)
        rewards.append(env.episodes.records["reward"][active_users])
        slates.append(np.take_along_axis(observation["pool"], actions, axis=1))
        earlier_showings.append(np.take_along_axis(observation["shown"], actions, axis=1))
    user_of_slate = np.concatenate(users)
    returns = np.bincount(user_of_slate, np.concatenate(rewards))
    return _Episodes(returns, user_of_slate, np.concatenate(slates), np.concatenate(earlier_showings))


class _WeightedChooser(Chooser):
    """Choose slates by the simulator's click logit plus a weighted sum of ``POLICY_FEATURES``."""

    def __init__(self, study: Study, user_weights: np.ndarray, view: EnvView) -> None:
        """Prepare the features that depend only on the article. ``user_weights`` [users, features] sets each policy."""
        super().__init__(view)
        catalogue = view.catalogue
        self._weights = user_weights.T[..., None]  # [features, users, 1], which broadcasts over the pool
        self._article_vectors = catalogue.news_vectors
        self._observed_clicks = ObservedClicks(view.users, _REMEMBERED_CLICKS)
        # An article's rarity is minus its cosine to the mean of all that the log showed.
        mean_shown_direction = unit(catalogue.shown_counts @ self._article_vectors)
        self._rarity = -unit(self._article_vectors) @ mean_shown_direction
        if study.simulator.visits:
            # The two columns are what an article's text and what its readers' times add to the log of the seconds read.
            self._reading_lengths = study.period.lengths.sum(axis=1)
        else:
            self._reading_lengths = np.zeros(len(catalogue))

    def slates(self, observation: Observation) -> np.ndarray:
        """Return each active user's slate [users, positions], as indices into their pool, by greedy selection."""
        weights = self._weights[:, self.view.rows]
        if not weights.any():  # this is the oracle, which ranks by the simulator's click logits alone
            return self.best(self.view.true_logits())
        similarity_weight = weights[0]
        fixed_weights = weights[1:]
        pool_vectors = self._article_vectors[observation["pool"]]
        fixed_features = self._fixed_features(observation, pool_vectors)
        scores = self.view.true_logits() + (fixed_weights * fixed_features).sum(axis=0)

        users = np.arange(len(pool_vectors))
        picks = []
        for _ in range(SLATE_SIZE):
            pick = scores.argmax(axis=1)
            picks.append(pick)
            similarity_to_pick = pair_likeness(pool_vectors, pool_vectors[users, pick, None])[..., 0]
            scores += similarity_weight * similarity_to_pick
            scores[users, pick] = -np.inf
        return np.stack(picks, axis=1)

    def _fixed_features(self, observation: Observation, pool_vectors: np.ndarray) -> np.ndarray:
        """Return the features [features - 1, users, pool] that do not change while a slate is filled.

        They are all ``POLICY_FEATURES`` but the first. ``pool_vectors`` has the shape [users, pool, dim]. The call also
        records the clicks that ``observation`` reports, so it must be made once for each observation.
        """
        pool = observation["pool"]
        # The third result is each user's history joined with their clicks in this episode.
        _, _, clicked_articles = self._observed_clicks.update(observation, self.view.rows)
        click_profile = self._article_vectors[clicked_articles].sum(axis=1)
        similarity_to_clicks = (pool_vectors @ click_profile[..., None])[..., 0]
        return np.array(
            [
                observation["shown"] > 0,  # "shown" counts the user's earlier showings of each article
                _scale_within_pool(similarity_to_clicks),
                _scale_within_pool(self._rarity[pool]),
                _scale_within_pool(self._reading_lengths[pool]),
            ]
        )


def _scale_within_pool(feature: np.ndarray) -> np.ndarray:
    """Scale each row of ``feature`` [users, pool] to the deviation ``_FEATURE_STD``, so that weights are comparable."""
    return np.asarray(_FEATURE_STD * feature / (feature.std(axis=1, keepdims=True) + 1e-6))


def _familiar_limits(study: Study) -> _FamiliarLimits:
    """Return the limits that 99% of the candidates of the last training impressions stay within.

    One limit is on a candidate's similarity to the rest of its impression. The other is on how often its reader had
    been shown it before without clicking.
    """
    log = study.data.log
    rows = study.data.split.rows("train")[-_REFERENCE_IMPRESSIONS:]
    candidates = log.candidates.take(rows)
    articles = log.candidates.padded(rows)
    ignored_counts = times_ignored(log, rows[candidates.owners()], candidates.values)
    # This signal is the log of 1 plus a candidate's summed similarity to the other candidates of its impression.
    log1p_similarities = study.data.signals.of_lists(rows, articles, ["likeness to its list"])[..., 0]
    similarities = np.expm1(log1p_similarities[articles > 0])
    similarity_limit, showings_limit = np.quantile([similarities, ignored_counts], _FAMILIAR_QUANTILE, axis=1)
    return _FamiliarLimits(similarity_limit, showings_limit)


def _unfamiliar_share(study: Study, episodes: _Episodes, limits: _FamiliarLimits) -> intervals.Estimate:
    """Return the share of the articles shown in ``episodes`` that exceed either of the ``limits``."""
    vectors = study.data.news_vectors[episodes.slates]  # [slates, positions, dim]
    is_other_article = 1 - np.eye(SLATE_SIZE)
    similarities = (pair_likeness(vectors, vectors) * is_other_article).sum(axis=2)
    # The margin keeps a similarity that equals the limit from exceeding it by a rounding error.
    is_too_similar = similarities - _ROUNDING_MARGIN > limits.similarity
    is_too_repeated = episodes.earlier_showings > limits.earlier_showings
    share_per_slate = (is_too_similar | is_too_repeated).mean(axis=1)
    return intervals.by_user(share_per_slate, episodes.user).clipped_to_unit_interval()
