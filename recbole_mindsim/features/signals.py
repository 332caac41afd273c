"""Computes signals: what is known of a logged candidate strictly before its impression, apart from its text.

A model names the signals that it reads. With ``context=true`` they come from ``CONTEXT`` and from ``INPUTS`` in
``features/inputs.py``. With ``popularity=true`` they are the two in ``POPULARITY``.

``INPUTS`` names all inputs of the response networks: ``CANDIDATE_INPUTS`` about one article, then ``READER_INPUTS``
about the reader and the list. These groups of their columns are filled here:

- ``SHOWINGS``: how often and how long ago the reader was shown the article.
- ``ALREADY_READ``: whether they have clicked it.
- ``POSITION``: a curve of its position in the list.
- ``TRAFFIC``: its traffic signals, which ``STORED_SIGNALS`` names. ``SHARED_SIGNALS`` are the first of those.
- ``MEAN_TRAFFIC``: their mean over the impression's candidates.

A ``Memory`` holds the traces of a batch of readers.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.data.attributes import MAX_CODES, Coders
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.features.inputs import (
    ALREADY_READ,
    INPUTS,
    MEAN_TRAFFIC,
    POSITION,
    READER_INPUTS,
    SHOWINGS,
    TRAFFIC,
    Inputs,
    position_input,
)
from recbole_mindsim.features.logged_past import ARTICLE_NOTES, LoggedPast, recall, recall_showings
from recbole_mindsim.features.memory import Memory, article_facts
from recbole_mindsim.features.traces import ArticleFacts
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS, Traffic, stack_signals

_SHOWING_THRESHOLDS = {f"shown to this reader at least {count} times": count for count in range(1, 5)}
"""These signals are 1 if the reader has ignored the article at least that often, and else 0."""
CONTEXT = (
    *SHARED_SIGNALS,
    *_SHOWING_THRESHOLDS,
    "read by this reader",
    "likeness to its list",
    "clicks on its topic lately",
)
POPULARITY = ("clicks over expected clicks, last day", "showings, last day")
USER_CODES = tuple(f"user attribute {number}" for number in range(MAX_CODES))
ITEM_CODES = tuple(f"item attribute {number}" for number in range(MAX_CODES))
"""With ``context``, a run that has attributes also reads their codes. Those that it does not need are 0."""

# The parts of log(reading time) are what the text predicts, what other readers add, and this reader's deviation.
_READING_COLUMNS = 3
"""A ``reading`` array has a column for each part of the reading time: the last three of ``TRACE_COUNTS``."""
_GROUP_IMPRESSIONS = 2048
"""Readers' traces are rebuilt for this many impressions at a time, which bounds the memory."""


class AttributeCodes(NamedTuple):
    """The codes of the attributes of some lists' users, and of articles. ``data/attributes.py`` explains codes."""

    users: np.ndarray  # [lists, codes]
    articles: np.ndarray  # [lists, articles, codes] or, for a whole log, [articles, codes]

    def of_lists(self, rows: np.ndarray, articles: np.ndarray) -> "AttributeCodes":
        """Return, of a whole log's codes, those of the lists ``rows`` with these ``articles`` [rows, articles]."""
        return AttributeCodes(self.users[rows], self.articles[articles])

    def signals(self) -> np.ndarray:
        """Return the signals ``USER_CODES`` and then ``ITEM_CODES``, as [lists, articles, signals]."""
        signals = np.zeros((*self.articles.shape[:2], 2 * MAX_CODES), np.float32)
        signals[..., : self.users.shape[1]] = self.users[:, None]
        signals[..., MAX_CODES : MAX_CODES + self.articles.shape[2]] = self.articles
        return signals


def signals_of(inputs: Inputs, codes: AttributeCodes, names: Sequence[str]) -> np.ndarray:
    """Return [lists, articles, names]: the named ``inputs`` and ``codes``, and the thresholds that follow from them."""
    # The input holds log(1 + showings).
    showings = np.expm1(inputs.candidates[..., SHOWINGS.start]).round()
    # An article that the reader has read does not count as ignored, however often it was shown.
    times_ignored = showings * (1 - inputs.candidates[..., ALREADY_READ.start])
    thresholds = np.stack([times_ignored >= count for count in _SHOWING_THRESHOLDS.values()], axis=2)
    reader_inputs = np.broadcast_to(inputs.reader[:, None], (*showings.shape, len(READER_INPUTS)))
    all_names = (*INPUTS, *_SHOWING_THRESHOLDS, *USER_CODES, *ITEM_CODES)
    all_signals = np.concatenate([inputs.candidates, reader_inputs, thresholds, codes.signals()], axis=2)
    return all_signals.take([all_names.index(name) for name in names], axis=2)


def pair_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the similarities [lists, m, n] of the news vectors ``first`` [lists, m, size] and ``second``.

    The similarity is 0 up to a cosine of one half, and rises linearly to 1 for equal vectors. News vectors have a
    mean square of 1, so their dot product divided by their size is the cosine.
    """
    return np.asarray(np.maximum(2 * (first @ second.mT) / first.shape[-1] - 1, 0))


class Signals:
    """Computes the signals of a log's impressions, which are also the inputs of the simulator's response networks.

    In all methods, ``rows`` are indices of impressions in the log, and ``articles`` [rows, articles] are among their
    candidates, padded with 0. A reader's *traces* are decaying sums of what they did (``features/inputs.py``).
    """

    def __init__(
        self,
        log: Log,
        horizons: np.ndarray,
        traffic: Traffic,
        news_vectors: np.ndarray,
        history_length: int,
        reading: np.ndarray | None = None,
        coders: Coders | None = None,
    ) -> None:
        """An impression knows only the labels from before its time in ``horizons``.

        Of a history from before the log, the last ``history_length`` clicks leave a trace. ``reading``
        [impressions, 3] describes how long the clicked articles were read. Only a simulator knows it. ``coders``
        turn the log's attributes into numbers.
        """
        self._log = log
        self._horizons = horizons
        self.traffic = traffic
        self._news_vectors = news_vectors
        self._history_length = history_length
        coders = coders or Coders()
        self._coders = coders
        self.codes = AttributeCodes(
            coders.users.codes(log.user_attributes, len(log)), coders.article_codes(log.news)
        )
        self._reading = reading

    def with_reading(self, reading: np.ndarray) -> "Signals":
        """Return the same signals, with ``reading`` in the readers' traces."""
        return Signals(
            self._log,
            self._horizons,
            self.traffic,
            self._news_vectors,
            self._history_length,
            reading,
            self._coders,
        )

    def of_lists(self, rows: np.ndarray, articles: np.ndarray, names: Sequence[str] = CONTEXT) -> np.ndarray:
        """Return a ranker's signals [rows, articles, names], with zeros for padding.

        A ranker does not know where an article will be shown, so all positions are 0.
        """
        needs_only_traffic = set(names) <= set(STORED_SIGNALS)
        if needs_only_traffic:
            signals = stack_signals(self.traffic.signals(names, articles, self._log.time[rows]), names)
        else:
            signals = signals_of(
                self.inputs(rows, articles, positions=0.0), self.codes.of_lists(rows, articles), names
            )
        is_article = articles > 0
        return signals * is_article[..., None]

    def inputs(
        self,
        rows: np.ndarray,
        articles: np.ndarray,
        positions: np.ndarray | float = np.nan,
        simulated: tuple[Memory, np.ndarray] | None = None,
    ) -> Inputs:
        """Return all inputs of the response networks, except the user model's score, which stays 0.

        ``positions`` [rows, articles] says where the articles are shown, or is NaN if that is unknown. ``simulated``
        is a memory of simulated readers and its row for every impression. It then replaces the logged readers' traces.
        """
        log = self._log
        times = kernel_array(log.time[rows], np.float64)
        memory, memory_rows = simulated or (self.memory(rows), np.arange(len(rows)))
        logged_candidates = log.candidates.padded(rows)
        inputs = memory.inputs(memory_rows, times, articles, logged_candidates)

        # ``_fill_showings`` overwrites this with the logged reader's clicks, but a simulated reader has their own.
        read_in_memory = inputs.candidates[..., ALREADY_READ.start].copy()
        self._fill_showings(rows, articles, times, inputs)
        if simulated:
            inputs.candidates[..., ALREADY_READ.start] = read_in_memory
        if log.clicks_only:  # Such a log's unclicked candidates were sampled, and never really shown.
            inputs.candidates[..., SHOWINGS.columns] = 0
        inputs.candidates[..., POSITION.start] = position_input(positions)

        traffic = self.traffic.appeal_signals(logged_candidates, times, STORED_SIGNALS)
        inputs.reader[:, MEAN_TRAFFIC.columns] = traffic.mean(axis=1, where=logged_candidates[..., None] > 0)
        if not np.array_equal(articles, logged_candidates):
            traffic = self.traffic.appeal_signals(articles, times, STORED_SIGNALS)
        inputs.candidates[..., TRAFFIC.columns] = traffic
        return inputs

    def _fill_showings(
        self, rows: np.ndarray, articles: np.ndarray, times: np.ndarray, inputs: Inputs
    ) -> None:
        """Write into ``inputs`` how often and when the logged readers had seen ``articles``, and which they read."""
        readers = kernel_array(self._log.reader[rows], np.int64)
        scratch = np.zeros(self._log.news_count, ARTICLE_NOTES)
        slates = kernel_array(articles, np.int32)
        recall_showings(
            self._logged_past, readers, self._bounds[rows], times, slates, scratch, inputs.candidates
        )

    def after(self, rows: np.ndarray) -> np.ndarray:
        """Return the readers' inputs [rows, READER_INPUTS] just after the impressions ``rows`` and their clicks.

        This is the moment at which a reader decides whether to stay or to leave.
        """
        log = self._log
        reader_inputs = np.zeros((len(rows), len(READER_INPUTS)), np.float32)
        for group in length_groups(log.candidates.lengths[rows], _GROUP_IMPRESSIONS):
            group_rows = rows[group]
            times = log.time[group_rows]
            memory = self.memory(group_rows)
            memory_rows = np.arange(len(group))
            reading = 0 if self._reading is None else self._reading[group_rows]
            memory.add_slates(memory_rows, times, log.clicks.padded(group_rows), reading)
            logged_candidates = log.candidates.padded(group_rows)
            no_articles = logged_candidates[:, :0]
            reader_inputs[group] = memory.inputs(memory_rows, times, no_articles, logged_candidates).reader
        return reader_inputs

    def memory(self, rows: np.ndarray) -> Memory:
        """Return a memory with a row for every impression, which holds its reader's traces just before it."""
        memory = Memory(self.news, len(rows))
        readers = kernel_array(self._log.reader[rows], np.int64)
        recall(self.news, self._logged_past, readers, self._bounds[rows], memory.traces)
        return memory

    @cached_property
    def news(self) -> ArticleFacts:
        """The vectors, categories and traits of all articles, from which traces are made."""
        return article_facts(self._news_vectors, self._log.categories)

    @cached_property
    def _logged_past(self) -> LoggedPast:
        """The log in the form that compiled code reads, with the impressions sorted by reader and then by time."""
        log = self._log
        order = np.lexsort((log.time, log.reader))
        if self._reading is None:
            reading = np.zeros((len(log), _READING_COLUMNS))
        else:
            reading = kernel_array(self._reading[order], np.float64)
        return LoggedPast(
            kernel_array(log.time[order], np.float64),
            log.labelled[order],
            reading,
            order,
            *_values_and_offsets(log.candidates),
            *_values_and_offsets(log.clicks),
            *_values_and_offsets(log.histories),
            self._history_length,
        )

    @cached_property
    def _bounds(self) -> np.ndarray:
        """For every impression, three indices into the sorted impressions of ``_logged_past``.

        They are where its reader's impressions begin, where those before its horizon end, and where those before
        its time end.
        """
        log = self._log
        times = np.unique(log.time)
        # A key is reader * stride + the rank of a time, so sorted keys run by reader and then by time.
        stride = len(times) + 1
        reader_keys = log.reader.astype(np.int64) * stride
        horizon_keys = reader_keys + np.searchsorted(times, self._horizons)
        impression_keys = reader_keys + np.searchsorted(times, log.time)
        bound_keys = np.stack([reader_keys, horizon_keys, impression_keys], axis=1)
        return np.searchsorted(np.sort(impression_keys), bound_keys)


def _values_and_offsets(lists: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Return the two arrays of ``lists`` as compiled code expects them.

    The values are read-only, as those of a cached log are, so that a large log's are not copied.
    """
    values = np.require(lists.values, np.int32, ["C", "A"]).view()
    values.flags.writeable = False
    return values, kernel_array(lists.offsets, np.int64)
