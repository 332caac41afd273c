"""PPO (Schulman et al., "Proximal policy optimization algorithms", 2017), filling one slate position at a time.

At each position, an article's logit is its score plus a learned crowding term, which depends on how many articles
of its category are on the slate already. That lets the policy mix categories.

Each position is clipped as an action of its own, and is credited with its own click and all later reward. This
ignores the clicks that it takes from the other positions, but has far less variance. To save time, the updates use
each slate and a sample of the other candidates in place of the whole pool.

A ``Situation`` holds the standardised features of each ``user`` and of their ``candidates``, with the candidates'
``categories``. ``Steps`` holds experience as [steps, users, ...], and a minibatch of it is a pair of step indices and
user indices. ``Scores`` is a network that scores each candidate. ``Critic`` predicts two numbers for a state: the next
slate's reward, and the discounted sum of all later rewards.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.feature_kernel import fill_slates_by_position
from recbole_mindsim.rl.learners.base import (
    USER_FEATURE_COUNT,
    Critic,
    Learner,
    Scores,
    Situation,
    Steps,
    gumbel_like,
)
from recbole_mindsim.simulator.slates import best_slates

_CLIP_RANGE = 0.2
_PASSES = 2
"""How many times ``learn`` goes through its minibatches."""
_CROWDING_TERMS = 10
"""How many picks from one category have a crowding term of their own. Further picks share the last term."""
_CROWDING_SCALE = 3
_SAMPLED_NEGATIVES = 14
"""How many of the candidates that are not on the slate a shortlist holds."""
_SAMPLING_SHARPNESS = 0.5
"""The factor on the scores by which those candidates are sampled."""
_MASKED_LOGIT = -1e4
"""Added to the logit of an article that is on the slate already, so that it cannot be picked again."""


class _Minibatch(NamedTuple):
    """Some steps that are ready for an update, with each pool cut down to a shortlist."""

    indices: tuple[Tensor, Tensor]  # the step and the user of each row
    state: Situation  # [rows, shortlist, ...]
    slates: Tensor  # [rows, slate]: indices into the shortlist
    log_weights: Tensor  # [rows, shortlist]: the logs of the sampling weights
    old_log_probabilities: Tensor  # [rows, slate]: under the policy that played the steps


class PPO(Learner):
    """An actor-critic whose actor picks a slate's articles one after another, each from a softmax."""

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.scores = Scores()
        self.critic = Critic()
        self.crowding = nn.Linear(USER_FEATURE_COUNT, _CROWDING_TERMS)
        nn.init.zeros_(self.crowding.weight)
        nn.init.zeros_(self.crowding.bias)

    def _crowding_terms(self, state: Situation) -> Tensor:
        """Return what picking an article adds to the logits of the rest of its category, as [users, slate].

        Column k applies when k articles of that category were on the slate before the pick.
        """
        earlier_counts = torch.arange(self.slate_size).clamp(max=_CROWDING_TERMS - 1)
        return _CROWDING_SCALE * self.crowding(state.user / USER_FEATURE_COUNT**0.5)[:, earlier_counts]

    @torch.no_grad()
    def act(self, state: Situation, explores: bool) -> Tensor:
        """Return slates [users, slate], sampling each position if ``explores`` and else taking the best logit."""
        logits = self.scores(state).numpy()
        categories = state.categories.int().contiguous().numpy()
        crowding_terms = self._crowding_terms(state).contiguous().numpy()
        user_count = len(state.user)
        # The compiled loop is greedy when it gets an empty array of random numbers.
        uniform_draws = torch.rand(user_count if explores else 0, self.slate_size).numpy()
        scratch = np.empty_like(logits[0])
        slates = np.empty((user_count, self.slate_size), np.int64)
        fill_slates_by_position(logits, crowding_terms, categories, uniform_draws, scratch, slates)
        return torch.from_numpy(slates)

    def log_probabilities(
        self, state: Situation, slates: Tensor, log_weights: Tensor | float = 0.0
    ) -> Tensor:
        """Return the log-probability of each pick of ``slates`` [users, slate], given the picks before it.

        ``log_weights`` [users, pool] are added to the logits. They are the importance weights from ``shortlist``,
        which make up for the candidates that it left out. With the whole pool they are 0.
        """
        picked_categories = state.categories.gather(1, slates)
        is_earlier = torch.ones(self.slate_size, self.slate_size).tril(-1)  # [position, other position]
        picks_share_category = picked_categories[:, :, None] == picked_categories[:, None]
        earlier_counts = (picks_share_category * is_earlier).sum(dim=2).long()
        crowding_terms = self._crowding_terms(state).gather(1, earlier_counts)

        # [users, slate, pool]: how each pick changes each candidate's logit at all later positions.
        in_picked_category = picked_categories[:, :, None] == state.categories[:, None]
        logit_changes = in_picked_category * crowding_terms[..., None]
        first_logits = (self.scores(state) + log_weights)[:, None]
        logit_changes = logit_changes.scatter(2, slates[..., None], _MASKED_LOGIT)

        logits = first_logits + is_earlier @ logit_changes
        return logits.log_softmax(dim=2).gather(2, slates[..., None])[..., 0]

    @torch.no_grad()
    def shortlist(self, state: Situation, slates: Tensor) -> tuple[Situation, Tensor]:
        """Cut each pool down to its slate [users, slate], followed by a sample of the other candidates.

        Return the smaller state, and the logs of the weights [users, shortlist] that make a sum over the
        shortlist an unbiased estimate of the sum over the pool.

        This is priority sampling (Duffield et al., 2007). It favours high scores less than the policy does,
        because the same sample must serve the later positions, whose logits the crowding terms have changed.
        """
        sampling_logits = self.scores(state).mul_(_SAMPLING_SHARPNESS)
        priorities = (sampling_logits + gumbel_like(sampling_logits)).scatter_(1, slates, -torch.inf)
        sample_size = min(_SAMPLED_NEGATIVES, priorities.size(1) - self.slate_size)
        highest = torch.from_numpy(best_slates(priorities.numpy(), sample_size + 1))
        sampled = highest[:, :-1]
        # A candidate is sampled when its noisy priority beats the highest priority outside the sample.
        threshold = priorities.gather(1, highest[:, -1:])
        margins = sampling_logits.gather(1, sampled) - threshold
        inclusion_probabilities = -torch.expm1(-margins.exp())
        # The slate's articles are always included, so their log-weights are zero.
        log_weights = pad(-inclusion_probabilities.log(), (self.slate_size, 0))
        return state.select_candidates(torch.cat([slates, sampled], dim=1)), log_weights

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Raise PPO's clipped objective and lower the critic's squared error, in several passes over ``steps``."""
        # The critic reads only a pool's mean, so that is computed once.
        pool_means = steps.states.candidates.mean(dim=-2, keepdim=True)
        critic_states = steps.states._replace(candidates=pool_means)
        advantages, targets = self.critic.advantages_and_targets(
            steps._replace(states=critic_states), self.discount
        )
        batches = [self._prepare_minibatch(steps, indices) for indices in steps.minibatches()]
        for _ in range(_PASSES):
            for batch in batches:
                objective = self._clipped_objective(batch, advantages[batch.indices])
                critic_errors = self.critic(critic_states.at(batch.indices)) - targets[batch.indices]
                self.gradient_step(critic_errors.square().mean() - objective, optimizer)

    @torch.no_grad()
    def _prepare_minibatch(self, steps: Steps, indices: tuple[Tensor, Tensor]) -> _Minibatch:
        """Sample shortlists for the steps at ``indices``, and record their log-probabilities before any update."""
        state, log_weights = self.shortlist(steps.states.at(indices), steps.slates[indices])
        # A shortlist begins with its slate.
        slates = torch.arange(self.slate_size).expand(len(log_weights), -1)
        return _Minibatch(
            indices, state, slates, log_weights, self.log_probabilities(state, slates, log_weights)
        )

    def _clipped_objective(self, batch: _Minibatch, advantages: Tensor) -> Tensor:
        """Return PPO's clipped surrogate objective, averaged over the positions of ``advantages`` [rows, slate]."""
        log_probabilities = self.log_probabilities(batch.state, batch.slates, batch.log_weights)
        ratios = (log_probabilities - batch.old_log_probabilities).exp()
        unclipped = ratios * advantages
        clipped = ratios.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE) * advantages
        return torch.minimum(unclipped, clipped).mean()
