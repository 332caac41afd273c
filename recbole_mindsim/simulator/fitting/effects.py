"""Estimates what having read a news, similar news in its list, and recent clicks on its topic do to its clicks.

Candidates are compared within their list. A reader's taste would still pass for each effect: they have clicked, and
are shown, more of what they like. So the regression also holds fixed their record with each topic.
"""

import numpy as np
import torch

from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.data.visits import earlier_sums
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.signals import CONTEXT, OWN_EFFECTS
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.behaviour.visits import shown_effects
from recbole_mindsim.simulator.fitting.regression import poisson, within_groups
from recbole_mindsim.simulator.logged import standard_scores
from recbole_mindsim.simulator.users.interface import UserModel

_CANDIDATES = 400_000
"""In a larger log a sample of the readers is fitted."""


@torch.no_grad()
def fit_effects(
    choice: ChoiceModel, user_model: UserModel, data: NewsDataset, rng: np.random.Generator
) -> None:
    """On the impressions of ``data``. A gain is far likelier to be taste that was missed, so only losses are used."""
    log, rows = data.log, data.rows
    share = _CANDIDATES / log.candidates.lengths[rows].sum()
    rows = rows[(rng.random(len(log.histories)) < share)[log.reader[rows]]]
    if log.clicks_only or not log.clicks.lengths[rows].any():
        return
    lists, labels = log.candidates.take(rows), log.labels.take(rows).values
    signals, owner = _signals(user_model, data, rows), lists.owners()
    features = np.column_stack([signals, _record_with_topics(data, rows)])
    clicks = log.clicks.lengths[rows]
    kept = clicks[owner] > 0
    clicked, group = np.unique(owner[kept], return_inverse=True)
    features = features[kept] - features[kept].mean(axis=0)
    rates = np.log((clicks / lists.lengths)[clicked])[group]
    estimates = within_groups(features, labels[kept], group, rates, poisson, log.reader[rows[clicked]])
    estimates = estimates[:, : len(OWN_EFFECTS)]
    choice.effect_estimates.copy_(torch.tensor(estimates))
    choice.effect_weights.copy_(torch.tensor(np.minimum(shown_effects(estimates), 0)))
    pairs = lists.lengths @ (lists.lengths - 1)
    choice.usual_likeness.fill_(np.expm1(signals[:, OWN_EFFECTS.index("likeness")]).sum() / max(pairs, 1))


def _signals(user_model: UserModel, data: NewsDataset, rows: np.ndarray) -> np.ndarray:
    """[candidates, features]: the effects' signals, all other signals, and the user model's score with its square."""
    lists, scores = data.log.candidates.take(rows), standard_scores(user_model, data, rows).values
    signals = np.zeros((len(scores), len(CONTEXT)))
    for group in length_groups(lists.lengths + data.past.seen[rows], 2048):
        news = lists.padded(group)
        signals[lists.places(group)] = data.signals.of_lists(rows[group], news)[news > 0]
    return np.column_stack([np.roll(signals, len(OWN_EFFECTS), axis=1), scores, np.minimum(scores**2, 9)])


def _record_with_topics(data: NewsDataset, rows: np.ndarray) -> np.ndarray:
    """[candidates, 3]: the reader's earlier clicks and expected clicks in its topic, and how much they see of it."""
    log, topics = data.log, data.signals.topics
    lists = log.candidates.take(rows)
    owner, topic = lists.owners(), topics[lists.values]
    reader = log.reader[rows][owner].astype(np.int64)
    pair, in_list = (
        np.unique(who * len(topics) + topic, return_inverse=True)[1]
        for who in (reader, owner.astype(np.int64))
    )
    expected = (log.clicks.lengths[rows] / lists.lengths)[owner]
    earlier = earlier_sums(
        pair, log.time[rows][owner], np.column_stack([log.labels.take(rows).values, expected])
    )
    elsewhere = np.bincount(pair)[pair] - np.bincount(in_list)[in_list]
    usual = (np.bincount(topic) / len(topic))[topic] * (np.bincount(reader)[reader] - lists.lengths[owner])
    return np.column_stack([np.log1p(earlier), np.log((elsewhere + 3) / (usual + 3))])
