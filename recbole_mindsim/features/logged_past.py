"""Rebuilds, in compiled code, what logged readers had seen and done before one of their impressions.

``SHOWINGS`` and ``ALREADY_READ`` are groups of columns of a candidate's inputs. The first says how often and how long
ago the reader was shown the article, and the second whether they have clicked it.
"""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.jit import compiled, inlined
from recbole_mindsim.features.inputs import ALREADY_READ
from recbole_mindsim.features.trace_inputs import showing_inputs
from recbole_mindsim.features.traces import ArticleFacts, Traces, add_slate, start_traces

# These are the columns of ``bounds``. Each is an index into the sorted impressions of ``LoggedPast``.
_FIRST_IMPRESSION = 0  # where the reader's impressions begin
_LABELS_END = 1  # where those end whose clicks may be known
_SHOWINGS_END = 2  # where those end that came earlier; what they showed is known without any label

ARTICLE_NOTES = np.dtype(
    [("times_shown", np.int64), ("last_shown", np.float64), ("is_read", np.bool_)], align=True
)
"""``recall_showings`` keeps one such record for each article, as scratch space."""


class LoggedPast(NamedTuple):
    """A log in the form that compiled code reads. The first four arrays are sorted by reader and then by time.

    The others are pairs of values and offsets, as in ``Ragged``, in the log's order of impressions or of readers.
    """

    times: np.ndarray
    is_labelled: np.ndarray
    # [impressions, 3]: log(reading time) that the text predicts, what other readers add, and this reader's deviation
    reading: np.ndarray
    rows: np.ndarray  # each impression's row in the log
    shown: np.ndarray
    shown_offsets: np.ndarray
    clicks: np.ndarray
    click_offsets: np.ndarray
    histories: np.ndarray
    history_offsets: np.ndarray
    history_length: int  # how many of a history's latest clicks leave a trace


@compiled
def recall(
    articles: ArticleFacts, past: LoggedPast, readers: np.ndarray, bounds: np.ndarray, traces: Traces
) -> None:
    """Fill each row of ``traces`` by replaying the history and the earlier impressions of one of ``readers``.

    ``bounds`` [readers, 3] has the columns named at the top of this file. Only impressions whose clicks may be known
    are replayed.
    """
    for row, reader in enumerate(readers):
        history = past.histories[_span(past.history_offsets, reader)]
        start_traces(articles, traces, row, history[-past.history_length :])
        for impression in range(bounds[row, _FIRST_IMPRESSION], bounds[row, _LABELS_END]):
            clicks = past.clicks[_span(past.click_offsets, past.rows[impression])]
            parts = past.reading[impression]
            reading = (parts[0], parts[1], parts[2])
            # The last argument keeps an impression without labels from counting as a slate without a click.
            add_slate(
                articles, traces, row, past.times[impression], clicks, reading, past.is_labelled[impression]
            )


@compiled
def recall_showings(
    past: LoggedPast,
    readers: np.ndarray,
    bounds: np.ndarray,
    times: np.ndarray,
    slates: np.ndarray,
    notes: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Write the groups ``SHOWINGS`` and ``ALREADY_READ`` for ``slates`` [readers, articles], shown at ``times``.

    ``notes`` is scratch space of ``ARTICLE_NOTES``, and ``inputs`` is [readers, articles, CANDIDATE_INPUTS].
    """
    for row, reader in enumerate(readers):
        for article in slates[row]:  # only these notes are read below, so only they need clearing
            notes[article].times_shown = 0
            notes[article].is_read = False
        for article in past.histories[_span(past.history_offsets, reader)]:
            notes[article].is_read = True
        for impression in range(bounds[row, _FIRST_IMPRESSION], bounds[row, _SHOWINGS_END]):
            for article in past.shown[_span(past.shown_offsets, past.rows[impression])]:
                notes[article].times_shown += 1
                notes[article].last_shown = past.times[impression]
            if impression < bounds[row, _LABELS_END]:
                for article in past.clicks[_span(past.click_offsets, past.rows[impression])]:
                    notes[article].is_read = True
        for position, article in enumerate(slates[row]):
            note = notes[article]
            showing_inputs(note.times_shown, times[row] - note.last_shown, inputs[row, position])
            inputs[row, position, ALREADY_READ.start] = note.is_read


@inlined
def _span(offsets: np.ndarray, index: int) -> slice:
    """Return where the list ``index`` lies among the values of a ragged array."""
    return slice(offsets[index], offsets[index + 1])
