"""REINFORCE for slates (Chen et al., "Top-K off-policy correction for a REINFORCE recommender system", WSDM 2019).

The slate is sampled from one softmax over the pool, without replacement. The policy learns from its own latest slates,
so it needs no off-policy correction. The paper's top-K correction assumes draws with replacement, and misleads once a
few articles hold most of the probability. We use each pick's exact probability instead, which is Plackett and Luce's.

Unlike in the paper, the state is a set of fixed features and not a recurrent network, and the objective has a baseline
and an entropy bonus. An article is credited with its own click and all later reward. The clicks that it takes from the
rest of the slate are ignored.

A ``Situation`` holds the standardised features of each ``user`` and of their candidates. ``Steps`` holds experience as
[steps, users, ...], and a minibatch of it is a pair of step indices and user indices. ``Scores`` is a network that
scores each candidate. ``Critic`` predicts two numbers for a state: the next slate's reward, and the discounted sum of
all later rewards.
"""

import zlib

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.rl.learners.base import Critic, Learner, Situation, Steps, gumbel_like
from recbole_mindsim.rl.learners.scores import Scores
from recbole_mindsim.simulator.kernel import draws

_ENTROPY_WEIGHT = 0.02
_MASKED_SCORE = -1e4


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
            scores = self.scores(state)
            objective = (advantages[batch] * pick_log_probabilities(scores, steps.slates[batch])).mean()
            entropy = torch.distributions.Categorical(logits=scores, validate_args=False).entropy().mean()
            critic_loss = (self.critic(state) - targets[batch]).square().mean()
            self.gradient_step(critic_loss - objective - _ENTROPY_WEIGHT * entropy, optimizer)


def pick_log_probabilities(scores: Tensor, slates: Tensor) -> Tensor:
    """Return the log-probability of each pick of ``slates`` [users, slate], given the picks before it.

    A pick is drawn from the softmax of ``scores`` [users, pool] over the candidates that are left. Those are the ones
    that are never picked, and the picks from that position on.
    """
    picked_scores = scores.gather(1, slates)
    never_picked = scores.scatter(1, slates, _MASKED_SCORE).logsumexp(dim=1, keepdim=True)
    from_here_on = picked_scores.flip(1).logcumsumexp(dim=1).flip(1)
    return picked_scores - torch.logaddexp(never_picked, from_here_on)


def _repeatable_noise(state: Situation, pool_size: int) -> Tensor:
    """Return Gumbel noise [users, pool] whose seed is a hash of the user's features, which change with each slate."""
    keys = np.array([zlib.crc32(features.tobytes()) for features in state.user.numpy()], np.uint64)
    exponentials = np.empty((len(keys), pool_size), np.float32)
    draws.fill_exponentials(keys, draws.SHUFFLE, np.arange(pool_size), exponentials)
    return -torch.from_numpy(exponentials).log()
