"""Generated users hold together: their histories are like real ones, and their taste is that history's."""

from dataclasses import replace
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_mindsim as rm
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.trainer.gan import fit_generator
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.generation import generate_users
from recbole_mindsim.simulator.users.history_features import distinct, history_features
from recbole_mindsim.simulator.users.preferences import HistoryArticles, fit_preferences
from recbole_mindsim.simulator.users.realism import failed_user_checks
from recbole_mindsim.studies.fidelity import histories
from recbole_mindsim.studies.fidelity.samples import sample_episodes
from recbole_mindsim.studies.fidelity.study import Study


@given(st.lists(st.lists(st.integers(1, 8), max_size=7), min_size=1, max_size=5))
def test_the_features_of_histories_agree_with_loops(lists):
    vectors = unit(np.random.default_rng(0).normal(size=(9, 3)))
    topics = np.arange(9) % 3
    counts = np.arange(9)
    ragged = Ragged.from_lengths(
        np.array([news for history in lists for news in history], int), np.array(list(map(len, lists)))
    )
    feature_table = history_features(ragged, vectors, topics, counts)
    assert list(feature_table.index) == [row for row, history in enumerate(lists) if len(set(history)) > 1]
    for row, features in feature_table.iterrows():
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
    model = simulator.user_model
    catalogue = simulator.catalogue
    real = simulator.period("train").population
    users = simulator.generated
    rng = np.random.default_rng(0)
    np.testing.assert_allclose(users.vectors, model.encode(users.histories), atol=1e-4)
    quantiles = [
        np.quantile(population.histories.lengths, [0.03, 0.25, 0.5, 0.9]) for population in (users, real)
    ]
    np.testing.assert_allclose(*quantiles, atol=1)
    data = mindsim.restore(mindsim.training_split())[1]
    more_users, matches = generate_users(model, data, real, 500, rng)
    assert np.corrcoef(more_users.histories.lengths, real.histories.lengths[matches])[0, 1] > 0.9

    sampled = users_with_sampled_histories(model, 1000, rng).histories
    generated_coherence, real_coherence, sampled_coherence = (
        history_features(
            user_histories, unit(catalogue.news_vectors), catalogue.topics, catalogue.history_counts
        )["coherence"].mean()
        for user_histories in (users.histories, real.histories, sampled)
    )
    assert generated_coherence == pytest.approx(real_coherence, rel=0.15)
    assert abs(sampled_coherence - real_coherence) > 1.5 * abs(generated_coherence - real_coherence)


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
    study = Study.of(mindsim, mindsim.training_split(), "test")
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        "recbole_mindsim.studies.fidelity.study.held_out_readers", lambda split: np.arange(200)
    )
    simulator = replace(study.simulator, failed_checks=(), has_held_out_users=True)
    study = replace(study, rows=np.arange(len(study.data.log)), simulator=simulator)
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


def test_leanings_recover_who_reads_what_and_how_much_readers_differ():
    rng = np.random.default_rng(0)
    news = HistoryArticles(
        np.arange(1, 2001),
        np.full(2000, 1 / 2000),
        rng.normal(size=(2001, 3)).astype(np.float32),
        np.zeros(2001, int),
    )
    true = rng.normal(size=(800, 3)) * [0.6, 0.2, 0]
    fitted = fit_preferences(news, Ragged.from_padded(news.numbers[news.draw(true, 1, 20, rng)]), rng)
    np.testing.assert_allclose(fitted.std(axis=0), [0.6, 0.2, 0], atol=0.08)
    assert np.corrcoef(fitted[:, 0], true[:, 0])[0, 1] > 0.8


def test_generated_readers_read_again_as_their_like_did(mindsim):
    simulator = load_simulator(mindsim.path)
    data = mindsim.restore(mindsim.training_split())[1]
    real = simulator.period("train").population
    once = distinct(real.histories)
    twice = replace(real, histories=Ragged(once.values.repeat(2), 2 * once.offsets))
    read = generate_users(simulator.user_model, data, twice, 100, np.random.default_rng(0))[0].histories
    assert (read.values[::2] == read.values[1::2]).all() and 2 * len(distinct(read).values) == len(
        read.values
    ) > 0


def test_copies_and_nobodys_histories_clearly_fail_and_other_real_users_do_not(mindsim):
    simulator = load_simulator(mindsim.path)
    model = simulator.user_model
    users = simulator.generated
    held_out, others, training = (users.take(rows) for rows in np.split(np.arange(1500), 3))
    mixed = others.histories.like(np.random.default_rng(0).permutation(others.histories.values))
    nobodys = replace(others, histories=mixed, vectors=model.encode(mixed))
    text = unit(model.catalogue.news_vectors)
    topics = model.catalogue.topics
    fails = [
        failed_user_checks(population, held_out, training, text, topics)
        for population in (others, training, nobodys)
    ]
    assert fails[0] == () and "copying" in fails[1] and fails[2] == ("realism", "histories")


def well_read(simulator):
    period = simulator.period("test")
    count = len(period.population)
    histories = Ragged.from_lengths(np.tile(np.arange(1, 26, dtype=np.int32), count), np.full(count, 25))
    test = replace(period, population=replace(period.population, histories=histories))
    return replace(simulator, periods=simulator.periods | {"test": test})


@pytest.mark.parametrize("failed", ["realism", "copying"])
@pytest.mark.usefixtures("rough_fit")
def test_held_out_readers_teach_no_generator_and_one_that_fails_them_gives_way_to_logged_users(
    failed, planted, quick_mindsim, tmp_path, monkeypatch, caplog
):
    seen = {}

    def failures(generated, held_out, training, *_):
        seen.update(held_out=len(held_out), training=len(training))
        return [failed]

    monkeypatch.setattr("recbole_mindsim.simulator.fit.failed_user_checks", failures)
    with patch("recbole_mindsim.model.trainer.mindsim.fit_generator", wraps=fit_generator) as gan:
        run = rm.train("MINDSim", planted, tmp_path / "run", **quick_mindsim | {"epochs": 1})
    total = run.result["split"]["train"]["users"]
    assert seen["held_out"] + seen["training"] == total and seen["held_out"] == pytest.approx(
        total / 4, rel=0.2
    )
    assert len(gan.call_args.args[1]) == seen["training"]

    def arrivals(**options):
        return len(
            gym.make(
                "MINDSim-v0", simulator=run.path, pool_size=20, **options
            ).unwrapped.episodes.readers.population
        )

    assert arrivals() == total < arrivals(user_source="generated") and "plays the logged ones" in caplog.text
    study = Study.of(run, run.training_split(), "test")
    rng = np.random.default_rng(0)
    assert len(study.comparison_groups(rng)[0]) == seen["held_out"]
    lines = "\n".join(
        sample_episodes(replace(study, simulator=well_read(study.simulator)), rng).extras["samples"]
    )
    assert "Slate 1" in lines and "\n  read " not in lines  # the logged users' reading is private
    (run.path / "users.safetensors").unlink()
    shared = load_simulator(run.path)  # copies would give real users away
    assert (shared.user_source, bool(shared.generated)) == (
        ("log", False) if failed == "copying" else ("generated", True)
    )
