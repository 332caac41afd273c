"""Articles and readers have hidden states, which the fit recovers from a log and which no scored click informs."""

import copy
import json
import shutil
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from reference import plain_position_logits
from scipy.special import expit
from shorter_fit import WHOLE_FIT_OF_STATES, fitting_with

import recbole_mindsim as rm
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.splits import Split, split_log
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import GROUPS, READER_INPUTS
from recbole_mindsim.features.subslates import whole_impressions
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.folder import seal
from recbole_mindsim.simulator import hidden_states
from recbole_mindsim.simulator.borrowed_lists import BorrowedLists, simulated_labels
from recbole_mindsim.simulator.fit import fit_simulator, reader_accuracy
from recbole_mindsim.simulator.hidden_states import with_filtered_states
from recbole_mindsim.simulator.reader import fit_choice, fit_habits
from recbole_mindsim.simulator.reader.decisions import decisions_on
from recbole_mindsim.simulator.reader.observations import observe
from recbole_mindsim.simulator.reader.visits import HOURS_AWAY, RETURN_LEVELS, STAY_LEVELS, VisitModel
from recbole_mindsim.simulator.reader.within_readers import Occasions, fit_within_readers
from recbole_mindsim.simulator.replay import logged_users, replay
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import gather
from recbole_mindsim.studies.fidelity import likeness
from recbole_mindsim.studies.fidelity.study import Study

pytestmark = pytest.mark.xdist_group("hidden")

START = 1_704_067_200
ARTICLES = 80
USERS = 150
IMPRESSIONS_PER_USER = 24
SLATE_SIZE = 6
POSITION_BIAS = 0.6
RELEASES = [Path(__file__).with_name(f"release_{number}") / "stored" / "simulator" for number in (1, 2, 3)]


class Planted:
    """A simulator that is fitted above a ranker, to a log whose recommender puts appealing articles at the top.

    No history says anything about its reader's taste, and no vector about its article's appeal. Both count
    ``strength`` times in a logit.
    """

    def __init__(self, strength, folder):
        rng = np.random.default_rng(0)
        vectors = rng.normal(size=(ARTICLES, 4))
        self.appeals = rng.normal(0, 0.7, ARTICLES)
        tastes = rng.normal(0, 0.35, (USERS, 4))
        self.likings = tastes @ vectors.T + rng.normal(0, 0.5, (USERS, 1))  # [users, articles]
        users = np.arange(USERS).repeat(IMPRESSIONS_PER_USER)[:, None]
        times = START + rng.integers(8 * DAY, size=users.shape)
        slates = rng.random((len(users), ARTICLES)).argsort(axis=1)[:, :SLATE_SIZE]
        ranking = np.argsort(rng.normal(0, 0.5, slates.shape) - self.appeals[slates], axis=1)
        slates = np.take_along_axis(slates, ranking, axis=1)
        ranks = np.arange(1, SLATE_SIZE + 1)
        hidden_logits = strength * (self.appeals[slates] + self.likings[users, slates])
        is_clicked = rng.random(slates.shape) < expit(hidden_logits - 1.3 - POSITION_BIAS * np.log(ranks))
        columns = np.stack(np.broadcast_arrays(users, times, slates, ranks, is_clicked), axis=2)
        events = pd.DataFrame(columns.reshape(-1, 5), columns=["user", "time", "item", "position", "clicked"])
        items = pd.DataFrame({"item": range(ARTICLES), "title": map(str, range(ARTICLES))})
        history = pd.DataFrame(
            {"user": np.arange(USERS).repeat(3), "item": rng.integers(ARTICLES, size=3 * USERS)}
        )
        log = rm.Log.from_frames(events, items, history, dict(zip(items["title"], vectors, strict=True)))

        self.kind = find_model("MeanEmbedding")
        small = {"embedding_size": 4, "projection": "pca", "show_progress": False, "cache_dir": folder}
        small["MAX_ITEM_LIST_LENGTH"] = 1  # or the ranker would learn the tastes from the earlier clicks
        settings = self.kind.settings(gather((), small, log)[0])
        trained = fit_model(self.kind, settings, split_log(log, settings), folder)
        self.data = trained.data
        with fitting_with(WHOLE_FIT_OF_STATES), pytest.MonkeyPatch.context() as patched:
            # To save time, the response networks and the model of visits are left out.
            patched.setattr(fit_choice, "fit_with_early_stopping", lambda model, *_: model)
            patched.setattr("recbole_mindsim.simulator.fit.has_visits", lambda _: False)
            self.simulator = fit_simulator(trained, trained.data)
        # These have the index into the planted arrays of each article but the padding, and of each user.
        self.articles = np.array(self.simulator.catalogue.titles[1:], int)
        self.users = np.array(self.data.log.user_ids.to_pylist(), int)

    def with_labels_flipped(self, is_flipped, **settings):
        """Return the dataset in which the impressions that ``is_flipped`` marks have the opposite labels."""
        log = self.data.log
        labels = np.where(is_flipped[log.labels.owners()], 1 - log.labels.values, log.labels.values)
        split = Split(replace(log, labels=log.labels.like(labels)), self.data.split.part)
        return self.dataset_of(split, **settings)

    def dataset_of(self, split, **settings):
        config = NewsConfig(self.kind.cls, self.data.settings.model_copy(update=settings))
        return NewsDataset(config, split, self.data.fitted, self.data.news_vectors)

    def first_step(self):
        """Return the first observation and ``info`` of an environment on the test days."""
        options = {"simulator": self.simulator, "pool_size": 20, "slate_size": 4, "split": "test"}
        return gym.make_vec("MINDSim-v0", 500, hidden_state=True, user_number=True, **options).reset(seed=0)

    def learned_position_bias(self):
        """Return the power by which the rank lowers the odds of a click, from the first rank to the last."""
        first, last = plain_position_logits(self.simulator.choice, np.array([0, SLATE_SIZE - 1]))
        return (first - last).item() / np.log(SLATE_SIZE)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return Planted(strength=1, folder=tmp_path_factory.mktemp("planted"))


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_the_fit_recovers_appeal_taste_and_position_though_appealing_articles_sit_on_top(planted):
    simulator = planted.simulator
    hidden = simulator.hidden
    features = simulator.features[1:]
    typical_ages = np.full(ARTICLES, hidden.typical_log_age.item(), np.float32)
    appeals = hidden.appeals(features, typical_ages, simulator.article_states.means[1:])
    assert correlation(appeals, planted.appeals[planted.articles]) > 0.85
    assert min(hidden.article_scales[0], *hidden.taste_scales) > 0.1

    period = simulator.period("test")  # its states rest on the whole log
    likings = hidden.tastes(period.summaries, period.states.means) @ features.T
    true_likings = planted.likings[planted.users[period.requests.users]][:, planted.articles]
    centred = [table - table.mean(axis=1, keepdims=True) for table in (likings, true_likings)]
    assert correlation(*centred) > 0.68
    assert correlation(likings.mean(axis=1), true_likings.mean(axis=1)) > 0.7
    assert planted.learned_position_bias() == pytest.approx(POSITION_BIAS, abs=0.15)


def test_a_log_without_hidden_state_gives_small_scales(tmp_path):
    control = Planted(strength=0, folder=tmp_path)
    hidden = control.simulator.hidden
    assert max(*hidden.article_scales, *hidden.taste_scales) < 0.1
    # The stretch before the floor multiplies every scale, so the logits are checked too. With hidden state it is 0.8.
    assert control.first_step()[1]["logits"].std() < 0.4
    assert control.learned_position_bias() == pytest.approx(POSITION_BIAS, abs=0.15)


def test_an_environment_above_a_ranker_plays_the_logged_readers_tastes_and_the_articles_appeal(planted):
    observation, info = planted.first_step()
    users = planted.users[planted.simulator.period("test").requests.users[info["user_number"]]]
    articles = planted.articles[observation["pool"] - 1]
    assert correlation(info["logits"], planted.appeals[articles]) > 0.4
    assert correlation(info["logits"], planted.likings[users[:, None], articles]) > 0.4


def test_the_information_about_each_state_is_the_expected_square_of_the_gradient(planted):
    simulator = planted.simulator
    model = copy.deepcopy(simulator.hidden)
    model.article_scales[1] = 0.3
    choice = copy.deepcopy(simulator.choice)
    choice.elasticity.fill_(0.6)
    log = planted.data.log
    rows = np.flatnonzero((log.user < 2) & (log.clicks.lengths > 0))[:5]
    users = np.unique(log.user[rows])
    (part,) = observe(
        simulator.user_model, model, None, planted.data.only(rows), users, np.random.default_rng(0)
    )
    steps = torch.arange(len(part.decisions.slate))
    part = replace(part, decisions=replace(part.decisions, may_stop=(steps % 3 > 0).float()))
    generator = torch.Generator().manual_seed(0)
    states = (
        torch.randn(ARTICLES + 1, 2, generator=generator),
        torch.randn(len(users), model.feature_count, generator=generator),
    )

    def log_probabilities(outcome, *states):
        """Return, for each step, that of picking its option number ``outcome`` or, if that is -1, of stopping."""
        hidden_logits = part.showings.hidden_logits(model, *states)[:, None]
        decisions = replace(part.decisions, hidden=hidden_logits, chosen=(option_numbers == outcome).long())
        return choice.step_log_probabilities(decisions)[0]

    option_steps = part.decisions.step
    option_numbers = torch.arange(len(option_steps)) - torch.searchsorted(option_steps, option_steps)
    expected = [0, 0]
    for outcome in range(-1, SLATE_SIZE):
        probabilities = log_probabilities(outcome, *states).exp() * (outcome < option_steps.bincount())
        jacobians = torch.autograd.functional.jacobian(partial(log_probabilities, outcome), states)
        for index, gradients in enumerate(jacobians):
            expected[index] += torch.einsum("s,sni,snj->nij", probabilities, gradients, gradients).numpy()

    information = [np.zeros_like(matrices) for matrices in expected]
    part.add_information(choice, model, part.showings.hidden_logits(model, *states), *information)
    for actual_matrices, expected_matrices in zip(information, expected, strict=True):
        assert expected_matrices.max() > 0.05
        np.testing.assert_allclose(actual_matrices, expected_matrices, atol=1e-5)


def test_splitting_decisions_gives_what_taking_each_run_does(planted):
    slates = whole_impressions(planted.data.log, np.arange(40))
    decisions = decisions_on(planted.simulator.user_model, planted.data, slates)
    decisions = replace(decisions, hidden=torch.arange(len(decisions.owner))[:, None])
    bounds = np.array([0, 1, 7, 8, 20, 33, 40])
    for first, last, run in zip(bounds[:-1], bounds[1:], decisions.split(bounds), strict=True):
        expected = decisions.take((decisions.number >= first) & (decisions.number < last))
        assert torch.equal(run.hidden[:, 0], torch.arange(first * SLATE_SIZE, last * SLATE_SIZE))
        for field in fields(run):
            np.testing.assert_array_equal(getattr(run, field.name), getattr(expected, field.name), field.name)


def filtered_states(planted, data, part="test"):
    return with_filtered_states(planted.simulator, data, data.split.rows(part)).filtered


def test_filtered_states_know_neither_an_impressions_own_labels_nor_later_ones(planted):
    log = planted.data.log
    cut = np.sort(log.time[planted.data.split.rows("test")])[100]
    changed_data = planted.with_labels_flipped(log.time >= cut)
    states = [filtered_states(planted, data) for data in (planted.data, changed_data)]
    until_cut = whole_impressions(log, np.flatnonzero(log.time <= cut))
    np.testing.assert_allclose(*(filtered.expected_logits(until_cut) for filtered in states), atol=1e-5)
    last_impressions = whole_impressions(log, np.argsort(log.time)[-50:])
    assert (
        np.abs(np.subtract(*(filtered.expected_logits(last_impressions) for filtered in states))).mean()
        > 0.05
    )


@pytest.mark.parametrize("part", ["valid", "test"])
def test_without_earlier_clicks_filtered_states_know_no_label_of_their_part(planted, part):
    log = planted.data.log
    rows = planted.data.split.rows(part)
    slates = whole_impressions(log, rows)
    logits = []
    appeals = []
    for cut in (np.inf, log.time[rows].min()):
        data = planted.with_labels_flipped(log.time >= cut, earlier_clicks=False)
        # The reader's accuracy scores both parts with the states for the test part.
        logits.append(filtered_states(planted, data).expected_logits(slates))
        # An environment asks for the appeal at a moment, which has no horizon but its own time.
        times = log.time[rows]
        appeals.append(
            filtered_states(planted, data, part).appeals(log.candidates.padded(rows), times, times)
        )
    np.testing.assert_allclose(*logits, atol=1e-5)
    np.testing.assert_allclose(*appeals, atol=1e-5)


@pytest.mark.parametrize("most_candidates", [10**6, 10_000], ids=["all users", "a sample"])
def test_the_readers_accuracy_on_the_validation_days_ignores_the_test_days(
    planted, most_candidates, monkeypatch
):
    monkeypatch.setattr(hidden_states, "_MOST_CANDIDATES", most_candidates)
    split = planted.data.split
    shorter_split = split.take(np.setdiff1d(np.arange(len(split.log)), split.rows("test")[::2]))
    whole = reader_accuracy(planted.simulator, planted.data)
    shorter = reader_accuracy(planted.simulator, planted.dataset_of(shorter_split))
    assert whole["valid"]["auc"] == pytest.approx(shorter["valid"]["auc"], abs=1e-9)
    assert whole["valid"]["auc"] > 0.7 and whole["test"] != shorter["test"]


def test_added_users_clicks_follow_the_training_days_appeal_and_no_held_out_label(planted):
    split = planted.data.split
    rows = split.rows("train")
    lists = BorrowedLists(np.arange(len(rows)), rows)
    users = planted.simulator.new_users(len(rows), np.random.default_rng(0))
    # Without the smoothed states, which have seen every day, the labels have to be the same too.
    unsmoothed = replace(planted.simulator, article_states=None)
    first, second = (
        simulated_labels(simulator, data, users, lists, np.random.default_rng(0)).values
        for simulator, data in (
            (planted.simulator, planted.data),
            (unsmoothed, planted.with_labels_flipped(split.part > 0)),
        )
    )
    np.testing.assert_array_equal(first, second)
    appeals = planted.appeals[planted.articles[split.log.candidates.take(rows).values - 1]]
    ranks = split.log.positions.take(rows).values
    assert (
        np.mean([correlation(first[ranks == rank], appeals[ranks == rank]) for rank in range(SLATE_SIZE)])
        > 0.04
    )


def test_likeness_hides_the_targets_clicks_from_the_simulator_and_all_clicks_from_the_blind_one(planted):
    log = planted.data.log
    rows = planted.data.split.rows("test")
    is_target = log.user[rows] % 2 == 0
    readers = logged_users(planted.simulator.user_model, planted.data, np.arange(len(log.histories)))
    clicks = []
    for flipped_rows in (rows[:0], rows[is_target]):
        data = planted.with_labels_flipped(np.isin(np.arange(len(log)), flipped_rows))
        study = Study(with_filtered_states(planted.simulator, data, rows), data, "test", rows, readers)
        clicks.append(likeness._clicks_on_other_half(study, {}, is_target, 1000, np.random.default_rng(0)))
    np.testing.assert_equal(*clicks)
    appeals = {
        source: planted.appeals[planted.articles[clicked - 1]] for source, clicked in clicks[0].items()
    }
    assert appeals["The simulator"].mean() > appeals["Blind to popularity"].mean() + 0.08


def test_a_replayed_reader_draws_one_taste_for_a_whole_slate(planted):
    """The first impression comes before any event, so its reader's bias is drawn from the prior."""
    simulator = with_filtered_states(planted.simulator, planted.data.only(np.arange(0)), np.arange(0))
    slates = whole_impressions(planted.data.log, planted.data.log.time.argmin()[None])
    (batch,) = replay(simulator.user_model, planted.data, slates, copies=5000)
    draws = batch.drawn_hidden_logits(simulator, np.random.default_rng(0))[:, 0]
    scaled_features = simulator.features[batch.articles[0]] * simulator.hidden.taste_scales.numpy()
    is_pair = ~np.eye(SLATE_SIZE, dtype=bool)
    expected = (scaled_features @ scaled_features.T)[is_pair]
    assert expected.max() > 0.15
    np.testing.assert_allclose(np.cov(draws.T)[is_pair], expected, atol=0.06)


def test_a_headline_has_no_drawn_appeal(mindsim):
    episodes = gym.make_vec("MINDSim-v0", 50, simulator=mindsim, headlines=["A win", "A vote"]).episodes
    rows = np.arange(50)
    episodes.readers.seed(rows, np.random.default_rng(0))
    episodes.start(rows)
    candidates = episodes.pool_candidates(rows)
    simulator = episodes.simulator
    by_content = simulator.features @ simulator.hidden.appeal_by_features.numpy()
    surplus = candidates["appeal"] - by_content[candidates["article"]]
    is_headline = candidates["article"] >= len(simulator.catalogue) - 2
    assert is_headline.sum() == 100 and surplus[~is_headline].std() > 0.05
    np.testing.assert_allclose(surplus[is_headline], 0, atol=1e-5)
    assert len(episodes.readers.tables.visits.reading_lengths) == len(simulator.catalogue)


@pytest.mark.parametrize("folder", RELEASES, ids=["release 1", "release 2", "release 3"])
def test_a_stored_release_has_no_hidden_state_no_bounds_and_no_curve_of_position(folder):
    env = gym.make_vec("MINDSim-v0", 20, simulator=folder, pool_size=12, slate_size=3, user_source="log")
    env.reset(seed=0)
    episodes = env.episodes
    assert not episodes.simulator.hidden.has_state and not episodes.simulator.choice.position_weights.any()
    assert not episodes.pool_candidates(np.arange(20))["appeal"].any()
    assert not episodes.readers.tables.replications.tastes.any()
    attractions = torch.linspace(-60, 60, 13)
    torch.testing.assert_close(episodes.simulator.choice.levelled(attractions), attractions)


def test_a_folder_of_todays_format_from_before_hidden_state_still_opens(tmp_path):
    folder = shutil.copytree(RELEASES[2], tmp_path / "run")
    arrays = safetensors.numpy.load_file(folder / "simulator.safetensors")
    arrays["generated.has_held_out_users"] = np.array([False])
    for name in ("habits", "pace", "spread"):
        arrays[f"generated.{name}"] = arrays[f"train.{name}"][arrays["generated.likes"]]
    safetensors.numpy.save_file(arrays, folder / "simulator.safetensors")
    result = json.loads((folder / "result.json").read_text())
    seal(folder, result | {"format": 4})
    simulator = load_simulator(folder)
    assert not simulator.hidden.has_state and simulator.period("test").requests.kept_share == 1


def test_validation_drops_the_groups_of_inputs_that_do_nothing_and_keeps_the_one_that_does():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, len(READER_INPUTS))).astype(np.float32)
    target = torch.tensor(inputs[:, READER_INPUTS.index("hour's sine")] + rng.normal(size=3000))
    occasions = Occasions(rng.integers(300, size=3000), rng.random((3000, 1)), inputs)

    def log_likelihood(outputs, rows, sum_by_reader):
        return sum_by_reader(-((outputs - target[rows]) ** 2) / 2)

    network = fit_within_readers(occasions, log_likelihood, rng)
    used_groups = [name for name, group in GROUPS.items() if any(map(network.uses, group))]
    assert used_groups == ["time of day"]


def test_users_who_stay_away_get_lower_habits_of_returning(monkeypatch):
    """Nothing but the time of a first visit tells these users apart: it is early, late, or never."""
    grid = (len(STAY_LEVELS), len(RETURN_LEVELS))
    model = VisitModel(
        shares=np.full(grid, 1 / np.prod(grid)),
        by_place=np.zeros(1),
        by_hours_away=np.full(len(HOURS_AWAY), 0.05),
        by_hour_of_day=np.ones(24),
        browsing=np.ones(1),
    )
    users = np.arange(3000)
    times = START + np.repeat([0, 7 * 24 * HOUR], 1000)
    data = SimpleNamespace(log=SimpleNamespace(user=users[:2000], time=times, user_ids=users))
    monkeypatch.setattr(fit_habits, "Behaviour", SimpleNamespace(of=lambda *_: None))
    monkeypatch.setattr(fit_habits, "Gaps", lambda _: None)
    monkeypatch.setattr(fit_habits, "habit_posteriors", lambda *_: np.tile(model.shares, (2000, 1, 1)))
    levels = fit_habits._draw_habits(model, None, data, None, times > 0, users, np.random.default_rng(0))
    stay_indices, return_indices = np.unravel_index(levels, grid)
    early, late, never = RETURN_LEVELS[return_indices].reshape(3, -1).mean(axis=1)
    assert early - 1 > RETURN_LEVELS.mean() > max(late, never) + 0.5
    assert np.ptp(STAY_LEVELS[stay_indices].reshape(3, -1).mean(axis=1)) < 0.2
