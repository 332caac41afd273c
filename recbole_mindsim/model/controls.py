"""The three untrained controls that stand in every table."""

import zlib

import torch
from recbole.config import Config
from torch import Tensor
from torch.nn.functional import normalize

from recbole_mindsim.inputs.batch import Batch
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.news_table import NewsTable
from recbole_mindsim.settings.schema import Settings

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
    def reads_popularity(cls, settings: Settings) -> bool:
        return True

    def score(self, batch: Batch) -> Tensor:
        rate = (batch.recent_clicks + 1) / (batch.recent_shown + 25)
        return torch.where(batch.labels_hidden[:, None], batch.recent_shown, rate)


class MeanEmbedding(NewsRecommender):
    """The cosine between a candidate's text vector and the mean of the history's, before any projection."""

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.news = NewsTable(torch.from_numpy(dataset.text_vectors))

    def score(self, batch: Batch) -> Tensor:
        user = normalize(self.news(batch.history).sum(dim=1), dim=1)
        cosines = (self.news(batch.candidates) * user[:, None]).sum(dim=2)
        return cosines * (
            8 if self.reads_popularity(self.settings) else 1
        )  # beside those terms, a score has to be a logit
