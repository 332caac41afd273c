"""GAUM (Chen et al., "Generative Adversarial User Model for Reinforcement Learning Based Recommendation
System", ICML 2019).

With an entropy regulariser, the paper's minimax game has a closed form, and that is what is trained. It is the
likelihood of a softmax over the shown articles and a no-click option whose reward is 0. A candidate's score is its
reward, which has no constant scale.

Departures from the paper:

- Each click of an impression counts as a separate choice.
- The reward network starts as a similarity of the user and the article, which a small log cannot teach a plain MLP.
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
from recbole_mindsim.model.layers.transformer import init_small_weights

# With history_encoder=positions, the state is several weighted sums of the latest clicks, with a weight per position.
_RECENT_CLICKS = 20
_WEIGHTED_SUMS = 4
_HIDDEN_SIZE = 64


class GAUMSettings(Settings):
    history_encoder: Literal["positions", "lstm"]


class GAUM(NewsRecommender):
    """Encodes the history as the user's state, and scores a candidate by an MLP on that state and its vector."""

    settings: GAUMSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size = self.settings.embedding_size
        self.lstm: nn.LSTM | None = None
        self.weightings: nn.Parameter | None = None
        if self.settings.history_encoder == "lstm":
            self.lstm = nn.LSTM(size, size, batch_first=True)
            state_vectors = 1
        else:
            self.weightings = nn.Parameter(0.1 + 0.02 * torch.randn(_RECENT_CLICKS, _WEIGHTED_SUMS))
            state_vectors = _WEIGHTED_SUMS
        # The first layer acts on [state; article]. It is split, so that the state's part is computed once per user.
        self.of_state = nn.Linear(state_vectors * size, _HIDDEN_SIZE)
        self.of_news = nn.Linear(size, _HIDDEN_SIZE, bias=False)
        self.reward = nn.Sequential(
            nn.ELU(), nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE), nn.ELU(), nn.Linear(_HIDDEN_SIZE, 1)
        )
        self.apply(init_small_weights)
        self._start_as_similarity(size, state_vectors)

    @torch.no_grad()
    def _start_as_similarity(self, size: int, state_vectors: int) -> None:
        """Shift the initial weights so that the reward grows with the dot product of the state and the article.

        The state is ``state_vectors`` concatenated vectors, each of ``size``.

        Take one coordinate s of the state, and the same coordinate n of the article. One hidden unit gets s + n and
        another -s - n, with a bias that moves both below zero, where ELU is exp - 1. The later layers add the units
        up, and exp(s + n) + exp(-s - n) grows with the product of s and n.
        """
        coordinates = torch.eye(_HIDDEN_SIZE // 2, size)
        both_signs = torch.cat([coordinates, -coordinates])
        self.of_news.weight += 0.3 * both_signs
        self.of_state.weight += both_signs.repeat(1, state_vectors) / state_vectors
        self.of_state.bias.sub_(1)
        second_layer, last_layer = (layer for layer in self.reward if isinstance(layer, nn.Linear))
        second_layer.weight += torch.eye(_HIDDEN_SIZE)
        second_layer.bias.add_(1)  # so that the second ELU passes its input on
        last_layer.weight += 0.5

    def score(self, batch: Batch) -> Tensor:
        state = self._user_state(batch.history)
        hidden = self.of_state(state)[:, None] + self.of_news(self.news(batch.candidates))
        return self.reward(hidden)[..., 0]

    def _user_state(self, history: Tensor) -> Tensor:
        """Encode the article numbers ``history`` [batch, length] as one flat vector for each user."""
        present = history > 0
        if self.lstm:
            states, _ = self.lstm(self.news(history))
            return last_state(states, present)
        # These columns count from 1 and start at the latest click. Where a history is too short, they are 0: padding.
        lengths = present.sum(dim=1, keepdim=True)
        columns = (lengths - torch.arange(_RECENT_CLICKS, device=present.device)).clamp(min=0)
        latest_first = pad(history, (1, 0)).gather(1, columns)
        return elu(self.news(latest_first).mT @ self.weightings).mT.flatten(1)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the mean cross-entropy of the clicks, in a softmax over the candidates and the no-click option."""
        rewards = scores.masked_fill(batch.candidates == 0, -torch.inf)
        with_no_click = pad(rewards, (0, 1))  # a last column for the no-click option, whose reward is 0
        log_probabilities = with_no_click.log_softmax(dim=1)[:, :-1]
        return -log_probabilities[batch.labels > 0].mean()
