"""FIM (Wang et al., "Fine-grained Interest Matching for Neural News Recommendation", ACL 2020).

A title's words are represented at four levels: the word vectors, and the outputs of three dilated convolutions. At each
level, every word of a click is matched with every word of the candidate, and 3D convolutions turn those matches into
the score. With the frozen news vectors an article is a single "word", so the matches are between whole titles, and
the convolutions run along the history only.

Departures from the paper, besides those in ``layers/news_encoders.py``:

- The title is read without its categories.
- Word vectors are first mapped to the embedding size.
- Padding is masked, and the last feature maps are pooled and not flattened, so that a history may have any length.
- The mean match of the first level, scaled by 8 / size, is added to the score.

The setting ``news_encoder=own`` selects the words, and ``self.news`` holds the frozen news vectors. ``match`` is the
dot product of a user and each candidate, scaled by 8 / size.
"""

from itertools import pairwise

import torch
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import layer_norm, max_pool3d, pad
from torch.utils.checkpoint import checkpoint

from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import identity_linear, masked_mean, match
from recbole_mindsim.model.layers.news_encoders import NewsModelSettings, WordVectors

_DILATIONS = (1, 2, 3)
_LEVELS = 1 + len(_DILATIONS)
_FILTERS = (32, 16)
"""The output channels of the two 3D convolutions."""
_MATCHES_AT_ONCE = 2**19
"""A batch is convolved in chunks of about this many pairs of words, which bounds the memory."""


class FIM(NewsRecommender):
    """Scores a candidate by its word-by-word matches with the clicks, plus its similarity to their mean."""

    settings: NewsModelSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        size = self.settings.embedding_size
        reads_words = self.settings.news_encoder == "own"
        window_words = 3 if reads_words else 1
        self.size = size
        self.words = WordVectors(NewsFields(dataset), self.settings.dropout) if reads_words else None
        # This layer gives the first level, and the dilated convolutions give the others.
        self.first = nn.Linear(self.words.size, size) if self.words else identity_linear(size)
        self.dropout = nn.Dropout(self.settings.dropout)
        self.dilated = nn.ModuleList(
            nn.Conv1d(size, size, window_words, padding="same", dilation=dilation) for dilation in _DILATIONS
        )
        self.window = (3, window_words, window_words)  # clicks, words of a click, words of the candidate
        self.convolutions = nn.ModuleList(
            nn.Conv3d(in_channels, out_channels, self.window, padding="same")
            for in_channels, out_channels in pairwise([_LEVELS, *_FILTERS])
        )
        self.head = nn.Parameter(torch.zeros(_FILTERS[-1]))

    def score(self, batch: Batch) -> Tensor:
        length = batch.history.size(1)
        # A row of ``inverse`` holds an impression's clicks and then its candidates, as indices into ``articles``.
        articles, inverse = torch.cat([batch.history, batch.candidates], dim=1).unique(return_inverse=True)
        levels, is_word = self._word_levels(articles)

        title_means = nn.functional.embedding(inverse, masked_mean(levels[:, 0], is_word))
        user = masked_mean(title_means[:, :length], batch.history > 0)
        mean_scores = match(user, title_means[:, length:])

        def fine_grained_scores(chunk: Tensor) -> Tensor:
            """Return the scores [impressions, candidates] from the word matches, for some rows of ``inverse``."""
            states = levels.index_select(0, chunk.flatten()).unflatten(0, chunk.shape)
            matches, is_match = self._word_matches(states, is_word[chunk], length)
            return self._score_matches(matches, is_match).view(len(chunk), -1)

        matches_per_impression = length * batch.candidates.size(1) * is_word.size(1) ** 2
        chunks = inverse.split(max(1, _MATCHES_AT_ONCE // matches_per_impression))
        if self.words and self.training:
            # The feature maps of a batch take gigabytes, so the backward pass computes them again.
            chunk_scores = [checkpoint(fine_grained_scores, chunk, use_reentrant=False) for chunk in chunks]
        else:
            chunk_scores = [fine_grained_scores(chunk) for chunk in chunks]
        return mean_scores + torch.cat(chunk_scores)

    def _word_levels(self, articles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states [articles, levels, words, size], and a mask [articles, words] that is false for padding."""
        if self.words:
            vectors, is_word = self.words(articles)
        else:
            vectors = self.dropout(self.news(articles))[:, None]
            is_word = (articles > 0)[:, None]
        levels = [self.first(vectors) * is_word[..., None]]
        for convolution in self.dilated:
            convolved = convolution(levels[-1].mT).mT.relu()
            levels.append(layer_norm(convolved, [self.size]) * is_word[..., None])
        return torch.stack(levels, dim=1), is_word

    def _word_matches(self, states: Tensor, is_word: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Match every word of the clicks with every word of each candidate, by a scaled dot product.

        ``states`` [batch, articles, levels, words, size] and its mask ``is_word`` [batch, articles, words] hold the
        ``length`` clicks and then the candidates. The result is the matches [batch * candidates, levels, clicks,
        words, words], and a mask with one level that is 0 wherever either word is padding.
        """
        clicks = states[:, :length]
        candidates = states[:, length:]
        # The axes are b batch, h clicks, c candidates, l levels, i a click's words, j a candidate's words, d size.
        matches = torch.einsum("bhlid,bcljd->bclhij", clicks, candidates) * self.size**-0.5
        is_click_word = is_word[:, None, None, :length, :, None]
        is_candidate_word = is_word[:, length:, None, None, None]
        is_match = is_click_word & is_candidate_word
        return matches.flatten(0, 1), is_match.flatten(0, 1).float()

    def _score_matches(self, maps: Tensor, mask: Tensor) -> Tensor:
        """Return a score for each pair of an impression and a candidate, [batch * candidates].

        ``maps`` and ``mask`` are the matches and the mask that ``_word_matches`` returns.
        """
        for convolution in self.convolutions:
            maps = self._max_pool(convolution(maps).relu() * mask)
            mask = self._max_pool(mask)
        return maps.amax(dim=(2, 3, 4)) @ self.head

    def _max_pool(self, maps: Tensor) -> Tensor:
        """Max-pool the last three axes of ``maps``, after padding their ends to a whole number of windows."""
        padding = []
        for axis in (-1, -2, -3):  # the order in which ``pad`` takes them
            padding += [0, -maps.size(axis) % self.window[axis]]
        return max_pool3d(pad(maps, padding), self.window)
