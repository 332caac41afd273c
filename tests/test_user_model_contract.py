"""What every kind of user model promises, alone and as a simulator."""

import copy
import pickle
import re
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from following import follow_the_reference, next_click, with_random_hidden_model, with_random_responses
from gymnasium.utils.env_checker import check_env
from own_models import Loud, Reversed
from reference import ReferenceUser, plain_position_logits
from shorter_fit import ROUGH_FIT, WHOLE_FIT, WHOLE_FIT_OF_STATES, fitting_with

import recbole_mindsim as rm
from recbole_mindsim.data.ragged import positions as positions_in_lists
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, POSITION, position_input
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.kernel.choice import STOP, choose_for_all
from recbole_mindsim.simulator.reader import fit_choice
from recbole_mindsim.simulator.reader.decisions import decisions_on
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.sampling import sample_clicks
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.study import Study

LIST_LENGTH = 12.0
TINY_GAN = {"history_epochs": 1, "gan_steps": 5}
JUDGED_FIT = WHOLE_FIT_OF_STATES | {(fit_choice, "_SLATES"): WHOLE_FIT[fit_choice, "_SLATES"]}
"""With fewer sub-slates, the click rate of so small a log varies by more than the contract allows."""
WELL_FITTED = {
    "MINDSim": ("MINDSim", TINY_GAN | {"n_layers": 2}),
    "FM-popularity": ("FM", {"popularity": True}),
    "LSTUR": ("LSTUR", {"MAX_ITEM_LIST_LENGTH": 10, "learning_rate": 0.01}),  # has a table of users
    "mean-of-clicks": ("MeanEmbedding", {}),
}
"""These cover each class of user model, and are also judged on how well they fit. The other kinds get a rough fit."""
KINDS = WELL_FITTED | {
    "no-encoder": ("MINDSim", TINY_GAN | {"encoder": False}),
    "no-decoder": ("MINDSim", TINY_GAN | {"decoder": False}),
    "CAUM": ("CAUM", {"MAX_ITEM_LIST_LENGTH": 10, "pooling_sizes": "8,4"}),
    "stock": ("FOSSIL", {"MAX_ITEM_LIST_LENGTH": 10}),
    "custom": (Loud, {}),
    "subclass": (Reversed, TINY_GAN),
}


def each_on_one_worker(kinds):
    return [pytest.param(name, marks=pytest.mark.xdist_group(f"users-{name}")) for name in kinds]


@pytest.fixture(scope="module", params=each_on_one_worker(KINDS))
def run(request, world, quick, tmp_path_factory):
    model, settings = KINDS[request.param]
    folder = tmp_path_factory.mktemp("simulator")
    with pytest.MonkeyPatch.context() as patched:
        if request.param == "mean-of-clicks":
            patched.setattr(
                "recbole_mindsim.simulator.users.interface.model_properties",
                lambda name: {"user_model": "mean_of_clicks:MeanOfClicks"},
            )
        with fitting_with(JUDGED_FIT if request.param in WELL_FITTED else ROUGH_FIT):
            trained = rm.train(model, world, folder / "run", build_simulator=True, **quick | settings)
        yield trained


@pytest.fixture(scope="module")
def restored(run):
    """The run's model and its dataset, which no test changes."""
    return run.restore(run.training_split())


def custom_class(run):
    return None if run.kind.is_bundled else run.kind.cls


@pytest.fixture
def simulator(run):
    return load_simulator(run)


def make(run, users=None, name="MINDSim-v0", **options):
    options = {"simulator": run.path, "model": custom_class(run), "pool_size": 40} | options
    return gym.make(name, **options) if users is None else gym.make_vec(name, users, **options)


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes(run):
    check_env(make(run, name="MINDSimLongTerm-v0").unwrapped)


@pytest.fixture
def sampler_probabilities(monkeypatch):
    """Collect, by step key and turn, the probability of each position under what the compiled sampler is given."""
    collected = {}

    def collect_and_choose(step_keys, turn, slates, logits, stop_logits, link, *results):
        probabilities = np.zeros(slates.shape, np.float32)  # the sampler writes them only at turn 0
        positions = np.empty(len(slates), np.int64)
        choose_for_all(step_keys, 0, slates, logits.copy(), stop_logits, link, probabilities, positions)
        collected.update({(key, turn): row for key, row in zip(step_keys, probabilities, strict=True)})
        choose_for_all(step_keys, turn, slates, logits, stop_logits, link, *results)

    monkeypatch.setattr("recbole_mindsim.simulator.sampling.choose_for_all", collect_and_choose)
    return collected


def show_slates(simulator, users, rows, slates, offsets, step_keys):
    scores = users.scores(rows, slates).numpy()
    list_lengths = np.full(len(rows), LIST_LENGTH)
    return sample_clicks(simulator.choice, users, rows, slates, scores, offsets, list_lengths, step_keys)


def test_the_sampler_equals_the_reference_over_long_episodes_and_resets(simulator, sampler_probabilities):
    # The weights are moved far from the identity, so that a slip in attention or a position would show.
    torch.manual_seed(0)
    for weight in getattr(simulator.user_model, "clicks", torch.nn.Module()).parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    simulator.choice.stop_line.bias.sub_(2)
    rng = np.random.default_rng(0)
    all_rows = np.arange(3)
    users = simulator.user_model.users(3)
    references = [None] * 3
    most_clicks = 0
    for step in range(70):
        new_rows = all_rows[(step == 0) | (step % 25 == 20) & (all_rows == 1)]
        if len(new_rows):
            population = simulator.new_users(len(new_rows), rng)
            users.start(new_rows, population)
            for index, row in enumerate(new_rows):
                references[row] = ReferenceUser(simulator, population.take(np.array([index])), LIST_LENGTH)

        rows = all_rows[(rng.random(3) < 0.6) | (all_rows == 0)]
        slates = np.stack([rng.choice(1000, 6, replace=False) + 1 for _ in rows])
        slates[-1, 4:] = 0
        times_ignored = [
            [references[row].ignored.get(article, 0) for article in slate]
            for row, slate in zip(rows, slates, strict=True)
        ]
        appeal = torch.tensor(rng.normal(size=slates.shape), dtype=torch.float32)
        inputs = torch.zeros(*slates.shape, len(CANDIDATE_INPUTS))
        scores = users.scores(rows, slates)
        offsets = simulator.choice.offsets(inputs, scores, appeal, torch.tensor(times_ignored), 0.0).numpy()
        step_keys = rng.integers(2**63, size=len(rows), dtype=np.uint64)
        sampled = show_slates(simulator, users, rows, slates, offsets, step_keys)

        for index, row in enumerate(rows):
            reference = references[row]
            slate = slates[index][slates[index] > 0].tolist()
            order = sampled.order[index]
            positions = sorted(np.flatnonzero(order), key=order.__getitem__)
            clicked = [slate[position] for position in positions]
            for turn, position in enumerate([*positions, STOP][: len(slate)]):
                expected = reference.chances(slate, clicked[:turn], hidden_logits=appeal[index, : len(slate)])
                probabilities = sampler_probabilities[step_keys[index], turn][: len(slate)]
                np.testing.assert_allclose(probabilities, expected[:-1], atol=2e-5)
                assert position == next_click(step_keys[index], turn, np.int32(slate), expected)
            first_probabilities = sampler_probabilities[step_keys[index], 0]
            np.testing.assert_array_equal(sampled.first_click_probabilities[index], first_probabilities)
            reference.remember(slate, clicked)
            most_clicks = max(most_clicks, len(reference.clicks))
    assert most_clicks > 64  # past MINDSim's last position, and past every ranker's longest history


@pytest.mark.parametrize("name", ["MINDSim-v0", "MINDSimLongTerm-v0"])
def test_an_environment_gives_the_references_probabilities_and_clicks(simulator, name):
    assert follow_the_reference(simulator, name, 40, episode_length=12, slate_size=5, pool_size=20) > 30


def test_its_articles_and_its_readers_have_hidden_states_that_the_log_has_informed(simulator):
    assert simulator.hidden.article_scales.all() and simulator.hidden.taste_scales[1:].all()
    for posterior in (simulator.article_states, simulator.period("test").states):
        assert posterior.means.any() and posterior.variances.min() < 1


def test_clicks_are_drawn_with_the_stated_probabilities(simulator):
    count = 5000
    rng = np.random.default_rng(0)
    copies = simulator.started_users(simulator.new_users(1, rng).take(np.zeros(count, int)))
    slates = np.tile(np.arange(1, 6), (count, 1))
    step_keys = rng.integers(2**63, size=count, dtype=np.uint64)
    sampled = show_slates(simulator, copies, np.arange(count), slates, np.zeros(slates.shape), step_keys)
    first_click_shares = (sampled.order == 1).mean(axis=0)
    np.testing.assert_allclose(first_click_shares, sampled.first_click_probabilities[0], atol=0.02)


def test_the_likelihood_that_is_fitted_is_the_references(restored, simulator):
    _, data = restored
    log = data.log
    member = 1
    rows = np.flatnonzero(log.clicks.lengths > 1)[-20:]
    slates = draw_subslates(log, rows, 8, np.random.default_rng(0))
    decisions = decisions_on(simulator.user_model, data, slates)
    # The log has no positions, so each article is given its position on the sub-slate.
    decisions.inputs[:, POSITION.start] = torch.tensor(
        position_input(positions_in_lists(slates.news.lengths))
    )
    hidden_logits = 2 * torch.randn(len(decisions.owner), generator=torch.Generator().manual_seed(0))
    decisions = replace(decisions, hidden=hidden_logits[:, None])
    network = with_random_hidden_model(with_random_responses(simulator)).response.clicks
    response = network(decisions.reader, decisions.inputs, decisions.owner)
    by_step = simulator.choice.step_log_probabilities(decisions, response)[member]
    log_likelihoods = torch.zeros(len(rows)).index_add(0, decisions.slate, by_step)
    for index, row in enumerate(rows):
        slate = slates.news[index].tolist()
        reader = logged_users(simulator.user_model, data, log.reader[[row]])
        reference = ReferenceUser(simulator, reader, log.candidates.lengths[row])
        reference.clicks = [article for article in data.past.log_clicks(rows[[index]])[0].tolist() if article]
        reference.ignored = dict(zip(slate, slates.repeats[index], strict=True))
        traffic = data.traffic.appeal_signals(np.array([slate]), log.time[[row]])[0]
        inputs = data.signals.inputs(rows[[index]], np.array([slate]))
        inputs.candidates[0, :, POSITION.start] = position_input(np.arange(len(slate)))
        offsets = simulator.choice.popularity_logits(traffic) + reference.response(inputs, slate, member)
        offsets += plain_position_logits(simulator.choice, np.arange(len(slate)))
        positions = np.flatnonzero(slates.labels[index])
        clicked = [slate[position] for position in positions]
        probabilities = [
            reference.chances(slate, clicked[:turn], offsets, hidden_logits[decisions.owner == index])[
                position
            ]
            for turn, position in enumerate([*positions, STOP])
        ]
        assert log_likelihoods[index].item() == pytest.approx(np.log(probabilities).sum(), abs=1e-3)


@torch.no_grad()
def test_a_logged_reader_likes_what_the_ranker_scores_highly_for_them(run, restored, simulator):
    if run.kind.name == "MeanEmbedding":
        pytest.skip("the example of the docs has no ranker behind it")
    ranker, data = restored
    rows = np.flatnonzero((data.past.seen > 2) & (data.log.candidates.lengths == 8))[:30]
    user_rows = np.arange(len(rows))
    users = simulator.started_users(logged_users(simulator.user_model, data, data.log.reader[rows]))
    users.read(user_rows, data.past.log_clicks(rows))
    user_scores = users.scores(user_rows, data.log.candidates.padded(rows))
    ranker_scores = ranker.score(data.batch(rows))
    centred = [scores - scores.mean(dim=1, keepdim=True) for scores in (user_scores, ranker_scores)]
    torch.testing.assert_close(*centred, atol=1e-4 * float(ranker_scores.abs().max()), rtol=0)


def test_readers_at_their_impressions_are_those_who_made_each_click_in_turn(restored, simulator):
    _, data = restored
    model = simulator.user_model
    user_rows = np.arange(300)
    # The second round finds a part of its readers in the model's cache.
    for rows in np.random.default_rng(0).integers(len(data.log), size=(2, 300)):
        population = logged_users(model, data, data.log.reader[rows])
        users = model.at_impressions(population, data.past, rows)
        plain_users = UserModel.at_impressions(model, population, data.past, rows)
        articles = data.log.candidates.padded(rows)
        for turn in (1, 2):
            expected = plain_users.scores(user_rows, articles)
            torch.testing.assert_close(users.scores(user_rows, articles), expected, atol=1e-3, rtol=1e-3)
            users.pick(user_rows, articles[:, turn], turn)
            plain_users.pick(user_rows, articles[:, turn], turn)


def test_a_rankers_level_of_scores_says_nothing_about_a_user(simulator):
    if not hasattr(simulator.user_model, "typical_news"):
        pytest.skip("for rankers alone")
    users = simulator.started_users(simulator.new_users(50, np.random.default_rng(0)))
    scores = users.scores(np.arange(50), np.tile(simulator.user_model.typical_news, (50, 1)))
    assert scores.mean(dim=1).abs().max() < 1e-3 * scores.std()


@pytest.mark.parametrize("run", each_on_one_worker(WELL_FITTED), indirect=True)
def test_it_clicks_as_often_as_readers_and_on_what_they_click(run, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.studies.fidelity.clicks._SLATES", 10_000)
    study = Study.of(run, run.training_split(), "train")
    findings = check_slates(study, np.random.default_rng(0))
    assert findings.verdicts["click_choice"].outcome == "pass"
    if (
        study.simulator.user_model.may_overfit
    ):  # its rate is set on the validation days, where it is a tenth lower
        findings = check_slates(Study.of(run, run.training_split(), "valid"), np.random.default_rng(0))
    assert findings.verdicts["click_rate"].outcome != "fail"
    real_clicks = findings.figures["clicks_per_slate_real"].value
    assert findings.figures["clicks_per_slate"].value == pytest.approx(real_clicks, rel=0.1)


def test_the_oracle_beats_one_that_has_another_users_taste(run):
    user_count = 1000
    env = make(run, user_count, episode_length=3)
    episodes = env.unwrapped.episodes
    readers = episodes.readers
    rows = np.arange(user_count)

    def likings(rows, pools):
        """Return what the user model's scores and the hidden tastes of the users ``rows`` add to an attraction."""
        records = readers.records[rows]
        tastes = readers.tables.replications.tastes[records["replication"], records["user"]]
        by_taste = np.einsum("upf,uf->up", readers.tables.features[pools], tastes)
        return readers.tables.choice.sharpness * readers.scores(rows, pools) + by_taste

    def mistaken_oracle(observation):
        pools = observation["pool"]
        errors = likings(np.roll(rows, 1), pools) - likings(rows, pools)
        return best_slates(episodes.pool_logits + errors, 10)

    oracle_returns = roll_out(env, rm.Policy("oracle", env), 0).returns
    mistaken_returns = roll_out(env, rm.Policy(mistaken_oracle, env), 0).returns
    assert intervals.mean(oracle_returns - mistaken_returns).low > 0


def test_a_pickled_and_a_copied_environment_go_on_as_the_first_does(run):
    env = make(run, 8)
    env.reset(seed=0)
    action = np.tile(np.arange(10), (8, 1))
    env.step(action)
    twins = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    expected = env.step(action + 10)
    for twin in twins:
        np.testing.assert_equal(twin.step(action + 10), expected)


def test_it_needs_no_dataset_and_no_text_model(run, tmp_path):
    config = shutil.copytree(run.path, tmp_path / "copy") / "config.yaml"
    config.write_text(re.sub("(dataset|text_model): ", r"\1: /gone", config.read_text()))
    options = {"model": custom_class(run), "episode_length": 3}
    original = rm.simulate(run.path, 20, output=tmp_path / "from-original", **options)
    copied = rm.simulate(config.parent, 20, output=tmp_path / "from-copy", **options)
    assert copied["return_per_episode"] == original["return_per_episode"]
