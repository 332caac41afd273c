"""Recommenders that rearrange another one's slates, as a team's business rules do."""

from dataclasses import dataclass, field

import numpy as np

from newsrooms.articles import Articles
from newsrooms.readers import SLATE_SIZE
from newsrooms.recommender import Recommender, Requests, best_columns

_SHORTLIST = 3 * SLATE_SIZE  # A cap on sections looks this far down for replacements.


@dataclass
class Reordered(Recommender):
    """Shows the slate of ``base`` in another order. ``ranks`` has, for each position, the rank from 0 that it gets."""

    base: Recommender
    ranks: tuple[int, ...]

    def formula(self, requests: Requests) -> np.ndarray:
        scores = self.base.score_table(requests)
        slates = best_columns(scores, SLATE_SIZE)
        return _put_first(scores, slates[:, [rank for rank in self.ranks if rank < slates.shape[1]]])


@dataclass
class SectionCap(Recommender):
    """Passes over an article if ``base`` ranks ``limit`` others of its section higher, while it has replacements."""

    base: Recommender
    articles: Articles
    limit: int

    def formula(self, requests: Requests) -> np.ndarray:
        scores = self.base.score_table(requests)
        shortlist = best_columns(scores, _SHORTLIST)
        sections = self.articles.sections[requests.articles[shortlist]]
        # This counts, down the shortlist, the articles so far that share each article's section.
        counts = np.zeros(shortlist.shape, np.int8)
        for section in range(sections.max() + 1):
            is_in_section = sections == section
            counts += is_in_section * is_in_section.cumsum(axis=1, dtype=np.int8)
        order = np.argsort(counts > self.limit, axis=1, kind="stable")
        return _put_first(scores, np.take_along_axis(shortlist, order, axis=1))


@dataclass
class NewestPinned(Recommender):
    """Gives ``position``, from 0, to the newest article that the reader has not been shown, unless it is higher."""

    base: Recommender
    position: int

    def formula(self, requests: Requests) -> np.ndarray:
        priorities = np.where(requests.times_shown == 0, -requests.age_hours, -np.inf)
        return _insert(self.base.score_table(requests), priorities, self.position)


@dataclass
class RandomSlot(Recommender):
    """Gives ``position``, from 0, to a random candidate, unless ``base`` ranks that one higher."""

    base: Recommender
    position: int
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def formula(self, requests: Requests) -> np.ndarray:
        priorities = self.rng.random(requests.is_candidate.shape, np.float32)
        return _insert(self.base.score_table(requests), priorities, self.position)


def _insert(scores: np.ndarray, priorities: np.ndarray, position: int) -> np.ndarray:
    """Raise each row's candidate of the highest priority to ``position``, and return ``scores``.

    A row stays as it is if all of its candidates have a priority of minus infinity.
    """
    priorities = np.where(scores > -np.inf, priorities, -np.inf)
    rows = np.flatnonzero(priorities.max(axis=1) > -np.inf)
    chosen = priorities.argmax(axis=1)[rows]
    above = best_columns(scores, position) if position else None
    scores[rows, chosen] = scores.max(axis=1)[rows] + 1
    return scores if above is None else _put_first(scores, above)


def _put_first(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Raise ``columns`` [requests, count] above all others of their row, in their order, and return ``scores``."""
    steps = np.arange(columns.shape[1], 0, -1)
    np.put_along_axis(scores, columns, scores.max(axis=1, keepdims=True) + steps, axis=1)
    return scores
