"""The traces of a batch of readers, for callers outside the compiled step.

``TRACE_COUNTS`` names the sums that traces keep. Its last three are parts of log(reading time): what the articles'
text predicts, what other readers' times add, and this reader's deviation. ``CANDIDATE_INPUTS`` names the response
networks' inputs about one article, and ``READER_INPUTS`` those about the reader and the whole list.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from recbole_mindsim.core.arrays import aligned, kernel_array
from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.core.maths import MOST_LANES
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.inputs import (
    ALL_GROUPS,
    CANDIDATE_INPUTS,
    DIRECTION_COUNT,
    READER_INPUTS,
    REMEMBERED_CLICKS,
    SPANS,
    TRAITS,
    Inputs,
)
from recbole_mindsim.features.trace_inputs import (
    VECTOR_GROUPS,
    ListScratch,
    RestOfList,
    candidate_inputs,
    list_inputs,
    reader_inputs,
)
from recbole_mindsim.features.traces import (
    FIRST_VECTOR_ENTRY,
    MAX_TOPICS,
    ArticleFacts,
    Traces,
    add_slate,
    start_traces,
)

_FLOATS_PER_CACHE_LINE = 16
_NO_REST = RestOfList(0.0, 0.0, 0.0)


def article_facts(vectors: np.ndarray, categories: Sequence[str]) -> ArticleFacts:
    """Return the facts about articles with these ``vectors`` and ``categories``.

    A category's code is the first eight bits of a hash of its name, so it is the same in every log.
    """
    names, topics = np.unique(categories, return_inverse=True)
    hash_bytes = np.array([[hashlib.sha256(name.encode()).digest()[0]] for name in names], np.uint8)
    codes = 2.0 * np.unpackbits(hash_bytes, axis=1) - 1
    # An article's traits are the first ``DIRECTION_COUNT`` entries of its vector, and then its category's code.
    traits = np.zeros((len(vectors), len(TRAITS)), np.float32)
    traits[:, : min(DIRECTION_COUNT, vectors.shape[1])] = vectors[:, :DIRECTION_COUNT]
    traits[:, DIRECTION_COUNT:] = codes[topics]
    return ArticleFacts(kernel_array(vectors, np.float32), topics.astype(np.int32), traits)


def blank_traces(articles: ArticleFacts, reader_count: int, groups: int = ALL_GROUPS) -> Traces:
    """Allocate the traces of ``reader_count`` readers, from which the inputs of ``groups`` can be computed.

    Each reader has to be started before they are used.
    """
    vector_size = articles.vectors.shape[1] if groups & VECTOR_GROUPS else 0
    # A span is a stretch of the past, such as this visit. Each has the counts and traits, which end at
    # ``FIRST_VECTOR_ENTRY``, then the sum of the clicked vectors, and then the clicks on each topic.
    width = FIRST_VECTOR_ENTRY + vector_size + min(articles.topics.max() + 1, MAX_TOPICS)
    # Each span's width is rounded up to whole cache lines.
    return Traces(
        vector_size=vector_size,
        sums=aligned((reader_count, len(SPANS), width + -width % _FLOATS_PER_CACHE_LINE)),
        last_slate_times=np.zeros(reader_count),
        click_counts=np.zeros(reader_count, np.int64),
        clicked_articles=np.zeros((reader_count, REMEMBERED_CLICKS), np.int32),
        click_times=np.zeros((reader_count, REMEMBERED_CLICKS)),
        click_slates=np.zeros((reader_count, REMEMBERED_CLICKS), np.int32),
    )


def list_scratch(max_length: int) -> ListScratch:
    """Allocate the buffers in which the inputs of a list of up to ``max_length`` articles are worked out."""
    shape = (max_length + MOST_LANES,)
    return ListScratch(
        products=aligned(shape),
        totals=aligned(shape),
        counts=aligned(shape),
        articles=aligned(shape, np.int32),
        topics=aligned(shape),
    )


class Memory:
    """Keeps the traces of a batch of readers.

    In every method, ``rows`` picks some of the readers, the other arrays have an entry for each of those, and lists
    of articles are padded with 0.
    """

    def __init__(self, articles: ArticleFacts, reader_count: int) -> None:
        self.articles = articles
        self.traces = blank_traces(articles, reader_count)

    def start(self, rows: np.ndarray, histories: Ragged) -> None:
        """Reset the readers to ones who have read ``histories``, and have not been shown any slate."""
        values = kernel_array(histories.values, np.int32)
        offsets = kernel_array(histories.offsets, np.int64)
        _start_all(self.articles, self.traces, kernel_array(rows, np.int64), values, offsets)

    def add_slates(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        clicks: np.ndarray,
        reading: np.ndarray | float = 0.0,
        is_counted: ArrayLike = True,
    ) -> None:
        """Add a slate to each reader's traces. ``clicks`` [rows, clicks] holds the numbers of the clicked articles.

        ``reading`` [rows, 3] holds the parts of the reading time, which are the last three of ``TRACE_COUNTS``. Where
        ``is_counted`` is false, the traces only decay with time, and the clicked articles are noted as read.
        """
        _add_all_slates(
            self.articles,
            self.traces,
            kernel_array(rows, np.int64),
            kernel_array(times, np.float64),
            kernel_array(clicks, np.int32),
            np.full((len(rows), 3), reading, float),
            np.full(len(rows), is_counted),
        )

    def inputs(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        articles: np.ndarray,
        listed: np.ndarray,
        rest: RestOfList = _NO_REST,
    ) -> Inputs:
        """Return the inputs for ``articles``, which are shown at ``times`` as parts of the lists ``listed``.

        ``rest`` describes further articles that each list is assumed to have, by default none.
        The groups that no trace holds stay 0: the score, the position, the traffic and the earlier showings.
        """
        inputs = Inputs(
            np.zeros((*articles.shape, len(CANDIDATE_INPUTS)), np.float32),
            np.zeros((len(rows), len(READER_INPUTS)), np.float32),
        )
        _fill_all_inputs(
            self.articles,
            self.traces,
            kernel_array(rows, np.int64),
            kernel_array(times, np.float64),
            kernel_array(articles, np.int32),
            kernel_array(listed, np.int32),
            rest,
            inputs.candidates,
            inputs.reader,
            list_scratch(max(articles.shape[1], listed.shape[1])),
        )
        return inputs


@compiled
def _start_all(
    articles: ArticleFacts, traces: Traces, rows: np.ndarray, histories: np.ndarray, offsets: np.ndarray
) -> None:
    """Run the loop of ``Memory.start``. ``histories`` and ``offsets`` are the two arrays of a ``Ragged``."""
    for index, row in enumerate(rows):
        start_traces(articles, traces, row, histories[offsets[index] : offsets[index + 1]])


@compiled
def _add_all_slates(
    articles: ArticleFacts,
    traces: Traces,
    rows: np.ndarray,
    times: np.ndarray,
    clicks: np.ndarray,
    reading: np.ndarray,
    is_counted: np.ndarray,
) -> None:
    """Run the loop of ``Memory.add_slates``, which describes the arguments."""
    for index, row in enumerate(rows):
        parts = (reading[index, 0], reading[index, 1], reading[index, 2])
        add_slate(articles, traces, row, times[index], clicks[index], parts, is_counted[index])


@compiled
def _fill_all_inputs(
    articles: ArticleFacts,
    traces: Traces,
    rows: np.ndarray,
    times: np.ndarray,
    slates: np.ndarray,
    listed: np.ndarray,
    rest: RestOfList,
    inputs: np.ndarray,
    reader: np.ndarray,
    scratch: ListScratch,
) -> None:
    """Run the loop of ``Memory.inputs``, for ``slates`` that are parts of the lists ``listed``.

    It writes into ``inputs`` [rows, articles, CANDIDATE_INPUTS] and ``reader`` [rows, READER_INPUTS].
    """
    for index, row in enumerate(rows):
        slate = slates[index, : _unpadded_length(slates[index])]
        whole_list = listed[index, : _unpadded_length(listed[index])]
        reader_inputs(articles, traces, row, times[index], ALL_GROUPS, reader[index])
        candidate_inputs(articles, traces, row, times[index], slate, ALL_GROUPS, inputs[index], scratch)
        list_inputs(articles, slate, whole_list, rest, ALL_GROUPS, inputs[index], reader[index], scratch)


@inlined
def _unpadded_length(articles: np.ndarray) -> int:
    """Return the length of ``articles`` without the zeros at its end."""
    length = len(articles)
    while length and not articles[length - 1]:
        length -= 1
    return length
