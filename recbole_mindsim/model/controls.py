"""The three untrained models that every table of results includes as controls."""

import zlib

import torch
from recbole.config import Config
from torch import Tensor
from torch.nn.functional import normalize

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import COSINE_SCALE, NewsTable

# The modulus and the multiplier of the MINSTD random number generator. Products of two hashes fit in 64 bits.
_PRIME = 2**31 - 1
_MULTIPLIER = 48271

_PRIOR_SHOWINGS = 25
"""An article's click-through rate starts from one click in this many showings, which is MIND's mean."""
_LAST_DAY_COUNTS = ("showings, last day", "clicks, last day")


class NewsRandom(NewsRecommender):
    """Scores a candidate by a hash of the seed, the article's id and the impression.

    Unlike a random draw, the hash does not depend on the order of the candidates or on the rest of the batch.
    """

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        ids = ["", *dataset.log.news["item_id"].to_pylist()]  # row 0 is padding, and hashes to 0
        self.news = NewsTable(torch.tensor([[zlib.crc32(news_id.encode()) % _PRIME] for news_id in ids]))

    def score(self, batch: Batch) -> Tensor:
        hashes = self.news(batch.candidates)[..., 0]
        history_hash = self.news(batch.history).sum(dim=(1, 2))
        # The factor makes an article count differently in the history than among the candidates.
        impression_hash = (hashes.sum(dim=1) + 3 * history_hash) % _PRIME
        # The last two rounds only mix the bits further.
        for salt in (self.settings.seed, impression_hash[:, None], 1, 2):
            hashes = ((hashes + salt) % _PRIME) ** 2 % _PRIME
            hashes = (hashes ^ (hashes >> 13)) * _MULTIPLIER % _PRIME
        return hashes.float() / _PRIME


class Popularity(NewsRecommender):
    """Scores an article by its smoothed click-through rate over the preceding 24 hours.

    Where the labels of those hours are hidden, the score is how often the article was shown.
    """

    @classmethod
    def signal_names(cls, settings: Settings) -> tuple[str, ...]:
        """Return the usual signals, followed by the last day's showings and clicks, which ``score`` reads."""
        return *super().signal_names(settings), *_LAST_DAY_COUNTS

    def score(self, batch: Batch) -> Tensor:
        log_counts = batch.signals[..., -len(_LAST_DAY_COUNTS) :]  # each of these signals is log(1 + count)
        showings, clicks = log_counts.expm1().round().unbind(dim=2)
        click_through_rate = (clicks + 1) / (showings + _PRIOR_SHOWINGS)
        # ``labels_hidden`` [batch] is true for the impressions whose signals may not count earlier clicks.
        return torch.where(batch.labels_hidden[:, None], showings, click_through_rate)


class MeanEmbedding(NewsRecommender):
    """Scores a candidate by the cosine between its text vector and the history's mean, before any projection."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.news = NewsTable(torch.from_numpy(dataset.text_vectors))

    def score(self, batch: Batch) -> Tensor:
        user = normalize(self.news(batch.history).sum(dim=1), dim=1)
        cosines = (self.news(batch.candidates) * user[:, None]).sum(dim=2)
        if self.signal_names(self.settings):
            # The terms for popularity and context are added to the score, so it needs the scale of a logit.
            return COSINE_SCALE * cosines
        return cosines
