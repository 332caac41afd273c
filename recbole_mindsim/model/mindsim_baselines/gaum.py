"""GAUM (Chen et al., "Generative Adversarial User Model for Reinforcement Learning Based Recommendation
System", ICML 2019).

With an entropy regulariser its minimax game has a closed form, the likelihood of a softmax over the shown
news and a no-click option of reward 0, and that is what is trained. Departures: each click of an impression
is a choice of its own; and the reward network starts as a likeness of user and news, which a small log
cannot teach a plain MLP. Its score has no constant scale.
"""

from typing import Literal

import torch
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import elu, pad

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import last_state
from recbole_mindsim.model.layers.transformer import small_weights

_CLICKS, _WEIGHTINGS, _HIDDEN = 20, 4, 64


class GAUMSettings(Settings):
    history_encoder: Literal["positions", "lstm"]


class GAUM(NewsRecommender):
    settings: GAUMSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size = self.settings.embedding_size
        self.lstm = nn.LSTM(size, size, batch_first=True) if self.settings.history_encoder == "lstm" else None
        self.weightings = None if self.lstm else nn.Parameter(0.1 + 0.02 * torch.randn(_CLICKS, _WEIGHTINGS))
        states = 1 if self.lstm else _WEIGHTINGS
        # The first layer acts on [state; news], and is split so that the state's share is worked out once.
        self.of_state, self.of_news = nn.Linear(states * size, _HIDDEN), nn.Linear(size, _HIDDEN, bias=False)
        self.reward = nn.Sequential(nn.ELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, 1))
        self.apply(small_weights)
        self._start_as_likeness(size, states)

    @torch.no_grad()
    def _start_as_likeness(self, size: int, states: int) -> None:
        """Below zero ELU is exp - 1, and exp(s + n) + exp(-s - n) grows with the product of s and n."""
        half = torch.eye(_HIDDEN // 2, size)
        both = torch.cat([half, -half])
        self.of_news.weight += 0.3 * both
        self.of_state.weight += both.repeat(1, states) / states
        self.of_state.bias.sub_(1)
        second, last = (layer for layer in self.reward if isinstance(layer, nn.Linear))
        second.weight += torch.eye(_HIDDEN)
        second.bias.add_(1)
        last.weight += 0.5

    def score(self, batch: Batch) -> Tensor:
        present = batch.history > 0
        if self.lstm:
            state = last_state(self.lstm(self.news(batch.history))[0], present)
        else:
            back = present.sum(dim=1, keepdim=True) - torch.arange(_CLICKS, device=present.device)
            latest = pad(batch.history, (1, 0)).gather(1, back.clamp(min=0))
            state = elu(self.news(latest).mT @ self.weightings).mT.flatten(1)
        return self.reward(self.of_state(state)[:, None] + self.of_news(self.news(batch.candidates)))[..., 0]

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        options = pad(scores.masked_fill(batch.candidates == 0, -torch.inf), (0, 1))
        return -options.log_softmax(dim=1)[:, :-1][batch.labels > 0].mean()
