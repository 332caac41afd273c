"""LinUCB (Li et al., "A contextual-bandit approach to personalized news article recommendation", WWW 2010).

An article is too short-lived to get weights of its own, so all articles share one ridge regression. The slate
holds the candidates with the highest upper confidence bounds. LinUCB is a bandit, so it uses no discount.

A ``Situation`` holds the standardised features of users and of their ``candidates`` [..., pool, features]. ``Steps``
holds experience as [steps, users, ...]. Its ``states`` have one more entry, for the state after the last step, and its
``rewards`` are by slate position. ``showed_slate`` is false where a step only started a new episode.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.learners.base import CANDIDATE_FEATURE_COUNT, Learner, Situation, Steps


class LinUCB(Learner):
    """A ridge regression of an article's reward on its features, which explores by upper confidence bounds."""

    gram: Tensor  # the paper's A: the identity plus the sum of the outer products of the features
    moments: Tensor  # the paper's b: the sum of the features times their rewards

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        weight_count = CANDIDATE_FEATURE_COUNT + 1  # The last weight is the intercept.
        self.register_buffer("gram", torch.eye(weight_count, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(weight_count, dtype=torch.float64))
        self.weights = nn.Parameter(torch.zeros(weight_count))

    def act(self, state: Situation, explores: bool) -> Tensor:
        """Return the slates [users, slate] of highest predicted reward, plus its standard error if ``explores``."""
        features = _with_intercept(state.candidates)
        scores = features @ self.weights
        if explores:
            covariance = self.gram.inverse().float()
            variances = ((features @ covariance) * features).sum(dim=-1)
            scores += variances.clamp(min=0).sqrt()
        return scores.topk(self.slate_size).indices

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Add every article shown to the regression, and solve it in closed form. ``optimizer`` is not used."""
        states_before_steps = steps.states.at(slice(-1))
        shown_features = states_before_steps.select_candidates(steps.slates).candidates[steps.showed_slate]
        features = _with_intercept(shown_features).flatten(0, 1).double()
        rewards = steps.rewards[steps.showed_slate].flatten().double()
        self.gram += features.T @ features
        self.moments += features.T @ rewards
        self.weights.data.copy_(torch.linalg.solve(self.gram, self.moments))


def _with_intercept(features: Tensor) -> Tensor:
    """Return ``features`` [..., CANDIDATE_FEATURE_COUNT] with a last column of ones."""
    return pad(features, (0, 1), value=1)
