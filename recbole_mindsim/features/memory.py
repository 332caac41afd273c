"""The traces of a batch of readers, for callers outside the compiled step."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.inputs import (
    DIRECTIONS,
    OF_CANDIDATE,
    OF_READER,
    REMEMBERED,
    SPANS,
    TRAITS,
    Inputs,
)
from recbole_mindsim.features.traces import (
    FIRST_DIRECTION,
    MOST_TOPICS,
    NewsFacts,
    Traces,
    begin_all,
    fill_inputs,
    take_all_in,
)


def news_facts(vectors: np.ndarray, categories: Sequence[str]) -> NewsFacts:
    """A category's code comes from its name alone, so it is the same in every log."""
    names, topics = np.unique(categories, return_inverse=True)
    bits = np.unpackbits(
        np.array([[hashlib.sha256(name.encode()).digest()[0]] for name in names], np.uint8), axis=1
    )
    traits = np.zeros((len(vectors), len(TRAITS)), np.float32)
    traits[:, : min(DIRECTIONS, vectors.shape[1])], traits[:, DIRECTIONS:] = (
        vectors[:, :DIRECTIONS],
        (2.0 * bits - 1)[topics],
    )
    return NewsFacts(own_copy(vectors, np.float32), topics.astype(np.int32), traits)


def blank_traces(news: NewsFacts, count: int) -> Traces:
    width = FIRST_DIRECTION + news.vectors.shape[1] + min(news.topics.max() + 1, MOST_TOPICS)
    return Traces(
        sums=aligned((count, len(SPANS), width + -width % 16)),
        times=np.zeros(count),
        reads=np.zeros(count, np.int64),
        read=np.zeros((count, REMEMBERED), np.int32),
        read_times=np.zeros((count, REMEMBERED)),
        read_slates=np.zeros((count, REMEMBERED), np.int32),
    )


def aligned(shape: tuple[int, ...], kind: type = np.float32) -> np.ndarray:
    """Zeros that begin on a line of the processor's cache, so that no vector load takes two."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(kind).reshape(shape)


def list_room(longest: int) -> np.ndarray:
    """In which the inputs of a list are worked out."""
    return aligned((4, longest + -longest % 16))


def own_copy(values: Any, kind: type) -> np.ndarray:
    """Code is compiled once for each kind of array, so each is made contiguous and writeable."""
    copy = aligned(np.shape(values), kind)
    copy[...] = values
    return copy


class Memory:
    """``rows`` picks some of the readers, ``times`` has an entry for each, and 0 pads a list of news."""

    def __init__(self, news: NewsFacts, count: int) -> None:
        self.news, self.traces = news, blank_traces(news, count)

    def start(self, rows: np.ndarray, histories: Ragged) -> None:
        lists = own_copy(histories.values, np.int32), own_copy(histories.offsets, np.int64)
        begin_all(self.news, self.traces, own_copy(rows, np.int64), *lists)

    def take_in(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        clicks: np.ndarray,
        reading: np.ndarray | float = 0.0,
        counts: ArrayLike = True,
    ) -> None:
        """``reading`` [rows, 3] is the last three of ``COUNTS``. A slate that does not count only lets time pass."""
        slates = own_copy(rows, np.int64), own_copy(times, np.float64), own_copy(clicks, np.int32)
        take_all_in(
            self.news,
            self.traces,
            *slates,
            np.full((len(rows), 3), reading, float),
            np.full(len(rows), counts),
        )

    def inputs(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        news: np.ndarray,
        listed: np.ndarray,
        rest: tuple[float, float, float] = (0.0, 0.0, 0.0),
    ) -> Inputs:
        """For ``news`` among the lists ``listed``. All before ``READ`` stays 0. See ``list_inputs`` for ``rest``."""
        found = Inputs(
            np.zeros((*news.shape, len(OF_CANDIDATE)), np.float32),
            np.zeros((len(rows), len(OF_READER)), np.float32),
        )
        lists = own_copy(times, np.float64), own_copy(news, np.int32), own_copy(listed, np.int32)
        fill_inputs(
            self.news,
            self.traces,
            own_copy(rows, np.int64),
            *lists,
            rest,
            found.candidates,
            found.reader,
            list_room(max(news.shape[1], listed.shape[1])),
        )
        return found
