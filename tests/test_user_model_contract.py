"""What every kind of user model promises, alone and as a simulator."""

import copy
import pickle
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from following import follow_the_reference, with_random_responses
from gymnasium.utils.env_checker import check_env
from own_models import Loud, Reversed
from reference import ReferenceUser

import recbole_mindsim as rm
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.reader.decisions import decisions_on
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.study import Study

TINY_GAN = {"history_epochs": 1, "gan_steps": 5}
KINDS = {
    "MINDSim": ("MINDSim", TINY_GAN | {"n_layers": 2}),
    "no-encoder": ("MINDSim", TINY_GAN | {"encoder": False}),
    "no-decoder": ("MINDSim", TINY_GAN | {"decoder": False}),
    "CAUM": ("CAUM", {"MAX_ITEM_LIST_LENGTH": 10, "pooling_sizes": "8,4"}),
    "FM-popularity": ("FM", {"popularity": True}),
    "LSTUR": ("LSTUR", {"MAX_ITEM_LIST_LENGTH": 10, "learning_rate": 0.01}),  # has a table of users
    "stock": ("FOSSIL", {"MAX_ITEM_LIST_LENGTH": 10}),
    "own": (Loud, {}),
    "subclass": (Reversed, TINY_GAN),
    "mean-of-clicks": ("MeanEmbedding", {}),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(f"users-{name}")) for name in KINDS],
)
def run(request, world, quick, tmp_path_factory):
    model, own = KINDS[request.param]
    folder = tmp_path_factory.mktemp("simulator")
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("recbole_mindsim.simulator.reader.fit_choice._SLATES", 4000)
        if request.param == "mean-of-clicks":
            patched.setattr(
                "recbole_mindsim.simulator.users.interface.model_properties",
                lambda name: {"user_model": "mean_of_clicks:MeanOfClicks"},
            )
        yield rm.train(model, world, folder / "run", build_simulator=True, **quick | own)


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


def test_the_engine_equals_the_reference_over_long_episodes_and_resets(simulator):
    torch.manual_seed(
        0
    )  # weights far from the identity, so that a slip in attention or a position would show
    for weight in getattr(simulator.user_model, "clicks", torch.nn.Module()).parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    simulator.choice.stop_line.bias.sub_(1.5)
    rng, rows = np.random.default_rng(0), np.arange(3)
    engine, users, longest = simulator.engine(3), [None] * 3, 0
    for step in range(70):
        if len(fresh := rows[(step == 0) | (step % 25 == 20) & (rows == 1)]):
            engine.users.start(fresh, population := simulator.new_users(len(fresh), rng))
            for place, row in enumerate(fresh):
                users[row] = ReferenceUser(simulator, population.take(np.array([place])), 12.0)
        active = rows[(rng.random(3) < 0.6) | (rows == 0)]
        news = np.stack([rng.choice(1000, 6, replace=False) + 1 for _ in active])
        news[-1, 4:] = 0
        repeats = np.array(
            [[users[row].ignored.get(n, 0) for n in own] for row, own in zip(active, news, strict=True)]
        )
        popularity = rng.normal(size=news.shape).astype(np.float32)
        outcome = engine.show(active, news, popularity, repeats, np.full(len(active), 12.0), rng)
        for place, row in enumerate(active):
            slate, turns = news[place][news[place] > 0].tolist(), outcome.turns[place]
            order = sorted(np.flatnonzero(turns), key=turns.__getitem__)
            clicked, own = [slate[column] for column in order], torch.tensor(popularity[place, : len(slate)])
            chances = [users[row].chances(slate, clicked[:turn], own) for turn in range(len(order) + 1)]
            np.testing.assert_allclose(outcome.first_chances[place, : len(slate)], chances[0][:-1], atol=2e-5)
            expected = sum(np.log(each[choice]) for each, choice in zip(chances, [*order, -1], strict=True))
            assert outcome.log_chance[place] == pytest.approx(expected, abs=1e-3)
            users[row].remember(slate, clicked)
            longest = max(longest, len(users[row].clicks))
    assert longest > 64  # past MINDSim's last position, and past every ranker's longest history


@pytest.mark.parametrize("name", ["MINDSim-v0", "MINDSimLongTerm-v0"])
def test_an_environment_gives_the_references_chances_and_clicks(simulator, name):
    assert follow_the_reference(simulator, name, 40, episode_length=12, slate_size=5, pool_size=20) > 30


def test_clicks_are_drawn_with_the_stated_chances(simulator):
    count, rng = 5000, np.random.default_rng(0)
    engine = simulator.engine_with(simulator.new_users(1, rng).take(np.zeros(count, int)))
    news = np.tile(np.arange(1, 6), (count, 1))
    outcome = engine.show(np.arange(count), news, 0.0 * news, 0 * news, np.full(count, 12.0), rng)
    np.testing.assert_allclose((outcome.turns == 1).mean(axis=0), outcome.first_chances[0], atol=0.02)


def test_the_likelihood_that_is_fitted_is_the_references(run, simulator):
    data = run.restore(run.training_split())[1]
    rows = np.flatnonzero(data.log.clicks.lengths > 1)[-20:]
    slates = draw_subslates(data.log, rows, 8, np.random.default_rng(0))
    decisions = decisions_on(simulator.user_model, data, slates)
    network = with_random_responses(simulator).response.clicks
    added = network(decisions.reader, decisions.inputs, decisions.owner)
    fitted = torch.zeros(20).index_add(0, decisions.slate, simulator.choice.log_chances(decisions, added)[1])
    for place, row in enumerate(rows):
        reader, slate = (
            logged_users(simulator.user_model, data, data.log.reader[[row]]),
            slates.news[place].tolist(),
        )
        user = ReferenceUser(simulator, reader, data.log.candidates.lengths[row])
        user.clicks = [news for news in data.past.log_clicks(rows[[place]])[0].tolist() if news]
        user.ignored = dict(zip(slate, slates.repeats[place], strict=True))
        order = np.flatnonzero(slates.labels[place])
        popularity = popularity_logits(simulator, data, np.array([slate]), data.log.time[[row]])[0]
        popularity += user.response(data.signals.inputs(rows[[place]], np.array([slate])), slate, 1).numpy()
        steps = [
            user.chances(slate, [slate[c] for c in order[:turn]], popularity)[c]
            for turn, c in enumerate([*order, -1])
        ]
        assert fitted[place].item() == pytest.approx(np.log(steps).sum(), abs=1e-3)


@torch.no_grad()
def test_a_logged_reader_likes_what_the_ranker_scores_highly_for_them(run, simulator):
    if run.kind.name == "MeanEmbedding":
        pytest.skip("the example of the docs has no ranker behind it")
    model, data = run.restore(run.training_split())
    rows = np.flatnonzero((data.past.seen > 2) & (data.log.candidates.lengths == 8))[:30]
    users, everyone = simulator.user_model.users(len(rows)), np.arange(len(rows))
    users.start(everyone, logged_users(simulator.user_model, data, data.log.reader[rows]))
    users.read(everyone, data.past.log_clicks(rows))
    scores = users.scores(everyone, data.log.candidates.padded(rows)), model.score(data.batch(rows))
    centred = [own - own.mean(dim=1, keepdim=True) for own in scores]
    torch.testing.assert_close(*centred, atol=1e-4 * float(scores[1].abs().max()), rtol=0)


def test_readers_at_their_impressions_are_those_who_made_each_click_in_turn(run, simulator):
    data, model = run.restore(run.training_split())[1], simulator.user_model
    for rows in np.random.default_rng(0).integers(len(data.log), size=(2, 300)):  # the second call knows some
        given = logged_users(model, data, data.log.reader[rows]), data.past, rows
        both, everyone, news = (
            (model.at_impressions(*given), UserModel.at_impressions(model, *given)),
            np.arange(300),
            data.log.candidates.padded(rows),
        )
        for turn in (1, 2):
            torch.testing.assert_close(
                *(users.scores(everyone, news) for users in both), atol=1e-3, rtol=1e-3
            )
            for users in both:
                users.pick(everyone, news[:, turn], turn)


def test_a_rankers_level_of_scores_says_nothing_about_a_user(simulator):
    if not hasattr(simulator.user_model, "typical_news"):
        pytest.skip("for rankers alone")
    users = simulator.engine_with(simulator.new_users(50, np.random.default_rng(0))).users
    scores = users.scores(np.arange(50), np.tile(simulator.user_model.typical_news, (50, 1)))
    assert scores.mean(dim=1).abs().max() < 1e-3 * scores.std()


def test_it_clicks_as_often_as_readers_and_on_what_they_click(run):
    found = check_slates(Study.of(run, run.training_split(), "train"), np.random.default_rng(0))
    assert found.verdicts["click_choice"].outcome == "pass" and found.verdicts["click_rate"].outcome != "fail"
    assert found.figures["clicks_per_slate"].value == pytest.approx(
        found.figures["clicks_per_slate_real"].value, rel=0.1
    )


def test_the_oracle_beats_one_that_has_another_users_taste(run):
    users = 8000 if run.kind.name == "MINDSim" else 1000  # barely trained, its tastes differ little
    env = make(run, users, episode_length=3)
    episodes, rows = env.unwrapped.episodes, np.arange(users)

    def mistaken(seen):
        swapped = episodes.tastes(np.roll(rows, 1), seen["pool"]) - episodes.tastes(rows, seen["pool"])
        return best_slates(episodes.pool_logits + swapped, 10)

    oracle, other = (roll_out(env, rm.Policy(policy, env), 0).returns for policy in ("oracle", mistaken))
    assert intervals.mean(oracle - other).low > 0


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
    first, second = (
        rm.simulate(path, 20, output=tmp_path / name, model=custom_class(run), episode_length=3)
        for name, path in (("a", run.path), ("b", config.parent))
    )
    assert first["return_per_episode"] == second["return_per_episode"]
