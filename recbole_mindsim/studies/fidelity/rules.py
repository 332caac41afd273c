"""Untrained policies for logged lists: a score for each candidate."""

import numpy as np

from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.fidelity.study import Study

COSINE = "text: cosine to the history's mean"


def rule_scores(study: Study, rows: np.ndarray) -> dict[str, np.ndarray]:
    """By "family: name", an entry for each candidate of the impressions ``rows``."""
    data, topics, counts = study.data, study.simulator.catalogue.topics, study.simulator.catalogue
    lists = data.log.candidates.take(rows)
    scores: dict[str, np.ndarray] = {}
    topic_rates = (np.bincount(topics, counts.click_counts) + 1) / (
        np.bincount(topics, counts.shown_counts) + 25
    )
    for group in length_groups(lists.lengths, 64):
        news = lists.padded(group)
        history = data.past.history(rows[group], data.settings.MAX_ITEM_LIST_LENGTH)
        shown, clicks, expected = data.traffic.of_lists(news, data.log.time[rows[group]])
        read, candidates = data.text_vectors[history], data.text_vectors[news]
        latest = data.text_vectors[data.past.history(rows[group], 5)]
        own = {
            "popularity: click rate of the last day": (clicks + 1) / (shown + 25),
            "popularity: clicks over expected clicks": (clicks + 1) / (expected + 1),
            "popularity: most shown in the last day": shown,
            "category: count in the history": (
                (topics[news][..., None] == topics[history][:, None]) & (history > 0)[:, None]
            ).sum(axis=2),
            "category: click rate in training": topic_rates[topics[news]],
            COSINE: (candidates @ unit(read.sum(axis=1))[..., None])[..., 0],
            "text: cosine to the nearest click": (candidates @ read.mT).max(
                axis=2, where=(history > 0)[:, None], initial=-1
            ),
            "text: cosine to the last five clicks": (candidates @ unit(latest.sum(axis=1))[..., None])[
                ..., 0
            ],
        }
        for name, values in own.items():
            scores.setdefault(name, np.empty(len(lists.values)))[lists.places(group)] = values[news > 0]
    return scores
