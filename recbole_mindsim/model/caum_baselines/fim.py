"""FIM (Wang et al., "Fine-grained Interest Matching for Neural News Recommendation", ACL 2020).

Each click is matched with the candidate word by word, at four levels of dilated convolutions, and 3D convolutions
read the matches. Departures: the title is read without its categories; word vectors are mapped to the size first;
padding is masked, and the last maps are pooled, not flattened, so that a history may have any length; the mean
match of the first level, scaled by 8 / size, is added to the score; and those that ``news_encoders`` names. In the
frozen table a news is one "word", so there the matches are only between levels of whole titles, and the
convolutions run along the history.
"""

import torch
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import layer_norm, max_pool3d, pad
from torch.utils.checkpoint import checkpoint

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import (
    identity,
    masked_mean,
    match,
)
from recbole_mindsim.model.layers.news_encoders import (
    NewsModelSettings,
    Words,
)

_DILATIONS, _FILTERS = (1, 2, 3), (32, 16)
_CELLS = 2**19
"""Of the matches that are convolved at once."""


class FIM(NewsRecommender):
    settings: NewsModelSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.size = size = self.settings.embedding_size
        self.words = (
            Words(NewsFields(dataset), self.settings.dropout) if self.settings.news_encoder == "own" else None
        )
        self.first = nn.Linear(self.words.size, size) if self.words else identity(size)
        self.dropout, width = nn.Dropout(self.settings.dropout), 3 if self.words else 1
        self.dilated = nn.ModuleList(
            nn.Conv1d(size, size, width, padding="same", dilation=each) for each in _DILATIONS
        )
        self.window, inputs = (3, width, width), (len(_DILATIONS) + 1, *_FILTERS)
        self.convolutions = nn.ModuleList(
            nn.Conv3d(before, after, self.window, padding="same")
            for before, after in zip(inputs, _FILTERS, strict=False)
        )
        self.head = nn.Parameter(torch.zeros(_FILTERS[-1]))

    def _levels(self, news: Tensor) -> tuple[Tensor, Tensor]:
        """[news, levels, words, size], and where the words are."""
        if self.words:
            vectors, present = self.words(news)
        else:
            vectors, present = self.dropout(self.news(news))[:, None], (news > 0)[:, None]
        levels = [self.first(vectors) * present[..., None]]
        for layer in self.dilated:
            levels.append(layer_norm(layer(levels[-1].mT).mT.relu(), [self.size]) * present[..., None])
        return torch.stack(levels, dim=1), present

    def score(self, batch: Batch) -> Tensor:
        distinct, index = torch.cat([batch.history, batch.candidates], dim=1).unique(return_inverse=True)
        (levels, words), length = self._levels(distinct), batch.history.size(1)
        means = nn.functional.embedding(index, masked_mean(levels[:, 0], words))
        plain = match(masked_mean(means[:, :length], batch.history > 0), means[:, length:])

        def fine(index: Tensor) -> Tensor:
            states, present = levels.index_select(0, index.flatten()).unflatten(0, index.shape), words[index]
            matches = (
                torch.einsum("bhlid,bcljd->bclhij", states[:, :length], states[:, length:]) * self.size**-0.5
            )
            cells = present[:, None, None, :length, :, None] & present[:, length:, None, None, None]
            return self._read(matches.flatten(0, 1), cells.flatten(0, 1).float()).view(len(index), -1)

        parts = index.split(max(1, _CELLS // (length * batch.candidates.size(1) * words.size(1) ** 2)))
        if (
            self.words and self.training
        ):  # a batch's maps take gigabytes, so the backward pass makes them again
            return plain + torch.cat([checkpoint(fine, part, use_reentrant=False) for part in parts])
        return plain + torch.cat([fine(part) for part in parts])

    def _read(self, maps: Tensor, cells: Tensor) -> Tensor:
        """[pairs] from ``maps`` [pairs, levels, clicks, words, words], where ``cells`` is 1 outside the padding."""
        for layer in self.convolutions:
            maps, cells = (self._pooled(own) for own in (layer(maps).relu() * cells, cells))
        return maps.amax(dim=(2, 3, 4)) @ self.head

    def _pooled(self, maps: Tensor) -> Tensor:
        ends = [
            end
            for size, step in zip(maps.shape[:1:-1], self.window[::-1], strict=True)
            for end in (0, -size % step)
        ]
        return max_pool3d(pad(maps, ends), self.window)
