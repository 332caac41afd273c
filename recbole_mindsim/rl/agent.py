"""An agent, which is a learner with the scales of its features, and the folder that stores it.

The folder holds only JSON and safetensors files, so loading it cannot run code.

``RawFeatures`` and ``Situation`` hold a batch's features before and after standardisation. Both have ``candidates``
[users, pool, features], ``user`` [users, features] and the candidates' ``categories`` [users, pool]. A learner is named
by a key of ``LEARNERS``, and ``discount`` is its factor on future rewards, which only training uses.
"""

import copy
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.storage import digest, read_versioned, write_json
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.features import Features, RawFeatures
from recbole_mindsim.rl.learners.base import CANDIDATE_FEATURE_COUNT, USER_FEATURE_COUNT, Learner, Situation
from recbole_mindsim.rl.learners.linucb import LinUCB
from recbole_mindsim.rl.learners.ppo import PPO
from recbole_mindsim.rl.learners.reinforce import Reinforce
from recbole_mindsim.rl.learners.slateq import SlateQ
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation

# The version of the format of an agent's folder, and the names of its two files.
FORMAT = 1
SUMMARY = "agent.json"
WEIGHTS = "agent.safetensors"

AgentName = Literal["linucb", "reinforce", "slateq", "ppo"]
LEARNERS: dict[str, type[Learner]] = {"linucb": LinUCB, "reinforce": Reinforce, "slateq": SlateQ, "ppo": PPO}

LONGEST_RANKING = 100
"""An agent ranks at most this many candidates after its slate."""

_MIN_DEVIATION = 1e-6
"""A feature whose standard deviation is no larger than this counts as constant."""
_MAX_STANDARD_SCORE = 8
"""Standardised features are clipped to this many standard deviations from their mean."""


class Agent(nn.Module):
    """A learner, together with the means and standard deviations that standardise its features.

    An agent sees only features, and never the id of an article or a user. So it can play in any simulator and
    with any slate size.
    """

    means: Tensor  # of the candidate's features, and then of the user's
    deviations: Tensor  # the standard deviations, in the same order
    click_worth: Tensor  # the mean reward for a click

    def __init__(self, name: str, slate_size: int, discount: float = 0.0) -> None:
        super().__init__()
        self.learner = LEARNERS[name](slate_size, discount)
        self.register_buffer("means", torch.zeros(CANDIDATE_FEATURE_COUNT + USER_FEATURE_COUNT))
        self.register_buffer("deviations", torch.ones(CANDIDATE_FEATURE_COUNT + USER_FEATURE_COUNT))
        self.register_buffer("click_worth", torch.ones(()))

    def fit_feature_scales(self, samples: list[RawFeatures]) -> None:
        """Set the mean and standard deviation of each feature from ``samples``, the features of typical steps.

        A feature that is constant in them gets an infinite deviation, so the learner always sees it as zero.
        """
        candidate_deviations, candidate_means = _column_std_mean([sample.candidates for sample in samples])
        user_deviations, user_means = _column_std_mean([sample.user for sample in samples])
        deviations = torch.cat([candidate_deviations, user_deviations])
        self.means.copy_(torch.cat([candidate_means, user_means]))
        self.deviations.copy_(deviations.where(deviations > _MIN_DEVIATION, torch.inf))

    def standardise(self, features: RawFeatures, out: Situation | None = None) -> Situation:
        """Return ``features`` standardised and clipped, as the learner's state. It is written to ``out``, if given."""
        candidates = torch.from_numpy(features.candidates)
        user = torch.from_numpy(features.user)
        categories = torch.from_numpy(features.categories)
        if out is None:
            out = Situation(
                torch.empty(candidates.shape), torch.empty(user.shape), torch.empty_like(categories)
            )
        candidate_means, user_means = self.means.split([CANDIDATE_FEATURE_COUNT, USER_FEATURE_COUNT])
        candidate_deviations, user_deviations = self.deviations.split(
            [CANDIDATE_FEATURE_COUNT, USER_FEATURE_COUNT]
        )
        _write_standard_scores(candidates, candidate_means, candidate_deviations, out.candidates)
        _write_standard_scores(user, user_means, user_deviations, out.user)
        out.categories.copy_(categories)
        return out

    @torch.no_grad()
    def ranking(self, features: RawFeatures, *slate_sizes: int) -> np.ndarray:
        """Return the agent's slate of each distinct size, side by side, as indices into each user's pool.

        With the real slate size and then a larger one, a row holds the slate and then a longer ranking that
        supplies the runners-up. So one row can hold an index twice. The agent does not explore.
        """
        state = self.standardise(features)
        # A shallow copy shares the weights, but lets the slate size change without touching the learner.
        learner = copy.copy(self.learner)
        slates = []
        for slate_size in dict.fromkeys(slate_sizes):
            learner.slate_size = slate_size
            slates.append(learner.act(state, explores=False).numpy())
        return np.hstack(slates)

    def save(self, folder: Path, summary: dict[str, Any]) -> None:
        """Write the weights and ``summary`` to ``folder``. The digest of the weights is first added to ``summary``."""
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(self.state_dict()))
        summary["weights"] = digest(files=[folder / WEIGHTS])
        write_json(folder / SUMMARY, summary)

    @classmethod
    def load(cls, folder: Path, slate_size: int) -> Self:
        """Load the agent in ``folder``, or raise an ``InputError`` if its weights do not match its summary."""
        summary = read_versioned(folder / SUMMARY, FORMAT)
        weights_path = folder / WEIGHTS
        try:
            # Building the networks draws initial weights, which must not advance the caller's generator.
            with torch.random.fork_rng(devices=[]):
                agent = cls(summary["agent"], slate_size)
            if digest(files=[weights_path]) == summary["weights"]:
                agent.load_state_dict(safetensors.torch.load_file(weights_path))
                return agent
        except (OSError, SafetensorError, RuntimeError, KeyError, TypeError):
            pass  # Every kind of damage gets the same message.
        raise InputError(
            f"{weights_path} is missing or damaged, or does not go with {SUMMARY}. Copy the whole folder again."
        )


def _column_std_mean(arrays: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean of each column, over all rows of ``arrays`` [..., columns]."""
    rows = torch.cat([torch.from_numpy(array).flatten(0, -2) for array in arrays])
    return torch.std_mean(rows, 0, correction=0)


def _write_standard_scores(values: Tensor, means: Tensor, deviations: Tensor, out: Tensor) -> None:
    """Write ``(values - means) / deviations`` to ``out``, with outliers clipped."""
    # All of a user's values are taken as one row, since torch is slow on short rows.
    rows = values.flatten(1)
    repeats = rows.size(1) // len(means)
    centred = torch.sub(rows, means.repeat(repeats), out=out.view(rows.shape))
    centred.div_(deviations.repeat(repeats)).clamp_(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


class AgentChooser(Chooser):
    """A chooser that shows the slates of a trained agent, which is given in memory or as its folder.

    On the simulated news site, an agent from a folder sees only as much of each history as it did in training.
    """

    def __init__(self, agent: Agent | Path, view: EnvView) -> None:
        super().__init__(view)
        self._features = Features(view)
        self._history_length = None  # how many of a history's latest articles the agent sees; None means all
        self._agent = Agent.load(agent, view.options.slate_size) if isinstance(agent, Path) else agent
        if view.is_site and isinstance(agent, Path):
            self._history_length = read_versioned(agent / SUMMARY, FORMAT)["settings"]["history_length"]

    def slates(self, observation: Observation) -> np.ndarray:
        """Return the agent's slate for each user, followed by a ranking of ``view.ranking_length`` if that differs."""
        # The features also read the environment's present time and popularity, so an older observation is refused.
        self.require_latest(observation, "An agent")
        if self._history_length is not None and "history" in observation:
            recent_history = Ragged.from_padded(observation["history"]).fixed_width(self._history_length)
            observation = observation | {"history": recent_history}
        features = self._features(observation)
        slate_size = self.view.options.slate_size
        ranking_length = min(
            self.view.ranking_length, observation["pool"].shape[1], max(slate_size, LONGEST_RANKING)
        )
        rankings = self._agent.ranking(features, slate_size, ranking_length)
        is_offered = self.view.is_offered()
        if is_offered is not None:
            self._choose_again_without_padding(rankings[:, :slate_size], features, is_offered.sum(axis=1))
        return rankings

    def _choose_again_without_padding(
        self, slates: np.ndarray, features: RawFeatures, pool_sizes: np.ndarray
    ) -> None:
        """Replace each of ``slates`` that holds padding, which a learner cannot tell from a candidate."""
        for row in np.flatnonzero(slates.max(axis=1) >= pool_sizes):
            pool = np.s_[row : row + 1, : pool_sizes[row]]
            unpadded = features._replace(
                candidates=features.candidates[pool],
                user=features.user[row : row + 1],
                categories=features.categories[pool],
            )
            slates[row] = self._agent.ranking(unpadded, slates.shape[1])[0]
