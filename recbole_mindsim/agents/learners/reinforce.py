"""Top-K REINFORCE (Chen et al., "Top-K off-policy correction for a REINFORCE recommender system", WSDM 2019).

The slate is drawn from one softmax over the pool. It learns from its own latest slates, so of the paper's two
corrections only that for K is needed. Its state is our features and not a recurrent network, and it has a baseline.
"""

import torch
from torch import Tensor

from recbole_mindsim.agents.learners.base import Critic, Learner, Scores, State, Steps, gumbel_like


class Reinforce(Learner):
    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.scores, self.critic = Scores(), Critic()

    def act(self, state: State, explores: bool) -> Tensor:
        scores = self.scores(state)
        return (scores + gumbel_like(scores) if explores else scores).topk(self.slate_size).indices

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        advantages, targets = self.critic.advantages(steps, self.discount)
        for batch in steps.batches():
            state = steps.states.at(batch)
            logs = self.scores(state).log_softmax(dim=1).gather(1, steps.slates[batch])
            # The slope of a news's chance of being among K draws: one that is sure to be there gains no more.
            top_k = self.slate_size * (1 - logs.detach().exp()) ** (self.slate_size - 1)
            gain = (top_k * advantages[batch] * logs).mean()
            self.descend((self.critic(state) - targets[batch]).square().mean() - gain, optimizer)
