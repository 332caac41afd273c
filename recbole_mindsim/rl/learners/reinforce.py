"""Top-K REINFORCE (Chen et al., "Top-K off-policy correction for a REINFORCE recommender system", WSDM 2019).

The slate is drawn from one softmax over the pool. It learns from its own latest slates, so of the paper's two
corrections it has only that for K. Its state is our features and not a recurrent network, and it has a baseline and a
bonus for entropy. A news is credited with its own click and all later reward, not with what it takes from the others.
"""

import torch
from torch import Tensor

from recbole_mindsim.rl.features import USER_FEATURES
from recbole_mindsim.rl.learners.base import Critic, Learner, Scores, Situation, Steps, gumbel_like

_ENTROPY = 0.02


class Reinforce(Learner):
    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.scores, self.critic = Scores(), Critic()

    def act(self, state: Situation, explores: bool) -> Tensor:
        scores = self.scores(state)
        if explores:
            return (scores + gumbel_like(scores)).topk(self.slate_size).indices
        # Its highest scores alone would be of one topic, so it always draws. Once it is trained, the noise is picked
        # from a fixed table by the user's features, so that its slate is a function of what it sees.
        table = gumbel_like(torch.empty(251, scores.size(1)), torch.Generator().manual_seed(0))
        noise = table[(1000 * state.user[:, USER_FEATURES.index("slates")]).long() % len(table)]
        return (scores + noise).topk(self.slate_size).indices

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        advantages, targets = self.critic.advantages(steps, self.discount)
        for batch in steps.batches():
            state = steps.states.at(batch)
            every = self.scores(state).log_softmax(dim=1)
            logs = every.gather(1, steps.slates[batch])
            # The slope of a news's chance of being among K draws: one that is sure to be there gains no more.
            top_k = self.slate_size * (1 - logs.detach().exp()) ** (self.slate_size - 1)
            gain = (top_k / self.slate_size * advantages[batch] * logs).mean()
            # That slope is for draws with replacement. It misleads once a few news hold all the chance.
            gain -= _ENTROPY * (every.exp() * every).sum(dim=1).mean()
            self.descend((self.critic(state) - targets[batch]).square().mean() - gain, optimizer)
