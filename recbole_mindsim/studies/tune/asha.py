"""ASHA (Li et al., 2020), with verdicts that do not depend on which trial happens to be faster.

At epochs 2, 4, 8 and so on, a trial stops if its best score is below the median of the trials before it.
Ray's scheduler means "before" in time, so its winner changes with the number of workers. Here it means a
lower number. A trial whose verdict is still open runs on, and what it did past its stop is ignored.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Trial:
    settings: dict[str, Any]  # those that the search chose
    scores: list[float] = field(default_factory=list)  # on validation data, after each epoch
    ended: bool = False  # by itself, or with an error
    error: str | None = None


def stops(trials: list[Trial]) -> dict[int, int]:
    """The trials that are known to stop, and after how many epochs."""
    found: dict[int, int] = {}
    left, rung = list(range(len(trials))), 2
    while left:
        earlier: list[float] = []
        passed = []
        for number in left:
            scores = trials[number].scores
            if len(scores) < rung:
                if trials[number].ended:
                    continue
                break  # every later verdict waits for this trial
            if earlier and max(scores[:rung]) < np.median(earlier):
                found[number] = rung
            else:
                passed.append(number)
            earlier.append(max(scores[:rung]))
        left, rung = passed, 2 * rung
    return found
