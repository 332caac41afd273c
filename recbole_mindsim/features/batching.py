"""Makes the training batches of an epoch. Lists of similar length share a batch, so that little is padding.

``data.rows`` are the impressions to train on, and ``log.rankable`` marks those with both a click and a non-click.
``data.past.clicks`` has each reader's clicks within the log in order of time, and ``log.histories`` those before it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions, windows
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.features.batch import Batch, ReaderBatch, Tensors
from recbole_mindsim.features.dataset import NewsDataset

_SHARED_NEGATIVES = 256
"""All histories in a batch are trained against the same sample of this many articles."""
_LOG_LENGTH_JITTER = 0.7
"""This is about log(2), so lists whose lengths are within a factor of 2 mix at random."""


@dataclass(frozen=True)
class Batches:
    """The batches of an epoch. ``make`` turns a group of indices into tensors only when its turn comes."""

    groups: list[np.ndarray]
    make: Callable[[np.ndarray], Tensors]

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.make, self.groups)


def _random_length_groups(
    lengths: np.ndarray, batch_size: int, rng: np.random.Generator, counts: np.ndarray | int = 1
) -> list[np.ndarray]:
    """Divide lists into random groups of similar ``lengths``, and return the groups' indices in random order.

    ``counts`` says how many examples a list stands for. Those of a group add up to about ``batch_size``.
    """
    order = np.argsort(np.log1p(lengths) + rng.uniform(0, _LOG_LENGTH_JITTER, len(lengths)))
    running_counts = np.cumsum(np.broadcast_to(counts, lengths.shape)[order])
    total_count = running_counts[-1]
    group_count = (total_count + batch_size - 1) // batch_size
    # All groups get equal shares of the examples, so that the last one is not tiny.
    group_numbers = (running_counts - 1) * group_count // total_count
    groups = np.split(order, np.flatnonzero(np.diff(group_numbers)) + 1)
    return [groups[index] for index in rng.permutation(len(groups))]


def impression_batches(data: NewsDataset, rng: np.random.Generator) -> Batches:
    """Return batches with a row for every impression that has both a click and a non-click."""
    log = data.log
    rows = data.rows[log.rankable[data.rows]]

    def make(group: np.ndarray) -> Batch:
        return data.batch(rows[group], labels=log.labels.padded(rows[group]))

    groups = _random_length_groups(log.candidates.lengths[rows], data.settings.train_batch_size, rng)
    return Batches(groups, make)


def sampled_batches(data: NewsDataset, negatives: int, rng: np.random.Generator) -> Batches:
    """Return batches with a row for every click, grouped by the length of the history.

    The first candidate is the click. It is followed by up to ``negatives`` random non-clicks of its impression.
    """
    log = data.log
    rankable_rows = data.rows[log.rankable[data.rows]]
    clicks = log.clicks.take(rankable_rows)
    row_of_click = rankable_rows[clicks.owners()]

    def make(group: np.ndarray) -> Batch:
        rows = row_of_click[group]
        unclicked = log.candidates.take(rows).where(log.labels.take(rows).values == 0)
        shuffled = unclicked.sorted_by(rng.random(len(unclicked.values)))
        drawn = shuffled.padded(np.arange(len(group)), last=negatives)
        candidates = np.column_stack([clicks.values[group], drawn])
        is_first_column = np.arange(candidates.shape[1]) == 0
        return data.batch(rows, candidates, labels=np.tile(is_first_column, (len(group), 1)))

    # ``past.seen`` counts the reader's clicks within the log that an impression may know of.
    full_lengths = log.histories.lengths[log.reader[row_of_click]] + data.past.seen[row_of_click]
    history_lengths = np.minimum(full_lengths, data.settings.MAX_ITEM_LIST_LENGTH)
    return Batches(_random_length_groups(history_lengths, data.settings.train_batch_size, rng), make)


def history_batches(histories: Ragged, batch_size: int, rng: np.random.Generator) -> Batches:
    """Return batches with a row for every history. A batch's negatives are drawn from all ``histories``."""

    def make(group: np.ndarray) -> Tensors:
        negatives = rng.choice(histories.values, _SHARED_NEGATIVES)
        return Tensors.of(history=histories.padded(group), negatives=negatives)

    return Batches(_random_length_groups(histories.lengths, batch_size, rng), make)


def reader_batches(data: NewsDataset, rng: np.random.Generator) -> Batches:
    """Return batches that keep a reader's impressions together. Impressions without a click are left out.

    Logs record no order of the clicks within an impression, so every epoch draws one.
    """
    log = data.log
    past = data.past
    rows = data.rows[log.clicks.lengths[data.rows] > 0]
    rows = rows[np.argsort(log.reader[rows], kind="stable")]
    readers, impression_counts = np.unique(log.reader[rows], return_counts=True)
    rows_by_reader = Ragged.from_lengths(rows, impression_counts)
    # ``past.seen`` counts the earlier clicks that an impression may know of. A reader's row needs the largest count.
    clicks_needed = np.maximum.reduceat(past.seen[rows], rows_by_reader.offsets[:-1])
    shuffled_clicks = _shuffled_within_impressions(data, rng)

    def make(group: np.ndarray) -> ReaderBatch:
        impressions = rows_by_reader.take(group)
        candidates = log.candidates.padded(impressions.values)
        labels = log.labels.take(impressions.values)
        columns_from_one = labels.like(positions(labels.lengths) + 1)
        clicked_columns = columns_from_one.where(labels.values == 1)
        click_order = clicked_columns.sorted_by(rng.random(len(clicked_columns.values)))
        # ``log_clicks`` has a row of clicks for each reader, and ``owner`` is each impression's row in it. ``seen``
        # says how many clicks of that row precede the impression. ``click_order`` has its clicked columns, from 1.
        return ReaderBatch.of(
            reader=readers[group],
            log_clicks=windows(shuffled_clicks, past.clicks.offsets[readers[group]], clicks_needed[group]),
            owner=impressions.owners(),
            seen=past.seen[impressions.values],
            candidates=candidates,
            click_order=click_order.padded(np.arange(len(click_order))),
            **data.signal_fields(impressions.values, candidates),
        )

    groups = _random_length_groups(clicks_needed, data.settings.train_batch_size, rng, impression_counts)
    return Batches(groups, make)


def _shuffled_within_impressions(data: NewsDataset, rng: np.random.Generator) -> np.ndarray:
    """Return ``data.past.clicks.values`` with the clicks of every impression in random order."""
    impression_of_click = data.past.impression_of_click
    begins_impression = np.diff(impression_of_click, prepend=-1) != 0
    impression_ranks = np.cumsum(begins_impression)
    # Clicks of the test days draw no random number. Otherwise their count would shift the later draws of training.
    is_shuffled = data.split.part[impression_of_click] != PARTS.index("test")
    random_fractions = np.zeros(len(impression_ranks))
    random_fractions[is_shuffled] = rng.random(is_shuffled.sum())
    return data.past.clicks.values[np.argsort(impression_ranks + random_fractions, kind="stable")]
