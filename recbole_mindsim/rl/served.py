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
    time: np.ndarray  # in seconds since 1970
    begins_visit: np.ndarray  # whether it is the first slate of its reader's visit
    logged_request: np.ndarray  # the reader's request in the log whose attributes they had
    # The rest are [slates, positions].
    articles: np.ndarray
    items: np.ndarray  # a number that also tells a new article from the logged one whose text it has
    clicks: np.ndarray  # 1 or 0
    seconds: np.ndarray  # of reading
    times_shown: np.ndarray  # how often the reader had been shown the article before
    age_hours: np.ndarray  # the article's age when it was shown
    # A last axis holds the article's showings and clicks in the last hour, and then in the last day. That axis has
    # the length 0 unless ``Site.keeps_counts`` is set.
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the slates of all ``parts``, one after another."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
