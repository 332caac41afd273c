"""Who takes part in an experiment, how they are divided into segments, and the tally of what they did."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

SEGMENTS = ("new", "light", "heavy")
"""New users have no history. The others are split at the median of their activity."""
COMPARED_SLATES = 5
"""How far two policies differ is measured on this many of each reader's first slates."""

Figures = dict[str, float]
"""Maps the name of a metric to its value in one replication."""


@dataclass(frozen=True, eq=False)
class Audience:
    """The readers of a site, or the episodes of an environment. Each array has an entry for each of them."""

    user: np.ndarray  # which logged or generated user the reader is; several may be copies of one
    segment: np.ndarray  # an index into SEGMENTS
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # each value of these makes a segment too

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def segments(self) -> dict[str, np.ndarray]:
        """A mask of the readers of "all", and then of each segment that has any."""
        masks = {name: self.segment == index for index, name in enumerate(SEGMENTS)}
        for name, values in self.attributes.items():
            masks |= {f"{name}={value}": values == value for value in np.unique(values)}
        return {"all": np.ones(len(self), bool)} | {name: mask for name, mask in masks.items() if mask.any()}

    @cached_property
    def user_counts(self) -> dict[str, int]:
        """The number of distinct users in each of ``segments``."""
        return {name: len(np.unique(self.user[mask])) for name, mask in self.segments.items()}


def segment_indices(history_lengths: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Return each reader's index into ``SEGMENTS``, from their history's length and how active they are.

    Both arguments are [readers]. They are known before any policy acts, so all policies have the same segments.
    """
    has_history = history_lengths > 0
    median_activity = np.median(activity[has_history]) if has_history.any() else 0
    light_or_heavy = np.where(activity > median_activity, SEGMENTS.index("heavy"), SEGMENTS.index("light"))
    return np.where(has_history, light_or_heavy, SEGMENTS.index("new"))


@dataclass(frozen=True, eq=False)
class Tally:
    """What an audience did under one policy in one replication. ``compare`` makes its figures from such tallies."""

    reader_totals: dict[str, np.ndarray]  # such as each reader's clicks
    by_segment: dict[str, Figures]
    by_day: list[Figures]  # for the whole audience; episodes have none
    unfamiliar_slates: int  # how many slates were unlike any in the log
    first_slates: np.ndarray
    """The articles [readers, COMPARED_SLATES, positions] that some readers were shown first, or 0 after their last."""
    # Only a site has these two.
    recorded_visits: float = np.nan  # for each reader, as the log would have counted them
    faults: dict[str, int] = field(
        default_factory=dict
    )  # counts what was wrong with the lists of ``recommend``
