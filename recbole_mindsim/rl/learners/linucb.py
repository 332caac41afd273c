"""LinUCB (Li et al., "A contextual-bandit approach to personalized news article recommendation", WWW 2010).

News is too short-lived for weights of its own, so all share one ridge regression. The slate is the highest bounds.
As a bandit it has no discount.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.learners.base import CANDIDATE, Learner, Situation, Steps


class LinUCB(Learner):
    gram: Tensor
    moments: Tensor

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.register_buffer("gram", torch.eye(CANDIDATE + 1, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(CANDIDATE + 1, dtype=torch.float64))
        self.weights = nn.Parameter(torch.zeros(CANDIDATE + 1))

    def act(self, state: Situation, explores: bool) -> Tensor:
        features = pad(state.candidates, (0, 1), value=1)
        scores = features @ self.weights
        if explores:
            scores += ((features @ self.gram.inverse().float()) * features).sum(dim=-1).clamp(min=0).sqrt()
        return scores.topk(self.slate_size).indices

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        shown = steps.states.at(slice(-1)).of(steps.slates).candidates[steps.is_real]
        features = pad(shown, (0, 1), value=1).flatten(0, 1).double()
        self.gram += features.T @ features
        self.moments += features.T @ steps.rewards[steps.is_real].flatten().double()
        self.weights.data.copy_(torch.linalg.solve(self.gram, self.moments))
