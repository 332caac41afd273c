"""What a learner is given, and the networks and returns that several of them use."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.jit import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.features.memory import aligned
from recbole_mindsim.rl.feature_kernel import fill_scores
from recbole_mindsim.rl.features import CANDIDATE_FEATURES, USER_FEATURES
from recbole_mindsim.simulator.kernel.matmul import NARROW_PANEL, packed

CANDIDATE, USER, _HIDDEN = len(CANDIDATE_FEATURES), len(USER_FEATURES), 32
_TRACE = 0.7
"""The lambda of the returns."""


class Situation(NamedTuple):
    """``rl.features.Seen`` in standard units, with any leading axes."""

    candidates: Tensor
    user: Tensor
    categories: Tensor

    def at(self, index: int | Tensor | slice | tuple[Tensor, Tensor]) -> "Situation":
        if isinstance(index, tuple):  # whole rows are copied several times faster than by two indices
            rows = index[0] * self.user.size(1) + index[1]
            return Situation(*(part.flatten(0, 1).index_select(0, rows) for part in self))
        return Situation(*(part[index] for part in self))

    def of(self, slates: Tensor) -> "Situation":
        """With only the candidates of ``slates``."""
        starts = torch.arange(slates[..., 0].numel()).view(*slates.shape[:-1], 1) * self.categories.size(-1)
        chosen = (
            self.candidates.flatten(0, -2)
            .index_select(0, (starts + slates).flatten())
            .view(*slates.shape, -1)
        )
        return Situation(chosen, self.user, self.categories.take_along_dim(slates, dim=-1))


class Steps(NamedTuple):
    """Some steps of all users, as [steps, users, ...]. ``states`` has one step more."""

    states: Situation
    slates: Tensor
    clicks: Tensor  # [steps, users, slate]
    rewards: Tensor  # a slate's reward, shared among its clicks, in units of the mean for a click
    ended: Tensor
    is_real: Tensor  # false where the step only started the user again

    def batches(self, size: int = 1024) -> list[tuple[Tensor, Tensor]]:
        """The indices of the real steps, shuffled."""
        real = self.is_real.nonzero()
        parts = real[torch.randperm(len(real))].tensor_split(max(1, len(real) // size))
        return [(part[:, 0], part[:, 1]) for part in parts]

    def futures(self, values: Tensor, discount: float) -> Tensor:
        """[steps, users]: the discounted lambda-return after each step, given the ``values`` of ``states``.

        Episodes have a known end, which the state shows, so nothing counts after it.
        """
        futures, later = torch.zeros(self.ended.shape), values[-1]
        for step in reversed(range(len(futures))):
            futures[step] = discount * later * ~self.ended[step]
            later = torch.lerp(values[step], self.rewards[step].sum(dim=1) + futures[step], _TRACE)
        return futures


class Learner(nn.Module):
    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__()
        self.slate_size, self.discount = slate_size, discount

    def act(self, state: Situation, explores: bool) -> Tensor:
        """[users, slate]: indices into the pool."""
        raise NotImplementedError

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        raise NotImplementedError

    def descend(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


class Scores(nn.Module):
    """[..., candidates]: one number for each, the same function of its features and the user's. It starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.of_candidate, self.of_user = nn.Linear(CANDIDATE, _HIDDEN, bias=False), nn.Linear(USER, _HIDDEN)
        self.head, self.direct = nn.Parameter(torch.zeros(_HIDDEN)), nn.Parameter(torch.zeros(CANDIDATE))

    def forward(self, state: Situation) -> Tensor:
        if not torch.is_grad_enabled():
            return self._compiled(state)
        hidden = self.of_candidate(state.candidates).add_(self.of_user(state.user).unsqueeze(-2)).relu_()
        return hidden @ self.head + state.candidates @ self.direct

    def _compiled(self, state: Situation) -> Tensor:
        candidates = state.candidates.flatten(0, -3).contiguous().numpy()
        of_user, scores = (
            self.of_user(state.user).flatten(0, -2).numpy(),
            np.empty(candidates.shape[:2], np.float32),
        )
        layer = packed(self.of_candidate.weight, torch.zeros(_HIDDEN), NARROW_PANEL)
        weights = [own.detach().numpy() for own in (layer, self.head, self.direct)]

        def fill(_: int, first: int, last: int) -> None:
            rows, hidden = slice(first, last), aligned((candidates.shape[1], _HIDDEN))
            fill_scores(candidates[rows], of_user[rows], *weights, hidden, scores[rows])

        in_parallel(fill, len(scores), threads_for(len(scores), 128))
        return torch.from_numpy(scores).view(state.candidates.shape[:-1])


class Critic(nn.Module):
    """[..., 2]: the reward that is expected of this slate, and the discounted sum of all later ones."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(CANDIDATE + USER, 64), nn.ReLU(), nn.Linear(64, 3))

    def forward(self, state: Situation) -> Tensor:
        now, later, by_time = self.network(
            torch.cat([state.candidates.mean(dim=-2), state.user], dim=-1)
        ).unbind(-1)
        return torch.stack(
            [now, later + 3 * by_time * (state.user[..., 0] + 1.5)], dim=-1
        )  # the share that is left

    @torch.no_grad()
    def advantages(self, steps: Steps, discount: float) -> tuple[Tensor, Tensor]:
        """For each place, its own reward and all that follows the slate, less what was expected; and our targets."""
        expected = self(steps.states)
        futures = steps.futures(expected.sum(dim=-1), discount)
        now, later = expected[:-1, :, None].unbind(-1)
        surprise = (futures[..., None] - later) * (discount > 0)
        targets = torch.stack([steps.rewards.sum(dim=-1), futures], dim=-1)
        return steps.rewards - now / steps.rewards.size(-1) + surprise, targets


def gumbel_like(scores: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """The highest of ``scores`` plus this is a draw from their softmax."""
    return -(-torch.rand(scores.shape, generator=generator).clamp_(min=1e-20).log()).log()
