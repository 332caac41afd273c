"""The inputs and the interface of a learner, and the critic and returns that several learners use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recbole_mindsim.rl.features import CANDIDATE_FEATURES, USER_FEATURES

CANDIDATE_FEATURE_COUNT = len(CANDIDATE_FEATURES)
"""The number of features of a candidate."""
USER_FEATURE_COUNT = len(USER_FEATURES)
"""The number of features of a user."""

_CRITIC_HIDDEN_SIZE = 64
_RETURN_LAMBDA = 0.7
"""The lambda of the lambda-returns: 0 would bootstrap after one step, and 1 would use sampled rewards alone."""
_SHARE_LEFT_COLUMN = USER_FEATURES.index("share of the episode left")
_SHARE_LEFT_OFFSET = 1.5
"""Added to the standardised share of the episode that is left, this gives about 0 at the episode's end."""
_TIME_LEFT_SCALE = 3
"""The factor on the part of the critic's prediction that is proportional to the time left."""


class Situation(NamedTuple):
    """The state that a learner sees: standardised features of users and of their candidates.

    The leading axes are free. They are usually [users] or [steps, users].
    """

    candidates: Tensor  # [..., pool, CANDIDATE_FEATURE_COUNT]
    user: Tensor  # [..., USER_FEATURE_COUNT]
    categories: Tensor  # [..., pool]: the number of each candidate's category

    def at(self, index: int | Tensor | slice | tuple[Tensor, Tensor]) -> "Situation":
        """Return the states at ``index`` of the first axis, or at a pair of step indices and user indices."""
        if isinstance(index, tuple):
            step_indices, user_indices = index
            # Selecting whole rows by one flat index is several times faster than indexing two axes.
            rows = step_indices * self.user.size(1) + user_indices
            return Situation(*(tensor.flatten(0, 1).index_select(0, rows) for tensor in self))
        return Situation(*(tensor[index] for tensor in self))

    def select_candidates(self, slates: Tensor) -> "Situation":
        """Return the same states with only the candidates that ``slates`` [..., slate] index in each pool."""
        pool_size = self.categories.size(-1)
        pool_count = slates[..., 0].numel()
        pool_starts = torch.arange(pool_count).view(*slates.shape[:-1], 1) * pool_size
        flat_indices = (pool_starts + slates).flatten()
        candidates = self.candidates.flatten(0, -2).index_select(0, flat_indices).view(*slates.shape, -1)
        return Situation(candidates, self.user, self.categories.take_along_dim(slates, dim=-1))


class Steps(NamedTuple):
    """The experience of all users over several consecutive steps.

    ``rewards`` shares each slate's reward equally among its clicked positions, in units of the mean reward for
    a click.
    """

    states: Situation  # [steps + 1, users, ...]: the state before each step, and then the final state
    slates: Tensor  # [steps, users, slate]: indices into the pool
    clicks: Tensor  # [steps, users, slate]: 1 or 0
    rewards: Tensor  # [steps, users, slate]
    ended: Tensor  # [steps, users]: whether the episode ended with this step
    showed_slate: Tensor  # [steps, users]: false where the step only started a new episode

    def minibatches(self, size: int = 1024) -> list[tuple[Tensor, Tensor]]:
        """Shuffle the steps that showed a slate, and split them into minibatches of about ``size`` or more.

        Each minibatch is a pair of step indices and user indices.
        """
        pairs = self.showed_slate.nonzero()
        shuffled = pairs[torch.randperm(len(pairs))]
        batch_count = max(1, len(pairs) // size)
        return [(batch[:, 0], batch[:, 1]) for batch in shuffled.tensor_split(batch_count)]

    def future_returns(self, values: Tensor, discount: float) -> Tensor:
        """Return the discounted lambda-return [steps, users] that follows each step, without the step's reward.

        ``values`` [steps + 1, users] are the estimated values of ``states``. Nothing is bootstrapped past the
        end of an episode, even a truncated one, because the state shows how much of the episode is left.
        """
        future_returns = torch.zeros(self.ended.shape)
        next_return = values[-1]
        for step in reversed(range(len(future_returns))):
            future_returns[step] = discount * next_return * ~self.ended[step]
            sampled_return = self.rewards[step].sum(dim=1) + future_returns[step]
            next_return = torch.lerp(values[step], sampled_return, _RETURN_LAMBDA)
        return future_returns


class Learner(nn.Module):
    """The base class of the algorithms: a policy that picks slates, with the rule that trains it."""

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__()
        self.slate_size = slate_size
        self.discount = discount

    def act(self, state: Situation, explores: bool) -> Tensor:
        """Return each user's slate [users, slate], as indices into the pool. ``explores`` is true in training."""
        raise NotImplementedError

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Update the weights from ``steps``, which were played with the current weights."""
        raise NotImplementedError

    def gradient_step(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
        """Take one step of ``optimizer`` to lower ``loss``."""
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


class Critic(nn.Module):
    """A network that estimates a state's value from the user's features and the mean of the candidates'."""

    def __init__(self) -> None:
        super().__init__()
        # The three outputs are the next slate's reward, and the intercept and the slope of the later rewards.
        self.network = nn.Sequential(
            nn.Linear(CANDIDATE_FEATURE_COUNT + USER_FEATURE_COUNT, _CRITIC_HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_CRITIC_HIDDEN_SIZE, 3),
        )

    def forward(self, state: Situation) -> Tensor:
        """Return [..., 2]: the expected reward of the next slate, and the discounted sum of all later rewards."""
        inputs = torch.cat([state.candidates.mean(dim=-2), state.user], dim=-1)
        slate_reward, future_intercept, future_slope = self.network(inputs).unbind(-1)
        # Later rewards grow with the time that is left, so the network predicts them as a line in that time.
        time_left = state.user[..., _SHARE_LEFT_COLUMN] + _SHARE_LEFT_OFFSET
        future_return = future_intercept + _TIME_LEFT_SCALE * future_slope * time_left
        return torch.stack([slate_reward, future_return], dim=-1)

    @torch.no_grad()
    def advantages_and_targets(self, steps: Steps, discount: float) -> tuple[Tensor, Tensor]:
        """Return the advantage of each slate position, and the regression targets for ``forward``.

        The advantages are [steps, users, slate]. A position is credited with its own reward and with the whole
        return after its slate, less what the critic expected of both. The targets are [steps, users, 2].
        """
        predictions = self(steps.states)
        future_returns = steps.future_returns(predictions.sum(dim=-1), discount)
        expected_reward, expected_future = predictions[:-1, :, None].unbind(-1)
        slate_size = steps.rewards.size(-1)
        reward_advantages = steps.rewards - expected_reward / slate_size
        # At a discount of 0 the future return is zero, and the critic's error in it would only add noise.
        future_weight = 1 if discount > 0 else 0
        future_advantages = (future_returns[..., None] - expected_future) * future_weight
        targets = torch.stack([steps.rewards.sum(dim=-1), future_returns], dim=-1)
        return reward_advantages + future_advantages, targets


def gumbel_like(scores: Tensor) -> Tensor:
    """Return standard Gumbel noise in the shape of ``scores``.

    The argmax of ``scores`` plus this noise is a sample from the softmax of ``scores``.
    """
    uniform = torch.rand(scores.shape).clamp_(min=1e-20)
    return -torch.log(-torch.log(uniform))
