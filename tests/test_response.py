"""The response model learns what a reader's past and an article's position do, and results say how sure that is."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from following import with_random_responses
from hypothesis import given
from hypothesis import strategies as st
from logs import impressions, read, write_plain
from reference import ReferenceUser
from scipy.special import expit
from shorter_fit import ROUGH_FIT_OF_CLICKS, shorten_fits
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import recbole_mindsim as rm
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.features.inputs import (
    ABSENCE,
    ARTICLE_TRAITS,
    CANDIDATE_INPUTS,
    GROUPS,
    INPUTS,
    MEAN_TRAFFIC,
    READER_INPUTS,
    SHOWINGS,
    TOPIC_FATIGUE,
    TRAFFIC,
    Inputs,
)
from recbole_mindsim.features.signals import Signals
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.layers.response_network import (
    ResponseNetwork,
    network_outputs,
    with_current_inputs,
)
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.fit import fit_simulator
from recbole_mindsim.simulator.hidden_states import with_filtered_states
from recbole_mindsim.simulator.reader.fit_reading import with_reading_times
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

ARTICLE_COUNT = 200
SLATE_SIZE = 4
LOGGED_DAYS = 12
PLANTED = {"clicks": -0.5, "seconds": 0.4, "staying": -0.7, "returning": -0.5}
"""Each heavy article that was read has this effect: on the visit's last two slates or, for returning, in all of it."""
TRACE_INPUTS = CANDIDATE_INPUTS[TOPIC_FATIGUE.start : ARTICLE_TRAITS.start] + READER_INPUTS[ABSENCE.start :]
"""These inputs say what the reader did before."""


def is_heavy(articles):
    return articles % 2 == 1


def is_liked(articles):
    return articles % 4 < 2


def planted_log(outcome=None, position_bias=0.0, users=700):
    """Return a log of readers who are all alike. With a ``position_bias``, liked articles tend to be put on top."""
    rng = np.random.default_rng(0)
    effects = dict.fromkeys(PLANTED, 0) | {outcome: PLANTED.get(outcome)}
    start = 1_704_067_200
    positions = np.arange(SLATE_SIZE)
    times = start + rng.random(users) * DAY
    heavy_by_slate = np.zeros((users, 2))  # the heavy articles read on the last slate, and on the one before
    heavy_in_visit = np.zeros(users)
    event_rows = []
    while (is_active := times < start + LOGGED_DAYS * DAY).any():
        slates = rng.random((users, ARTICLE_COUNT)).argsort(axis=1)[:, :SLATE_SIZE]
        sort_keys = rng.random(slates.shape) * 1.5 - is_liked(slates) * bool(position_bias)
        slates = np.take_along_axis(slates, sort_keys.argsort(axis=1), axis=1)
        recent_heavy = heavy_by_slate.sum(axis=1, keepdims=True)
        logits = -1.2 + is_liked(slates) + effects["clicks"] * recent_heavy - position_bias * positions
        is_clicked = rng.random(slates.shape) < expit(logits)
        log_seconds = rng.normal(3 + effects["seconds"] * recent_heavy, 0.4, slates.shape)
        seconds = np.where(is_clicked, np.expm1(log_seconds), np.nan)
        columns = (
            np.arange(users)[:, None],
            times[:, None].round(),
            slates,
            positions + 1,
            is_clicked,
            seconds,
        )
        event_rows.append(np.stack(np.broadcast_arrays(*columns), axis=2)[is_active].reshape(-1, 6))

        heavy_by_slate = np.column_stack([(is_clicked & is_heavy(slates)).sum(axis=1), heavy_by_slate[:, 0]])
        heavy_in_visit += heavy_by_slate[:, 0]
        stays = rng.random(users) < expit(1.2 + effects["staying"] * heavy_by_slate.sum(axis=1))
        seconds_away = 1800 + rng.exponential(
            40 * HOUR * np.exp(-effects["returning"] * (heavy_in_visit - 2))
        )
        times = times + np.where(stays, np.nansum(seconds, axis=1).clip(max=1700) + 20, seconds_away)
        heavy_by_slate[~stays] = 0
        heavy_in_visit[~stays] = 0
    integer_columns = ["user", "time", "item", "position", "clicked"]
    events = pd.DataFrame(np.concatenate(event_rows), columns=[*integer_columns, "seconds"])
    events = events.astype(dict.fromkeys(integer_columns, int))
    articles = np.arange(ARTICLE_COUNT)
    noise = rng.integers(2, size=(ARTICLE_COUNT, 2))
    vectors = np.column_stack([is_heavy(articles), is_liked(articles), noise]) - 0.5
    history = pd.DataFrame(
        {"user": np.arange(users).repeat(3), "item": rng.integers(ARTICLE_COUNT, size=3 * users)}
    )
    items = pd.DataFrame({"item": articles, "title": articles.astype(str)})
    return rm.Log.from_frames(events, items, history, dict(zip(items["title"], vectors, strict=True)))


@pytest.fixture
def train_for_outcome(tmp_path, monkeypatch):
    """Return a function that trains a user model. To save time, simulators then fit the network of one outcome only.

    The readers are all alike, so a sample of them serves for the hidden states.
    """

    def zero_network(*_):
        return ResponseNetwork(ENSEMBLE_SIZE).requires_grad_(False)

    stand_ins = {
        "clicks": ("fit_choice.fit_with_early_stopping", lambda model, *_: model),
        "seconds": ("fit_reading.fit_within_readers", zero_network),
        "staying": ("fit_visits._fit_staying", zero_network),
        "returning": ("fit_visits._fit_returning", zero_network),
    }

    def train(log, outcome):
        for skipped in stand_ins.keys() - {outcome}:
            function_name, stand_in = stand_ins[skipped]
            monkeypatch.setattr(f"recbole_mindsim.simulator.reader.{function_name}", stand_in)
        monkeypatch.setattr("recbole_mindsim.simulator.hidden_states._MOST_CANDIDATES", 20_000)
        monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_choice._MOST_SLATES", 40_000)
        if outcome != "clicks":
            shorten_fits(ROUGH_FIT_OF_CLICKS, monkeypatch.setattr)
            monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_choice._MOST_CANDIDATES", 20_000)
        kind = find_model("MeanEmbedding")
        small = {"embedding_size": 4, "projection": "pca", "MAX_ITEM_LIST_LENGTH": 3, "show_progress": False}
        settings = kind.settings(gather((), small | {"cache_dir": tmp_path}, log)[0])
        return fit_model(kind, settings, split_log(log, settings), tmp_path)

    return train


def simulated_effect(simulator, outcome):
    """Return the slope of ``outcome`` on the heavy articles read, by a regression on what the environment gives."""
    env = gym.make_vec(
        "MINDSimVisits-v0", 1500, simulator=simulator, slate_size=SLATE_SIZE, pool_size=20, days=9
    )
    steps = roll_out(env, rm.Policy("random", env, seed=0), 0).steps
    slates = np.array([0, *map(int, simulator.catalogue.titles[1:])])[steps["slate"]]
    heavy = (steps["clicks"] * is_heavy(slates)).sum(axis=1)
    visit_numbers = np.roll(steps["visit_ended"] | steps["truncated"], 1).cumsum()
    heavy_by_visit = pd.Series(heavy).groupby(visit_numbers)
    heavy_on_last = heavy_by_visit.shift(1, fill_value=0).to_numpy()
    heavy_on_last_two = heavy_on_last + heavy_by_visit.shift(2, fill_value=0).to_numpy()
    if outcome == "clicks":
        inputs = np.column_stack([heavy_on_last_two.repeat(SLATE_SIZE), is_liked(slates.ravel())])
        return LogisticRegression().fit(inputs, steps["clicks"].ravel()).coef_[0, 0]
    if outcome == "seconds":
        has_one_click = steps["reward"] == 1
        log_seconds = np.log1p(steps["seconds"][has_one_click])
        return LinearRegression().fit(heavy_on_last_two[has_one_click, None], log_seconds).coef_[0]
    if outcome == "staying":
        return LogisticRegression().fit((heavy + heavy_on_last)[:, None], ~steps["visit_ended"]).coef_[0, 0]
    hours_away = (
        np.where(steps["truncated"], np.inf, np.roll(steps["time"], -1) - steps["time"] - 1800) / HOUR
    )
    ends_early_visit = steps["visit_ended"] & (steps["time"] < steps["time"].min() + 5 * DAY)
    watched_hours = hours_away[ends_early_visit].clip(0.01, 72)
    return_rates = (watched_hours < 72) / watched_hours
    heavy_in_visit = heavy_by_visit.cumsum().to_numpy()[ends_early_visit, None]
    return PoissonRegressor(alpha=0).fit(heavy_in_visit, return_rates, watched_hours).coef_[0]


@pytest.mark.parametrize("outcome", PLANTED)
def test_an_effect_of_past_reading_is_recovered_and_is_lost_without_the_traces(train_for_outcome, outcome):
    users = 300 if outcome == "seconds" else 700  # reading times show an effect sooner than yes or no does
    trained = train_for_outcome(planted_log(outcome, users=users), outcome)
    simulator = fit_simulator(trained, trained.data)
    tolerance = 0.3 if outcome == "staying" else 0.25  # the penalties shrink that effect by a quarter
    assert simulated_effect(simulator, outcome) == pytest.approx(PLANTED[outcome], rel=tolerance)
    without_traces = fit_simulator(trained, trained.data, TRACE_INPUTS)
    assert abs(simulated_effect(without_traces, outcome)) < 0.25 * abs(PLANTED[outcome])


def test_the_position_is_told_from_the_article_and_a_report_names_it_where_it_is_not_learned(
    train_for_outcome,
):
    trained = train_for_outcome(planted_log(position_bias=0.5, users=900), "clicks")
    simulator = fit_simulator(trained, trained.data)
    without_positions = fit_simulator(trained, trained.data, {"place"})

    def top_to_bottom(simulator, **options):
        """Return the ratio of the clicks at the first position to those at the last, and what it assumes."""
        options |= {"slate_size": SLATE_SIZE, "pool_size": 20, "episode_length": 5}
        env = gym.make_vec("MINDSim-v0", 3000, simulator=simulator, **options)
        clicks = roll_out(env, rm.Policy("random", env, seed=0), 0).steps["clicks"].mean(axis=0)
        return clicks[0] / clicks[-1], assumptions(simulator, env.episodes.options)

    true_ratio = expit(np.array([-1.2, -0.2])).sum() / expit(np.array([-2.7, -1.7])).sum()
    assert top_to_bottom(simulator) == (pytest.approx(true_ratio, rel=0.15), [])
    for ratio, assumed in (top_to_bottom(simulator, position_bias=0), top_to_bottom(without_positions)):
        assert ratio == pytest.approx(1, abs=0.1)
        assert "position_bias is 0" in assumed[0]

    rng = np.random.default_rng(0)
    data, _ = with_reading_times(trained.data, simulator.reading)
    readers = logged_users(simulator.user_model, data, np.arange(len(data.log.histories)))
    held_out_rows = np.flatnonzero(data.split.part > 0)
    simulator = with_filtered_states(simulator, data, held_out_rows)
    without_positions = with_filtered_states(without_positions, data, held_out_rows)
    study = Study(simulator, data, "test", held_out_rows, readers)
    assert check_slices(study, rng).verdicts["slices"].outcome != "fail"
    verdict = check_slices(replace(study, simulator=without_positions), rng).verdicts["slices"]
    assert verdict.outcome == "fail"
    assert "where the position is" in verdict.words
    assert "policy_tau" in check_decisions(study, {}, rng).figures  # on lists of four

    assert check_free_run(study, rng).verdicts["whole_visits"].outcome != "fail"
    simulator.response.clicks.first[:, INPUTS.index("clicks, last slate"), 0] += 0.6
    assert check_free_run(study, rng).verdicts["whole_visits"].outcome == "fail"


@pytest.fixture(scope="module")
def simulator_with_empty_slates(mindsim):
    simulator = load_simulator(mindsim.path)
    simulator.response.has_empty_slates.fill_(1)
    return simulator


@given(rows=impressions())
def test_a_logs_inputs_are_those_of_the_plain_reference(tmp_path_factory, simulator_with_empty_slates, rows):
    catalogue = simulator_with_empty_slates.catalogue
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    log = replace(log, news=catalogue.news, time=log.time[0] + (log.time - log.time[0]) / 40)
    all_rows = np.arange(len(log))
    reading = np.random.default_rng(0).normal(size=(len(log), 3))
    signals = Signals(log, log.time, Traffic(log), catalogue.news_vectors, 50, reading)
    inputs = signals.inputs(all_rows, log.candidates.padded(all_rows))
    for row in all_rows:
        slate = log.candidates[row].tolist()
        user = Population(log.histories.take(log.reader[[row]]), np.zeros(1), np.zeros(1))
        reference = ReferenceUser(simulator_with_empty_slates, user, len(slate))
        for earlier in np.argsort(log.time, kind="stable"):
            if log.reader[earlier] == log.reader[row] and log.time[earlier] < log.time[row]:
                clicked = log.clicks[earlier].tolist()
                reference.remember(
                    sorted(log.candidates[earlier]), clicked, log.time[earlier], reading[earlier]
                )
        candidates = inputs.candidates[row, : len(slate)]
        expected = reference.inputs(slate, log.time[row])
        expected.reader[0, MEAN_TRAFFIC.columns] = candidates[:, TRAFFIC.columns].mean(axis=0)
        np.testing.assert_allclose(inputs.reader[row], expected.reader[0], atol=1e-3)
        np.testing.assert_allclose(
            candidates[:, SHOWINGS.start :], expected.candidates[0, :, SHOWINGS.start :], atol=1e-3
        )


def stored_with_groups(network, groups):
    """Return the weights of ``network`` as a release that knew just ``groups``, in that order, would store them."""
    rows = [INPUTS.index(name) for group in groups for name in GROUPS.get(group, ())]
    weights = network.state_dict()
    weights["first"] = weights["first"][:, rows]
    for name in ("low", "high", "centre", "gain"):
        weights[name] = weights[name][rows]
    weights["input_groups"] = torch.tensor(list("\n".join(groups).encode()), dtype=torch.uint8)
    return {f"clicks.{name}": weight.numpy().copy() for name, weight in weights.items()}


def test_stored_weights_are_matched_to_the_inputs_by_the_names_of_their_groups():
    torch.manual_seed(0)
    network = ResponseNetwork(ENSEMBLE_SIZE).requires_grad_(False)
    for weight in (*network.parameters(), network.centre, network.gain):
        weight.normal_(std=0.3)
    network.low.uniform_(-2, 0)
    network.high.uniform_(0, 2)
    inputs = Inputs(
        torch.randn(6, 4, len(CANDIDATE_INPUTS)).numpy(), torch.randn(6, len(READER_INPUTS)).numpy()
    )

    def load(groups):
        loaded = torch.nn.ModuleDict({"clicks": ResponseNetwork(ENSEMBLE_SIZE)})
        loaded.load_state_dict(with_current_inputs(stored_with_groups(network, groups)))
        return loaded["clicks"]

    reordered = load(list(reversed(GROUPS)))
    np.testing.assert_array_equal(network_outputs(reordered, inputs), network_outputs(network, inputs))
    assert torch.equal(reordered.input_groups, network.input_groups)

    missing_groups = ["topic fatigue", "absence"]
    all_groups = network.needed_groups
    with_fewer = load([group for group in GROUPS if group not in missing_groups])
    assert not np.allclose(network_outputs(with_fewer, inputs), network_outputs(network, inputs))
    network.gain[[INPUTS.index(name) for group in missing_groups for name in GROUPS[group]]] = 0
    np.testing.assert_array_equal(network_outputs(with_fewer, inputs), network_outputs(network, inputs))
    assert with_fewer.needed_groups == network.needed_groups == all_groups - TOPIC_FATIGUE.bit - ABSENCE.bit

    with pytest.raises(rm.InputError, match=r"weather.*Upgrade"):
        load([*GROUPS, "weather"])


def test_a_lists_length_takes_part_in_the_fit_of_a_habit_and_then_does_nothing():
    rng = np.random.default_rng(0)
    length_column = READER_INPUTS.index("length of the list")
    group_column = READER_INPUTS.index("largest group in the list")
    inputs = np.zeros((3000, len(READER_INPUTS)), np.float32)
    inputs[:, length_column] = rng.normal(size=3000)
    inputs[:, group_column] = inputs[:, length_column] + rng.normal(size=3000)
    target = torch.tensor(2 * inputs[:, length_column] + inputs[:, group_column] + rng.normal(size=3000))
    occasions = Occasions(rng.integers(300, size=3000), rng.random((3000, 1)), inputs)

    def log_likelihood(outputs, rows, sum_by_reader):
        return sum_by_reader(-((outputs - target[rows]) ** 2) / 2)

    network = fit_within_readers(occasions, log_likelihood, rng)
    mean_outputs = network_outputs(network, inputs).mean(axis=0)
    slopes = LinearRegression().fit(inputs[:, [length_column, group_column]], mean_outputs).coef_
    assert slopes == pytest.approx([0, 1], abs=0.2)


def test_intervals_cover_the_spread_of_the_responses():
    rng = np.random.default_rng(0)
    users = np.arange(2000)
    is_covered = []
    for _ in range(300):
        members = rng.integers(5, size=2000)
        member_means = rng.normal(rng.normal(0, 0.3), 0.3, 5)  # the truth is 0
        values = rng.normal(member_means[members])
        with_members, _ = intervals.over_users_and_responses(values, users, members)
        users_alone = intervals.by_user(values, users)
        is_covered.append([estimate.low < 0 < estimate.high for estimate in (with_members, users_alone)])
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.1], abs=0.05)


def test_slates_unlike_any_in_the_log_are_counted(mindsim):
    def unfamiliar_share(**options):
        env = gym.make_vec(
            "MINDSim-v0", 200, simulator=mindsim.path, episode_length=2, user_source="log", **options
        )
        return roll_out(env, rm.Policy("random", env, seed=0), 0).unfamiliar.mean() / 2

    assert unfamiliar_share() < 0.2
    assert unfamiliar_share(slate_size=90) == 1


@pytest.mark.parametrize(("share_of_range", "is_unfamiliar"), [(0.9, False), (0.3, True)])
def test_an_article_is_unfamiliar_only_if_its_text_is_far_beyond_the_logs(
    mindsim, share_of_range, is_unfamiliar
):
    simulator = with_random_responses(copy.deepcopy(load_simulator(mindsim.path)))
    network = simulator.response.clicks
    network.low.fill_(-np.inf)
    network.high.fill_(np.inf)
    reach = share_of_range * float(np.abs(simulator.catalogue.news_vectors[:, 0]).max())
    network.low[INPUTS.index("direction 0")] = -reach
    network.high[INPUTS.index("direction 0")] = reach
    env = gym.make_vec("MINDSim-v0", 200, simulator=simulator, episode_length=5, user_source="log")
    rollout = roll_out(env, rm.Policy("random", env, seed=0), 0)
    assert rollout.unfamiliar.any() == is_unfamiliar


@given(first=st.sampled_from([0, 1]), blank=st.sampled_from(["", None]))
def test_places_from_0_or_1_reach_atomic_files_and_come_back(tmp_path_factory, first, blank):
    visits = pd.DataFrame(
        {"user": ["a", "b"] * 3, "time": pd.date_range("2024-03-01 08:00", periods=6, freq="12h")}
    )
    shown = pd.DataFrame(
        {"item": list("xyz"), "clicked": [1, 0, 0], "position": [str(2 + first), str(first), str(1 + first)]}
    )
    events = visits.merge(shown, how="cross")
    folder = tmp_path_factory.mktemp("places")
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
