"""SlateQ (Ie et al., "SlateQ: a tractable decomposition for reinforcement learning with recommendation sets", 2019).

A slate's value is the mean of the values of a click on each of its articles and of no click, weighted by a learned
multinomial logit model of the user's choice. That is exact only with the environment's option ``single_click``,
which allows one click on a slate at most, and only if the future depends on the click alone.

It learns on-policy, like the paper's SARSA, but from lambda-returns, and it measures a click's value relative to the
value of the state. It explores by Gumbel noise on the logits, whereas RecSim's agent sometimes shows a wholly random
slate.

A ``Situation`` holds the standardised features of each ``user`` and of their candidates. ``Steps`` holds experience as
[steps, users, ...], and its ``states`` have one more entry, for the state after the last step. ``Scores`` is a network
that scores each candidate. ``Critic`` predicts two numbers for a state: the next slate's reward, and the discounted sum
of all later rewards. Its *targets* are the observed reward and the lambda-return after it.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.rl.learners.base import (
    USER_FEATURE_COUNT,
    Critic,
    Learner,
    Situation,
    Steps,
    gumbel_like,
)
from recbole_mindsim.rl.learners.scores import Scores

_LOGIT_OFFSET = 2.5
"""Subtracted from every choice logit, so that an untrained model takes a click on an article to be unlikely."""
_MAX_LOGIT = 20
"""The cap that keeps the exponential of a logit from overflowing."""
_EXPLORATION_NOISE = 0.3
_DINKELBACH_ITERATIONS = 4
_PASSES = 2
"""How many times ``learn`` goes through its steps."""


class SlateQ(Learner):
    """A value-based learner that splits a slate's value into a choice model and a value for each click."""

    def __init__(self, slate_size: int, discount: float) -> None:
        super().__init__(slate_size, discount)
        self.appeal = Scores()  # each candidate's part of the choice logit
        self.level = nn.Linear(USER_FEATURE_COUNT, 1)  # the user's part of the choice logit
        self.gain = Scores()  # the value of a click on each candidate, less 1
        self.critic = Critic()

    def _logits_and_click_values(self, state: Situation) -> tuple[Tensor, Tensor]:
        """Return each candidate's choice logit and the value of a click on it, both [users, pool].

        Both are relative to no click. Values start at 1, which is the mean reward for a click.
        """
        logits = self.appeal(state) + self.level(state.user) - _LOGIT_OFFSET
        click_values = 1 + self.gain(state)
        return logits, click_values

    def act(self, state: Situation, explores: bool) -> Tensor:
        """Return the slates [users, slate] of highest expected value, with noise on the logits if ``explores``.

        A slate's value is a ratio of two sums over its articles. The paper maximises it by a linear program, and
        this function by Dinkelbach's method: it picks the best slate given a value, and updates the value.
        """
        logits, click_values = self._logits_and_click_values(state)
        if explores:
            logits = logits + _EXPLORATION_NOISE * gumbel_like(logits)
        odds = logits.clamp(max=_MAX_LOGIT).exp()  # of a click on each candidate against no click
        slate_value = torch.zeros(len(logits), 1)
        for _ in range(_DINKELBACH_ITERATIONS):
            slates = (odds * (click_values - slate_value)).topk(self.slate_size).indices
            slate_odds = odds.gather(1, slates)
            weighted_values = (slate_odds * click_values.gather(1, slates)).sum(dim=1, keepdim=True)
            slate_value = weighted_values / (1 + slate_odds.sum(dim=1, keepdim=True))
        return slates

    def learn(self, steps: Steps, optimizer: torch.optim.Optimizer) -> None:
        """Fit the choice model, the click values and the critic together, in several passes over ``steps``."""
        _, targets = self.critic.advantages_and_targets(steps, self.discount)
        states_before_steps = steps.states.at(slice(-1))
        slate_states = states_before_steps.select_candidates(steps.slates)
        choices = _observed_choices(steps.clicks)
        for _ in range(_PASSES):
            for batch in steps.minibatches():
                loss = self._loss(
                    steps.states.at(batch), slate_states.at(batch), choices[batch], targets[batch]
                )
                self.gradient_step(loss, optimizer)

    def _loss(
        self, pool_state: Situation, slate_state: Situation, choices: Tensor, targets: Tensor
    ) -> Tensor:
        """Return the choice model's cross-entropy plus the squared errors of the click values and of the critic.

        ``pool_state`` holds all candidates, and ``slate_state`` only those that were shown. ``choices``
        [rows, slate + 1] come from ``_observed_choices``, and ``targets`` [rows, 2] are the critic's.
        """
        logits, click_values = self._logits_and_click_values(slate_state)
        predictions = self.critic(pool_state)
        # The added last column is the choice of no click, whose logit and value are both zero.
        log_probabilities = pad(logits, (0, 1)).log_softmax(dim=1)
        choice_values = pad(click_values, (0, 1))
        # Values are measured from the state's value, which is their mean under the choice model.
        mean_value = (log_probabilities.exp() * choice_values).sum(dim=1, keepdim=True).detach()
        predicted_advantages = choice_values - mean_value
        observed_advantage = (targets - predictions.detach()).sum(dim=1, keepdim=True)
        squared_errors = (predicted_advantages - observed_advantage).square()
        choice_loss = (choices * (squared_errors - log_probabilities)).sum(dim=1).mean()
        critic_loss = (predictions - targets).square().mean()
        return choice_loss + critic_loss


def _observed_choices(clicks: Tensor) -> Tensor:
    """Turn ``clicks`` [..., slate] into a distribution [..., slate + 1], whose last column stands for no click.

    Several clicks on one slate get equal shares.
    """
    clicks = clicks.float()
    no_click = clicks.sum(dim=-1, keepdim=True) == 0
    choices = torch.cat([clicks, no_click], dim=-1)
    return choices / choices.sum(dim=-1, keepdim=True)
