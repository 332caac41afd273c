"""Who takes part in an experiment, and how they are divided for its figures and their intervals.

``ENSEMBLE_SIZE`` is the number of members in an ensemble of response networks. A reader's *response* is the index of
the member by which they respond.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from recbole_mindsim.model.evaluator.intervals import Cells
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE

GROUP_COUNT = 8 * ENSEMBLE_SIZE
"""Users are divided into this many groups, which the intervals take as independent draws."""

SEGMENTS = ("new", "light", "heavy")
"""New users have no history. The others are split at the median of their activity."""

Figures = dict[str, np.ndarray]
"""Maps the name of a metric to an array [1 + cells]: its value for all readers, and then without each cell in turn."""


@dataclass(frozen=True, eq=False)
class Audience:
    """The readers of a site, or the episodes of an environment. Each array has an entry for each of them.

    A *cell* holds the readers who share a group and a response. The jackknife leaves out one cell at a time.
    """

    user: np.ndarray  # which logged or generated user the reader is; several may be copies of one
    group: np.ndarray  # all copies of a user are in one group
    response: np.ndarray  # the member of the response networks' ensembles by which the reader responds
    segment: np.ndarray  # an index into SEGMENTS

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def segments(self) -> dict[str, np.ndarray]:
        """A mask of the readers of "all", and then of each segment that has any."""
        masks = {name: self.segment == index for index, name in enumerate(SEGMENTS)}
        return {"all": np.ones(len(self), bool)} | {name: mask for name, mask in masks.items() if mask.any()}

    @cached_property
    def cell(self) -> np.ndarray:
        """Each reader's cell. Cells are numbered from 0, in the order of their groups."""
        return np.unique(self.group * ENSEMBLE_SIZE + self.response, return_inverse=True)[1]

    def cells(self, segment: str) -> Cells:
        """Return each cell's number of readers in ``segment``, its group and its response, for the jackknife."""
        _, first_readers = np.unique(self.cell, return_index=True)
        sizes = np.bincount(self.cell, self.segments[segment])
        return Cells(sizes, self.group[first_readers], self.response[first_readers])

    def totals(self, values: np.ndarray | scipy.sparse.csr_array, segment: str) -> np.ndarray:
        """Return the sums [1 + cells, ...] of ``values`` [readers, ...] over the readers of ``segment``.

        Row 0 is the sum over all of them, and each further row leaves out one cell. ``segment`` may be "all".
        """
        is_counted = self.segments[segment].astype(float)
        membership = scipy.sparse.csr_array((is_counted, (self.cell, np.arange(len(self)))))
        by_cell = membership @ values
        return leave_one_out_totals(by_cell.toarray() if scipy.sparse.issparse(by_cell) else by_cell)

    def means(self, values: dict[str, np.ndarray], segment: str) -> Figures:
        """Return the mean over a segment of each of ``values``, which have an entry for each reader."""
        reader_counts = self.totals(np.ones(len(self)), segment)
        with np.errstate(invalid="ignore", divide="ignore"):  # a segment may lie within one cell
            return {name: self.totals(column, segment) / reader_counts for name, column in values.items()}


def segment_indices(history_lengths: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Return each reader's index into ``SEGMENTS``, from their history's length and how active they are.

    Both arguments are [readers]. They are known before any policy acts, so all policies have the same segments.
    """
    has_history = history_lengths > 0
    median_activity = np.median(activity[has_history]) if has_history.any() else 0
    light_or_heavy = np.where(activity > median_activity, SEGMENTS.index("heavy"), SEGMENTS.index("light"))
    return np.where(has_history, light_or_heavy, SEGMENTS.index("new"))


def leave_one_out_totals(by_cell: np.ndarray) -> np.ndarray:
    """Return the total of ``by_cell`` [cells, ...], and then the total without each cell, as [1 + cells, ...]."""
    total = by_cell.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - by_cell])


@dataclass(frozen=True, eq=False)
class Tally:
    """What an audience did under one policy, on a site or in episodes. ``compare`` makes its figures from this."""

    audience: Audience
    reader_totals: dict[str, np.ndarray]  # such as each reader's clicks
    by_segment: dict[str, Figures]
    by_day: list[Figures]  # for the whole audience; episodes have none
    unfamiliar_slates: int  # how many slates were unlike any in the log
