"""Lets users who are in no log click on the logged lists of similar real readers, as in section 4.3 of the paper.

The paper is MINDSim's. Its section 4.3 adds such simulated impressions to a ranker's training data.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import TRAFFIC
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.subslates import whole_impressions
from recbole_mindsim.simulator.hidden_states import with_filtered_states
from recbole_mindsim.simulator.reader.filtered import Normal
from recbole_mindsim.simulator.reader.hidden import history_summaries
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE
from recbole_mindsim.simulator.replay import (
    FreeReaders,
    ReplayBatch,
    fewest_clicks,
    first_click_logits,
    replay,
)
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.population import Population


@dataclass(frozen=True, eq=False)
class BorrowedLists:
    """Logged impressions as they are shown to other users. Both arrays have an entry for each."""

    user: np.ndarray  # in ascending order
    rows: np.ndarray  # the logged impression; each user's are in the order of time


def borrow_lists(
    user_vectors: np.ndarray,
    reader_vectors: np.ndarray,
    data: NewsDataset,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> BorrowedLists:
    """Give each user those of the impressions ``rows`` that the nearest real reader was shown.

    ``reader_vectors`` [readers, size] holds the user vector of each of the log's readers.
    """
    log = data.log
    rows = rows[np.lexsort((log.time[rows], log.reader[rows]))]
    readers, impression_counts = np.unique(log.reader[rows], return_counts=True)
    nearest = pairwise_distances_argmin(user_vectors, reader_vectors[readers])
    readers_without_history = np.flatnonzero(~reader_vectors[readers].any(axis=1))
    if len(readers_without_history):  # they are all equally near to a user without a history
        lacks_history = ~user_vectors.any(axis=1)
        nearest[lacks_history] = rng.choice(readers_without_history, lacks_history.sum())
    lists = Ragged.from_lengths(rows, impression_counts).take(nearest)
    return BorrowedLists(lists.owners(), lists.values)


def _likeliest_logits(
    simulator: Simulator, batch: ReplayBatch, times_ignored: np.ndarray, tastes: np.ndarray, with_appeal: bool
) -> np.ndarray:
    """Return the logits [lists, articles] by which the clicks of readers with these ``tastes`` are placed.

    Unless ``with_appeal``, every article gets the log's mean traffic, and only the appeal that its content predicts.
    """
    assert simulator.filtered
    if with_appeal:
        known_tastes = Normal(tastes, np.zeros_like(tastes))
        hidden_logits = simulator.filtered.hidden_logits(batch.rows, batch.articles, known_tastes).means
    else:
        # ``centre`` holds each input's mean in the log.
        batch.inputs.candidates[..., TRAFFIC.columns] = simulator.response.clicks.centre[TRAFFIC.columns]
        weights = tastes + simulator.hidden.appeal_by_features.numpy()
        hidden_logits = np.einsum("laf,lf->la", simulator.features[batch.articles], weights)
    return first_click_logits(simulator, batch.inputs, times_ignored, hidden_logits)


def simulated_labels(
    simulator: Simulator,
    data: NewsDataset,
    population: Population,
    lists: BorrowedLists,
    rng: np.random.Generator,
    click_rule: Literal["sampled", "greedy", "taste"] = "sampled",
) -> Ragged:
    """Return a label of 0 or 1 for each candidate of the borrowed ``lists``, as their users go through them.

    The users are those of ``population``. Under the rule "sampled", the clicks are drawn. Under "greedy", the number of
    clicks is still drawn, but they fall on the articles with the highest logits. "taste" does the same as if every
    article had the log's mean traffic. Under these two, the user's interests go on following the drawn clicks.

    Each user responds by one member of the response's ensemble, and ``Memory`` holds their traces. As ``FreeReaders``
    they remember their simulated clicks, and not the logged ones. ``min_clicks`` is 1 if the log holds only impressions
    with a click. The ``TRAFFIC`` columns of the inputs hold an article's age and other readers' showings and clicks of
    it. The users draw their hidden tastes from the prior, and an article's hidden appeal is known from the impressions
    before each list alone, so no held-out day reaches the labels of training lists. If ``simulator`` already has
    ``filtered`` states, those are used.
    """
    user_rows = np.arange(len(population))
    memory = Memory(data.signals.news, len(population))
    memory.start(user_rows, population.histories)
    members = rng.integers(ENSEMBLE_SIZE, size=len(population))
    if not simulator.filtered:
        simulator = with_filtered_states(simulator, data, lists.rows)
    summaries = history_summaries(population.histories, simulator.features)
    states = rng.standard_normal(summaries.shape, np.float32)
    tastes = simulator.hidden.tastes(summaries, states)
    usual_tastes = simulator.hidden.tastes(summaries, np.zeros_like(states))
    readers = FreeReaders(simulator.started_users(population), memory, members, tastes, lists.user)
    slates = whole_impressions(data.log, lists.rows)
    min_clicks = fewest_clicks(data)

    labels = np.zeros(len(slates.news.values), np.int8)
    user_and_article = (
        lists.user[slates.news.owners()].astype(np.int64) * data.log.news_count + slates.news.values
    )
    distinct_pairs, pair_of_candidate = np.unique(user_and_article, return_inverse=True)
    times_ignored_by_pair = np.zeros(len(distinct_pairs), np.int64)
    for batch in replay(simulator.user_model, data, slates, readers):
        is_article = batch.articles > 0
        pairs = pair_of_candidate[batch.value_indices]
        times_ignored = np.zeros(is_article.shape, np.int64)
        times_ignored[is_article] = times_ignored_by_pair[pairs]
        is_clicked = batch.sample_clicks(simulator, rng, min_clicks, times_ignored=times_ignored)[:, 0]
        if click_rule != "sampled":
            batch_tastes = usual_tastes[batch.user_rows[:, 0]]
            logits = _likeliest_logits(simulator, batch, times_ignored, batch_tastes, click_rule == "greedy")
            ranks = np.where(is_article, -logits, np.inf).argsort(axis=1).argsort(axis=1)
            is_clicked = ranks < is_clicked.sum(axis=1, keepdims=True)
        labels[batch.value_indices] = is_clicked[is_article]
        np.add.at(times_ignored_by_pair, pairs, ~is_clicked[is_article])
    return slates.news.like(labels)


def shuffled(labels: Ragged, rng: np.random.Generator) -> Ragged:
    """Return labels with as many clicks on each list, but on random articles."""
    return labels.sorted_by(rng.random(len(labels.values)))
