"""The record of slates that a site has shown, from which a policy can learn."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Served:
    """Slates that were shown. Each array has a row for each slate."""

    request: np.ndarray  # the slate's number on its site, from 0
    reader: np.ndarray  # the row of its reader in the site's audience
    time: np.ndarray
    begins_visit: np.ndarray
    # The rest are [slates, positions].
    articles: np.ndarray
    clicks: np.ndarray  # 1 or 0
    seconds: np.ndarray  # of reading
    times_shown: np.ndarray  # how often the reader had been shown the article before
    age_hours: np.ndarray
    counts: (
        np.ndarray
    )  # with a last axis for the result of ``Site.counts``, which is empty if they were not kept

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the slates of all ``parts``, one after another."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
