"""Top-K REINFORCE (Chen et al., "Top-K off-policy correction for a REINFORCE recommender system", WSDM 2019).

The slate is sampled from one softmax over the pool. The policy learns from its own latest slates, so it needs the
paper's top-K correction but not its off-policy correction. Unlike in the paper, the state is a set of fixed features
and not a recurrent network, and the objective has a baseline and an entropy bonus. An article is credited with its
own click and all later reward. The clicks that it takes from the rest of the slate are ignored.

A ``Situation`` holds the standardised features of each ``user`` and of their candidates. ``Steps`` holds experience as
[steps, users, ...], and a minibatch of it is a pair of step indices and user indices. ``Scores`` is a network that
scores each candidate. ``Critic`` predicts two numbers for a state: the next slate's reward, and the discounted sum of
all later rewards.
"""

import torch
from torch import Tensor

from recbole_mindsim.rl.features import USER_FEATURES
from recbole_mindsim.rl.learners.base import Critic, Learner, Scores, Situation, Steps, gumbel_like

_ENTROPY_WEIGHT = 0.02
_SLATE_COUNT_COLUMN = USER_FEATURES.index("slates")
_NOISE_TABLE_ROWS = 251
_NOISE_ROWS_PER_UNIT = 1000
"""How many rows of the noise table apart two states are whose standardised slate counts differ by 1."""


class Reinforce(Learner):
    """A policy gradient with a learned baseline, for slates that are sampled from a softmax over the pool."""

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.scores = Scores()
        self.critic = Critic()

    def act(self, state: Situation, explores: bool) -> Tensor:
        """Sample slates [users, slate] from the softmax of the scores, without replacement.

        It samples even when it does not explore, because the highest scores would all be of one category. The
        noise is then a fixed function of the state, so that the same state gets the same slate.
        """
        scores = self.scores(state)
        noise = gumbel_like(scores) if explores else _repeatable_noise(state, pool_size=scores.size(1))
        return (scores + noise).topk(self.slate_size).indices

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Follow the policy gradient and lower the critic's squared error, in one pass over ``steps``."""
        advantages, targets = self.critic.advantages_and_targets(steps, self.discount)
        for batch in steps.minibatches():
            state = steps.states.at(batch)
            objective = self._policy_objective(state, steps.slates[batch], advantages[batch])
            critic_loss = (self.critic(state) - targets[batch]).square().mean()
            self.gradient_step(critic_loss - objective, optimizer)

    def _policy_objective(self, state: Situation, slates: Tensor, advantages: Tensor) -> Tensor:
        """Return the top-K REINFORCE objective plus the entropy bonus.

        ``slates`` and ``advantages`` are [rows, slate].
        """
        pool_log_probabilities = self.scores(state).log_softmax(dim=1)
        slate_log_probabilities = pool_log_probabilities.gather(1, slates)
        # The top-K correction is the derivative of an article's probability of being among K draws. An article
        # that is sure to be on the slate gains nothing more.
        probabilities = slate_log_probabilities.detach().exp()
        top_k_correction = self.slate_size * (1 - probabilities) ** (self.slate_size - 1)
        objective = (top_k_correction / self.slate_size * advantages * slate_log_probabilities).mean()
        # That correction assumes draws with replacement, and misleads once a few articles hold all the
        # probability. The entropy bonus keeps the probability spread out.
        negative_entropy = (pool_log_probabilities.exp() * pool_log_probabilities).sum(dim=1).mean()
        return objective - _ENTROPY_WEIGHT * negative_entropy


def _repeatable_noise(state: Situation, pool_size: int) -> Tensor:
    """Return Gumbel noise [users, pool] from a fixed table, whose row is picked by the user's count of slates.

    The count serves as a hash, so that the noise changes from one slate of an episode to the next.
    """
    table = gumbel_like(torch.empty(_NOISE_TABLE_ROWS, pool_size), torch.Generator().manual_seed(0))
    rows = (_NOISE_ROWS_PER_UNIT * state.user[:, _SLATE_COUNT_COLUMN]).long() % _NOISE_TABLE_ROWS
    return table[rows]
