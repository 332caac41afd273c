"""PPO (Schulman et al., "Proximal policy optimization algorithms", 2017), filling one slate position at a time.

At each position, an article's logit is its score plus a learned crowding term, which depends on how many articles
of its category are on the slate already. That lets the policy mix categories.

Each position is clipped as an action of its own, and is credited with its own click and all later reward. This
ignores the clicks that it takes from the other positions, but has far less variance. Each step is learned
from once, since a second pass earned no more on validation days, and new steps are cheap.

A ``Situation`` holds the standardised features of each ``user`` and of their ``candidates``, with the candidates'
``categories``. ``Steps`` holds experience as [steps, users, ...], and a minibatch of it is a pair of step indices and
user indices. ``Scores`` is a network that scores each candidate. ``Critic`` predicts two numbers for a state: the next
slate's reward, and the discounted sum of all later rewards.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recbole_mindsim.rl.learners.base import USER_FEATURE_COUNT, Critic, Learner, Situation, Steps
from recbole_mindsim.rl.learners.picks import PickLogProbabilities, draw_slates
from recbole_mindsim.rl.learners.scores import Scores

_CLIP_RANGE = 0.2
_CROWDING_TERMS = 10
"""How many picks from one category have a crowding term of their own. Further picks share the last term."""
_CROWDING_SCALE = 3


class _Minibatch(NamedTuple):
    """Some steps that are ready for an update."""

    indices: tuple[Tensor, Tensor]  # the step and the user of each row
    state: Situation  # [rows, pool, ...]
    slates: Tensor  # [rows, slate]: indices into the pool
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
        return draw_slates(self.scores(state), self._crowding_terms(state), state.categories, explores)

    def log_probabilities(self, state: Situation, slates: Tensor) -> Tensor:
        """Return the log-probability of each pick of ``slates`` [users, slate], given the picks before it."""
        return PickLogProbabilities.apply(
            self.scores(state), self._crowding_terms(state), state.categories, slates
        )

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Raise PPO's clipped objective and lower the critic's squared error, in one pass over ``steps``."""
        # The critic reads only a pool's mean, so that is computed once.
        pool_means = steps.states.candidates.mean(dim=-2, keepdim=True)
        critic_states = steps.states._replace(candidates=pool_means)
        advantages, targets = self.critic.advantages_and_targets(
            steps._replace(states=critic_states), self.discount
        )
        batches = [self._prepare_minibatch(steps, indices) for indices in steps.minibatches()]
        for batch in batches:
            objective = self._clipped_objective(batch, advantages[batch.indices])
            critic_errors = self.critic(critic_states.at(batch.indices)) - targets[batch.indices]
            self.gradient_step(critic_errors.square().mean() - objective, optimizer)

    @torch.no_grad()
    def _prepare_minibatch(self, steps: Steps, indices: tuple[Tensor, Tensor]) -> _Minibatch:
        """Gather the steps at ``indices``, and record their log-probabilities before any update."""
        state = steps.states.at(indices)
        slates = steps.slates[indices]
        return _Minibatch(indices, state, slates, self.log_probabilities(state, slates))

    def _clipped_objective(self, batch: _Minibatch, advantages: Tensor) -> Tensor:
        """Return PPO's clipped surrogate objective, averaged over the positions of ``advantages`` [rows, slate]."""
        log_probabilities = self.log_probabilities(batch.state, batch.slates)
        ratios = (log_probabilities - batch.old_log_probabilities).exp()
        unclipped = ratios * advantages
        clipped = ratios.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE) * advantages
        return torch.minimum(unclipped, clipped).mean()
