"""Metrics within each impression. Tied scores get the expected value over all their orders."""

from functools import cached_property

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions


class Ranking:
    """The impressions that have both a click and a non-click, as groups of candidates with one score."""

    def __init__(self, scores: Ragged, labels: np.ndarray) -> None:
        clicks = scores.like(labels).sums()
        self.kept = (clicks > 0) & (clicks < scores.lengths)
        self._clicks, self._lengths = clicks[self.kept].astype(int), scores.lengths[self.kept]
        keep = np.repeat(self.kept, scores.lengths)
        lists = Ragged.from_lengths(scores.values[keep], self._lengths)
        order = lists.order(-lists.values)
        values, ranks = lists.values[order], positions(self._lengths)
        starts = np.flatnonzero((ranks == 0) | (values != np.roll(values, 1)))
        hits = np.add.reduceat(labels[keep][order], starts, dtype=np.int32)
        sizes = np.diff(starts, append=len(values))
        # Only the groups with a click add to any metric.
        starts, self._size, self._hits = starts[hits > 0], sizes[hits > 0], hits[hits > 0]
        self._owner, self._start = lists.owners()[starts], ranks[starts]

    def metric(self, name: str) -> np.ndarray:
        """A value for each kept impression. ``name`` is a key of a result, such as ``auc`` or ``ndcg@5``."""
        kind, _, k = name.partition("@")
        return np.asarray(getattr(self, kind)(*([int(k)] if k else [])))

    def auc(self) -> np.ndarray:
        above = self._total(self._hits * (self._start + (self._size - 1) / 2))
        misordered = above - self._clicks * (self._clicks - 1) / 2
        return 1 - misordered / (self._clicks * (self._lengths - self._clicks))

    def mind_mrr(self) -> np.ndarray:
        return self._gain(1 / self._ranks) / self._clicks

    def ndcg(self, k: int) -> np.ndarray:
        discounts = (self._ranks <= k) / np.log2(self._ranks + 1)
        return self._gain(discounts) / np.cumsum(discounts)[self._clicks - 1]

    def precision(self, k: int) -> np.ndarray:
        return self._gain(self._ranks <= k) / k

    def mrr(self, k: int) -> np.ndarray:
        """One over the rank of the first click, or 0 past rank ``k``."""
        first = np.unique(self._owner, return_index=True)[1]
        start, size, hits = self._start[first], self._size[first], self._hits[first]
        total, none_yet = np.zeros(len(first)), np.ones(len(first))
        for place in range(min(k, size.max(initial=0))):
            here = none_yet * np.minimum(hits / np.maximum(size - place, 1), 1)
            total += here * (start + place < k) / (start + place + 1)
            none_yet -= here
        return total

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.arange(1, self._lengths.max(initial=1) + 1)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._owner, values, len(self._lengths))

    def _gain(self, by_rank: np.ndarray) -> np.ndarray:
        """The sum over clicks of ``by_rank`` at the click's rank."""
        running = np.concatenate([[0], np.cumsum(by_rank)])
        return self._total(
            self._hits / self._size * (running[self._start + self._size] - running[self._start])
        )
