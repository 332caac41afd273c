"""Computes the groups of inputs that ``inputs.py`` declares, from a reader's traces and their slate.

Each group has a function here, apart from those that the caller knows: the score, the position and the traffic. In
every function, ``row`` picks one reader of ``traces``, and ``now`` is the time of the slate. ``groups`` is the set of
flags of the groups to compute, and the columns of the others are left alone. Article vectors have a mean square of 1,
so a dot product divided by their size is a cosine.

A group, such as ``ABSENCE``, has its flag in ``bit`` and fills the columns from ``start`` up to ``stop``.

``traces.sums`` is [readers, spans, columns]. A *span* is a stretch of the reader's past. In order, they are
``LAST_SLATE``, ``FEW_SLATES``, ``SEVERAL_SLATES`` and ``THIS_VISIT``, which all end with the visit, then ``LAST_DAYS``
and ``EVER``. The sums are as of the last slate, and ``time_decay`` gives the share that is left ``now``. The columns
are, in order:

- ``TRACE_COUNTS``: the ``SLATES``, the ``CLICKS``, the slates without a click, and three parts of the reading time.
- From ``FIRST_TRAIT``, the clicked articles' *traits*: the first entries of a vector, and a code for the category.
- From ``FIRST_VECTOR_ENTRY``, the clicked articles' vectors, if one of ``VECTOR_GROUPS`` needs them.
- The clicks on each topic. Topics whose numbers are equal modulo ``MAX_TOPICS`` share a column.

A reader also remembers their last ``REMEMBERED_CLICKS`` clicks in a ring, which ``click_slot`` indexes. For each,
``traces.click_slates`` has the number of its slate, from 1. ``traces.click_counts`` counts all their clicks, with those
of their history. "The latest clicks" are the last ``LATEST_CLICKS`` of them.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, uint32

from recbole_mindsim.core.jit import inlined, subroutine
from recbole_mindsim.core.maths import dot, dots, exp, log, whole_registers
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.inputs import (
    ABSENCE,
    ALREADY_READ,
    ARTICLE_TRAITS,
    EVER,
    FATIGUE_SECONDS,
    FEW_SLATES,
    LAST_DAYS,
    LAST_SLATE,
    LATEST_CLICKS,
    LIFETIME_COUNTS,
    LIST_SHAPE,
    READ_TRAITS,
    RECENT_CLICKS,
    RECENT_TOPIC_CLICKS,
    RECENT_WINDOWS,
    REMEMBERED_CLICKS,
    SAMENESS,
    SEVERAL_SLATES,
    SHOWINGS,
    SIMILARITY_TO_CLICKS,
    SIMILARITY_TO_LIST,
    SIMILARITY_TO_READING,
    SPAN_COUNTS,
    THIS_VISIT,
    TIME_OF_DAY,
    TOPIC_CLICKS,
    TOPIC_CONCENTRATION,
    TOPIC_FATIGUE,
    TRACE_COUNTS,
)
from recbole_mindsim.features.traces import (
    CLICKS,
    FIRST_TRAIT,
    FIRST_VECTOR_ENTRY,
    MAX_TOPICS,
    SLATES,
    TRAIT_COUNT,
    ArticleFacts,
    Traces,
    click_slot,
    time_decay,
)

VECTOR_GROUPS = SAMENESS.bit | SIMILARITY_TO_READING.bit
"""These groups read the sums of the clicked articles' vectors, which are more than half of all traces."""
_COUNTS_PER_SPAN = len(TRACE_COUNTS)
# The window with index i in ``RECENT_WINDOWS`` covers the latest i + 1 slates of the reader's present visit.
_WINDOW_COUNT = len(RECENT_WINDOWS)
_MAX_HOURS_AWAY = 500
"""A reader who has had no slate yet counts as having been away for this long."""
_PRIOR_SLATES = 3
"""A reader's clicks per slate are smoothed with this many slates of one click each."""
_PRIOR_CLICKS = 4
_PRIOR_TOPIC_CLICKS = 0.2
"""A topic's share of a reader's clicks is smoothed with this many clicks on it, out of ``_PRIOR_CLICKS``."""


class ListScratch(NamedTuple):
    """Scratch buffers, each with room for a number for every article of a list, in ``whole_registers``."""

    products: np.ndarray
    totals: np.ndarray
    counts: np.ndarray
    articles: np.ndarray  # of int32
    topics: np.ndarray  # as floats, so that comparing them vectorises together with the sums


class RestOfList(NamedTuple):
    """Logged lists are longer than slates, so a slate is treated as the top of a list. This describes the remainder."""

    length: float
    similarity: float  # the mean similarity of one of them to an article of the slate
    same_topic_share: float  # the share of them that have the topic of an article of the slate


@subroutine
def reader_inputs(
    articles: ArticleFacts, traces: Traces, row: int, now: float, groups: int, inputs: np.ndarray
) -> None:
    """Write the groups that describe the reader into ``inputs`` [READER_INPUTS]."""
    if groups & TIME_OF_DAY.bit:
        angle = float32(now % DAY * (2 * np.pi / DAY))
        inputs[TIME_OF_DAY.start] = np.sin(angle)
        inputs[TIME_OF_DAY.start + 1] = np.cos(angle)
    if groups & ABSENCE.bit:
        hours_away = max(now - traces.last_slate_times[row], 0) / HOUR
        inputs[ABSENCE.start] = log(1 + min(hours_away, _MAX_HOURS_AWAY))
    if groups & LIFETIME_COUNTS.bit:
        _lifetime_counts(traces, row, inputs[LIFETIME_COUNTS.start :])
    if groups & SPAN_COUNTS.bit:
        _span_counts(traces, row, now, inputs[SPAN_COUNTS.start :])
    if groups & TOPIC_CONCENTRATION.bit:
        _topic_concentration(traces, row, now, inputs[TOPIC_CONCENTRATION.start :])
    if groups & SAMENESS.bit:
        _sameness(articles, traces, row, now, inputs[SAMENESS.start :])
    if groups & READ_TRAITS.bit:
        _read_traits(traces, row, now, inputs[READ_TRAITS.start :])
    if groups & RECENT_CLICKS.bit:
        _recent_clicks(articles, traces, row, now, inputs[RECENT_CLICKS.start :])


@inlined
def _lifetime_counts(traces: Traces, row: int, outputs: np.ndarray) -> None:
    """Write the logs of the articles read, of the slates seen, and of the clicks per slate."""
    slates = traces.sums[row, EVER, SLATES]
    clicks = traces.sums[row, EVER, CLICKS]
    outputs[0] = log(1 + traces.click_counts[row])
    outputs[1] = log(1 + slates)
    outputs[2] = log((clicks + _PRIOR_SLATES) / (slates + _PRIOR_SLATES))


@inlined
def _span_counts(traces: Traces, row: int, now: float, outputs: np.ndarray) -> None:
    """Write the ``TRACE_COUNTS`` of each span but ``EVER``, decayed until ``now``."""
    for span in range(EVER):
        decay = time_decay(traces, row, now, span)
        for column in range(_COUNTS_PER_SPAN):
            outputs[span * _COUNTS_PER_SPAN + column] = decay * traces.sums[row, span, column]


@inlined
def _topic_concentration(traces: Traces, row: int, now: float, outputs: np.ndarray) -> None:
    """Write, for each span from ``FEW_SLATES`` to ``LAST_DAYS``, the clicks on the reader's most clicked topic."""
    first_topic = FIRST_VECTOR_ENTRY + traces.vector_size
    for span in range(FEW_SLATES, EVER):
        most_clicks = float32(0)
        for clicks in traces.sums[row, span, first_topic:]:
            most_clicks = max(most_clicks, clicks)
        outputs[span - FEW_SLATES] = time_decay(traces, row, now, span) * most_clicks


@inlined
def _sameness(articles: ArticleFacts, traces: Traces, row: int, now: float, outputs: np.ndarray) -> None:
    """Write for each of three spans the length of the sum of the clicked vectors, which is large if they are alike."""
    size = articles.vectors.shape[1]
    for column, span in enumerate((FEW_SLATES, SEVERAL_SLATES, EVER)):
        vector = traces.sums[row, span, FIRST_VECTOR_ENTRY : FIRST_VECTOR_ENTRY + size]
        outputs[column] = time_decay(traces, row, now, span) * np.sqrt(dot(vector, vector) / size)
        if span == EVER:  # this sum never decays, so its mean is taken
            outputs[column] /= traces.click_counts[row] + 1


@inlined
def _read_traits(traces: Traces, row: int, now: float, outputs: np.ndarray) -> None:
    """Write for each of four spans the sum of the clicked articles' traits."""
    for index, span in enumerate((LAST_SLATE, FEW_SLATES, THIS_VISIT, LAST_DAYS)):
        decay = time_decay(traces, row, now, span)
        sums = traces.sums[row, span, FIRST_TRAIT:]
        span_outputs = outputs[index * TRAIT_COUNT :]
        for column in range(TRAIT_COUNT):
            span_outputs[column] = decay * sums[column]


@inlined
def _recent_clicks(articles: ArticleFacts, traces: Traces, row: int, now: float, outputs: np.ndarray) -> None:
    """Write the clicks in each of ``RECENT_WINDOWS``, and then the most clicks on one topic in each.

    The windows are the latest 1, 2, ... slates of the present visit. So a click after which the reader has had n more
    slates lies in the window with index n, and in all longer ones.
    """
    for column in range(2 * _WINDOW_COUNT):
        outputs[column] = 0
    for clicks_back in range(_count_recent_clicks(traces, row, now)):
        topic = _topic_of_click(articles, traces, row, clicks_back)
        topic_clicks = 0
        for later_click in range(clicks_back + 1):
            topic_clicks += _topic_of_click(articles, traces, row, later_click) == topic
        for window in range(_slates_since_click(traces, row, clicks_back), _WINDOW_COUNT):
            outputs[window] = clicks_back + 1
            outputs[_WINDOW_COUNT + window] = max(outputs[_WINDOW_COUNT + window], topic_clicks)


@inlined
def _count_recent_clicks(traces: Traces, row: int, now: float) -> int:
    """Return how many of the remembered clicks fall within the longest of ``RECENT_WINDOWS``."""
    visit_slates = time_decay(traces, row, now, THIS_VISIT) * traces.sums[row, THIS_VISIT, SLATES]
    last_slate_before = traces.sums[row, EVER, SLATES] - min(visit_slates, _WINDOW_COUNT)
    remembered = min(traces.click_counts[row], REMEMBERED_CLICKS)
    count = 0
    while count < remembered and traces.click_slates[row, click_slot(traces, row, count)] > last_slate_before:
        count += 1
    return count


@inlined
def _topic_of_click(articles: ArticleFacts, traces: Traces, row: int, clicks_back: int) -> int:
    """Return the topic of one of the reader's remembered clicks. ``clicks_back`` is 0 for their last click."""
    return articles.topics[traces.clicked_articles[row, click_slot(traces, row, clicks_back)]]


@inlined
def _slates_since_click(traces: Traces, row: int, clicks_back: int) -> int:
    """Return how many slates the reader has had after the one with this click. ``clicks_back`` is 0 for the last."""
    return (
        int(traces.sums[row, EVER, SLATES]) - traces.click_slates[row, click_slot(traces, row, clicks_back)]
    )


@subroutine
def candidate_inputs(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    now: float,
    slate: np.ndarray,
    groups: int,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write the groups that relate the articles of ``slate`` to the reader to ``inputs`` [slate, CANDIDATE_INPUTS]."""
    for position in range(len(slate)):
        scratch.topics[position] = articles.topics[uint32(slate[position])]
    if groups & ALREADY_READ.bit:
        _already_read(traces, row, slate, inputs)
    if groups & TOPIC_FATIGUE.bit:
        _topic_fatigue(articles, traces, row, now, slate, inputs, scratch)
    if groups & TOPIC_CLICKS.bit:
        _topic_clicks(articles, traces, row, now, slate, inputs)
    if groups & SIMILARITY_TO_READING.bit:
        _similarity_to_reading(articles, traces, row, now, slate, inputs, scratch)
    if groups & SIMILARITY_TO_CLICKS.bit:
        _similarity_to_clicks(articles, traces, row, slate, inputs, scratch)
    if groups & RECENT_TOPIC_CLICKS.bit:
        _recent_topic_clicks(articles, traces, row, now, slate, inputs, scratch)
    if groups & ARTICLE_TRAITS.bit:
        for position in range(len(slate)):
            for column in range(TRAIT_COUNT):
                inputs[position, ARTICLE_TRAITS.start + column] = articles.traits[
                    uint32(slate[position]), column
                ]


@inlined
def _already_read(traces: Traces, row: int, slate: np.ndarray, inputs: np.ndarray) -> None:
    """Write whether each article is among the remembered clicks."""
    clicked = traces.clicked_articles[row]
    for position in range(len(slate)):
        matches = int32(0)  # counting in 32 bits, with no early exit, lets the loop vectorise
        for slot in range(REMEMBERED_CLICKS):
            matches = int32(matches + int32(clicked[slot] == slate[position]))
        inputs[position, ALREADY_READ.start] = matches > 0


@inlined
def _topic_fatigue(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    now: float,
    slate: np.ndarray,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write the log of one plus the latest clicks on each article's topic, where older clicks count for less."""
    fatigue = scratch.totals
    for position in range(len(slate)):
        fatigue[position] = 1
    for clicks_back in range(min(traces.click_counts[row], LATEST_CLICKS)):
        click_time = traces.click_times[row, click_slot(traces, row, clicks_back)]
        # A click's weight falls by a factor of e in every ``FATIGUE_SECONDS``.
        weight = exp(min(click_time - now, 0) / FATIGUE_SECONDS)
        topic = float32(_topic_of_click(articles, traces, row, clicks_back))
        for position in range(len(slate)):
            fatigue[position] += weight * float32(scratch.topics[position] == topic)
    for position in range(len(slate)):
        inputs[position, TOPIC_FATIGUE.start] = log(fatigue[position])


@inlined
def _topic_clicks(
    articles: ArticleFacts, traces: Traces, row: int, now: float, slate: np.ndarray, inputs: np.ndarray
) -> None:
    """Write the clicks on each article's topic in four spans, and the log of that topic's share of all clicks."""
    sums = traces.sums[row]
    first_topic = FIRST_VECTOR_ENTRY + traces.vector_size
    visit_decay = time_decay(traces, row, now, THIS_VISIT)
    days_decay = time_decay(traces, row, now, LAST_DAYS)
    all_clicks = float32(traces.click_counts[row] + _PRIOR_CLICKS)
    for position in range(len(slate)):
        column = uint32(first_topic + uint32(articles.topics[uint32(slate[position])]) % MAX_TOPICS)
        for span in range(FEW_SLATES, EVER):
            decay = days_decay if span == LAST_DAYS else visit_decay
            inputs[position, TOPIC_CLICKS.start + span - FEW_SLATES] = decay * sums[span, column]
        inputs[position, TOPIC_CLICKS.stop - 1] = log(
            (sums[EVER, column] + float32(_PRIOR_TOPIC_CLICKS)) / all_clicks
        )


@inlined
def _similarity_to_reading(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    now: float,
    slate: np.ndarray,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write three similarities of each article to the articles that the reader has clicked.

    They are the sum of its cosines with the clicks of the last few slates, its mean cosine with the clicks of the last
    days, and its cosine with the sum of the vectors of all clicks. The mean is smoothed with one click of cosine 0.
    """
    sums = traces.sums[row]
    size = articles.vectors.shape[1]
    to_cosine = float32(1 / size)
    days_decay = time_decay(traces, row, now, LAST_DAYS)
    lifetime_sum = sums[EVER, FIRST_VECTOR_ENTRY : FIRST_VECTOR_ENTRY + size]
    scales = (
        float32(time_decay(traces, row, now, FEW_SLATES) * to_cosine),
        float32(days_decay * to_cosine / (1 + days_decay * sums[LAST_DAYS, CLICKS])),
        float32(float32(1) / (np.sqrt(dot(lifetime_sum, lifetime_sum) * float32(size)) + float32(1e-6))),
    )
    for column, span in enumerate((FEW_SLATES, LAST_DAYS, EVER)):
        # ``dots`` reads only as many entries as an article's vector has, and so none of the topics' columns.
        dots(sums[span, FIRST_VECTOR_ENTRY:], articles.vectors, slate, scratch.products)
        for position in range(len(slate)):
            inputs[position, SIMILARITY_TO_READING.start + column] = (
                scales[column] * scratch.products[position]
            )


@inlined
def _similarity_to_clicks(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    slate: np.ndarray,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write each article's cosine with the last click, and its highest positive cosine with one of the latest."""
    to_cosine = float32(1 / articles.vectors.shape[1])
    highest = scratch.totals
    for position in range(len(slate)):
        highest[position] = 0
        inputs[position, SIMILARITY_TO_CLICKS.start] = 0
    for clicks_back in range(min(traces.click_counts[row], LATEST_CLICKS)):
        clicked = traces.clicked_articles[row, click_slot(traces, row, clicks_back)]
        dots(articles.vectors[clicked], articles.vectors, slate, scratch.products)
        for position in range(len(slate)):
            highest[position] = max(highest[position], scratch.products[position])
        if clicks_back == 0:
            for position in range(len(slate)):
                inputs[position, SIMILARITY_TO_CLICKS.start] = to_cosine * scratch.products[position]
    for position in range(len(slate)):
        inputs[position, SIMILARITY_TO_CLICKS.start + 1] = to_cosine * highest[position]


@inlined
def _recent_topic_clicks(
    articles: ArticleFacts,
    traces: Traces,
    row: int,
    now: float,
    slate: np.ndarray,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write the clicks on each article's topic in each of ``RECENT_WINDOWS``: the visit's latest 1, 2, ... slates."""
    for position in range(len(slate)):
        for window in range(_WINDOW_COUNT):
            inputs[position, RECENT_TOPIC_CLICKS.start + window] = 0
    for clicks_back in range(_count_recent_clicks(traces, row, now)):
        topic = _topic_of_click(articles, traces, row, clicks_back)
        shortest_window = _slates_since_click(traces, row, clicks_back)
        for position in range(len(slate)):
            if scratch.topics[position] == topic:
                for window in range(shortest_window, _WINDOW_COUNT):
                    inputs[position, RECENT_TOPIC_CLICKS.start + window] += 1


@subroutine
def list_inputs(
    articles: ArticleFacts,
    slate: np.ndarray,
    listed: np.ndarray,
    rest: RestOfList,
    groups: int,
    inputs: np.ndarray,
    reader: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write the groups that describe the list ``listed``, of which ``slate`` is a part. Both have 0 for a gap.

    They go into ``inputs`` [slate, CANDIDATE_INPUTS] and ``reader`` [READER_INPUTS].
    """
    if groups & SIMILARITY_TO_LIST.bit:
        _similarity_to_list(articles, slate, listed, rest, inputs, scratch)
    if groups & LIST_SHAPE.bit:
        for index in range(len(listed)):
            scratch.topics[index] = articles.topics[listed[index]] if listed[index] else -1
        _list_shape(scratch.topics[: len(listed)], rest, reader)


@inlined
def _similarity_to_list(
    articles: ArticleFacts,
    slate: np.ndarray,
    listed: np.ndarray,
    rest: RestOfList,
    inputs: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Write two inputs for each article of ``slate``, both as log(1 + x).

    The first is its total similarity to the other articles of ``listed``, and the second is how many of those have its
    topic. Two articles have a similarity of 0 up to a cosine of one half, and it rises to 1 for equal vectors.
    """
    to_double_cosine = float32(2 / articles.vectors.shape[1])
    similarities = scratch.totals
    same_topics = scratch.counts
    lanes = whole_registers(len(slate))
    for position in range(len(slate)):
        scratch.articles[position] = slate[position]
        scratch.topics[position] = articles.topics[uint32(slate[position])]
    for position in range(lanes):
        similarities[position] = 1 + rest.length * rest.similarity
        same_topics[position] = 1 + rest.length * rest.same_topic_share
    for other in listed:
        if not other:
            continue
        other_topic = float32(articles.topics[other])
        dots(articles.vectors[other], articles.vectors, slate, scratch.products)
        for position in range(lanes):
            # A factor in place of a branch lets the loop vectorise.
            is_other = float32(scratch.articles[position] != other)
            similarity = max(to_double_cosine * scratch.products[position] - float32(1), float32(0))
            similarities[position] += is_other * similarity
            same_topics[position] += is_other * float32(scratch.topics[position] == other_topic)
    for position in range(lanes):
        similarities[position] = log(similarities[position])
        same_topics[position] = log(same_topics[position])
    for position in range(len(slate)):
        inputs[position, SIMILARITY_TO_LIST.start] = similarities[position]
        inputs[position, SIMILARITY_TO_LIST.start + 1] = same_topics[position]


@inlined
def _list_shape(topics: np.ndarray, rest: RestOfList, reader: np.ndarray) -> None:
    """Write into ``reader`` the logarithms of the list's length and of the size of its largest group of one topic.

    ``topics`` has the topic at each position, or -1 where it is empty. The articles of ``rest`` count too.
    """
    length = rest.length
    largest_group = float32(0)
    for topic in topics:
        if topic >= 0:
            group_size = float32(0)
            for index in range(len(topics)):
                group_size += float32(topics[index] == topic)
            length += 1
            largest_group = max(largest_group, group_size)
    reader[LIST_SHAPE.start] = log(max(length, 1))
    reader[LIST_SHAPE.start + 1] = log(max(largest_group, 1) + rest.length * rest.same_topic_share)


@inlined
def showing_inputs(times_shown: int, seconds_since_shown: float, inputs: np.ndarray) -> None:
    """Write how often and how long ago the reader was shown an article into its ``inputs`` [CANDIDATE_INPUTS]."""
    inputs[SHOWINGS.start] = log(1 + times_shown) if times_shown else 0
    inputs[SHOWINGS.start + 1] = log(1 + max(seconds_since_shown, 0) / 60) if times_shown else 0
