"""PPO (Schulman et al., "Proximal policy optimization algorithms", 2017), with a head that fills place by place.

At each place, a news's logit is its score plus a learned term for how many of its category are on the slate already.
So it can mix topics. Each place is clipped as an action of its own, and is credited with its own click and all later
reward. That leaves out what it takes from the other places, and has far less variance.
"""

import torch
from torch import Tensor, nn

from recbole_mindsim.rl.learners.base import USER, Critic, Learner, Scores, Situation, Steps, gumbel_like

_CLIP, _PASSES, _COUNTS = 0.2, 2, 10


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

    def act(self, state: Situation, explores: bool) -> Tensor:
        logits, steps, slates = self.scores(state), self._by_count(state), []
        counts = torch.zeros_like(state.categories)
        for _ in range(self.slate_size):
            slates.append(
                pick := (logits + gumbel_like(logits) if explores else logits).argmax(dim=1, keepdim=True)
            )
            same = state.categories == state.categories.gather(1, pick)
            logits = (logits + same * steps.gather(1, counts.gather(1, pick))).scatter_(1, pick, -torch.inf)
            counts += same
        return torch.cat(slates, dim=1)

    def log_chances(self, state: Situation, slates: Tensor) -> Tensor:
        """[users, slate]: of each place, given those before it."""
        chosen, before = state.categories.gather(1, slates), torch.ones(2 * [self.slate_size]).tril(-1)
        counts = ((chosen[:, :, None] == chosen[:, None]) * before).sum(dim=2).long()
        changes = (chosen[:, :, None] == state.categories[:, None]) * self._by_count(state).gather(1, counts)[
            ..., None
        ]
        logits = self.scores(state)[:, None] + before @ changes.scatter(2, slates[..., None], -1e4)
        return logits.log_softmax(dim=2).gather(2, slates[..., None])[..., 0]

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        advantages, targets = self.critic.advantages(steps, self.discount)
        batches = [
            (steps.states.at(own), steps.slates[own], advantages[own], targets[own])
            for own in steps.batches()
        ]
        with torch.no_grad():
            before = [self.log_chances(state, slates) for state, slates, _, _ in batches]
        for (state, slates, advantage, target), old in _PASSES * list(zip(batches, before, strict=True)):
            ratios = (self.log_chances(state, slates) - old).exp()
            gain = torch.minimum(ratios * advantage, ratios.clamp(1 - _CLIP, 1 + _CLIP) * advantage).mean()
            self.descend((self.critic(state) - target).square().mean() - gain, optimizer)
