"""The response model learns what a reader's past and a news's place do, and results say how sure that is."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from logs import impressions, read, write_plain
from reference import ReferenceUser
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import recbole_mindsim as rm
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.features.inputs import INPUTS, READER_INPUTS, SHOWINGS
from recbole_mindsim.features.signals import Signals
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.layers.response_network import ResponseNetwork, network_outputs
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.fit import fit_simulator
from recbole_mindsim.simulator.reader.fit_reading import as_read
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE
from recbole_mindsim.simulator.reader.within_readers import Occasions, fit_within_readers
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.studies.arguments import gather
from recbole_mindsim.studies.fidelity.decisions import check_decisions
from recbole_mindsim.studies.fidelity.free_run import check_free_run
from recbole_mindsim.studies.fidelity.slices import check_slices
from recbole_mindsim.studies.fidelity.study import Study

NEWS, SLATE, DAYS = 200, 4, 12
PLANTED = {"clicks": -0.5, "seconds": 0.4, "staying": -0.7, "returning": -0.5}
"""Of each heavy news that was read: on the last two slates of the visit or, for coming back, in all of it."""


def is_heavy(news):
    return news % 2 == 1


def planted_log(outcome=None, by_place=0.0, users=700):
    """Of readers who are all alike. With ``by_place``, news that is liked more is put on top."""
    rng, size = np.random.default_rng(0), dict.fromkeys(PLANTED, 0) | {outcome: PLANTED.get(outcome)}
    start, rows = 1_704_067_200, []
    time, heavy, in_visit = start + rng.random(users) * 86_400, np.zeros((users, 2)), np.zeros(users)
    while (active := time < start + DAYS * 86_400).any():
        news, past = rng.random((users, NEWS)).argsort(axis=1)[:, :SLATE], heavy.sum(axis=1, keepdims=True)
        liking = (news % 4 < 2) * 1.0
        order = (-liking * bool(by_place) + rng.random(news.shape) * 1.5).argsort(axis=1)
        news, liking = (np.take_along_axis(own, order, axis=1) for own in (news, liking))
        clicked = rng.random(news.shape) < expit(
            -1.2 + liking + size["clicks"] * past - by_place * np.arange(SLATE)
        )
        seconds = np.where(clicked, np.expm1(rng.normal(3 + size["seconds"] * past, 0.4, news.shape)), np.nan)
        columns = (
            np.arange(users)[:, None],
            time[:, None].round(),
            news,
            np.arange(SLATE) + 1,
            clicked * 1,
            seconds,
        )
        rows.append(np.stack(np.broadcast_arrays(*columns), axis=2)[active].reshape(-1, 6))
        heavy = np.column_stack([(clicked & is_heavy(news)).sum(axis=1), heavy[:, 0]])
        in_visit += heavy[:, 0]
        stays = rng.random(users) < expit(1.2 + size["staying"] * heavy.sum(axis=1))
        away = 1800 + rng.exponential(40 * 3600 * np.exp(-size["returning"] * (in_visit - 2)))
        time = time + np.where(stays, np.nansum(seconds, axis=1).clip(max=1700) + 20, away)
        heavy, in_visit = heavy * stays[:, None], in_visit * stays
    events = pd.DataFrame(
        np.concatenate(rows), columns=["user", "time", "item", "position", "clicked", "seconds"]
    )
    events = events.astype(dict.fromkeys(events.columns[:5], int))
    facts = (
        np.column_stack([is_heavy(np.arange(NEWS)), np.arange(NEWS) % 4 < 2, rng.integers(2, size=(NEWS, 2))])
        - 0.5
    )
    history = pd.DataFrame({"user": np.arange(users).repeat(3), "item": rng.integers(NEWS, size=3 * users)})
    items = pd.DataFrame({"item": np.arange(NEWS), "title": np.arange(NEWS).astype(str)})
    return rm.Log.from_frames(events, items, history, dict(zip(items["title"], facts, strict=True)))


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    def fit(log, outcome):
        """To save time, the networks of the other outcomes stay zero."""
        others = {
            "clicks": "choice.fit_with_early_stopping",
            "seconds": "reading.fit_within_readers",
            "staying": "visits._fit_staying",
            "returning": "visits._fit_returning",
        }
        for name in others.keys() - {outcome}:
            skipped = (
                (lambda model, *_: model)
                if name == "clicks"
                else (lambda *_: ResponseNetwork(ENSEMBLE_SIZE).requires_grad_(False))
            )
            monkeypatch.setattr(f"recbole_mindsim.simulator.fitting.{others[name]}", skipped)
        kind = find_model("MeanEmbedding")
        small = {"embedding_size": 4, "projection": "pca", "MAX_ITEM_LIST_LENGTH": 3, "show_progress": False}
        settings = kind.settings(gather((), small | {"cache_dir": tmp_path}, log)[0])
        return fit_model(kind, settings, split_log(log, settings), tmp_path)

    return fit


def slope_in(simulator, outcome):
    """Of the outcome on the heavy news read, by a regression on what the environment gives."""
    env = gym.make_vec("MINDSimVisits-v0", 1500, simulator=simulator, slate_size=SLATE, pool_size=20, days=9)
    steps = roll_out(env, rm.Policy("random", env, seed=0), 0).steps
    news = np.array([0, *map(int, simulator.catalogue.titles[1:])])[steps["slate"]]
    heavy = pd.Series((steps["clicks"] * is_heavy(news)).sum(axis=1))
    visit = heavy.groupby(np.roll(steps["visit_ended"] | steps["truncated"], 1).cumsum())
    last, before = (visit.shift(count, fill_value=0).to_numpy() for count in (1, 2))
    if outcome == "clicks":
        inputs = np.column_stack([(last + before).repeat(SLATE), news.ravel() % 4 < 2])
        return LogisticRegression().fit(inputs, steps["clicks"].ravel()).coef_[0, 0]
    if outcome == "seconds":
        one = steps["reward"] == 1
        return LinearRegression().fit((last + before)[one, None], np.log1p(steps["seconds"][one])).coef_[0]
    if outcome == "staying":
        return LogisticRegression().fit((heavy.to_numpy() + last)[:, None], ~steps["visit_ended"]).coef_[0, 0]
    hours = np.where(steps["truncated"], np.inf, np.roll(steps["time"], -1) - steps["time"] - 1800) / 3600
    own = steps["visit_ended"] & (steps["time"] < steps["time"].min() + 5 * 86_400)
    watched = hours[own].clip(0.01, 72)
    return (
        PoissonRegressor(alpha=0)
        .fit(visit.cumsum().to_numpy()[own, None], (watched < 72) / watched, watched)
        .coef_[0]
    )


@pytest.mark.parametrize("outcome", PLANTED)
def test_an_effect_of_past_reading_is_recovered_and_is_lost_without_the_traces(fitted, outcome):
    fit = fitted(planted_log(outcome), outcome)
    assert slope_in(fit_simulator(fit, fit.data), outcome) == pytest.approx(PLANTED[outcome], rel=0.25)
    assert abs(slope_in(fit_simulator(fit, fit.data, TRACES), outcome)) < 0.25 * abs(PLANTED[outcome])


def test_the_place_is_told_from_the_news_and_a_report_names_it_where_it_is_not_learned(fitted):
    fit, rng = fitted(planted_log(by_place=0.5, users=900), "clicks"), np.random.default_rng(0)
    simulator, blind = fit_simulator(fit, fit.data), fit_simulator(fit, fit.data, {"place"})

    def by_place(simulator, **options):
        env = gym.make_vec(
            "MINDSim-v0",
            3000,
            simulator=simulator,
            slate_size=SLATE,
            pool_size=20,
            episode_length=5,
            **options,
        )
        clicks = roll_out(env, rm.Policy("random", env, seed=0), 0).steps["clicks"].mean(axis=0)
        return clicks[0] / clicks[-1], assumptions(simulator, env.episodes.options)

    truth = expit(np.array([-1.2, -0.2])).sum() / expit(np.array([-2.7, -1.7])).sum()
    assert by_place(simulator) == (pytest.approx(truth, rel=0.15), [])
    for ratio, assumed in (by_place(simulator, position_bias=0), by_place(blind)):
        assert ratio == pytest.approx(1, abs=0.1) and "position_bias is 0" in assumed[0]

    data, everyone = as_read(fit.data, simulator.reading)[0], np.arange(len(fit.data.log.histories))
    study = Study(
        simulator,
        data,
        "test",
        np.flatnonzero(data.split.part > 0),
        logged_users(simulator.user_model, data, everyone),
    )
    assert check_slices(study, rng).verdicts["slices"].outcome != "fail"
    verdict = check_slices(replace(study, simulator=blind), rng).verdicts["slices"]
    assert verdict.outcome == "fail" and "where the position is" in verdict.words
    assert "policy_tau" in check_decisions(study, {}, rng).figures  # on lists of four

    assert check_free_run(study, rng).verdicts["whole_visits"].outcome != "fail"
    at = INPUTS.index("clicks, last slate")
    simulator.response.clicks.first[:, at, 0] += 0.6
    assert check_free_run(study, rng).verdicts["whole_visits"].outcome == "fail"


@given(rows=impressions())
def test_a_logs_inputs_are_those_of_the_plain_reference(tmp_path_factory, mindsim, rows):
    simulator, log = load_simulator(mindsim.path), read(write_plain(tmp_path_factory.mktemp("log"), rows))
    simulator.response.has_empty_slates.fill_(1)
    catalogue, everything = simulator.catalogue, np.arange(len(log))
    log = replace(log, news=catalogue.news, time=log.time[0] + (log.time - log.time[0]) / 40)
    reading = np.random.default_rng(0).normal(size=(len(log), 3))
    signals = Signals(log, log.time, Traffic(log), catalogue.news_vectors, 50, reading)
    found = signals.inputs(everything, log.candidates.padded(everything))
    for row in everything:
        history, slate = log.histories.take(log.reader[[row]]), log.candidates[row].tolist()
        user = ReferenceUser(simulator, Population(history, np.zeros(1), np.zeros(1)), len(slate))
        for then in np.argsort(log.time, kind="stable"):
            if log.reader[then] == log.reader[row] and log.time[then] < log.time[row]:
                user.remember(
                    sorted(log.candidates[then]), log.clicks[then].tolist(), log.time[then], reading[then]
                )
        plain = user.inputs(slate, log.time[row])
        plain.reader[0, ON_OFFER:HOUR_SINE] = found.candidates[row, : len(slate), APPEAL:SHOWINGS].mean(
            axis=0
        )
        np.testing.assert_allclose(found.reader[row], plain.reader[0], atol=1e-3)
        np.testing.assert_allclose(
            found.candidates[row, : len(slate), SHOWINGS:], plain.candidates[0, :, SHOWINGS:], atol=1e-3
        )


def test_a_lists_length_takes_part_in_the_fit_of_a_habit_and_then_does_nothing():
    rng, reader = np.random.default_rng(0), np.zeros((3000, len(READER_INPUTS)), np.float32)
    length, group = (
        READER_INPUTS.index(name) for name in ("length of the list", "largest group in the list")
    )
    reader[:, length] = rng.normal(size=3000)
    reader[:, group] = reader[:, length] + rng.normal(size=3000)
    target = torch.tensor(2 * reader[:, length] + reader[:, group] + rng.normal(size=3000))
    occasions = Occasions(rng.integers(300, size=3000), rng.random((3000, 1)), reader)
    network = fit_within_readers(
        occasions, lambda added, rows, summed: summed(-((added - target[rows]) ** 2) / 2), rng
    )
    slopes = (
        LinearRegression()
        .fit(reader[:, [length, group]], network_outputs(network, reader).mean(axis=0))
        .coef_
    )
    assert slopes == pytest.approx([0, 1], abs=0.2)


def test_intervals_cover_the_spread_of_the_responses():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        responses, users = rng.integers(5, size=2000), np.arange(2000)
        values = rng.normal(rng.normal(rng.normal(0, 0.3), 0.3, 5)[responses])  # the truth is 0
        found = (
            intervals.over_users_and_responses(values, users, responses)[0],
            intervals.by_user(values, users),
        )
        covered.append([own.low < 0 < own.high for own in found])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.1], abs=0.05)


def test_slates_unlike_any_in_the_log_are_counted(mindsim):
    def share(**options):
        env = gym.make_vec(
            "MINDSim-v0", 200, simulator=mindsim.path, episode_length=2, user_source="log", **options
        )
        return roll_out(env, rm.Policy("random", env, seed=0), 0).unfamiliar.mean() / 2

    assert share() < 0.2 and share(slate_size=90) == 1


@given(first=st.sampled_from([0, 1]), blank=st.sampled_from(["", None]))
def test_places_from_0_or_1_reach_atomic_files_and_come_back(tmp_path_factory, first, blank):
    visits = pd.DataFrame(
        {"user": ["a", "b"] * 3, "time": pd.date_range("2024-03-01 08:00", periods=6, freq="12h")}
    )
    shown = pd.DataFrame(
        {"item": list("xyz"), "clicked": [1, 0, 0], "position": [str(2 + first), str(first), str(1 + first)]}
    )
    events, folder = visits.merge(shown, how="cross"), tmp_path_factory.mktemp("places")
    events.loc[events.index[-1], "position"] = blank  # the last list then has no positions at all
    items = pd.DataFrame({"item": list("xyz"), "title": ["One", "Two", "Three"]})
    rm.convert(rm.Log.from_frames(events, items, history_until="2024-03-01"), folder)
    inter = next(folder.glob("*.inter"))
    inter.write_text(inter.read_text().replace("\n", " \n" if first else "\n"))  # as an editor may leave it
    log = read(folder)
    np.testing.assert_array_equal(log.positions.padded(np.arange(6)), [[0, 1, 2]] * 5 + [[np.nan] * 3])
    assert log.news["item_id"].take(log.candidates[0] - 1).to_pylist() == ["y", "z", "x"]
    with pytest.raises(rm.InputError, match="position:none"):
        rm.Log.from_frames(events.assign(position="top"), items)
