"""A reader's traces, which are decaying sums of what they did, and how a slate changes them.

Logged readers and simulated ones go through this same compiled code. ``trace_inputs.py`` turns traces into the inputs
of the response networks. In every function, ``row`` picks one reader, and ``now`` is in seconds since 1970.

A reader has one set of sums for each *span*, which is a stretch of their past. The spans are numbered from
``LAST_SLATE`` over the last few slates, the last several, this visit and ``LAST_DAYS`` up to ``EVER``. At each slate,
a span's sums are multiplied by its ``DECAY_PER_SLATE``. Those of ``LAST_DAYS`` instead fall by a factor of e in
``LAST_DAYS_SECONDS``. A visit ends after ``VISIT_GAP`` seconds without a slate.

``TRACE_COUNTS`` names six sums: slates, clicks, slates without a click, and three parts of log(reading time) (what
the text predicts, what other readers' times add, and this reader's deviation). An article's ``TRAITS`` are the first
entries of its vector and a code for its category.
"""

from typing import NamedTuple

import numpy as np
from numba import float32

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.maths import exp
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import (
    DECAY_PER_SLATE,
    EVER,
    LAST_DAYS,
    LAST_DAYS_SECONDS,
    LAST_SLATE,
    REMEMBERED_CLICKS,
    TRACE_COUNTS,
    TRAITS,
)

# The columns of ``Traces.sums`` hold ``TRACE_COUNTS``, then the clicked articles' traits, then their vectors, and
# then the clicks on each topic.
SLATES = TRACE_COUNTS.index("slates")
CLICKS = TRACE_COUNTS.index("clicks")
TRAIT_COUNT = len(TRAITS)
FIRST_TRAIT = 12
"""The gap after the counts makes the vector begin on a line of the processor's cache."""
FIRST_VECTOR_ENTRY = FIRST_TRAIT + TRAIT_COUNT
MAX_TOPICS = 64
"""In a log with more categories than this, several share one column."""
_NEGLIGIBLE = 1e-12
"""A smaller trace becomes 0, before it decays into a denormal number, which is many times slower."""


class ArticleFacts(NamedTuple):
    """What traces are made from. Each array is indexed by the article's number."""

    vectors: np.ndarray  # [articles, size]
    topics: np.ndarray  # the number of each article's category
    traits: np.ndarray  # [articles, TRAITS]


class Traces(NamedTuple):
    """Each array has a row for each reader.

    The last three are rings of the latest ``REMEMBERED_CLICKS`` clicks: click number n lies at n modulo that size.
    """

    vector_size: (
        int  # the columns that ``sums`` has for the clicked vectors, which is 0 if nothing reads them
    )
    sums: np.ndarray  # [readers, SPANS, columns], as of the reader's last slate
    last_slate_times: np.ndarray
    click_counts: np.ndarray  # the clicks of the history included
    clicked_articles: np.ndarray
    click_times: np.ndarray
    click_slates: np.ndarray  # the number of the slate that each click was on, from 1, or 0 for the history


@subroutine
def start_traces(articles: ArticleFacts, traces: Traces, row: int, history: np.ndarray) -> None:
    """Reset a reader to one who has read ``history``, long ago, and has not been shown any slate."""
    traces.sums[row, :, :] = 0
    traces.clicked_articles[row, :] = 0
    traces.last_slate_times[row] = -np.inf
    traces.click_counts[row] = 0
    for article in history:
        _add_click(articles, traces, row, article, -np.inf, EVER)


@subroutine
def add_slate(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    now: float,
    clicks: np.ndarray,
    reading: tuple[float, float, float],
    is_counted: bool,
) -> None:
    """Decay a reader's traces, and add a slate. ``clicks`` holds the clicked articles' numbers, with 0 as padding.

    ``reading`` holds the parts of the reading time, which are the last three of ``TRACE_COUNTS``. Unless
    ``is_counted``, the slate adds nothing to those counts, and the traces decay by time alone. That is for an
    unlabelled slate, or for one without a click if the log records no such slates.
    """
    click_count = 0
    for article in clicks:
        click_count += article > 0
    counts = (1.0, float(click_count), 1.0 if click_count == 0 else 0.0, *reading)
    for span in range(EVER + 1):
        sums = traces.sums[row, span]
        factor = time_decay(traces, row, now, span) * float32(DECAY_PER_SLATE[span] if is_counted else 1)
        if factor != 1:
            for column in range(len(sums)):
                sums[column] = sums[column] * factor if abs(sums[column]) > float32(_NEGLIGIBLE) else 0
        if is_counted:
            for column, count in enumerate(counts):
                sums[column] += count
    traces.last_slate_times[row] = now
    for article in clicks:
        if article:
            _add_click(articles, traces, row, article, now, LAST_SLATE)


@inlined
def _add_click(
    articles: ArticleFacts, traces: Traces, row: int, article: int, now: float, first_span: int
) -> None:
    """Add a click on ``article`` to the spans from ``first_span`` on, and to the ring of the latest clicks."""
    vector = articles.vectors[article]
    traits = articles.traits[article]
    for span in range(first_span, EVER + 1):
        sums = traces.sums[row, span]
        for column in range(TRAIT_COUNT):
            sums[FIRST_TRAIT + column] += traits[column]
        for column in range(traces.vector_size):
            sums[FIRST_VECTOR_ENTRY + column] += vector[column]
        sums[FIRST_VECTOR_ENTRY + traces.vector_size + articles.topics[article] % MAX_TOPICS] += 1
    slot = traces.click_counts[row] % REMEMBERED_CLICKS
    traces.clicked_articles[row, slot] = article
    traces.click_times[row, slot] = now
    traces.click_slates[row, slot] = traces.sums[row, EVER, SLATES]
    traces.click_counts[row] += 1


@inlined
def time_decay(traces: Traces, row: int, now: float, span: int) -> float:
    """Return the share of a span's traces that is left after the time since the reader's last slate."""
    if span == EVER:
        return float32(1)
    seconds_away = max(now - traces.last_slate_times[row], 0)
    if span == LAST_DAYS:
        return float32(exp(-seconds_away / LAST_DAYS_SECONDS))
    return float32(seconds_away < VISIT_GAP)  # the other spans end with the visit


@inlined
def click_slot(traces: Traces, row: int, clicks_back: int) -> int:
    """Return where in the rings a reader's click lies. ``clicks_back`` is 0 for their last click."""
    return (traces.click_counts[row] - 1 - clicks_back) % REMEMBERED_CLICKS
