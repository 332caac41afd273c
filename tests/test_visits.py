"""Reading, staying and coming back are learned from a log, and ``MINDSimVisits-v0`` plays them."""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from following import follow_the_reference, with_random_responses
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from logs import read
from scipy.special import expit
from worlds.visit_world import VisitWorld, VisitWorldSettings, write_visit_world

import recbole_mindsim
import recbole_mindsim.studies.fidelity.command
from recbole_mindsim import InputError, Policy, VectorClickSummary, VectorQueryAction
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.visits import VISIT_GAP, Timeline, earlier_sums
from recbole_mindsim.features.inputs import Inputs
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.signals import Signals
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.reader.fit_reading import Clicks, fit_reading
from recbole_mindsim.simulator.reader.fit_visits import fit_visits
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.fidelity.findings import Findings

ID = "MINDSimVisits-v0"
EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=25)


@given(EVENTS)
def test_a_timeline_agrees_with_a_loop(events):
    user, time = np.array(events).T * [[1], [900]]
    timeline, place = Timeline.of(user, time.astype(float), 12 * 900), 0
    ordered = sorted(zip(user, time, strict=True))
    for n, (who, when) in enumerate(ordered):
        has_next = n + 1 < len(ordered) and ordered[n + 1][0] == who
        stayed, place = has_next and ordered[n + 1][1] - when < 1800, place + 1
        assert (user[timeline.rows[n]], timeline.time[n], timeline.place[n]) == (who, when, place)
        assert (timeline.stayed[n], timeline.returned[n]) == (stayed, has_next and not stayed)
        assert timeline.is_decided[n] == (has_next or 12 * 900 - when >= 1800)
        place *= stayed


@given(EVENTS)
def test_earlier_sums_hold_nothing_of_the_same_time_or_later(events):
    groups, times = np.array(events).T
    values = 2.0 ** np.arange(len(events))
    plain = [values[(groups == group) & (times < time)].sum() for group, time in events]
    np.testing.assert_array_equal(earlier_sums(groups, times, values), plain)


def fitted(twin=False, change=lambda log: log, users=1200):
    """With news vectors that say what a title does: whether it has a lure, and its topic."""
    world = VisitWorld(VisitWorldSettings(users=users, days=14, news=3000, twin=twin, seed=5))
    log, vectors = (
        change(world.log()),
        np.column_stack([world.bait, np.eye(world.topic.max() + 1)[world.topic]]),
    )
    vectors = vectors - vectors[1:].mean(axis=0)
    data = SimpleNamespace(log=log, rows=np.arange(len(log)), news_vectors=vectors)
    reading, response = fit_reading(data), Response()
    clicks = Clicks.of(data, reading)
    data.signals = Signals(log, log.time, Traffic(log), vectors, 50, clicks.by_impression(len(log)))
    visits = fit_visits(data, clicks, response, np.random.default_rng(0))

    def effects(change):
        """On staying and on coming back, were a click on honest news one on the news ``change``, or none."""
        rows, outputs = np.flatnonzero(log.clicks.lengths == 1)[::10], []
        for kind in (~world.bait, change):
            news = (
                np.zeros(len(rows), int) if kind is None else np.resize(np.flatnonzero(kind)[1:], len(rows))
            )
            memory, lengths = data.signals.memory(rows), vectors[news] @ reading.by_text * (news > 0)
            memory.add_slates(
                np.arange(len(rows)), log.time[rows], news[:, None], lengths[:, None] * [1, 0, 0]
            )
            after = memory.inputs(
                np.arange(len(rows)), log.time[rows], news[:, None], log.candidates.padded(rows)
            ).reader
            outputs.append(
                [network_outputs(own, after).mean() for own in (response.staying, response.returning)]
            )
        return np.diff(outputs, axis=0)[0]

    return reading, visits, effects, world.bait


def test_the_planted_effects_are_recovered():
    reading, visits, effects, bait = fitted()
    # The world rounds seconds up, and the model adds one before its logarithm.
    assert reading.by_text[0] == pytest.approx(
        np.log((np.exp(3.8 - 1.8) + 1.5) / (np.exp(3.8) + 1.5)), abs=0.1
    )
    assert np.sqrt([reading.pace_variance, reading.length_variance]) == pytest.approx([0.4, 0.4], abs=0.07)
    assert effects(None)[0] == pytest.approx(-0.7, abs=0.2)
    assert effects(bait)[0] == pytest.approx(-0.8, abs=0.25) and effects(bait)[1] < -0.3
    assert visits.by_hour_of_day[:5].mean() < 0.5 * visits.by_hour_of_day[12:].mean()


def test_none_is_found_in_the_confounded_twin():
    _, _, effects, bait = fitted(twin=True)
    assert np.abs([effects(None), effects(bait)]).max() < 0.05


@pytest.mark.parametrize(
    "change",
    [
        lambda log: replace(log, time=log.time // DAY * DAY),
        lambda log: replace(log, time=log.time[0] + 3600.0 * np.arange(len(log))),
        lambda log: replace(log, seconds=log.seconds.like(log.seconds.values * 0 + 7)),
        lambda log: replace(log, seconds=log.seconds.like(log.seconds.values * 1000)),
        lambda log: replace(
            log, seconds=log.seconds.like(log.seconds.values * 0 + 2000 + log.candidates.values)
        ),
    ],
    ids=["dates alone", "nobody stays, for months", "one reading time", "milliseconds", "hours of reading"],
)
def test_odd_logs_give_finite_models(change):
    reading, visits, *_ = fitted(change=change, users=300)
    arrays = visits.arrays("") | (reading.arrays("") if reading else {})
    assert all(np.isfinite(value).all() for value in arrays.values())


@pytest.fixture(scope="module")
def run(quick_mindsim, tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    write_visit_world(folder / "log", VisitWorldSettings(users=350, days=14, news=2000, history=6))
    cuts = {"valid_start": "2024-01-10", "test_start": "2024-01-11", "epochs": 1}
    return recbole_mindsim.train("MINDSim", folder / "log", folder / "run", **quick_mindsim | cuts).path


def lived(run, users=400, policy="random", **options):
    env = gym.make_vec(ID, users, simulator=run, **{"days": 3} | options)
    return roll_out(env, Policy(policy, env, seed=0), 0).steps


@pytest.mark.parametrize("reward", ["clicks", "seconds"])
def test_it_passes_gymnasiums_check(run, reward):
    check_env(gym.make(ID, simulator=run, reward=reward).unwrapped, skip_render_check=True)


def test_the_clock_moves_on_by_the_reading_and_the_gaps_within_the_days(run):
    steps = lived(run, reward="seconds")
    goes_on, wait = ~steps["truncated"][:-1], np.diff(steps["time"])
    assert steps["truncated"].sum() == 400 and not steps["terminated"].any()
    np.testing.assert_array_equal((wait >= VISIT_GAP)[goes_on], steps["visit_ended"][:-1][goes_on])
    assert (wait + 1 >= steps["seconds"][:-1])[goes_on].all()
    assert 2.5 * DAY < max(np.ptp(steps["time"][steps["user"] == user]) for user in range(400)) < 3 * DAY
    np.testing.assert_array_equal(steps["reward"], steps["seconds"])
    assert not steps["seconds"][steps["clicks"].sum(axis=1) == 0].any() and steps["seconds"].any()


def test_the_pool_follows_the_clock_and_remembers_the_reader(run):
    steps = lived(run, users=30, days=8, policy="oracle")
    for user in range(30):
        own, showings, read = np.flatnonzero(steps["user"] == user), {}, set()
        for step in own:
            assert steps["pool"][step].all() and not read & set(steps["pool"][step])
            assert list(steps["shown"][step]) == [showings.get(news, 0) for news in steps["pool"][step]]
            showings |= {news: showings.get(news, 0) + 1 for news in steps["slate"][step]}
            read |= set(steps["slate"][step][steps["clicks"][step] > 0])
    published = VisitWorld(VisitWorldSettings(days=14, news=2000)).news.published
    assert np.corrcoef(np.median(published[steps["pool"]], axis=1), steps["time"])[0, 1] > 0.9


def test_a_pool_stays_full_when_the_reader_has_clicked_what_could_fill_it(run):
    most = int(np.count_nonzero(load_simulator(run).period("train").news, axis=1).min()) - 1
    steps = lived(run, users=30, days=8, policy="oracle", pool_size=most)
    assert steps["pool"].all() and (steps["shown"] == 255).any()


def test_a_policy_that_cannot_tell_the_news_apart_is_refused(run, world, quick, tmp_path):
    ranker, env = (
        recbole_mindsim.train("MeanEmbedding", world, tmp_path, **quick),
        gym.make_vec(ID, 40, simulator=run),
    )
    seen = env.reset(seed=0)[0]
    assert Policy(ranker, env)(seen).shape == (40, 10)
    with pytest.raises(InputError, match="one score"):
        Policy(ranker, env)(seen | {"pool": seen["pool"][:, :1].repeat(100, axis=1)})


def test_a_slate_without_a_click_ends_visits_as_learned_or_as_told(run):
    def ended(**options):
        steps = lived(run, user_source="log", **options)
        return [steps["visit_ended"][(steps["reward"] > 0) == clicked].mean() for clicked in (False, True)]

    without, with_click = ended()
    assert without > with_click + 0.03
    assert ended(no_click_leaving=1)[0] == 1 and ended(no_click_leaving=0.2)[0] == pytest.approx(
        0.2, abs=0.03
    )


def test_its_clicks_are_the_references(run):
    assert follow_the_reference(load_simulator(run), ID, 60, days=3) > 50


def test_the_compiled_clock_follows_the_fitted_formulas(run):
    """What the kernel draws is as likely, under the forms that are fitted, as it should be."""
    simulator = with_random_responses(load_simulator(run), 0.7)
    model, reading, response = simulator.visits, simulator.reading, simulator.response
    simulator.choice.stop_line.bias.sub_(1)
    env = gym.make_vec(ID, 3000, simulator=simulator, days=8)
    episodes, state, seen = env.episodes, env.episodes.arrays, env.reset(seed=0)[0]
    stay_level, return_level, pace, spread, _ = episodes.clock.traits[episodes.records["user"]].T
    own, rows = episodes.records["response"].copy(), np.arange(3000)
    running, place, noises, staying, returning = np.ones(3000, bool), np.zeros(3000, int), [], [], []
    for _ in range(8):
        memory = Memory(episodes.task.facts, 0)
        memory.traces = state.traces
        before = memory.inputs(rows, episodes.records["now"], seen["slate"], seen["slate"]).reader
        seen, clicks, _, truncated, info = env.step(np.tile(np.arange(10), (3000, 1)))
        before[:, :HOUR_SINE], ended, place = state.reader[:, :HOUR_SINE], info["visit_ended"], place + 1
        added = network_outputs(response.seconds, Inputs(state.inputs, before))[own, rows]
        expected = (
            reading.mean
            + pace
            + ((episodes.task.lengths[seen["slate"]].sum(axis=2) + added) * seen["clicks"]).sum(axis=1)
        )
        noises.append(((np.log1p(info["seconds"]) - expected) / spread)[running & (clicks == 1)])
        stay, back = (
            network_outputs(each, state.reader)[own, rows] for each in (response.staying, response.returning)
        )
        chances = expit(stay_level + model.by_place[model.place_bins(place)] + stay)
        staying.append(
            ((~ended - chances) * [np.ones(3000), place, stay_level, stay])[
                :, running & (info["seconds"] < VISIT_GAP)
            ]
        )
        hours = np.minimum((episodes.records["now"] - info["time"] - VISIT_GAP) / 3600, 24)
        watched = model.hazards(info["time"][:, None], np.arange(24)) * np.clip(
            hours[:, None] - np.arange(24), 0, 1
        )
        surplus = (hours < 24) - watched.sum(axis=1) * np.exp(return_level + back)
        is_early = episodes.records["end"] - info["time"] > 2 * DAY
        returning.append((surplus * [np.ones(3000), return_level, back])[:, running & ended & is_early])
        running, place = running & ~truncated, place * ~ended
    assert np.quantile(np.concatenate(noises), [0.3, 0.5, 0.7]) == pytest.approx(
        reading.noise[[120, 200, 280]], abs=0.05
    )
    for terms in (np.hstack(staying), np.hstack(returning)):
        assert (np.abs(terms.sum(axis=1)) < 4 * np.linalg.norm(terms, axis=1)).all()


def test_the_older_environments_take_the_learned_clock(run):
    env = gym.make_vec("MINDSim-v0", 300, simulator=run, clock=True, episode_length=6)
    steps = roll_out(env, Policy("random", env, seed=0), 0).steps
    lengths, goes_on = np.bincount(steps["user"]), ~steps["truncated"][:-1]
    assert lengths.max() == 6 and lengths.min() == 6 and steps["seconds"].any()
    np.testing.assert_array_equal(
        (np.diff(steps["time"]) >= VISIT_GAP)[goes_on], steps["visit_ended"][:-1][goes_on]
    )


def test_a_run_says_how_well_its_reader_foretells_clicks(run):
    result = recbole_mindsim.load(run).result
    assert (
        result["reader"]["test"]["auc"] > result["test"]["auc"] > 0.55
        and result["reader"]["valid"]["auc"] > 0.55
    )


def test_wrappers_and_resets_on_the_same_step_work(run):
    env = gym.make_vec(ID, 8, simulator=run, days=1, autoreset_mode="SameStep")
    env, ends = VectorClickSummary(VectorQueryAction(env)), 0
    env.reset(seed=0)
    for _ in range(30):
        observation, _, _, truncated, info = env.step(env.action_space.sample())
        assert observation in env.observation_space and info["time"].all()
        ends += truncated.sum()
    assert ends > 8


def test_what_it_cannot_do_is_refused_with_the_cause(run, mindsim):
    for simulator, options, cause in (
        (run, {"days": 2, "split": "valid"}, "last only 1"),
        (run, {"episode_length": 5}, "last some .days"),
        (run, {"no_click_leaving": 0}, "no_click_leaving"),  # a reader without clicks would stay for days
        (mindsim.path, {}, "too few users"),
        (Path(__file__).parent / "release_1" / "stored" / "simulator", {}, "no model of visits"),
    ):
        with pytest.raises(InputError, match=cause):
            gym.make(ID, simulator=simulator, **options)


def test_without_empty_slates_in_the_log_random_slates_still_give_its_visits(run):
    """The assumed leaving must not count twice: such a log's own rates hold it already."""
    simulator = load_simulator(run)
    simulator.response.has_empty_slates.zero_()
    visits = []
    for leaving in (0.05, 0.4):
        steps = lived(simulator, users=3000, slate_size=30, no_click_leaving=leaving, user_source="log")
        kept = steps["reward"] > 0
        visits.append(Timeline.of(steps["user"][kept], steps["time"][kept], np.inf))
    assert len(visits[1].rows) == pytest.approx(len(visits[0].rows), rel=0.16)  # uncorrected, 26% are lost
    assert np.mean(visits[1].place == 1) == pytest.approx(np.mean(visits[0].place == 1), rel=0.12)


def test_the_report_plays_whole_episodes(run, tmp_path, monkeypatch):
    for other in (
        "check_generator",
        "check_slates",
        "check_lists",
        "check_slices",
        "check_likeness",
        "check_exploits",
        "check_histories",
        "check_optimiser",
    ):
        monkeypatch.setattr(
            sys.modules["recbole_mindsim.studies.fidelity.command"], other, lambda *_: Findings()
        )
    monkeypatch.setattr("recbole_mindsim.studies.fidelity.decisions._DRAWS", 1)
    report = recbole_mindsim.fidelity(run, output=tmp_path / "report", trained_policies=[], second_seed=False)
    assert {"staying", "reading_time", "visits", "episodes"} <= set(report["verdicts"])
    assert report["seconds_r2"]["low"] > 0.2 > report["seconds_r2_trivial"]["high"]
    assert report["stay_auc"]["value"] > report["stay_auc_trivial"]["value"]
    for name in ("visit_length", "return_hours"):
        assert report[name]["value"] == pytest.approx(report[f"{name}_real"]["value"], rel=0.2)
    for name in ("light_impressions_per_user", "heavy_impressions_per_user", "clicks_at_step_1"):
        assert report[name]["value"] == pytest.approx(report[f"{name}_real"]["value"], rel=0.3)
    assert report["light_visit_length"]["high"] < report["heavy_visit_length"]["low"]
    assert "Slates a visit" in (tmp_path / "report" / "report.html").read_text()


def test_simulate_plays_visits(run, tmp_path):
    summary = recbole_mindsim.simulate(
        run, 40, "content", tmp_path, env=ID, days=2, reward="seconds", minari=True
    )
    table, log = pd.read_parquet(tmp_path / "trajectories.parquet"), read(tmp_path)
    assert summary["return_per_episode"]["value"] == pytest.approx(table["seconds"].sum() / 40)
    assert summary["clicks_per_slate"]["value"] == pytest.approx(log.clicks.lengths.mean())
    np.testing.assert_array_equal(log.time, np.floor(table["time"]))
    assert table["visit_ended"].any() and table.groupby("user")["time"].agg(np.ptp).max() > 86_400
