"""This is ASHA (Li et al., 2020), with decisions to stop that do not depend on which trial happens to be faster.

At epochs 2, 4, 8 and so on, a trial stops if its best score is below the median of the trials before it.
Ray's scheduler means "before" in time, so its winner changes with the number of workers. Here it means a
lower trial number. A trial keeps training while the decision on it waits for earlier trials. If it then turns out
to have been stopped, its later epochs are ignored.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_FIRST_RUNG = 2
"""A rung is a number of epochs after which the trials are compared. Each rung is twice the one before."""


@dataclass
class Trial:
    """A trial is one choice of settings, and what training with them has given so far."""

    settings: dict[str, Any]  # only those that the search chose
    scores: list[float] = field(default_factory=list)  # the validation score after each epoch
    ended: bool = False  # whether its training ran to the end or failed; a stop by ASHA does not set it
    error: str | None = None


def stops(trials: list[Trial]) -> dict[int, int]:
    """Return the trials that ASHA is already known to stop, as a dict from trial number to number of epochs."""
    stop_epochs: dict[int, int] = {}
    contenders = list(range(len(trials)))
    rung = _FIRST_RUNG
    while contenders:
        earlier_best_scores: list[float] = []
        promoted = []
        for number in contenders:
            scores = trials[number].scores
            if len(scores) < rung:
                if trials[number].ended:
                    continue  # It will never reach this rung.
                break  # It may still reach this rung, so the decision on every later trial waits for it.
            best_score = max(scores[:rung])
            if earlier_best_scores and best_score < np.median(earlier_best_scores):
                stop_epochs[number] = rung
            else:
                promoted.append(number)
            earlier_best_scores.append(best_score)
        contenders = promoted
        rung *= 2
    return stop_epochs
