"""What sets one reader's visits and reading apart from another's.

``VisitModel.shares`` [levels of staying, levels of returning] is the share of readers who have each pair of levels.
``ReadingModel.pace_variance`` is the variance of the pace between readers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_mindsim.simulator.reader.visits import ReadingModel, VisitModel

_STORED_NAMES = ("habits", "pace", "spread")


@dataclass(frozen=True, eq=False)
class Habits:
    """Each array has an entry for each reader. Those of real readers are personal data."""

    levels: np.ndarray  # of staying and of coming back, as an index into the flattened ``VisitModel.shares``
    pace: np.ndarray  # what the reader adds to the log of each reading time
    spread: np.ndarray  # a factor on the noise of their reading times

    @classmethod
    def of_unknown_readers(
        cls, count: int, visits: VisitModel, reading: ReadingModel | None, rng: np.random.Generator
    ) -> Self:
        """Draw the habits of ``count`` readers from the models' priors. Without ``reading``, every pace is 0."""
        shares = visits.shares.ravel()
        levels = rng.choice(len(shares), count, p=shares / shares.sum())
        pace = rng.normal(0, np.sqrt(reading.pace_variance.item()) if reading else 0, count)
        return cls(levels, pace, np.ones(count))

    def imitated(
        self, readers: np.ndarray, reading: ReadingModel | None, rng: np.random.Generator
    ) -> "Habits":
        """Return habits for generated users, each of whom resembles one of ``readers``, given as rows here.

        They take that reader's levels, which many readers share. The pace and the spread are unique to a real reader,
        so they are drawn afresh from a normal and a log-normal distribution.
        """
        pace = rng.normal(0, np.sqrt(reading.pace_variance.item()) if reading else 0, len(readers))
        log_spread = np.log(self.spread)
        return Habits(
            self.levels[readers], pace, rng.lognormal(log_spread.mean(), log_spread.std(), len(readers))
        )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the habits that ``arrays`` hold under ``prefix``, or None if there are none."""
        if not len(arrays.get(f"{prefix}habits", ())):
            return None
        return cls(*(arrays[prefix + name] for name in _STORED_NAMES))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``."""
        values = self.levels, self.pace, self.spread
        return {prefix + name: array for name, array in zip(_STORED_NAMES, values, strict=True)}
