"""The hidden state of articles and readers: what draws clicks, but what no input of the response reveals.

An article has an *appeal*, and a rate at which that appeal fades with its age. A reader has a *taste*, whose dot
product with an article's *features* says how much they like it. The first feature is 1 for every article, so the first
entry of a taste is the reader's bias: how readily they click. The appeal plus that product is a candidate's *hidden
logit*, which the choice model adds to the user model's score.

An article's last features are the codes of its attributes (``data/attributes.py``). The codes of a reader's attributes
move the prior mean of their taste. So each attribute of a reader interacts with each of an article, and with its topic.

A *state* is given in standard units, so its prior is a standard normal distribution. ``HiddenModel`` holds the weights
that all articles and readers share, and turns states into appeals and tastes. ``Posterior`` holds what a log says about
each state.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.data.attributes import Coders
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.users.catalogue import Catalogue

ARTICLE_STATE_SIZE = 2
"""An article's state has its appeal at the typical age, and how that changes with the logarithm of its age."""
CATEGORY_CODE_SIZE = 64
"""A category is described by this many signs, which are the bits of a hash of its name."""

_AGE_KNOTS = np.log1p([0, 1, 3, 8, 24, 72], dtype=np.float32)
"""The prior mean of the appeal is piecewise linear in log(1 + hours), and bends at these ages."""
_TYPICAL_LOG_HISTORY_LENGTH = 3  # subtracting this centres a history's length on about 20 articles
_LONG_HISTORY = 50  # longer histories count as this long, since those of generated users are no longer


def log_ages(times: np.ndarray | float, published: np.ndarray) -> np.ndarray:
    """Return log(1 + hours) from the ``published`` times until ``times``, or 0 for an article that is not out yet."""
    return np.log1p(np.maximum(times - published, 0) / HOUR).astype(np.float32)


def article_descriptions(catalogue: Catalogue) -> np.ndarray:
    """Return each article's vector followed by the code of its category, as [articles, size + CATEGORY_CODE_SIZE]."""
    digests = [hashlib.sha256(name.encode()).digest() for name in np.unique(catalogue.categories)]
    hash_bytes = np.array([list(digest[: CATEGORY_CODE_SIZE // 8]) for digest in digests], np.uint8)
    codes = np.unpackbits(hash_bytes, axis=1).astype(np.float32) * 2 - 1
    return np.hstack([catalogue.news_vectors, codes[catalogue.topics]], dtype=np.float32)


class HiddenModel(nn.Module):
    """The priors of the hidden states, for articles with vectors of ``vector_size``.

    An article has ``projected_count`` features besides those of its attributes, which ``coders`` code. All weights
    start at zero. Such a model adds nothing to any logit, so it stands for a simulator without hidden state.
    """

    # An article's first features are its description times ``projection``, plus ``feature_offsets``.
    projection: Tensor
    feature_offsets: Tensor
    typical_log_age: Tensor  # the mean over the training days' showings
    # These are the priors' standard deviations, in logits.
    article_scales: Tensor  # [ARTICLE_STATE_SIZE]
    taste_scales: Tensor  # [features]

    def __init__(self, vector_size: int, projected_count: int = 1, coders: Coders | None = None) -> None:
        super().__init__()
        coders = coders or Coders()
        feature_count = projected_count + coders.items.code_count
        self.register_buffer("projection", torch.zeros(vector_size + CATEGORY_CODE_SIZE, projected_count))
        self.register_buffer("feature_offsets", torch.zeros(projected_count))
        self.register_buffer("typical_log_age", torch.zeros(()))
        self.register_buffer("article_scales", torch.zeros(ARTICLE_STATE_SIZE))
        self.register_buffer("taste_scales", torch.zeros(feature_count))
        # These give the priors' means.
        self.appeal_by_features = nn.Parameter(torch.zeros(feature_count))
        self.appeal_by_age = nn.Parameter(torch.zeros(len(_AGE_KNOTS)))
        self.taste_by_history = nn.Parameter(torch.zeros(feature_count))
        self.taste_by_attributes = nn.Parameter(torch.zeros(coders.users.code_count, feature_count))

    @property
    def feature_count(self) -> int:
        """The number of an article's features, which is also the size of a reader's state."""
        return len(self.taste_scales)

    @property
    def has_state(self) -> bool:
        """Whether the state of any article or any reader can change a logit."""
        return bool(self.article_scales.any() or self.taste_scales.any())

    def features(self, catalogue: Catalogue) -> np.ndarray:
        """Return the features [articles, features] of all articles of ``catalogue``."""
        projected = article_descriptions(catalogue) @ self.projection.numpy() + self.feature_offsets.numpy()
        return np.hstack([projected, catalogue.attribute_codes])

    def age_basis(self, log_age: Tensor) -> Tensor:
        """Return the terms [..., knots] of the piecewise linear curve of age. They are all 0 at the typical age."""
        knots = torch.from_numpy(_AGE_KNOTS)
        return (log_age[..., None] - knots).relu() - (self.typical_log_age - knots).relu()

    def appeal_loadings(self, log_age: Tensor) -> Tensor:
        """Return what one unit of each entry of an article's state adds to its appeal, as [..., ARTICLE_STATE_SIZE]."""
        terms = torch.stack([torch.ones_like(log_age), log_age - self.typical_log_age], dim=-1)
        return terms * self.article_scales

    @torch.no_grad()
    def appeals(self, features: np.ndarray, log_age: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the appeal [...] of articles with these ``features`` [..., features], ages and ``states``."""
        ages = torch.from_numpy(log_age)
        by_age = (self.age_basis(ages) @ self.appeal_by_age).numpy()
        by_features = features @ self.appeal_by_features.numpy()
        return np.asarray(by_features + by_age + (self.appeal_loadings(ages).numpy() * states).sum(axis=-1))

    @torch.no_grad()
    def tastes(self, summaries: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Return the tastes [..., features] of readers with these ``history_summaries`` and ``states``."""
        return np.asarray(summaries * self.taste_by_history.numpy() + states * self.taste_scales.numpy())

    @torch.no_grad()
    def attribute_tastes(self, user_codes: np.ndarray) -> np.ndarray:
        """Return what attributes with the ``user_codes`` [..., codes] add to a reader's taste [..., features]."""
        return np.asarray(user_codes @ self.taste_by_attributes.numpy())


def history_summaries(histories: Ragged, features: np.ndarray) -> np.ndarray:
    """Return what the prior of each reader's taste depends on, as [readers, features].

    That is the mean of their history's ``features``. The constant first feature gives way to the history's length.
    """
    summaries = histories.means(features).astype(np.float32)
    summaries[:, 0] = np.log1p(histories.lengths.clip(max=_LONG_HISTORY)) - _TYPICAL_LOG_HISTORY_LENGTH
    return summaries


@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian distribution over the state of each of some articles, or of each of some readers."""

    means: np.ndarray  # [count, size]
    roots: np.ndarray  # [count, size, size]: a root times its transpose is the covariance

    @classmethod
    def prior(cls, count: int, size: int) -> Self:
        """Return the distribution of ``count`` states of which nothing is known."""
        identity = np.eye(size, dtype=np.float32)
        return cls(np.zeros((count, size), np.float32), np.broadcast_to(identity, (count, size, size)))

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the posterior that ``arrays`` hold under ``prefix``, or None if there is none."""
        if f"{prefix}state_means" not in arrays:
            return None
        return cls(arrays[f"{prefix}state_means"], arrays[f"{prefix}state_roots"])

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        return {f"{prefix}state_means": self.means, f"{prefix}state_roots": self.roots}

    def __len__(self) -> int:
        return len(self.means)

    @property
    def variances(self) -> np.ndarray:
        """The variance [count, size] of each entry of each state."""
        return np.asarray(np.einsum("nij,nij->ni", self.roots, self.roots))

    def take(self, rows: np.ndarray) -> "Posterior":
        """Return the states ``rows``, with their roots in half precision. A row of -1 gets the prior."""
        prior = Posterior.prior(len(rows), self.means.shape[1])
        means = prior.means
        roots = prior.roots.astype(np.float16, order="C")
        is_known = rows >= 0
        means[is_known] = self.means[rows[is_known]]
        roots[is_known] = self.roots[rows[is_known]]
        return Posterior(means, roots)

    def deviations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ``count`` differences of every state from its mean, as [count, states, size]."""
        noise = rng.standard_normal((*self.means.shape, count), np.float32)
        return np.moveaxis(self.roots.astype(np.float32, copy=False) @ noise, -1, 0)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw every state ``count`` times, as [count, states, size]."""
        return np.asarray(self.means + self.deviations(count, rng))
