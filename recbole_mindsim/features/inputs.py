"""The inputs of the response networks: what is known of a candidate, its list and its reader before they respond.

``traces`` computes them, for logs and for the step alike. ``simulator.reference`` has their plain form.
"""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.features.traffic import STORED_SIGNALS

SPANS = ("last slate", "last few slates", "last several slates", "this visit", "last days", "ever")
"""A *trace* is a sum over one of these. The first four end with the visit."""
LAST, FEW, SEVERAL, VISIT, DAYS, EVER = range(len(SPANS))
KEPT = (0.0, 0.6, 0.87, 1.0, 1.0, 1.0)
"""The share of each span's traces that outlasts a slate."""
DAYS_SECONDS = 2 * 86_400
"""In this time the traces of the last days fall by a factor of e."""

RECENT = tuple(f"latest {count} of the visit's slates" for count in range(1, 11))
"""Unlike the traces that fade, counts over these can show a sharp threshold."""

COUNTS = ("slates", "clicks", "empty slates", "length by text", "length by readers", "own seconds")
"""The last three are the parts of the log of the seconds read, of which ``ReadingModel`` tells."""
DIRECTIONS = 12
TRAITS = (
    *(f"direction {number}" for number in range(DIRECTIONS)),
    *(f"category code {number}" for number in range(8)),
)
"""What a news is about: the strongest directions of its vector, and signs that stand for its category's name."""

REMEMBERED = 64
"""How many of the news that they have read a simulated reader recognises."""
LATEST_CLICKS, FATIGUE_SECONDS = 10, 6 * 3600

OF_CANDIDATE = (
    "score",
    "place",
    *STORED_SIGNALS,
    "showings to this reader",
    "minutes since its last showing",
    "read by this reader",
    "likeness to its list",
    "others of its topic in its list",
    "clicks on its topic lately",
    *(f"clicks on its topic, {span}" for span in SPANS[FEW:EVER]),
    "its topic's share of all that was read",
    *(f"likeness to what was read, {SPANS[span]}" for span in (FEW, DAYS, EVER)),
    "likeness to the last click",
    "likeness to the nearest of the latest clicks",
    *(f"clicks on its topic, {window}" for window in RECENT),
    *TRAITS,
)
OF_READER = (
    "length of the list",
    "largest group in the list",
    *(f"mean on offer: {name}" for name in STORED_SIGNALS),
    "hour's sine",
    "hour's cosine",
    "hours away",
    "news read, ever",
    "slates, ever",
    "clicks a slate, ever",
    *(f"{name}, {span}" for span in SPANS[:EVER] for name in COUNTS),
    *(f"clicks on one topic, {span}" for span in SPANS[FEW:EVER]),
    *(f"sameness of what was read, {SPANS[span]}" for span in (FEW, SEVERAL, EVER)),
    *(f"{name}, {SPANS[span]}" for span in (LAST, FEW, VISIT, DAYS) for name in TRAITS),
    *(f"{name}, {window}" for name in ("clicks", "clicks on one topic") for window in RECENT),
)
INPUTS = (*OF_CANDIDATE, *OF_READER)

SCORE, PLACE, APPEAL = range(3)
SHOWINGS, SHOWN_AGO, READ, LIKENESS, SAME_TOPIC, FATIGUE = range(
    APPEAL + len(STORED_SIGNALS), APPEAL + len(STORED_SIGNALS) + 6
)
LIST_LENGTH, LARGEST_GROUP, ON_OFFER = range(3)
"""In a log, what is on offer is the whole list. In an episode it is the moment's news, whichever a policy picks."""
HOUR_SINE = ON_OFFER + len(STORED_SIGNALS)

TRACES = frozenset({*OF_CANDIDATE[FATIGUE : -len(TRAITS)], *OF_READER[HOUR_SINE + 2 :]})
"""The inputs that say what the reader did before."""
OF_LIST = frozenset({*OF_CANDIDATE[LIKENESS:FATIGUE], *OF_READER[:ON_OFFER]})
OF_MOMENT = frozenset({*STORED_SIGNALS, *OF_READER[ON_OFFER : HOUR_SINE + 2]})
"""The inputs that no policy changes."""


def place_input(places: np.ndarray | float) -> np.ndarray:
    """Of places from 0. Attention falls by a power of the rank or by a factor a place, and this lies between."""
    return np.asarray(np.log1p(places / 3))


@dataclass(frozen=True, eq=False)
class Inputs:
    candidates: np.ndarray  # [lists, news, OF_CANDIDATE]
    reader: np.ndarray  # [lists, OF_READER]

    def named(self, name: str) -> np.ndarray:
        """[lists, news]."""
        if name in OF_CANDIDATE:
            return self.candidates[..., OF_CANDIDATE.index(name)]
        return np.broadcast_to(self.reader[:, OF_READER.index(name), None], self.candidates.shape[:2])
