"""Generated users hold together: their histories are like real ones, and their taste is that history's."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.history_features import history_features
from recbole_mindsim.studies.fidelity import histories
from recbole_mindsim.studies.fidelity.study import Study


@given(st.lists(st.lists(st.integers(1, 8), max_size=7), min_size=1, max_size=5))
def test_the_features_of_histories_agree_with_loops(lists):
    vectors, topics, counts = (
        unit(np.random.default_rng(0).normal(size=(9, 3))),
        np.arange(9) % 3,
        np.arange(9),
    )
    ragged = Ragged.from_lengths(
        np.array([news for own in lists for news in own], int), np.array(list(map(len, lists)))
    )
    found = history_features(ragged, vectors, topics, counts)
    assert list(found.index) == [row for row, own in enumerate(lists) if len(set(own)) > 1]
    for row, features in found.iterrows():
        news = list(dict.fromkeys(lists[row]))
        cosines = np.array([[vectors[a] @ vectors[b] for b in news if b != a] for a in news])
        by_topic = np.unique(topics[news], return_counts=True)[1]
        expected = [
            len(news),
            cosines.mean(),
            cosines.std(),
            cosines.max(axis=1).mean(),
            cosines.diagonal().mean(),
        ]
        expected += [by_topic.max() / len(news), len(by_topic), np.log1p(news).mean()]
        np.testing.assert_allclose(features, expected, atol=1e-9)


def test_their_histories_are_as_long_and_as_coherent_as_real_ones_and_give_their_taste(mindsim):
    simulator = load_simulator(mindsim.path)
    model, catalogue, real = simulator.user_model, simulator.catalogue, simulator.period("train").population
    users, rng = simulator.generated, np.random.default_rng(0)
    np.testing.assert_allclose(users.vectors, model.encode(users.histories), atol=1e-4)
    quantiles = [np.quantile(own.histories.lengths, [0.03, 0.25, 0.5, 0.9]) for own in (users, real)]
    np.testing.assert_allclose(*quantiles, atol=1)
    assert all(len(set(users.histories[row])) == users.histories.lengths[row] for row in range(300))
    likes = simulator.likes
    assert np.corrcoef(users.histories.lengths, real.histories.lengths[likes])[0, 1] > 0.9

    sampled = users_with_sampled_histories(model, 1000, rng).histories
    ours, theirs, trivial = (
        history_features(own, unit(catalogue.news_vectors), catalogue.topics, catalogue.history_counts)[
            "coherence"
        ].mean()
        for own in (users.histories, real.histories, sampled)
    )
    assert ours == pytest.approx(theirs, rel=0.15) and abs(trivial - theirs) > 1.5 * abs(ours - theirs)


def test_sampled_histories_hold_distinct_news_and_a_new_user_has_none(mindsim):
    users = users_with_sampled_histories(
        load_simulator(mindsim.path).user_model, 500, np.random.default_rng(0)
    )
    is_new = ~users.vectors.any(axis=1)
    assert 0 < is_new.sum() < 100
    assert [len(set(users.histories[row])) for row in range(500)] == users.histories.lengths.tolist()
    assert (users.histories.lengths >= 5).tolist() == (~is_new).tolist() and not users.histories.lengths[
        is_new
    ].any()


def test_the_check_tells_histories_that_belong_to_nobody(mindsim, monkeypatch):
    monkeypatch.setattr(histories, "_USERS", 1000)
    study, rng = Study.of(mindsim, mindsim.own_split(), "test"), np.random.default_rng(0)
    part = study.data.split.part
    part[study.data.log.user % 2 == 0] = 2  # half of the users count as new
    study = Study(study.simulator, study.data, "test", np.flatnonzero(part == 2), study.readers)
    good = histories.check_histories(study, rng)
    generated = study.simulator.generated
    mixed = replace(
        generated, histories=generated.histories.like(rng.permutation(generated.histories.values))
    )
    study = replace(study, simulator=replace(study.simulator, generated=mixed))
    bad = histories.check_histories(study, rng)
    assert bad.verdicts["histories"].outcome == "fail"
    assert bad.figures["history_classifier_auc"].value > max(0.8, good.figures["history_classifier_auc"].high)
    assert bad.figures["history_auc"].high < good.figures["history_auc"].low
