"""A model of histories: a reader reads each news by its overall share, times exp(leanings @ the news's features).

The features are the news's vector, its topic and how much it is read. Leanings are normal across readers, and are
fitted by expectation maximisation.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.history_features import distinct, reader_counts

_MOST_NEWS, _NEWS_IN_FIT = 30_000, 3000
_TOPICS = 32
"""Topics beyond these share their leanings."""
_ROUNDS, _WARM_UP = 20, 4


@dataclass(frozen=True, eq=False)
class ReadNews:
    """The news that histories hold."""

    numbers: np.ndarray
    shares: np.ndarray  # of all reading
    features: np.ndarray  # [the catalogue, size]: uncorrelated, with a variance of 1 over what is read
    topics: np.ndarray  # [the catalogue]

    @classmethod
    def of(cls, catalogue: Catalogue, histories: Ragged, shown: np.ndarray, rng: np.random.Generator) -> Self:
        """``shown`` is the news of the training lists, which only came out after the histories."""
        weights = _reading_weights(reader_counts(histories, len(catalogue)), shown)
        numbers, shares = np.flatnonzero(weights).astype(np.int32), weights / weights.sum()
        how_much = np.log(np.maximum(shares, shares[numbers].min()))
        features = np.column_stack(
            [catalogue.news_vectors, np.eye(_TOPICS)[catalogue.topics % _TOPICS], how_much]
        )
        features -= shares @ features
        variances, directions = np.linalg.eigh(features.T @ (features * shares[:, None]))
        kept = variances >= min(3e-3, variances.max())  # a topic that is hardly read gets no leaning
        features = features @ directions[:, kept] / np.sqrt(variances[kept] + 1e-9)
        return cls(numbers, shares[numbers], features.astype(np.float32), catalogue.topics % _TOPICS).sample(
            _MOST_NEWS, rng
        )

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """With about ``size`` news, of which some stand for others that are read as little."""
        if len(self.numbers) <= size:
            return self
        chances = np.minimum(self.shares * size, 1)
        kept = rng.random(len(chances)) < chances
        return replace(self, numbers=self.numbers[kept], shares=(self.shares / chances)[kept])

    def chances(self, leanings: Tensor) -> Tensor:
        """[readers, numbers]."""
        log_shares = torch.tensor(np.log(self.shares), dtype=torch.float32)
        return torch.addmm(log_shares, leanings, torch.from_numpy(self.features[self.numbers]).T).softmax(
            dim=1
        )

    def draw(self, leanings: np.ndarray, focus: float, count: int, rng: np.random.Generator) -> np.ndarray:
        """[readers, count]: places in ``numbers``, with replacement. ``focus`` above 1 favours the best topics."""
        picks, members = (
            torch.empty(len(leanings), count, dtype=torch.int64),
            torch.eye(_TOPICS)[self.topics[self.numbers]],
        )
        usual = torch.tensor(self.shares / self.shares.sum()).float() @ members
        for some, own in zip(
            torch.tensor(leanings, dtype=torch.float32).split(256), picks.split(256), strict=True
        ):
            chances = self.chances(some)
            likings = (chances @ members + 1e-9) / (usual + 1e-9)
            running = (chances * (likings ** (focus - 1) @ members.T)).cumsum(dim=1)
            draws = torch.tensor(rng.random((len(some), count), np.float32)) * running[:, -1:]
            torch.searchsorted(running, draws, out=own)
        return picks.numpy()


def fit_leanings(news: ReadNews, histories: Ragged, rng: np.random.Generator) -> np.ndarray:
    """[histories, size]: a draw from each reader's posterior, so that together they vary as readers' leanings do.

    Features have a variance of 1, so a click's information is taken to be 1 in every direction.
    """
    histories, news = distinct(histories), news.sample(_NEWS_IN_FIT, rng)
    clicks, read = (
        torch.tensor(histories.lengths[:, None]).float(),
        torch.tensor(histories.means(news.features)).float(),
    )
    features, leanings = torch.from_numpy(news.features[news.numbers]), torch.zeros_like(read)
    noise = torch.eye(read.size(1)) * (clicks > 0).sum()
    mean, covariance = leanings[0], (read.T @ (read * clicks) - noise) / clicks.sum()
    for number in range(_ROUNDS):
        variances, directions = torch.linalg.eigh(covariance)
        precisions = 1 / variances.clamp(min=1e-3)
        slopes = clicks * (read - news.chances(leanings) @ features) @ directions
        slopes -= (leanings - mean) @ directions * precisions
        doubts = 1 / (clicks + precisions)
        leanings = leanings + 0.5 * (slopes * doubts).clamp(-0.5, 0.5) @ directions.T
        if number >= _WARM_UP:
            mean = leanings.mean(dim=0)
            covariance = (leanings - mean).T @ (leanings - mean) / len(leanings) + directions * doubts.mean(
                dim=0
            ) @ directions.T
    return np.asarray(leanings.numpy() + rng.normal(0, doubts.sqrt().numpy()) @ directions.T.numpy())


def _reading_weights(counts: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """How often a new user's history would hold each news, by absolute discounting.

    What is taken from each count goes to the news that is in no training history or list.
    """
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    discount, is_unread = once / (once + 2 * twice + 1), counts == 0
    is_unread[0] = is_unread[shown] = False
    spare = discount * np.count_nonzero(counts) / max(1, is_unread.sum())
    return np.asarray(np.maximum(counts - discount, 0) + is_unread * min(spare, 1))
