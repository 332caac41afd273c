"""A reader's traces, and the inputs that come from them. Logs and the step go through this same compiled code."""

from typing import NamedTuple

import numpy as np
from numba import float32, uint32

from recbole_mindsim.core.jit import compiled, helper, subroutine
from recbole_mindsim.core.maths import dot, dots, exp, log
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import (
    COUNTS,
    DAYS,
    DAYS_SECONDS,
    EVER,
    FATIGUE,
    FATIGUE_SECONDS,
    FEW,
    HOUR_SINE,
    KEPT,
    LARGEST_GROUP,
    LAST,
    LATEST_CLICKS,
    LIKENESS,
    LIST_LENGTH,
    READ,
    RECENT,
    REMEMBERED,
    SAME_TOPIC,
    SEVERAL,
    SHOWINGS,
    SHOWN_AGO,
    TRAITS,
    VISIT,
)

_COUNTS, _TRAITS, _RECENT = len(COUNTS), len(TRAITS), len(RECENT)
FIRST_TRAIT = 12
"""So that the vector begins on a line of the processor's cache."""
FIRST_DIRECTION = FIRST_TRAIT + _TRAITS
MOST_TOPICS = 64
"""Beyond so many, categories share their traces."""


class NewsFacts(NamedTuple):
    """By news number."""

    vectors: np.ndarray
    topics: np.ndarray
    traits: np.ndarray


class Traces(NamedTuple):
    """Every array has a row for each reader."""

    sums: np.ndarray  # [spans, the counts, the traits, the vector, the topics]
    times: np.ndarray  # of their last slate
    reads: np.ndarray  # how many news, the history's included
    read: np.ndarray  # the latest of them, as a ring: number n stands at n modulo its size
    read_times: np.ndarray
    read_slates: np.ndarray  # the number of each one's slate, from 1


class LoggedPast(NamedTuple):
    """A log's impressions by reader and then by time. Each list of lists is its values and its offsets."""

    times: np.ndarray
    is_labelled: np.ndarray
    reading: np.ndarray  # [impressions, the last three of COUNTS]
    rows: np.ndarray  # where each stands among the lists below
    shown: np.ndarray
    shown_ends: np.ndarray
    clicks: np.ndarray
    click_ends: np.ndarray
    histories: np.ndarray
    history_ends: np.ndarray
    history_length: int  # how many of a history's latest clicks leave a trace


@subroutine
def begin(news: NewsFacts, traces: Traces, row: int, history: np.ndarray) -> None:
    traces.sums[row, :, :], traces.read[row, :], traces.times[row], traces.reads[row] = 0, 0, -np.inf, 0
    for each in history:
        _read(news, traces, row, each, -np.inf, EVER)


@subroutine
def take_in(
    news: NewsFacts,
    traces: Traces,
    row: int,
    now: float,
    clicks: np.ndarray,
    reading: tuple[float, float, float],
    counts: bool,
) -> None:
    """A slate with these ``clicks``, padded with 0 anywhere. If it does not count, only its time passes."""
    count = 0
    for each in clicks:
        count += each > 0
    for span in range(EVER + 1):
        sums, kept = (
            traces.sums[row, span],
            _left(traces, row, now, span) * float32(KEPT[span] if counts else 1),
        )
        for column in range(len(sums) if kept != 1 else 0):
            sums[column] = sums[column] * kept if abs(sums[column]) > float32(1e-12) else 0
        if counts:
            for column, value in enumerate((1.0, 1.0 * count, 1.0 * (count == 0), *reading)):
                sums[column] += value
    traces.times[row] = now
    for each in clicks:
        if each:
            _read(news, traces, row, each, now, LAST)


@helper
def _read(news: NewsFacts, traces: Traces, row: int, clicked: int, now: float, first_span: int) -> None:
    vector, traits, ring = news.vectors[clicked], news.traits[clicked], traces.reads[row] % REMEMBERED
    for span in range(first_span, EVER + 1):
        sums = traces.sums[row, span]
        for column in range(_TRAITS):
            sums[FIRST_TRAIT + column] += traits[column]
        for column in range(len(vector)):
            sums[FIRST_DIRECTION + column] += vector[column]
        sums[FIRST_DIRECTION + len(vector) + news.topics[clicked] % MOST_TOPICS] += 1
    traces.read[row, ring], traces.read_times[row, ring] = clicked, now
    traces.read_slates[row, ring] = traces.sums[row, EVER, 0]
    traces.reads[row] += 1


@helper
def _left(traces: Traces, row: int, now: float, span: int) -> float:
    """The share of a span's traces that the time since the last slate has left."""
    away = max(now - traces.times[row], 0)
    return float32(1 if span == EVER else exp(-away / DAYS_SECONDS) if span == DAYS else away < VISIT_GAP)


@subroutine
def reader_inputs(news: NewsFacts, traces: Traces, row: int, now: float, inputs: np.ndarray) -> None:
    """All of ``OF_READER`` from ``HOUR_SINE`` on."""
    sums, size, angle = traces.sums[row], news.vectors.shape[1], float32(now % DAY * (2 * np.pi / DAY))
    inputs[HOUR_SINE], inputs[HOUR_SINE + 1] = np.sin(angle), np.cos(angle)
    inputs[HOUR_SINE + 2] = log(1 + min(max(now - traces.times[row], 0) / HOUR, 500))
    inputs[HOUR_SINE + 3], inputs[HOUR_SINE + 4] = log(1 + traces.reads[row]), log(1 + sums[EVER, 0])
    inputs[HOUR_SINE + 5], at = log((sums[EVER, 1] + 3) / (sums[EVER, 0] + 3)), HOUR_SINE + 6
    for span in range(EVER):
        left = _left(traces, row, now, span)
        for column in range(_COUNTS):
            inputs[at + column] = left * sums[span, column]
        at += _COUNTS
    for span in range(FEW, EVER):
        most = float32(0)
        for count in sums[span, FIRST_DIRECTION + size :]:
            most = max(most, count)
        inputs[at], at = _left(traces, row, now, span) * most, at + 1
    for span in (FEW, SEVERAL, EVER):
        vector = sums[span, FIRST_DIRECTION : FIRST_DIRECTION + size]
        inputs[at], at = _left(traces, row, now, span) * np.sqrt(dot(vector, vector) / size), at + 1
    inputs[at - 1] /= traces.reads[row] + 1  # that of all time is a mean
    for span in (LAST, FEW, VISIT, DAYS):
        left = _left(traces, row, now, span)
        for column in range(_TRAITS):
            inputs[at + column] = left * sums[span, FIRST_TRAIT + column]
        at += _TRAITS
    inputs[at:] = 0
    for back in range(_recent_clicks(traces, row, now)):
        (topic, ago), same = _click(news, traces, row, back), 0
        for later in range(back + 1):
            same += _click(news, traces, row, later)[0] == topic
        for window in range(at + ago, at + _RECENT):
            inputs[window], inputs[window + _RECENT] = back + 1, max(inputs[window + _RECENT], same)


@helper
def _recent_clicks(traces: Traces, row: int, now: float) -> int:
    """How many of those that are remembered fell within the longest of ``RECENT``."""
    sums, reads, count = traces.sums[row], traces.reads[row], 0
    first = sums[EVER, 0] - min(_left(traces, row, now, VISIT) * sums[VISIT, 0], _RECENT)
    while (
        count < min(reads, REMEMBERED) and traces.read_slates[row, (reads - 1 - count) % REMEMBERED] > first
    ):
        count += 1
    return count


@helper
def _click(news: NewsFacts, traces: Traces, row: int, back: int) -> tuple[int, int]:
    """Of the click so far ``back`` from the last: its topic, and how many slates have come since."""
    ring = (traces.reads[row] - 1 - back) % REMEMBERED
    return news.topics[traces.read[row, ring]], int(traces.sums[row, EVER, 0]) - traces.read_slates[row, ring]


@subroutine
def candidate_inputs(
    news: NewsFacts,
    traces: Traces,
    row: int,
    now: float,
    slate: np.ndarray,
    inputs: np.ndarray,
    room: np.ndarray,
) -> None:
    """For each news of ``slate``: whether it was read, and all of ``OF_CANDIDATE`` from ``FATIGUE`` on."""
    sums, read, reads, size = traces.sums[row], traces.read[row], traces.reads[row], news.vectors.shape[1]
    of_visit, of_days, share = (
        _left(traces, row, now, VISIT),
        _left(traces, row, now, DAYS),
        float32(1 / size),
    )
    products, nearest, fatigue, topics = room[0], room[1], room[2], room[3]
    for place in range(len(slate)):
        each, features, times_read = uint32(slate[place]), inputs[place], np.int32(0)
        topic = FIRST_DIRECTION + size + uint32(news.topics[each]) % MOST_TOPICS
        for other in range(REMEMBERED):
            times_read = np.int32(times_read + np.int32(read[other] == slate[place]))
        features[READ], features[FATIGUE + 9] = times_read > 0, 0
        for span in range(FEW, EVER):
            features[FATIGUE + span] = (of_days if span == DAYS else of_visit) * sums[span, topic]
        features[FATIGUE + 5] = log((sums[EVER, topic] + float32(0.2)) / float32(reads + 4))
        for column in range(_RECENT):
            features[FATIGUE + 11 + column] = 0
        for column in range(_TRAITS):
            features[FATIGUE + 11 + _RECENT + column] = news.traits[each, column]
        nearest[place], fatigue[place], topics[place] = 0, 1, news.topics[each]
    ever = sums[EVER, FIRST_DIRECTION : FIRST_DIRECTION + size]
    to_cosine = float32(1) / (np.sqrt(dot(ever, ever) * float32(size)) + float32(1e-6))
    scales = (
        float32(of_visit * share),
        float32(of_days * share / (1 + of_days * sums[DAYS, 1])),
        float32(to_cosine),
    )
    for column, span in enumerate((FEW, DAYS, EVER)):
        dots(sums[span, FIRST_DIRECTION:], news.vectors, slate, products)
        for place in range(len(slate)):
            inputs[place, FATIGUE + 6 + column] = scales[column] * products[place]
    for back in range(_recent_clicks(traces, row, now)):
        topic, ago = _click(news, traces, row, back)
        for place in range(len(slate)):
            for window in range(ago if topics[place] == topic else _RECENT, _RECENT):
                inputs[place, FATIGUE + 11 + window] += 1
    for back in range(min(reads, LATEST_CLICKS)):
        ring = (reads - 1 - back) % REMEMBERED
        left = exp(min(traces.read_times[row, ring] - now, 0) / FATIGUE_SECONDS)
        its_topic = float32(news.topics[read[ring]])
        dots(news.vectors[read[ring]], news.vectors, slate, products)
        for place in range(len(slate)):
            fatigue[place] += left * float32(topics[place] == its_topic)
            nearest[place] = max(nearest[place], products[place])
        for place in range(0 if back else len(slate)):
            inputs[place, FATIGUE + 9] = share * products[place]
    for place in range(len(slate)):
        inputs[place, FATIGUE], inputs[place, FATIGUE + 10] = log(fatigue[place]), share * nearest[place]


@subroutine
def list_inputs(
    news: NewsFacts,
    slate: np.ndarray,
    listed: np.ndarray,
    rest: tuple[float, float, float],
    inputs: np.ndarray,
    reader: np.ndarray,
    room: np.ndarray,
) -> None:
    """For ``slate``, a part of the list ``listed``.

    That may stand for a longer one. ``rest`` is how many news it lacks, and their usual likeness and share of a topic.
    """
    scale, length, largest = float32(2 / news.vectors.shape[1]), rest[0], float32(0)
    products, topics = room[0], room[1]
    for index in range(len(listed)):
        topics[index] = news.topics[listed[index]] if listed[index] else -1
    for place in range(len(slate)):
        each, topic, likeness, same = slate[place], float32(news.topics[slate[place]]), float32(0), float32(0)
        dots(news.vectors[each], news.vectors, listed, products)
        for index in range(len(listed)):
            is_other = float32(listed[index] != each)
            likeness += is_other * max(scale * products[index] - float32(1), float32(0))
            same += is_other * float32(topics[index] == topic)
        inputs[place, LIKENESS] = log(1 + likeness + rest[0] * rest[1])
        inputs[place, SAME_TOPIC] = log(1 + same + rest[0] * rest[2])
    for topic in topics[: len(listed)]:
        same = float32(0)
        for index in range(len(listed)):
            same += float32(topics[index] == topic)
        length, largest = length + (topic >= 0), max(largest, same * float32(topic >= 0))
    reader[LIST_LENGTH], reader[LARGEST_GROUP] = log(max(length, 1)), log(max(largest, 1) + rest[0] * rest[2])


@helper
def showing_inputs(count: int, seconds_ago: float, inputs: np.ndarray) -> None:
    inputs[SHOWINGS], inputs[SHOWN_AGO] = log(1 + count), log(1 + max(seconds_ago, 0) / 60) if count else 0


@compiled
def begin_all(
    news: NewsFacts, traces: Traces, rows: np.ndarray, histories: np.ndarray, ends: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        begin(news, traces, row, histories[ends[index] : ends[index + 1]])


@compiled
def take_all_in(
    news: NewsFacts,
    traces: Traces,
    rows: np.ndarray,
    times: np.ndarray,
    clicks: np.ndarray,
    reading: np.ndarray,
    counts: np.ndarray,
) -> None:
    for index, row in enumerate(rows):
        own = reading[index]
        take_in(news, traces, row, times[index], clicks[index], (own[0], own[1], own[2]), counts[index])


@compiled
def fill_inputs(
    news: NewsFacts,
    traces: Traces,
    rows: np.ndarray,
    times: np.ndarray,
    slates: np.ndarray,
    listed: np.ndarray,
    rest: tuple[float, float, float],
    inputs: np.ndarray,
    reader: np.ndarray,
    room: np.ndarray,
) -> None:
    for index, row in enumerate(rows):
        slate = slates[index, : _filled(slates[index])]
        reader_inputs(news, traces, row, times[index], reader[index])
        candidate_inputs(news, traces, row, times[index], slate, inputs[index], room)
        list_inputs(
            news, slate, listed[index, : _filled(listed[index])], rest, inputs[index], reader[index], room
        )


@helper
def _filled(news: np.ndarray) -> int:
    """The length without the padding at the end."""
    length = len(news)
    while length and not news[length - 1]:
        length -= 1
    return length


@compiled
def recall(
    news: NewsFacts, past: LoggedPast, readers: np.ndarray, bounds: np.ndarray, traces: Traces
) -> None:
    """The traces of ``readers`` after the impressions from ``bounds[:, 0]`` up to ``bounds[:, 1]``."""
    for row, reader in enumerate(readers):
        history = past.histories[past.history_ends[reader] : past.history_ends[reader + 1]]
        begin(news, traces, row, history[-past.history_length :])
        for at in range(bounds[row, 0], bounds[row, 1]):
            own, clicks = (
                past.reading[at],
                past.clicks[past.click_ends[past.rows[at]] : past.click_ends[past.rows[at] + 1]],
            )
            take_in(news, traces, row, past.times[at], clicks, (own[0], own[1], own[2]), past.is_labelled[at])


@compiled
def recall_showings(
    past: LoggedPast,
    readers: np.ndarray,
    bounds: np.ndarray,
    times: np.ndarray,
    slates: np.ndarray,
    marks: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Showings count up to ``bounds[:, 2]``, since they need no label. ``marks`` is room, [news, 3]."""
    for row, reader in enumerate(readers):
        for each in slates[row]:
            marks[each, :] = 0
        for each in past.histories[past.history_ends[reader] : past.history_ends[reader + 1]]:
            marks[each, 2] = 1
        for at in range(bounds[row, 0], bounds[row, 2]):
            for each in past.shown[past.shown_ends[past.rows[at]] : past.shown_ends[past.rows[at] + 1]]:
                marks[each, 0], marks[each, 1] = marks[each, 0] + 1, past.times[at]
            for each in past.clicks[past.click_ends[past.rows[at]] : past.click_ends[past.rows[at] + 1]]:
                marks[each, 2] += at < bounds[row, 1]
        for place, each in enumerate(slates[row]):
            showing_inputs(int(marks[each, 0]), times[row] - marks[each, 1], inputs[row, place])
            inputs[row, place, READ] = marks[each, 2] > 0
