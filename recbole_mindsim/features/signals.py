"""What is known of a candidate strictly before its impression, beside its text.

A model names the signals that it reads: ``context=true`` all of ``CONTEXT``, and ``popularity=true`` two of them.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import length_groups, windows
from recbole_mindsim.features.past import Past
from recbole_mindsim.features.traffic import SHARED_SIGNALS, Traffic, stacked

OWN_EFFECTS = ("read", "likeness", "fatigue")
"""The last three signals, as the simulator names them."""
OWN_SIGNALS = (
    *(f"shown to this reader at least {count} times" for count in range(1, 5)),
    "read by this reader",
    "likeness to its list",
    "clicks on its topic lately",
)
CONTEXT = (*SHARED_SIGNALS, *OWN_SIGNALS)
POPULARITY = ("clicks over expected clicks, last day", "showings, last day")
FATIGUE_CLICKS, FATIGUE_SECONDS = 10, 6 * 3600
_ALIKE = 0.5
"""Two news compete from this cosine on."""


def own_signals(
    showings: np.ndarray, is_read: np.ndarray, likeness: np.ndarray, fatigue: np.ndarray
) -> dict[str, np.ndarray]:
    """By name, [lists, news]. A news that the reader has read was not ignored, so its showings do not count."""
    steps = [(showings >= count) & ~is_read for count in range(1, 5)]
    return dict(zip(OWN_SIGNALS, [*steps, is_read, np.log1p(likeness), np.log1p(fatigue)], strict=True))


def effect_signals(is_read: np.ndarray, likeness: np.ndarray, fatigue: np.ndarray) -> np.ndarray:
    """[lists, news, 3], in the order of ``OWN_EFFECTS``."""
    return np.stack([is_read, np.log1p(likeness), np.log1p(fatigue)], axis=2, dtype=np.float32)


def pair_likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[lists, first, second], of two lists of news vectors each: 1 for copies, and 0 up to a cosine of ``_ALIKE``."""
    return np.asarray(np.maximum(first @ second.mT / first.shape[-1] - _ALIKE, 0) / (1 - _ALIKE))


def likeness_to(vectors: np.ndarray, news: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """[lists, news]: how many others of ``listed`` are much like each of ``news``."""
    alike = pair_likeness(vectors[news], vectors[listed]) * (news[:, :, None] != listed[:, None])
    return np.asarray(alike.sum(axis=2))


def fatigue_with(topics: np.ndarray, news: np.ndarray, clicks: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """[lists, news]: how many of the reader's latest ``clicks`` share each one's topic. They fade with age."""
    same = topics[news][:, :, None] == topics[clicks][:, None]
    return np.asarray((same * (np.exp(-ages / FATIGUE_SECONDS) * (clicks > 0))[:, None]).sum(axis=2))


class Signals:
    def __init__(self, log: Log, past: Past, traffic: Traffic, news_vectors: np.ndarray) -> None:
        self._log, self._past, self._traffic, self._vectors = log, past, traffic, news_vectors

    def of_lists(self, rows: np.ndarray, news: np.ndarray, names: Sequence[str] = CONTEXT) -> np.ndarray:
        """[rows, news, names], for ``news`` among the candidates of the impressions ``rows``."""
        found = self._traffic.signals(names, news, self._log.time[rows])
        if not set(names) <= found.keys():
            past = self._showings(rows, news), self._is_read(rows, news)
            found |= own_signals(*past, self.likeness(rows, news), self._fatigue(rows, news))
        return stacked(found, names) * (news > 0)[..., None]

    def effects(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """[rows, news, 3]: the signals of ``OWN_EFFECTS`` alone."""
        return effect_signals(self._is_read(rows, news), self.likeness(rows, news), self._fatigue(rows, news))

    def _showings(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """In the reader's earlier impressions, which needs none of their labels."""
        order, first, now = self._by_reader
        counts = now[rows] - first[rows]
        earlier = windows(order, first[rows], counts)[np.arange(max(1, counts.max())) < counts[:, None]]
        shown = self._log.candidates.take(earlier)
        return _counts(np.repeat(np.arange(len(rows)), counts)[shown.owners()], shown.values, news)

    def _is_read(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        histories, clicks = self._log.histories.take(self._log.reader[rows]), self._past.log_clicks(rows)
        owners = np.concatenate([histories.owners(), clicks.nonzero()[0]])
        return _counts(owners, np.concatenate([histories.values, clicks[clicks > 0]]), news) > 0

    def likeness(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """To the whole logged list, of which ``news`` may be a part."""
        lists, likeness = self._log.candidates, np.zeros(news.shape, np.float32)
        for group in length_groups(lists.lengths[rows], 256):
            likeness[group] = likeness_to(self._vectors, news[group], lists.padded(rows[group]))
        return likeness

    def _fatigue(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        log, past = self._log, self._past
        counts = np.minimum(past.seen[rows], FATIGUE_CLICKS)
        starts = past.clicks.offsets[log.reader[rows]] + past.seen[rows] - counts
        clicks, when = (
            windows(values, starts, counts) for values in (past.clicks.values, past.impression_of_click)
        )
        ages = np.where(clicks > 0, log.time[rows, None] - log.time[when], np.inf)
        return fatigue_with(self.topics, news, clicks, ages)

    @cached_property
    def topics(self) -> np.ndarray:
        return np.unique(["", *self._log.news["category"].to_pylist()], return_inverse=True)[1]

    @cached_property
    def _by_reader(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The impressions by reader and time, and for each one where its reader's begin and its own moment does."""
        log = self._log
        readers = log.reader.astype(np.int64) * len(log)
        keys = readers + np.unique(log.time, return_inverse=True)[1]
        order = np.argsort(keys, kind="stable")
        return order, np.searchsorted(keys[order], readers), np.searchsorted(keys[order], keys)


def _counts(owners: np.ndarray, values: np.ndarray, news: np.ndarray) -> np.ndarray:
    """[lists, news]: how often each of ``news`` is among the ``values`` that its list owns."""
    known = np.sort(owners.astype(np.int64) << 32 | values)
    asked = np.arange(len(news))[:, None] << 32 | news
    return np.searchsorted(known, asked, side="right") - np.searchsorted(known, asked)
