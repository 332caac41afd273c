"""Ranking metrics within each impression. Where scores are tied, a metric is its mean over all orders of the tie.

``Ragged.order(keys)`` gives the indices into ``values`` that sort each list by ``keys``, and ``positions(lengths)``
gives each value's index within its list.
"""

from functools import cached_property

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions


class Ranking:
    """The ranked candidates of many impressions. Each metric returns one value for each kept impression.

    ``scores`` has a list for each impression, and ``labels`` is flat like ``scores.values``. Only the impressions with
    both a click and a non-click are kept, and the mask ``kept`` says which those are.

    The ranking is held as *ties*. A tie is all candidates of an impression that have the same score, often just one.
    """

    def __init__(self, scores: Ragged, labels: np.ndarray) -> None:
        click_counts = scores.like(labels).sums()
        self.kept = (click_counts > 0) & (click_counts < scores.lengths)
        self._click_counts = click_counts[self.kept].astype(int)
        self._lengths = scores.lengths[self.kept]

        is_kept_candidate = np.repeat(self.kept, scores.lengths)
        kept_scores = Ragged.from_lengths(scores.values[is_kept_candidate], self._lengths)
        order = kept_scores.order(-kept_scores.values)
        sorted_scores = kept_scores.values[order]
        sorted_labels = labels[is_kept_candidate][order]
        candidates_above = positions(self._lengths)

        # A tie starts with each impression, and wherever the score changes.
        tie_starts = np.flatnonzero((candidates_above == 0) | (sorted_scores != np.roll(sorted_scores, 1)))
        tie_clicks = np.add.reduceat(sorted_labels, tie_starts, dtype=np.int32)
        tie_sizes = np.diff(tie_starts, append=len(sorted_scores))

        # Only the ties with a click add to any metric.
        has_click = tie_clicks > 0
        tie_starts = tie_starts[has_click]
        self._tie_sizes = tie_sizes[has_click]
        self._tie_clicks = tie_clicks[has_click]
        self._tie_impressions = kept_scores.owners()[tie_starts]
        self._tie_positions = candidates_above[tie_starts]  # of each tie's first candidate, counted from 0

    def metric(self, name: str) -> np.ndarray:
        """Return the metric that a result calls ``name``, such as ``auc`` or ``ndcg@5``."""
        method_name, _, cutoff = name.partition("@")
        method = getattr(self, method_name)
        return np.asarray(method(int(cutoff)) if cutoff else method())

    def auc(self) -> np.ndarray:
        """Return the share of the pairs of a click and a non-click in which the click ranks higher."""
        mean_positions = self._tie_positions + (self._tie_sizes - 1) / 2
        # A click's position is the number of candidates above it. Those that are clicks too are no mistakes.
        candidates_above_clicks = self._sum_by_impression(self._tie_clicks * mean_positions)
        pairs_of_clicks = self._click_counts * (self._click_counts - 1) / 2
        misordered_pairs = candidates_above_clicks - pairs_of_clicks
        non_click_counts = self._lengths - self._click_counts
        return 1 - misordered_pairs / (self._click_counts * non_click_counts)

    def mind_mrr(self) -> np.ndarray:
        """Return the mean reciprocal rank of all clicks, which is how MIND defines MRR."""
        return self._sum_over_clicks(1 / self._ranks) / self._click_counts

    def ndcg(self, k: int) -> np.ndarray:
        """Return the normalised discounted cumulative gain of the first ``k`` ranks."""
        discounts = np.where(self._ranks <= k, 1 / np.log2(self._ranks + 1), 0)
        ideal_gains = np.cumsum(discounts)[self._click_counts - 1]
        return self._sum_over_clicks(discounts) / ideal_gains

    def precision(self, k: int) -> np.ndarray:
        """Return the number of clicks in the first ``k`` ranks, divided by ``k``."""
        return self._sum_over_clicks(self._ranks <= k) / k

    def mrr(self, k: int) -> np.ndarray:
        """Return the reciprocal rank of the first click, or 0 if that is past rank ``k``."""
        # The first click lies in the impression's first tie with a click. We step through that tie's candidates.
        _, first_ties = np.unique(self._tie_impressions, return_index=True)
        tie_positions = self._tie_positions[first_ties]
        tie_sizes = self._tie_sizes[first_ties]
        tie_clicks = self._tie_clicks[first_ties]
        expected = np.zeros(len(first_ties))
        probability_none_yet = np.ones(len(first_ties))
        for offset in range(min(k, tie_sizes.max(initial=0))):
            candidates_left = np.maximum(tie_sizes - offset, 1)
            probability_first_here = probability_none_yet * np.minimum(tie_clicks / candidates_left, 1)
            ranks = tie_positions + offset + 1
            expected += np.where(ranks <= k, probability_first_here / ranks, 0)
            probability_none_yet -= probability_first_here
        return expected

    @cached_property
    def _ranks(self) -> np.ndarray:
        """The ranks 1, 2, ... up to the length of the longest impression."""
        return np.arange(1, self._lengths.max(initial=1) + 1)

    def _sum_by_impression(self, tie_values: np.ndarray) -> np.ndarray:
        """Sum ``tie_values``, which has an entry for each tie with a click, within each kept impression."""
        return np.bincount(self._tie_impressions, tie_values, len(self._lengths))

    def _sum_over_clicks(self, gain_by_rank: np.ndarray) -> np.ndarray:
        """Sum the gains at the ranks of each impression's clicks. A click gets the mean gain of its tie's ranks."""
        cumulative_gains = np.concatenate([[0], np.cumsum(gain_by_rank)])
        tie_ends = self._tie_positions + self._tie_sizes
        tie_gains = cumulative_gains[tie_ends] - cumulative_gains[self._tie_positions]
        return self._sum_by_impression(self._tie_clicks / self._tie_sizes * tie_gains)
