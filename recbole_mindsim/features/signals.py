"""What is known of a logged candidate strictly before its impression, beside its text.

A model names the signals that it reads: ``context=true`` ``CONTEXT`` and ``INPUTS``, and ``popularity=true`` two.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.features.inputs import (
    APPEAL,
    HOUR_SINE,
    INPUTS,
    OF_READER,
    ON_OFFER,
    PLACE,
    READ,
    SHOWINGS,
    Inputs,
    place_input,
)
from recbole_mindsim.features.memory import Memory, news_facts, own_copy
from recbole_mindsim.features.traces import LoggedPast, NewsFacts, recall, recall_showings
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS, Traffic, stacked

_SHOWN = {f"shown to this reader at least {count} times": count for count in range(1, 5)}
CONTEXT = (
    *SHARED_SIGNALS,
    *_SHOWN,
    "read by this reader",
    "likeness to its list",
    "clicks on its topic lately",
)
POPULARITY = ("clicks over expected clicks, last day", "showings, last day")


def signals_of(inputs: Inputs, names: Sequence[str]) -> np.ndarray:
    """[lists, news, names]. A news that the reader has read was not ignored, so its showings are not in ``_SHOWN``."""
    ignored = np.expm1(inputs.candidates[..., SHOWINGS]).round() * (1 - inputs.candidates[..., READ])
    steps = np.stack([ignored >= count for count in _SHOWN.values()], axis=2)
    readers = np.broadcast_to(inputs.reader[:, None], (*ignored.shape, len(OF_READER)))
    columns = [(*INPUTS, *_SHOWN).index(name) for name in names]
    return np.concatenate([inputs.candidates, readers, steps], axis=2).take(columns, axis=2)


def pair_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[lists, first, second], of two lists of news vectors each: 1 for copies, and 0 up to a cosine of a half."""
    return np.asarray(np.maximum(2 * (first @ second.mT) / first.shape[-1] - 1, 0))


class Signals:
    """``rows`` are impressions of the log, and ``news`` [rows, news] is among their candidates."""

    def __init__(
        self,
        log: Log,
        horizons: np.ndarray,
        traffic: Traffic,
        news_vectors: np.ndarray,
        history_length: int,
        reading: np.ndarray | None = None,
    ) -> None:
        """``reading`` [impressions, 3] is the last three of ``COUNTS``, which only a simulator knows."""
        self._log, self._horizons, self.traffic, self._vectors = log, horizons, traffic, news_vectors
        self._history_length, self._reading = history_length, reading

    def with_reading(self, reading: np.ndarray) -> "Signals":
        return Signals(self._log, self._horizons, self.traffic, self._vectors, self._history_length, reading)

    def of_lists(self, rows: np.ndarray, news: np.ndarray, names: Sequence[str] = CONTEXT) -> np.ndarray:
        """[rows, news, names], for a ranker, which does not know the place."""
        if set(names) <= set(STORED_SIGNALS):
            found = stacked(self.traffic.signals(names, news, self._log.time[rows]), names)
        else:
            found = signals_of(self.inputs(rows, news, 0.0), names)
        return found * (news > 0)[..., None]

    def inputs(
        self,
        rows: np.ndarray,
        news: np.ndarray,
        places: np.ndarray | float = np.nan,
        simulated: tuple[Memory, np.ndarray] | None = None,
    ) -> Inputs:
        """All but the score. ``simulated`` is a memory and its rows, to stand for what the logged readers did."""
        log, times = self._log, own_copy(self._log.time[rows], np.float64)
        memory, own = simulated or (self.memory(rows), np.arange(len(rows)))
        found = memory.inputs(own, times, news, listed := log.candidates.padded(rows))
        candidates, is_read = found.candidates, found.candidates[..., READ].copy()
        lists = own_copy(news, np.int32), np.empty((log.news_count, 3))
        recall_showings(
            self._past, own_copy(log.reader[rows], np.int64), self._bounds[rows], times, *lists, candidates
        )
        if simulated:
            candidates[..., READ] = is_read
        if log.clicks_only:  # its unclicked news was never shown
            candidates[..., SHOWINGS:READ] = 0
        candidates[..., PLACE] = place_input(places)
        appeal = self.traffic.appeal_signals(listed, times, STORED_SIGNALS)
        found.reader[:, ON_OFFER:HOUR_SINE] = appeal.mean(axis=1, where=listed[..., None] > 0)
        is_whole = np.array_equal(news, listed)
        candidates[..., APPEAL:SHOWINGS] = (
            appeal if is_whole else self.traffic.appeal_signals(news, times, STORED_SIGNALS)
        )
        return found

    def after(self, rows: np.ndarray) -> np.ndarray:
        """[rows, OF_READER]: once each reader has taken that impression in, and before they stay or leave."""
        log, found = self._log, np.zeros((len(rows), len(OF_READER)), np.float32)
        for group in length_groups(log.candidates.lengths[rows], 2048):
            own, everyone = rows[group], np.arange(len(group))
            memory, listed = self.memory(own), log.candidates.padded(own)
            memory.take_in(
                everyone,
                log.time[own],
                log.clicks.padded(own),
                0 if self._reading is None else self._reading[own],
            )
            found[group] = memory.inputs(everyone, log.time[own], listed[:, :0], listed).reader
        return found

    def memory(self, rows: np.ndarray) -> Memory:
        """Of the reader of each of ``rows``, just before it."""
        memory = Memory(self.news, len(rows))
        recall(
            self.news,
            self._past,
            own_copy(self._log.reader[rows], np.int64),
            self._bounds[rows],
            memory.traces,
        )
        return memory

    @cached_property
    def news(self) -> NewsFacts:
        return news_facts(self._vectors, self._log.categories)

    @cached_property
    def _past(self) -> LoggedPast:
        log = self._log
        order = np.lexsort((log.time, log.reader))
        reading = (
            np.zeros((len(log), 3)) if self._reading is None else own_copy(self._reading[order], np.float64)
        )
        shown, clicks, histories = (
            (np.require(own.values, np.int32, ["C", "W"]), own_copy(own.offsets, np.int64))
            for own in (log.candidates, log.clicks, log.histories)
        )
        times = own_copy(log.time[order], np.float64)
        return LoggedPast(
            times, log.labelled[order], reading, order, *shown, *clicks, *histories, self._history_length
        )

    @cached_property
    def _bounds(self) -> np.ndarray:
        """[impressions, 3], in ``_past``: where the reader's begin, where the known labels end, and where now is."""
        log, times = self._log, np.unique(self._log.time)
        readers = log.reader.astype(np.int64) * (len(times) + 1)
        keys = [readers, *(readers + np.searchsorted(times, own) for own in (self._horizons, log.time))]
        return np.searchsorted(np.sort(keys[2]), np.stack(keys, axis=1))
