"""The inputs of the response networks: what is known of a candidate, its slate and its reader before they respond.

Inputs come in named groups, and a group's declaration gives it its columns. To add a group, declare it here and
compute it in ``trace_inputs.py``. Stored networks list their groups by name, so a released group never changes.

Many inputs are *traces*, which are decaying sums of what a reader did. A *topic* is an article's category.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_mindsim.features.traffic import STORED_SIGNALS

SPANS = ("last slate", "last few slates", "last several slates", "this visit", "last days", "ever")
"""Each trace sums over one of these spans of a reader's past. The first four end with the visit."""
LAST_SLATE, FEW_SLATES, SEVERAL_SLATES, THIS_VISIT, LAST_DAYS, EVER = range(len(SPANS))
DECAY_PER_SLATE = (0.0, 0.6, 0.87, 1.0, 1.0, 1.0)
"""Each span's traces are multiplied by this factor at every slate."""
LAST_DAYS_SECONDS = 2 * 86_400
"""In this time the traces of the last days fall by a factor of e."""

RECENT_WINDOWS = tuple(f"latest {count} of the visit's slates" for count in range(1, 11))
"""Unlike the traces that decay, exact counts over these windows can show a sharp threshold."""

TRACE_COUNTS = ("slates", "clicks", "empty slates", "length by text", "length by readers", "own seconds")
"""Each span sums these. The last three are parts of the logarithm of the reading time, as in ``ReadingModel``.

They are what the articles' text predicts, what other readers' times add, and this reader's deviation from both.
"""
DIRECTION_COUNT = 12
TRAITS = (
    *(f"direction {number}" for number in range(DIRECTION_COUNT)),
    *(f"category code {number}" for number in range(8)),
)
"""These say what an article is about: the first entries of its vector, and signs that stand for its category."""

REMEMBERED_CLICKS = 64
"""A simulated reader recognises this many of the articles that they have read."""
LATEST_CLICKS = 10
"""Fatigue with a topic, and the similarity to the nearest click, look back over this many clicks."""
FATIGUE_SECONDS = 6 * 3600
"""In this time a click's share of the fatigue falls by a factor of e."""

CANDIDATE_GROUPS: dict[str, tuple[str, ...]] = {}
"""By its name, each group's inputs about a candidate, in the order of their columns."""
READER_GROUPS: dict[str, tuple[str, ...]] = {}
"""The same for the inputs about the reader and the slate as a whole, which all of its candidates share."""


class InputGroup(NamedTuple):
    """Where a group's inputs lie among those of a candidate, or among those of a reader.

    It holds only integers, so that compiled code can read it as a constant.
    """

    bit: int  # the group's flag in a set of groups
    start: int
    stop: int

    @property
    def columns(self) -> slice:
        """The group's columns."""
        return slice(self.start, self.stop)


def _declare(groups: dict[str, tuple[str, ...]], name: str, *inputs: str) -> InputGroup:
    """Add the group ``name`` to ``groups``, and return its flag and columns. ``inputs`` names each of its columns."""
    bit = 1 << (len(CANDIDATE_GROUPS) + len(READER_GROUPS))
    start = sum(map(len, groups.values()))
    groups[name] = inputs
    return InputGroup(bit, start, start + len(inputs))


SCORE = _declare(CANDIDATE_GROUPS, "score", "score")
POSITION = _declare(CANDIDATE_GROUPS, "position", "place")
# ``STORED_SIGNALS`` names the traffic signals that a simulator stores for each article at each moment.
TRAFFIC = _declare(CANDIDATE_GROUPS, "traffic", *STORED_SIGNALS)
SHOWINGS = _declare(CANDIDATE_GROUPS, "showings", "showings to this reader", "minutes since its last showing")
ALREADY_READ = _declare(CANDIDATE_GROUPS, "already read", "read by this reader")
SIMILARITY_TO_LIST = _declare(
    CANDIDATE_GROUPS, "similarity to list", "likeness to its list", "others of its topic in its list"
)
TOPIC_FATIGUE = _declare(CANDIDATE_GROUPS, "topic fatigue", "clicks on its topic lately")
TOPIC_CLICKS = _declare(
    CANDIDATE_GROUPS,
    "topic clicks",
    *(f"clicks on its topic, {span}" for span in SPANS[FEW_SLATES:EVER]),
    "its topic's share of all that was read",
)
SIMILARITY_TO_READING = _declare(
    CANDIDATE_GROUPS,
    "similarity to reading",
    *(f"likeness to what was read, {SPANS[span]}" for span in (FEW_SLATES, LAST_DAYS, EVER)),
)
SIMILARITY_TO_CLICKS = _declare(
    CANDIDATE_GROUPS,
    "similarity to latest clicks",
    "likeness to the last click",
    "likeness to the nearest of the latest clicks",
)
RECENT_TOPIC_CLICKS = _declare(
    CANDIDATE_GROUPS, "recent topic clicks", *(f"clicks on its topic, {window}" for window in RECENT_WINDOWS)
)
ARTICLE_TRAITS = _declare(CANDIDATE_GROUPS, "article traits", *TRAITS)

LIST_SHAPE = _declare(READER_GROUPS, "list shape", "length of the list", "largest group in the list")
MEAN_TRAFFIC = _declare(READER_GROUPS, "mean traffic", *(f"mean on offer: {name}" for name in STORED_SIGNALS))
"""In a log, what is on offer is the whole impression. In a simulation it is all articles of the moment."""
TIME_OF_DAY = _declare(READER_GROUPS, "time of day", "hour's sine", "hour's cosine")
ABSENCE = _declare(READER_GROUPS, "absence", "hours away")
LIFETIME_COUNTS = _declare(
    READER_GROUPS, "lifetime counts", "news read, ever", "slates, ever", "clicks a slate, ever"
)
SPAN_COUNTS = _declare(
    READER_GROUPS, "span counts", *(f"{name}, {span}" for span in SPANS[:EVER] for name in TRACE_COUNTS)
)
TOPIC_CONCENTRATION = _declare(
    READER_GROUPS, "topic concentration", *(f"clicks on one topic, {span}" for span in SPANS[FEW_SLATES:EVER])
)
SAMENESS = _declare(
    READER_GROUPS,
    "sameness of reading",
    *(f"sameness of what was read, {SPANS[span]}" for span in (FEW_SLATES, SEVERAL_SLATES, EVER)),
)
READ_TRAITS = _declare(
    READER_GROUPS,
    "traits of reading",
    *(
        f"{name}, {SPANS[span]}"
        for span in (LAST_SLATE, FEW_SLATES, THIS_VISIT, LAST_DAYS)
        for name in TRAITS
    ),
)
RECENT_CLICKS = _declare(
    READER_GROUPS,
    "recent clicks",
    *(f"{name}, {window}" for name in ("clicks", "clicks on one topic") for window in RECENT_WINDOWS),
)

GROUPS = CANDIDATE_GROUPS | READER_GROUPS
"""All groups. Those of a candidate are declared first, so that each group's flag follows from its place here."""
ALL_GROUPS = (1 << len(GROUPS)) - 1
"""This set of flags holds every group."""
CANDIDATE_INPUTS = tuple(name for inputs in CANDIDATE_GROUPS.values() for name in inputs)
READER_INPUTS = tuple(name for inputs in READER_GROUPS.values() for name in inputs)
INPUTS = CANDIDATE_INPUTS + READER_INPUTS

LIST_INPUTS = frozenset(CANDIDATE_INPUTS[SIMILARITY_TO_LIST.columns] + READER_INPUTS[LIST_SHAPE.columns])
"""These inputs depend on which other articles are shown."""
TRAFFIC_INPUTS = frozenset(CANDIDATE_INPUTS[TRAFFIC.columns] + READER_INPUTS[MEAN_TRAFFIC.columns])
"""These inputs describe what the log's other readers were shown, and what they clicked."""
MOMENT_INPUTS = TRAFFIC_INPUTS | frozenset(READER_INPUTS[TIME_OF_DAY.columns])
"""These inputs depend on the moment, and no policy changes them."""
GROWING_INPUTS = frozenset(("minutes since its last showing", "news read, ever", "slates, ever"))
"""These inputs grow as days go by, so after the training days they exceed their range under any policy."""
TRAIT_INPUTS = frozenset(CANDIDATE_INPUTS[ARTICLE_TRAITS.columns] + READER_INPUTS[READ_TRAITS.columns])
"""These inputs say what a candidate is about, and what the reader's clicks were about. They are so many that new
articles often take one of them slightly beyond its training range."""


def position_input(positions: np.ndarray | float) -> np.ndarray:
    """Return the input for positions that are counted from 0.

    Attention may fall by a power of the rank, or by a constant factor with each position. This curve lies between.
    """
    return np.asarray(np.log1p(positions / 3))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs for a batch of lists."""

    candidates: np.ndarray  # [lists, articles, CANDIDATE_INPUTS]
    reader: np.ndarray  # [lists, READER_INPUTS]

    def named(self, name: str) -> np.ndarray:
        """Return the input ``name`` as [lists, articles]. An input about the reader is repeated for each article."""
        if name in CANDIDATE_INPUTS:
            return self.candidates[..., CANDIDATE_INPUTS.index(name)]
        return np.broadcast_to(self.reader[:, READER_INPUTS.index(name), None], self.candidates.shape[:2])
