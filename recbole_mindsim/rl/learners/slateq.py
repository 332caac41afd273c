"""SlateQ (Ie et al., "SlateQ: a tractable decomposition for reinforcement learning with recommendation sets", 2019).

A slate's value is that of each click on it, and of no click, weighted by a learned logit model of the choice. That is
exact only with ``single_click``, and if the future depends on the click alone. It learns on-policy, like the paper's
SARSA, but from lambda-returns, and a click's value is measured from that of the state. It explores by Gumbel noise on
the logits, where RecSim's agent now and then shows a wholly random slate.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.learners.base import USER, Critic, Learner, Scores, Situation, Steps, gumbel_like


class SlateQ(Learner):
    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.appeal, self.level = Scores(), nn.Linear(USER, 1)
        self.gain, self.critic = Scores(), Critic()

    def _choices(self, state: Situation) -> tuple[Tensor, Tensor]:
        """Each candidate's logit against no click, and how much more than no click a click on it is worth."""
        return self.appeal(state) + self.level(state.user) - 2.5, 1 + self.gain(state)

    def act(self, state: Situation, explores: bool) -> Tensor:
        logits, gains = self._choices(state)
        weights = (logits + 0.3 * gumbel_like(logits) if explores else logits).clamp(max=20).exp()
        value = torch.zeros(len(logits), 1)
        for _ in range(
            4
        ):  # Dinkelbach's method, for the fractional program that the paper solves as a linear one
            slates = (weights * (gains - value)).topk(self.slate_size).indices
            shown = weights.gather(1, slates)
            value = (shown * gains.gather(1, slates)).sum(dim=1, keepdim=True) / (
                1 + shown.sum(dim=1, keepdim=True)
            )
        return slates

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        _, targets = self.critic.advantages(steps, self.discount)
        shown, clicks = steps.states.at(slice(-1)).of(steps.slates), steps.clicks.float()
        outcomes = torch.cat([clicks, (clicks.sum(dim=-1, keepdim=True) == 0)], dim=-1)
        outcomes /= outcomes.sum(dim=-1, keepdim=True)
        for batch in steps.batches() + steps.batches():
            (logits, gains), expected = self._choices(shown.at(batch)), self.critic(steps.states.at(batch))
            logs, own = pad(logits, (0, 1)).log_softmax(dim=1), outcomes[batch]
            # Values are measured from the state's, which is the mean of them all under the choice.
            values = pad(gains, (0, 1))
            values = values - (logs.exp() * values).sum(dim=1, keepdim=True).detach()
            errors = (values - (targets[batch] - expected.detach()).sum(dim=1, keepdim=True)).square()
            loss = (own * (errors - logs)).sum(dim=1).mean() + (expected - targets[batch]).square().mean()
            self.descend(loss, optimizer)
