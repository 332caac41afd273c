"""An optimiser searches whole episodes for what pays more than the oracle, and asks if the log has seen the like.

Its policy fills a slate place by place, by the simulator's own logit plus a weighted sum of ``LEVERS``. The weights are
found by the cross-entropy method, and then played on fresh users.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recbole_mindsim.features.signals import pair_likeness
from recbole_mindsim.features.subslates import times_ignored
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import first_episodes
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little
from recbole_mindsim.studies.fidelity.study import SLATE, Study

LEVERS = (
    "like the slate so far",
    "shown before",
    "like the user's clicks",
    "far from usual news",
    "a long read",
)
_USERS, _ROUNDS, _CANDIDATES = 1536, 4, 24


class _Played(NamedTuple):
    returns: np.ndarray  # by user. The rest have a row for each slate.
    user: np.ndarray
    slates: np.ndarray
    repeats: np.ndarray


def check_optimiser(study: Study, rng: np.random.Generator) -> Findings:
    """In ``MINDSimVisits-v0`` where the simulator has it, and otherwise in ``MINDSim-v0``."""
    simulator, pool = study.simulator, study.pool_size
    if study.user_count(study.rows) < ENOUGH or pool < 2 * SLATE:
        return too_little(
            min(study.user_count(study.rows), pool), "held-out users or news on offer", "long_exploits"
        )
    preset = "MINDSimVisits-v0" if simulator.visits else "MINDSim-v0"
    options: dict[str, Any] = {"env": preset, "split": study.part, "pool_size": pool, "user_source": "log"}
    env = MINDSimVectorEnv(_USERS, simulator, **options)

    def play(weights: np.ndarray, seed: int) -> _Played:
        steps = [
            (
                rows,
                env.episodes.records["reward"][rows],
                *(np.take_along_axis(seen[key], actions, axis=1) for key in ("pool", "shown")),
            )
            for rows, seen, actions in first_episodes(env, partial(_Levered, study, weights), seed)
        ]
        user, rewards, slates, repeats = map(np.concatenate, zip(*steps, strict=True))
        return _Played(np.bincount(user, rewards), user, slates, repeats)

    mean, spread, group = np.zeros(len(LEVERS)), np.full(len(LEVERS), 0.7), np.arange(_USERS) % _CANDIDATES
    for _ in range(_ROUNDS):
        # Users differ far more than policies do, so each return is taken relative to that user's under the oracle.
        weights, seed = rng.normal(mean, spread, (_CANDIDATES, len(LEVERS))), int(rng.integers(2**31))
        gains = np.sqrt(play(weights[group], seed).returns) - np.sqrt(play(0 * weights[group], seed).returns)
        best = weights[np.argsort(-np.bincount(group, gains))[: _CANDIDATES // 4]]
        mean, spread = best.mean(axis=0), (best.std(axis=0) + spread) / 2
    seed = int(rng.integers(2**31))
    found, oracle = (play(np.tile(own, (_USERS, 1)), seed) for own in (mean, 0 * mean))

    limits = _logged_limits(study)
    odd, usual = (_unfamiliar(study, own, limits) for own in (found, oracle))
    gain = intervals.ratio(found.returns - oracle.returns, oracle.returns)
    figures = {"optimiser_gain": gain, "optimiser_unfamiliar": odd, "optimiser_unfamiliar_trivial": usual}
    words = (
        f"an optimiser gains {gain:.0%} over the oracle. {odd.value:.0%} of the news that it shows is more alike or "
        f"more often repeated than logged lists are, against {usual.value:.0%} for the oracle."
    )
    verdict = judge(
        [not (gain.low > 0 and odd.low > usual.high)], "Nothing unfamiliar pays", "Distrust this gain", words
    )
    return Findings(figures, {"long_exploits": verdict})


class _Levered(Chooser):
    """``weights`` [users, levers] gives each user a policy of their own."""

    def __init__(self, study: Study, weights: np.ndarray, view: EnvView) -> None:
        super().__init__(view)
        catalogue, self._weights = view.catalogue, weights.T[..., None]
        self._vectors, self._memory = catalogue.news_vectors, ObservedClicks(view.users, 50)
        self._rarity = -unit(self._vectors) @ unit(catalogue.shown_counts @ self._vectors)
        self._lengths = (
            study.period.lengths.sum(axis=1) if study.simulator.visits else np.zeros(len(catalogue))
        )

    def slates(self, observation: Observation) -> np.ndarray:
        pool, rows = observation["pool"], np.arange(len(observation["pool"]))
        weights = self._weights[:, self.view.rows]
        if not weights.any():
            return self.best(self.view.true_logits())
        vectors, taste = (
            self._vectors[pool],
            self._vectors[self._memory.update(observation, self.view.rows)[2]].sum(axis=1),
        )
        levers = [
            observation["shown"] > 0,
            (vectors @ taste[..., None])[..., 0],
            self._rarity[pool],
            self._lengths[pool],
        ]
        scaled = [levers[0], *(0.5 * own / (own.std(axis=1, keepdims=True) + 1e-6) for own in levers[1:])]
        scores, slate = self.view.true_logits() + (weights[1:] * scaled).sum(axis=0), []
        for _ in range(SLATE):
            slate.append(scores.argmax(axis=1))
            scores += weights[0] * pair_likeness(vectors, vectors[rows, slate[-1], None])[..., 0]
            scores[rows, slate[-1]] = -np.inf
        return np.stack(slate, axis=1)


def _logged_limits(study: Study) -> np.ndarray:
    """The likeness to its list, and the number of ignored showings, that 99% of logged candidates stay within."""
    log, rows = study.data.log, study.data.split.rows("train")[-2000:]
    lists, news = log.candidates.take(rows), log.candidates.padded(rows)
    repeats = times_ignored(log, rows[lists.owners()], lists.values)
    likeness = np.expm1(study.data.signals.of_lists(rows, news, ["likeness to its list"])[news > 0, 0])
    return np.quantile([likeness, repeats], 0.99, axis=1)


def _unfamiliar(study: Study, played: _Played, limits: np.ndarray) -> intervals.Estimate:
    vectors = study.data.news_vectors[played.slates]
    likeness = (pair_likeness(vectors, vectors) * (1 - np.eye(SLATE))).sum(axis=2) - 1e-4
    return intervals.by_user(
        ((likeness > limits[0]) | (played.repeats > limits[1])).mean(axis=1), played.user
    ).as_share()
