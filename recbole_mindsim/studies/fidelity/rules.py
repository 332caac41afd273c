"""Score the candidates of logged impressions by simple rules, which serve as policies that need no training.

A *showing* is one appearance of an article as a candidate. An article's *expected clicks* are those that it would
have had if the clicks of every impression had fallen on its candidates at random. *Text vectors* are the articles'
vectors before their projection to a model's size.
"""

import numpy as np

from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.fidelity.study import Study

COSINE_RULE = "text: cosine to the history's mean"

_BATCH_SIZE = 64  # impressions
_LATEST_CLICKS = 5
_PRIOR_SHOWINGS = 25
"""Click-through rates are smoothed with a prior of one click in this many showings."""


def rule_scores(study: Study, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return each rule's scores for the candidates of the impressions ``rows``, as one flat array for each rule.

    The keys have the form "family: name".
    """
    catalogue = study.simulator.catalogue
    candidates = study.data.log.candidates.take(rows)
    # The catalogue's counts are each article's clicks and showings in the training impressions.
    topic_clicks = np.bincount(catalogue.topics, catalogue.click_counts)
    topic_showings = np.bincount(catalogue.topics, catalogue.shown_counts)
    topic_click_rates = (topic_clicks + 1) / (topic_showings + _PRIOR_SHOWINGS)

    scores: dict[str, np.ndarray] = {}
    # A batch holds the indices of impressions of similar length, so that little padding is needed.
    for batch in length_groups(candidates.lengths, _BATCH_SIZE):
        articles = candidates.padded(batch)
        for rule, padded_scores in _score_batch(study, rows[batch], articles, topic_click_rates).items():
            if rule not in scores:
                scores[rule] = np.empty(len(candidates.values))
            # ``places`` says where the batch's candidates lie in the flat array.
            scores[rule][candidates.places(batch)] = padded_scores[articles > 0]
    return scores


def _score_batch(
    study: Study, rows: np.ndarray, articles: np.ndarray, topic_click_rates: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each rule's scores [impressions, candidates] for one batch of impressions.

    ``articles`` [impressions, candidates] holds the candidates of the impressions ``rows``, padded with 0.
    ``topic_click_rates`` [topics] holds the click-through rates of the training days.
    """
    data = study.data
    topics = study.simulator.catalogue.topics
    # These are the reader's latest clicks before each impression, up to the longest history that a model reads.
    history = data.past.history(rows, data.settings.MAX_ITEM_LIST_LENGTH)
    is_history_article = (history > 0)[:, None]  # [impressions, 1, history], false for padding
    # These count all readers' traffic in the day before each impression.
    showings, clicks, expected_clicks = data.traffic.of_lists(articles, data.log.time[rows])
    has_same_topic = topics[articles][..., None] == topics[history][:, None]

    history_vectors = data.text_vectors[history]
    candidate_vectors = data.text_vectors[articles]
    latest_vectors = data.text_vectors[data.past.history(rows, _LATEST_CLICKS)]
    nearest_cosines = (candidate_vectors @ history_vectors.mT).max(
        axis=2, where=is_history_article, initial=-1
    )
    return {
        "popularity: click rate of the last day": (clicks + 1) / (showings + _PRIOR_SHOWINGS),
        "popularity: clicks over expected clicks": (clicks + 1) / (expected_clicks + 1),
        "popularity: most shown in the last day": showings,
        "category: count in the history": (has_same_topic & is_history_article).sum(axis=2),
        "category: click rate in training": topic_click_rates[topics[articles]],
        COSINE_RULE: _cosine_to_mean(candidate_vectors, history_vectors),
        "text: cosine to the nearest click": nearest_cosines,
        "text: cosine to the last five clicks": _cosine_to_mean(candidate_vectors, latest_vectors),
    }


def _cosine_to_mean(candidate_vectors: np.ndarray, clicked_vectors: np.ndarray) -> np.ndarray:
    """Return the cosine [impressions, candidates] of each candidate to the mean of its reader's clicked articles.

    ``candidate_vectors`` [impressions, candidates, dim] and ``clicked_vectors`` [impressions, clicks, dim] are text
    vectors.
    """
    mean_direction = unit(clicked_vectors.sum(axis=1))
    return (candidate_vectors @ mean_direction[..., None])[..., 0]
