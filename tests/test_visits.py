"""Reading, staying and coming back are learned from a log, and ``MINDSimVisits-v0`` plays them."""

import sys
from collections import Counter
from copy import deepcopy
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
from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.core.jit import compiled
from recbole_mindsim.core.maths import copy
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP, Timeline, earlier_sums
from recbole_mindsim.features.inputs import ALL_GROUPS, CANDIDATE_INPUTS, READER_INPUTS, Inputs
from recbole_mindsim.features.signals import Signals
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.kernel.inputs import write_slate_inputs
from recbole_mindsim.simulator.reader.fit_reading import Clicks, fit_reading
from recbole_mindsim.simulator.reader.fit_visits import fit_visits
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.fidelity.findings import Findings

ID = "MINDSimVisits-v0"
EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=25)


@given(EVENTS)
def test_a_timeline_agrees_with_a_loop(events):
    users, times = np.array(events).T * [[1], [900]]
    end = 12 * 900
    timeline = Timeline.of(users, times.astype(float), end)
    ordered = sorted(zip(users, times, strict=True))
    number_in_visit = 1
    for index, (user, time) in enumerate(ordered):
        has_next = index + 1 < len(ordered) and ordered[index + 1][0] == user
        stayed = has_next and ordered[index + 1][1] - time < 1800
        assert users[timeline.rows[index]] == user
        assert timeline.time[index] == time
        assert timeline.place[index] == number_in_visit
        assert timeline.stayed[index] == stayed
        assert timeline.returned[index] == (has_next and not stayed)
        assert timeline.is_decided[index] == (has_next or end - time >= 1800)
        number_in_visit = number_in_visit + 1 if stayed else 1


@given(EVENTS)
def test_earlier_sums_hold_nothing_of_the_same_time_or_later(events):
    groups, times = np.array(events).T
    values = 2.0 ** np.arange(len(events))
    expected = [values[(groups == group) & (times < time)].sum() for group, time in events]
    np.testing.assert_array_equal(earlier_sums(groups, times, values), expected)


class FittedWorld:
    """The models of reading and of visits, fitted to a synthetic log that ``change`` may alter first.

    An article's vector says what its title does: whether it is clickbait, and its topic.
    """

    def __init__(self, twin=False, change=lambda log: log, users=1200):
        world = VisitWorld(VisitWorldSettings(users=users, days=14, news=3000, twin=twin, seed=5))
        log = change(world.log())
        vectors = np.column_stack([world.bait, np.eye(world.topic.max() + 1)[world.topic]])
        vectors = vectors - vectors[1:].mean(axis=0)
        data = SimpleNamespace(log=log, rows=np.arange(len(log)), news_vectors=vectors)
        self.data = data
        self.bait_articles = np.flatnonzero(world.bait)[1:]
        self.honest_articles = np.flatnonzero(~world.bait)[1:]
        self.reading = fit_reading(data)
        clicks = Clicks.of(data, self.reading)
        data.signals = Signals(log, log.time, Traffic(log), vectors, 50, clicks.by_impression(len(log)))
        self.response = Response()
        self.visits = fit_visits(data, clicks, self.response, np.random.default_rng(0))

    def effects_of_clicking(self, articles):
        """Return the effects on staying and on returning of a click on one of ``articles``, against an honest one.

        The article 0 stands for no click.
        """
        return self._outputs_after(articles) - self._outputs_after(self.honest_articles)

    def _outputs_after(self, articles):
        log = self.data.log
        rows = np.flatnonzero(log.clicks.lengths == 1)[::10]
        memory_rows = np.arange(len(rows))
        clicks = np.resize(articles, (len(rows), 1))
        lengths_by_text = self.data.news_vectors[clicks] @ self.reading.by_text * (clicks > 0)
        memory = self.data.signals.memory(rows)
        memory.add_slates(memory_rows, log.time[rows], clicks, lengths_by_text * [1, 0, 0])
        inputs = memory.inputs(memory_rows, log.time[rows], clicks, log.candidates.padded(rows)).reader
        networks = (self.response.staying, self.response.returning)
        return np.array([network_outputs(network, inputs).mean() for network in networks])


def test_the_planted_effects_are_recovered():
    fitted = FittedWorld()
    reading = fitted.reading
    # The world rounds seconds up, and the model adds one before its logarithm.
    true_bait_length = np.log((np.exp(3.8 - 1.8) + 1.5) / (np.exp(3.8) + 1.5))
    assert reading.by_text[0] == pytest.approx(true_bait_length, abs=0.1)
    assert np.sqrt([reading.pace_variance, reading.length_variance]) == pytest.approx([0.4, 0.4], abs=0.07)
    staying_without_click, _ = fitted.effects_of_clicking([0])
    assert staying_without_click == pytest.approx(-0.7, abs=0.2)
    staying_after_bait, returning_after_bait = fitted.effects_of_clicking(fitted.bait_articles)
    assert staying_after_bait == pytest.approx(-0.8, abs=0.25)
    assert returning_after_bait < -0.3
    assert fitted.visits.by_hour_of_day[:5].mean() < 0.5 * fitted.visits.by_hour_of_day[12:].mean()


def test_no_effect_is_found_in_the_confounded_twin():
    fitted = FittedWorld(twin=True)
    for articles in ([0], fitted.bait_articles):
        assert np.abs(fitted.effects_of_clicking(articles)).max() < 0.05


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
def test_odd_logs_give_finite_models(change, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_response._ROUNDS", 1)
    fitted = FittedWorld(change=change, users=300)
    arrays = fitted.visits.arrays("") | (fitted.reading.arrays("") if fitted.reading else {})
    assert all(np.isfinite(value).all() for value in arrays.values())


@pytest.fixture(scope="module", params=[pytest.param("MINDSim", marks=pytest.mark.xdist_group("visits"))])
def run(request, quick_mindsim, tmp_path_factory):
    """The folder of a simulator with visits. The mark keeps its tests on one worker, so that it is trained once."""
    folder = tmp_path_factory.mktemp("visits")
    write_visit_world(folder / "log", VisitWorldSettings(users=350, days=14, news=2000, history=6))
    cuts = {"valid_start": "2024-01-10", "test_start": "2024-01-11", "epochs": 1}
    return recbole_mindsim.train(request.param, folder / "log", folder / "run", **quick_mindsim | cuts).path


def play(run, users=400, policy="random", **options):
    env = gym.make_vec(ID, users, simulator=run, **{"days": 3} | options)
    return roll_out(env, Policy(policy, env, seed=0), 0).steps


@pytest.mark.parametrize("reward", ["clicks", "seconds"])
def test_it_passes_gymnasiums_check(run, reward):
    check_env(gym.make(ID, simulator=run, reward=reward).unwrapped, skip_render_check=True)


def test_the_clock_moves_on_by_the_reading_and_the_gaps_within_the_days(run):
    steps = play(run, reward="seconds")
    has_next = ~steps["truncated"][:-1]
    wait = np.diff(steps["time"])
    assert steps["truncated"].sum() == 400 and not steps["terminated"].any()
    np.testing.assert_array_equal((wait >= VISIT_GAP)[has_next], steps["visit_ended"][:-1][has_next])
    assert (wait + 1 >= steps["seconds"][:-1])[has_next].all()
    assert 2.5 * DAY < max(np.ptp(steps["time"][steps["user"] == user]) for user in range(400)) < 3 * DAY
    np.testing.assert_array_equal(steps["reward"], steps["seconds"])
    assert not steps["seconds"][steps["clicks"].sum(axis=1) == 0].any() and steps["seconds"].any()


def test_the_pool_follows_the_clock_and_remembers_the_reader(run):
    steps = play(run, users=30, days=8, policy="oracle")
    for user in range(30):
        showings = Counter()
        clicked = set()
        for step in np.flatnonzero(steps["user"] == user):
            pool = steps["pool"][step]
            slate = steps["slate"][step]
            assert pool.all()
            assert not clicked & set(pool)
            assert list(steps["shown"][step]) == [showings[article] for article in pool]
            showings.update(slate.tolist())
            clicked |= set(slate[steps["clicks"][step] > 0])
    published = VisitWorld(VisitWorldSettings(days=14, news=2000)).news.published
    assert np.corrcoef(np.median(published[steps["pool"]], axis=1), steps["time"])[0, 1] > 0.9


def test_a_pool_stays_full_when_the_reader_has_clicked_what_could_fill_it(run):
    largest = int(np.count_nonzero(load_simulator(run).period("train").news, axis=1).min()) - 1
    steps = play(run, users=30, days=8, policy="oracle", pool_size=largest)
    assert steps["pool"].all() and (steps["shown"] == 255).any()


def test_a_policy_that_cannot_tell_the_articles_apart_is_refused(run, world, quick, tmp_path):
    ranker = recbole_mindsim.train("MeanEmbedding", world, tmp_path, **quick)
    env = gym.make_vec(ID, 40, simulator=run)
    observation, _ = env.reset(seed=0)
    assert Policy(ranker, env)(observation).shape == (40, 10)
    with pytest.raises(InputError, match="one score"):
        Policy(ranker, env)(observation | {"pool": observation["pool"][:, :1].repeat(100, axis=1)})


def test_a_slate_without_a_click_ends_visits_as_learned_or_as_told(run):
    def leaving_rates(users=400, **options):
        """Return the shares of slates that end a visit, among those without a click and among those with one."""
        steps = play(run, users, user_source="log", **options)
        has_click = steps["reward"] > 0
        return steps["visit_ended"][~has_click].mean(), steps["visit_ended"][has_click].mean()

    without_click, with_click = leaving_rates(users=2500)  # the difference is about 0.05
    assert without_click > with_click + 0.03
    assert leaving_rates(no_click_leaving=1)[0] == 1
    assert leaving_rates(no_click_leaving=0.2)[0] == pytest.approx(0.2, abs=0.03)


def test_its_clicks_are_the_references(run):
    assert follow_the_reference(load_simulator(run), ID, 60, days=3) > 50


@compiled
def fill_slate_inputs(tables, state, scratch, candidate_inputs, reader_inputs):
    for row in range(len(reader_inputs)):
        write_slate_inputs(tables, state, scratch, row, ALL_GROUPS)
        copy(scratch.reader_inputs, reader_inputs[row], reader_inputs.shape[1])
        for position in range(candidate_inputs.shape[1]):
            copy(scratch.inputs[position], candidate_inputs[row, position], candidate_inputs.shape[2])


def inputs_of_last_slates(readers, traces):
    """Return the inputs that the readers' last slates have with these ``traces``."""
    records = readers.records.copy()
    records["now"] = records["time"]
    state = readers.state._replace(traces=traces, records=records)
    inputs = Inputs(
        np.zeros((*state.slate.shape, len(CANDIDATE_INPUTS)), np.float32),
        np.zeros((len(records), len(READER_INPUTS)), np.float32),
    )
    fill_slate_inputs(
        Reference(readers.tables), Reference(state), readers.scratch(0), inputs.candidates, inputs.reader
    )
    return inputs


def test_the_compiled_clock_follows_the_fitted_formulas(run):
    """Under the fitted models, the residuals of what the kernel draws are noise that nothing predicts."""
    simulator = with_random_responses(load_simulator(run), 0.7)
    simulator.choice.stop_line.bias.sub_(1)
    visits = simulator.visits
    reading = simulator.reading
    response = simulator.response
    user_count = 3000
    env = gym.make_vec(ID, user_count, simulator=simulator, days=8)
    observation, _ = env.reset(seed=0)
    readers = env.episodes.readers
    stay_level, return_level, pace, spread, _ = env.episodes.hidden_state()["habits"].T
    members = readers.responses
    rows = np.arange(user_count)
    ones = np.ones(user_count)
    is_running = np.ones(user_count, bool)
    slates_in_visit = np.zeros(user_count, int)
    reading_noise = []
    staying_terms = []
    returning_terms = []
    for _ in range(8):
        traces_before = deepcopy(readers.state.traces)
        observation, click_counts, _, truncated, info = env.step(np.tile(np.arange(10), (user_count, 1)))
        has_left = info["visit_ended"]
        slates_in_visit += 1

        inputs_before = inputs_of_last_slates(readers, traces_before)
        inputs_after = inputs_of_last_slates(readers, readers.state.traces)
        seconds_response = network_outputs(response.seconds, inputs_before)[members, rows]
        lengths = readers.tables.visits.reading_lengths[observation["slate"]].sum(axis=2) + seconds_response
        expected_log_seconds = reading.mean + pace + (lengths * observation["clicks"]).sum(axis=1)
        noise = (np.log1p(info["seconds"]) - expected_log_seconds) / spread
        reading_noise.append(noise[is_running & (click_counts == 1)])

        stay_response = network_outputs(response.staying, inputs_after.reader)[members, rows]
        stay_logits = stay_level + visits.by_place[visits.place_bins(slates_in_visit)] + stay_response
        terms = (~has_left - expit(stay_logits)) * [ones, slates_in_visit, stay_level, stay_response]
        staying_terms.append(terms[:, is_running & (info["seconds"] < VISIT_GAP)])

        # A return within a day is compared with the integral of the hazard until then.
        return_response = network_outputs(response.returning, inputs_after.reader)[members, rows]
        hours_away = np.minimum((readers.records["now"] - info["time"] - VISIT_GAP) / HOUR, 24)
        exposure = np.clip(hours_away[:, None] - np.arange(24), 0, 1)
        base_hazard = (visits.hazards(info["time"][:, None], np.arange(24)) * exposure).sum(axis=1)
        residuals = (hours_away < 24) - base_hazard * np.exp(return_level + return_response)
        terms = residuals * [ones, return_level, return_response]
        is_far_from_end = readers.records["end"] - info["time"] > 2 * DAY
        returning_terms.append(terms[:, is_running & has_left & is_far_from_end])

        is_running &= ~truncated
        slates_in_visit[has_left] = 0
    noise_quantiles = np.quantile(np.concatenate(reading_noise), [0.3, 0.5, 0.7])
    assert noise_quantiles == pytest.approx(reading.noise[[120, 200, 280]], abs=0.05)
    for terms in (np.hstack(staying_terms), np.hstack(returning_terms)):
        assert (np.abs(terms.sum(axis=1)) < 4 * np.linalg.norm(terms, axis=1)).all()


def test_the_older_environments_take_the_learned_clock(run):
    env = gym.make_vec("MINDSim-v0", 300, simulator=run, clock=True, episode_length=6)
    steps = roll_out(env, Policy("random", env, seed=0), 0).steps
    assert (np.bincount(steps["user"]) == 6).all()
    assert steps["seconds"].any()
    has_next = ~steps["truncated"][:-1]
    is_long_gap = np.diff(steps["time"]) >= VISIT_GAP
    np.testing.assert_array_equal(is_long_gap[has_next], steps["visit_ended"][:-1][has_next])


def test_a_run_says_how_well_its_reader_predicts_clicks(run):
    result = recbole_mindsim.load(run).result
    assert result["reader"]["test"]["auc"] > result["test"]["auc"] > 0.55
    assert result["reader"]["valid"]["auc"] > 0.55


def test_wrappers_and_resets_on_the_same_step_work(run):
    env = gym.make_vec(ID, 8, simulator=run, days=1, autoreset_mode="SameStep")
    env = VectorClickSummary(VectorQueryAction(env))
    ended_episodes = 0
    env.reset(seed=0)
    for _ in range(30):
        observation, _, _, truncated, info = env.step(env.action_space.sample())
        assert observation in env.observation_space and info["time"].all()
        ended_episodes += truncated.sum()
    assert ended_episodes > 8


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


def timeline_of_clicked_slates(simulator, no_click_leaving):
    """Show random slates for three days, and return the timeline that a log without empty slates would hold.

    Only the users who are still in their episode are stepped, since a few need many times more slates than the rest.
    """
    options = {"days": 3, "slate_size": 30, "no_click_leaving": no_click_leaving, "user_source": "log"}
    env = gym.make_vec(ID, 9000, simulator=simulator, **options)
    env.reset(seed=0)
    episodes = env.episodes
    rows = np.arange(env.num_envs)
    users = []
    times = []
    while len(rows):
        episodes.step(np.tile(np.arange(30), (len(rows), 1)), rows)  # pools are shuffled
        clickers = rows[episodes.records["reward"][rows] > 0]
        users.append(clickers)
        times.append(episodes.readers.records["time"][clickers])
        rows = rows[~episodes.records["is_over"][rows]]
    return Timeline.of(np.concatenate(users), np.concatenate(times), np.inf)


def test_without_empty_slates_in_the_log_random_slates_still_give_its_visits(run):
    """The assumed leaving must not count twice: such a log's own rates hold it already."""
    simulator = load_simulator(run)
    simulator.response.has_empty_slates.zero_()
    patient = timeline_of_clicked_slates(simulator, no_click_leaving=0.05)
    impatient = timeline_of_clicked_slates(simulator, no_click_leaving=0.4)
    assert len(impatient.rows) == pytest.approx(len(patient.rows), rel=0.16)  # uncorrected, 26% are lost
    # This ratio is about 1.11 with the correction, and 1.26 without it.
    assert np.mean(impatient.place == 1) == pytest.approx(np.mean(patient.place == 1), rel=0.19)


@pytest.mark.usefixtures("small_fidelity_samples")
def test_the_report_plays_whole_episodes(run, tmp_path, monkeypatch):
    command = sys.modules["recbole_mindsim.studies.fidelity.command"]
    for skipped_check in (
        "check_generator",
        "check_slates",
        "check_lists",
        "check_slices",
        "check_likeness",
        "check_exploits",
        "check_histories",
        "check_optimiser",
    ):
        monkeypatch.setattr(command, skipped_check, lambda *_: Findings())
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
    table = pd.read_parquet(tmp_path / "trajectories.parquet")
    log = read(tmp_path)
    assert summary["return_per_episode"]["value"] == pytest.approx(table["seconds"].sum() / 40)
    assert summary["clicks_per_slate"]["value"] == pytest.approx(log.clicks.lengths.mean())
    np.testing.assert_array_equal(log.time, np.floor(table["time"]))
    assert table["visit_ended"].any() and table.groupby("user")["time"].agg(np.ptp).max() > 86_400
