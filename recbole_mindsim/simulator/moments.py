"""Takes from a log which articles were being shown at each of a period's moments, and with what traffic."""

from typing import Any

import numpy as np

from recbole_mindsim.data.log import HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.traffic import SHARED_SIGNALS, STORED_SIGNALS
from recbole_mindsim.simulator.kernel.pools import MAX_MOMENT_ARTICLES
from recbole_mindsim.simulator.reader.choice import ChoiceModel

_NEAREST_IMPRESSIONS = (400, 1600, 6400)
"""A moment takes its articles from this many nearest impressions: the first count that gives enough articles."""


def moment_fields(choice: ChoiceModel, data: NewsDataset, count: int) -> dict[str, Any]:
    """Return those fields of a ``Period`` that describe ``count`` moments of ``data``, by their names.

    Equally many impressions lie between one moment and the next.

    "news" [moments, columns] has each moment's articles, the most shown first. "weights" says how much each was shown,
    "signals" has its traffic, and "appeal" is what the first of those, the ``SHARED_SIGNALS``, add to its logit.
    "list_lengths" counts the logged lists of each length.
    """
    log = data.log
    rows = data.rows[np.argsort(log.time[data.rows], kind="stable")]
    times = log.time[rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]]
    article_lists = []
    weight_lists = []
    for time in times:
        weights = _showing_weights(log, rows, time)
        most_shown = np.argsort(-weights, kind="stable")[
            : min(MAX_MOMENT_ARTICLES, np.count_nonzero(weights))
        ]
        article_lists.append(most_shown)
        weight_lists.append(weights[most_shown])
    lists = Ragged.from_lengths(
        np.concatenate(article_lists).astype(np.int32),
        np.array([len(articles) for articles in article_lists]),
    )
    articles = lists.padded(np.arange(count))
    signals = data.traffic.appeal_signals(articles, times, STORED_SIGNALS)
    return {
        "times": times,
        "list_lengths": np.bincount(log.candidates.lengths[rows]),
        "news": articles,
        "weights": lists.like(np.concatenate(weight_lists).astype(np.float32)).padded(np.arange(count)),
        "appeal": choice.popularity_logits(signals[..., : len(SHARED_SIGNALS)]).numpy(),
        "signals": signals.astype(np.float16),
    }


def _showing_weights(log: Log, rows: np.ndarray, time: float) -> np.ndarray:
    """Return, by article number, a weighted count of showings in those impressions ``rows`` nearest to ``time``.

    A showing counts for less the further away it is. So in a thin log, the articles of other hours are drawn only
    once those of the moment have run out.
    """
    hours_away = np.abs(log.time[rows] - time) / HOUR
    by_distance = np.argsort(hours_away, kind="stable")
    for count in _NEAREST_IMPRESSIONS:
        nearest = by_distance[:count]
        shown = log.candidates.take(rows[nearest])
        if np.count_nonzero(np.bincount(shown.values)) >= MAX_MOMENT_ARTICLES // 2:
            break
    impression_weights = 1 / (1 + hours_away[nearest] ** 4)
    return np.bincount(shown.values, impression_weights[shown.owners()])
