"""PPO (Schulman et al., "Proximal policy optimization algorithms", 2017), with a head that fills place by place.

At each place, a news's logit is its score plus a learned term for how many of its category are on the slate already.
So it can mix topics. Each place is clipped as an action of its own, and is credited with its own click and all later
reward. That leaves out what it takes from the other places, and has far less variance.
It learns from each slate and a sample of its rivals, and not from the whole pool.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.feature_kernel import fill_by_place
from recbole_mindsim.rl.learners.base import USER, Critic, Learner, Scores, Situation, Steps, gumbel_like
from recbole_mindsim.simulator.slates import best_slates

_CLIP, _PASSES, _COUNTS, _RIVALS = 0.2, 2, 10, 14


class PPO(Learner):
    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.scores, self.critic = Scores(), Critic()
        self.crowding = nn.Linear(USER, _COUNTS)
        nn.init.zeros_(self.crowding.weight), nn.init.zeros_(self.crowding.bias)

    def _by_count(self, state: Situation) -> Tensor:
        """[users, slate]: what each further news of one category adds to the logits of the rest."""
        counts = torch.arange(self.slate_size).clamp(max=_COUNTS - 1)
        return 3 * self.crowding(state.user / USER**0.5)[:, counts]

    @torch.no_grad()
    def act(self, state: Situation, explores: bool) -> Tensor:
        logits, slates = self.scores(state).numpy(), np.empty((len(state.user), self.slate_size), np.int64)
        topics, steps = (
            state.categories.int().contiguous().numpy(),
            self._by_count(state).contiguous().numpy(),
        )
        draws = torch.rand(len(slates) * explores, self.slate_size).numpy()
        fill_by_place(logits, steps, topics, draws, np.empty_like(logits[0]), slates)
        return torch.from_numpy(slates)

    def log_chances(self, state: Situation, slates: Tensor, log_weights: Tensor | float = 0.0) -> Tensor:
        """[users, slate]: of each place, given those before it. A candidate may stand for several, by its weight."""
        chosen, before = (
            state.categories.gather(1, slates),
            torch.ones(self.slate_size, self.slate_size).tril(-1),
        )
        counts = ((chosen[:, :, None] == chosen[:, None]) * before).sum(dim=2).long()
        changes = (chosen[:, :, None] == state.categories[:, None]) * self._by_count(state).gather(1, counts)[
            ..., None
        ]
        logits = (self.scores(state) + log_weights)[:, None] + before @ changes.scatter(
            2, slates[..., None], -1e4
        )
        return logits.log_softmax(dim=2).gather(2, slates[..., None])[..., 0]

    @torch.no_grad()
    def shortlist(self, state: Situation, slates: Tensor) -> tuple[Situation, Tensor]:
        """The slate and then a sample of the other candidates, with the logs of the weights that make it unbiased.

        This is priority sampling (Duffield et al., 2007). It leans towards high scores less than the policy does, since
        later places have other logits.
        """
        leaning = self.scores(state).mul_(0.5)
        keys = (leaning + gumbel_like(leaning)).scatter_(1, slates, -torch.inf)
        rivals = torch.from_numpy(best_slates(keys.numpy(), min(_RIVALS, keys.size(1) - self.slate_size) + 1))
        chances = -(-(leaning.gather(1, rivals[:, :-1]) - keys.gather(1, rivals[:, -1:])).exp()).expm1()
        return state.of(torch.cat([slates, rivals[:, :-1]], dim=1)), pad(-chances.log(), (self.slate_size, 0))

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        # The critic reads only a pool's mean.
        summaries = steps.states._replace(candidates=steps.states.candidates.mean(dim=-2, keepdim=True))
        advantages, targets = self.critic.advantages(steps._replace(states=summaries), self.discount)
        batches = []
        for rows in steps.batches():
            state, log_weights = self.shortlist(steps.states.at(rows), steps.slates[rows])
            slates = torch.arange(self.slate_size).expand(len(log_weights), -1)
            batches.append(
                (
                    rows,
                    (state, slates, log_weights),
                    torch.no_grad()(self.log_chances)(state, slates, log_weights),
                )
            )
        for rows, choices, before in _PASSES * batches:
            ratios, advantage = (self.log_chances(*choices) - before).exp(), advantages[rows]
            gain = torch.minimum(ratios * advantage, ratios.clamp(1 - _CLIP, 1 + _CLIP) * advantage).mean()
            self.descend((self.critic(summaries.at(rows)) - targets[rows]).square().mean() - gain, optimizer)
