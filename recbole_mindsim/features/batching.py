"""Which impressions, histories or readers go into a batch together: those of like length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions, windows
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.features.batch import Batch, ReaderBatch, Tensors
from recbole_mindsim.features.dataset import NewsDataset

_NEGATIVES = 256


@dataclass(frozen=True)
class Batches:
    """Groups of rows, each made into tensors only when its turn comes."""

    groups: list[np.ndarray]
    make: Callable[[np.ndarray], Tensors]

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.make, self.groups)


def like_length(
    lengths: np.ndarray, size: int, rng: np.random.Generator, counts: np.ndarray | int = 1
) -> list[np.ndarray]:
    """Random groups of indices in random order. The ``counts`` of a group add up to about ``size``."""
    order = np.argsort(np.log1p(lengths) + rng.uniform(0, 0.7, len(lengths)))  # alike within a factor of 2
    ends = np.cumsum(np.broadcast_to(counts, lengths.shape)[order])
    group = (ends - 1) * -(-ends[-1] // size) // ends[-1]  # equal shares, so no last group is tiny
    groups = np.split(order, np.flatnonzero(np.diff(group)) + 1)
    return [groups[index] for index in rng.permutation(len(groups))]


def impression_batches(data: NewsDataset, rng: np.random.Generator) -> Batches:
    rows = data.rows[data.log.rankable[data.rows]]
    groups = like_length(data.log.candidates.lengths[rows], data.settings.train_batch_size, rng)
    return Batches(groups, lambda group: data.batch(rows[group], labels=data.log.labels.padded(rows[group])))


def sampled_batches(data: NewsDataset, negatives: int, rng: np.random.Generator) -> Batches:
    """A row for each click, with up to ``negatives`` of its impression's non-clicks."""
    log = data.log
    rows = data.rows[log.rankable[data.rows]]
    clicks = log.clicks.take(rows)
    rows = rows[clicks.owners()]

    def make(group: np.ndarray) -> Batch:
        ignored = log.candidates.take(rows[group]).where(log.labels.take(rows[group]).values == 0)
        drawn = ignored.sorted_by(rng.random(len(ignored.values))).padded(np.arange(len(group)), negatives)
        candidates = np.column_stack([clicks.values[group], drawn])
        labels = np.tile(np.arange(candidates.shape[1]) == 0, (len(group), 1))
        return data.batch(rows[group], candidates, labels)

    lengths = np.minimum(
        log.histories.lengths[log.reader[rows]] + data.past.seen[rows], data.settings.MAX_ITEM_LIST_LENGTH
    )
    return Batches(like_length(lengths, data.settings.train_batch_size, rng), make)


def history_batches(histories: Ragged, size: int, rng: np.random.Generator) -> Batches:
    """Each history, with negatives for the whole batch drawn from all of them."""

    def make(group: np.ndarray) -> Tensors:
        return Tensors.of(history=histories.padded(group), negatives=rng.choice(histories.values, _NEGATIVES))

    return Batches(like_length(histories.lengths, size, rng), make)


def reader_batches(data: NewsDataset, rng: np.random.Generator) -> Batches:
    """Each reader's impressions together. Logs record no order of clicks, so each epoch draws one."""
    log, past = data.log, data.past
    rows = data.rows[log.clicks.lengths[data.rows] > 0]
    rows = rows[np.argsort(log.reader[rows], kind="stable")]
    readers, counts = np.unique(log.reader[rows], return_counts=True)
    rows_of = Ragged.from_lengths(rows, counts)
    needed = np.maximum.reduceat(past.seen[rows], rows_of.offsets[:-1])
    impression = np.cumsum(np.diff(past.impression_of_click, prepend=-1) != 0)
    # The test days draw no random number, or their count of clicks would change what is trained.
    shuffle = np.zeros(len(impression))
    drawn = data.split.part[past.impression_of_click] != PARTS.index("test")
    shuffle[drawn] = rng.random(drawn.sum())
    clicks = past.clicks.values[np.argsort(impression + shuffle, kind="stable")]

    def make(group: np.ndarray) -> ReaderBatch:
        own = rows_of.take(group)
        candidates, labels = log.candidates.padded(own.values), log.labels.take(own.values)
        columns = labels.like(positions(labels.lengths) + 1).where(labels.values == 1)
        columns = columns.sorted_by(rng.random(len(columns.values)))
        return ReaderBatch.of(
            reader=readers[group],
            log_clicks=windows(clicks, past.clicks.offsets[readers[group]], needed[group]),
            owner=own.owners(),
            seen=past.seen[own.values],
            candidates=candidates,
            click_order=columns.padded(np.arange(len(columns))),
            **data.signal_fields(own.values, candidates),
        )

    return Batches(like_length(needed, data.settings.train_batch_size, rng, counts), make)
