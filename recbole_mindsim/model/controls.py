"""The three untrained controls that stand in every table."""

import zlib

import torch
from recbole.config import Config
from torch import Tensor
from torch.nn.functional import normalize

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import NewsTable

_PRIME = 2**31 - 1


class NewsRandom(NewsRecommender):
    """A hash of the seed, the news and the impression, so that batch mates and order change no score."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        ids = ["", *dataset.log.news["item_id"].to_pylist()]
        self.news = NewsTable(torch.tensor([[zlib.crc32(news_id.encode()) % _PRIME] for news_id in ids]))

    def score(self, batch: Batch) -> Tensor:
        keys = self.news(batch.candidates)[..., 0]
        impression = (keys.sum(dim=1) + 3 * self.news(batch.history).sum(dim=(1, 2))) % _PRIME
        for salt in (self.settings.seed, impression[:, None], 1, 2):
            keys = ((keys + salt) % _PRIME) ** 2 % _PRIME
            keys = (keys ^ (keys >> 13)) * 48271 % _PRIME
        return keys.float() / _PRIME


class Popularity(NewsRecommender):
    """The click rate over the preceding 24 hours; where labels are hidden, how often the news was shown.

    The rate starts from one click in 25 showings, which is MIND's mean.
    """

    @classmethod
    def signal_names(cls, settings: Settings) -> tuple[str, ...]:
        return *super().signal_names(settings), "showings, last day", "clicks, last day"

    def score(self, batch: Batch) -> Tensor:
        shown, clicks = batch.signals[..., -2:].expm1().round().unbind(dim=2)
        return torch.where(batch.labels_hidden[:, None], shown, (clicks + 1) / (shown + 25))


class MeanEmbedding(NewsRecommender):
    """The cosine between a candidate's text vector and the mean of the history's, before any projection."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.news = NewsTable(torch.from_numpy(dataset.text_vectors))

    def score(self, batch: Batch) -> Tensor:
        user = normalize(self.news(batch.history).sum(dim=1), dim=1)
        cosines = (self.news(batch.candidates) * user[:, None]).sum(dim=2)
        return (
            8 * cosines if self.signal_names(self.settings) else cosines
        )  # beside signals it has to be a logit
