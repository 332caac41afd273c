import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import recbole_mindsim as rm
from recbole_mindsim import InputError, Policy
from recbole_mindsim.rl import training
from recbole_mindsim.rl.agent import LEARNERS
from recbole_mindsim.rl.learners.base import (
    CANDIDATE_FEATURE_COUNT,
    USER_FEATURE_COUNT,
    Situation,
    Steps,
)
from recbole_mindsim.rl.learners.picks import PickLogProbabilities, draw_slates
from recbole_mindsim.rl.learners.reinforce import pick_log_probabilities
from recbole_mindsim.rl.learners.scores import Scores
from recbole_mindsim.rl.rollout import episode_returns, roll_out
from recbole_mindsim.simulator.episodes import Episodes
from recbole_mindsim.simulator.readers import Readers

SMALL = {"pool_size": 20, "slate_size": 3, "episode_length": 6}


@pytest.fixture
def train(mindsim, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_VALID_USERS", 100)

    def train(name, folder="agent", **settings):
        given = SMALL | {"steps": 16_000, "cache_dir": quick["cache_dir"], "show_progress": False}
        return rm.agent(mindsim.path, name, output=tmp_path / folder, **given | settings)

    return train


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learner_learns_and_reads_no_hidden_state(mindsim, train, monkeypatch, name):
    env = gym.make_vec("MINDSim-v0", 1500, simulator=mindsim.path, split="test", **SMALL)
    random = episode_returns(env, Policy("random", env, seed=0), 0).mean()
    for hidden in ("pool_logits", "logits_of", "hidden_state"):
        monkeypatch.delattr(Episodes, hidden)
    monkeypatch.delattr(Readers, "logits")
    monkeypatch.delattr(Readers, "scores")
    policy = Policy(train(name, steps=40_000, discount=0)["output"], env)
    assert episode_returns(env, policy, 0).mean() > 1.2 * random

    seen = env.reset(seed=0)[0]
    action = policy(seen)
    readers = env.unwrapped.episodes.readers
    readers.users = None
    readers.population = None
    readers.state = readers.state._replace(traces=None, boredom=None)
    readers.records["user"] = 0
    np.testing.assert_array_equal(policy(seen), action)


@pytest.mark.parametrize("name", ["reinforce", "slateq", "ppo"])
def test_with_a_discount_a_learner_gives_up_a_click_now_for_more_later(name):
    """Two steps. Bait is clicked more, but a click on it ends the episode before a sure reward."""

    def bait_shown(discount):
        torch.manual_seed(0)
        learner = LEARNERS[name](1, discount)
        users = 512
        optimizer = torch.optim.Adam(learner.parameters(), 0.02)
        states = Situation(
            torch.zeros(3, users, 4, CANDIDATE_FEATURE_COUNT),
            torch.zeros(3, users, USER_FEATURE_COUNT),
            torch.arange(4).expand(3, users, 4),
        )
        states.candidates[0, :, :2, 0] = 1
        states.user[1, :, 1] = 1
        for _ in range(60):
            with torch.no_grad():
                slates = torch.stack([learner.act(states.at(step), True) for step in range(2)])
                slates[0, :100] = torch.randint(4, (100, 1)) if name == "slateq" else slates[0, :100]
            is_bait = slates[0, :, 0] < 2
            clicks = torch.stack([torch.rand(users) < 0.3 + 0.4 * is_bait, torch.ones(users, dtype=bool)])
            ended = torch.stack([clicks[0] & is_bait, torch.ones(users, dtype=bool)])
            rewards = clicks * torch.tensor([[1.0], [2.0]])
            is_real = torch.stack([ended[1], ~ended[0]])
            learner.learn(
                Steps(states, slates, clicks[..., None], rewards[..., None], ended, is_real), optimizer
            )
        return bool(learner.act(states.at(0), False)[0, 0] < 2)

    assert bait_shown(0) and not bait_shown(1)


def test_ppos_chances_are_those_of_its_draws():
    torch.manual_seed(0)
    learner = LEARNERS["ppo"](3, 0).requires_grad_(False)
    for weight in learner.parameters():
        weight.normal_(std=0.2)
    one = Situation(
        torch.randn(1, 5, CANDIDATE_FEATURE_COUNT),
        torch.randn(1, USER_FEATURE_COUNT),
        torch.tensor([[0, 0, 1, 0, 1]]),
    )
    slates, counts = learner.act(one.at(torch.zeros(50_000, dtype=int)), True).unique(
        dim=0, return_counts=True
    )
    chances = learner.log_probabilities(one.at(torch.zeros(len(slates), dtype=int)), slates).sum(dim=1).exp()
    torch.testing.assert_close(counts / 50_000, chances, atol=0.006, rtol=0)


def test_an_interrupted_agent_resumes_to_the_same_weights_and_keeps_its_best(
    mindsim, train, monkeypatch, tmp_path
):
    whole = train("ppo", "whole")
    returns = training._mean_return
    calls = []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return returns(*arguments)

    monkeypatch.setattr(training, "_mean_return", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("ppo")
    resumed = train("ppo")
    assert len(calls) == 4 and (resumed["weights"], resumed["curve"]) == (whole["weights"], whole["curve"])
    curve = [point["valid_return"] for point in whole["curve"]]
    drawn = (
        EventAccumulator(str(tmp_path / "agent" / "tensorboard" / "agent")).Reload().Scalars("valid_return")
    )
    assert [point.value for point in drawn] == pytest.approx(curve)

    bonuses = iter([0, 100, 0])
    monkeypatch.setattr(training, "_mean_return", lambda *arguments: returns(*arguments) + next(bonuses))
    valid = gym.make_vec("MINDSim-v0", 100, simulator=mindsim.path, split="valid", **SMALL)
    kept = episode_returns(valid, Policy(train("ppo", "second")["output"], valid), whole["settings"]["seed"])
    assert kept.mean() == curve[1] != curve[2]


def test_episodes_that_outlast_a_tenth_of_the_training_get_a_warning(train, caplog):
    caplog.set_level("INFO", "recbole_mindsim")
    train("linucb", "short", steps=1)
    assert "raise steps" not in caplog.text
    train("linucb", "long", steps=1, episode_length=30)
    assert "raise steps" in caplog.text


def test_the_warning_also_comes_if_only_the_first_epoch_is_long_enough(train, caplog, monkeypatch):
    caplog.set_level("INFO", "recbole_mindsim")
    monkeypatch.setattr(training, "_MAX_EPOCHS", 2)
    train("linucb", steps=16_000, episode_length=25)  # two rounds of 21 steps, and then one
    assert "raise steps" in caplog.text


def test_a_trained_reinforce_picks_as_often_as_its_probabilities_say_and_alike_in_one_state():
    torch.manual_seed(0)
    learner = LEARNERS["reinforce"](2, 0).requires_grad_(False)
    learner.scores.direct[0] = 1
    users = 20_000
    candidates = torch.zeros(users, 3, CANDIDATE_FEATURE_COUNT)
    candidates[:, :, 0] = torch.tensor([1.0, 2.0, 5.0]).log()
    state = Situation(candidates, torch.randn(users, USER_FEATURE_COUNT), torch.zeros(users, 3))
    slates = learner.act(state, False)
    assert torch.equal(slates, learner.act(state, False))

    distinct, counts = slates.unique(dim=0, return_counts=True)
    probabilities = pick_log_probabilities(candidates[:6, :, 0], distinct).sum(dim=1).exp()
    exact = [1 / 8 * 2 / 7, 1 / 8 * 5 / 7, 2 / 8 * 1 / 6, 2 / 8 * 5 / 6, 5 / 8 * 1 / 3, 5 / 8 * 2 / 3]
    np.testing.assert_allclose(probabilities, exact, rtol=1e-5)
    np.testing.assert_allclose(counts / users, exact, atol=0.01)


def test_an_agents_folder_plays_in_every_form_and_is_refused_when_damaged(mindsim, train, tmp_path):
    folder = train("linucb", steps=1)["output"]
    one = gym.make("MINDSim-v0", simulator=mindsim.path)
    many = gym.make_vec("MINDSim-v0", 3, simulator=mindsim.path)
    first = Policy(folder, one)(one.reset(seed=0)[0])
    np.testing.assert_array_equal(first, roll_out(many, Policy(folder, many), 0).steps["action"][0])
    assert rm.simulate(mindsim.path, 5, folder, tmp_path / "log", show_progress=False)["policy"] == folder

    logged = one.reset(seed=1)[0]
    one.reset(seed=2)
    with pytest.raises(InputError, match="not a logged one"):
        Policy(folder, one)(logged)

    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "agent.safetensors").write_bytes((copy / "agent.safetensors").read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="damaged"):
        Policy(copy, one)
    (copy / "agent.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        Policy(copy, one)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("dqn", {}, "linucb"),
        ("linucb", {"discount": 0.5}, "bandit"),
        ("ppo", {"split": "test"}, "training days"),
        ("ppo", {"days": 2}, "MINDSimVisits-v0 takes it"),
        ("ppo", {"step": 2}, "steps"),
        ("ppo", {"discount": 2}, "discount"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(train, tmp_path, name, settings, words):
    with pytest.raises(InputError, match=words):
        train(name, **settings)
    assert not list(tmp_path.iterdir())


def plain_pick_log_probabilities(scores, crowding_terms, categories, slates):
    rows = torch.arange(len(scores))
    logits = scores
    log_probabilities = []
    for position, picks in enumerate(slates.T):
        log_probabilities.append(logits.log_softmax(dim=1)[rows, picks])
        is_alike = categories == categories[rows, picks, None]
        earlier_counts = is_alike.gather(1, slates[:, :position]).sum(dim=1)
        logits = logits + is_alike * crowding_terms[rows, earlier_counts, None]
        logits = logits.scatter(1, picks[:, None], -torch.inf)
    return torch.stack(log_probabilities, dim=1)


def assert_same_values_and_gradients(fast, plain, leaves):
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(plain)
    gradients = [
        torch.autograd.grad(values, leaves, weights, materialize_grads=True) for values in (fast, plain)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(st.sampled_from([(1, 1, 1), (3, 5, 5), (600, 16, 3), (7, 37, 10)]), st.integers(0, 99))
def test_compiled_picks_have_the_plain_probabilities_and_gradients(shape, seed):
    user_count, pool_size, slate_size = shape
    torch.manual_seed(seed)
    scores = (3 * torch.randn(user_count, pool_size)).requires_grad_()
    terms = torch.randn(user_count, slate_size, requires_grad=True)
    categories = torch.randint(4, (user_count, pool_size))
    slates = torch.rand(user_count, pool_size).argsort()[:, :slate_size]
    assert_same_values_and_gradients(
        PickLogProbabilities.apply(scores, terms, categories, slates),
        plain_pick_log_probabilities(scores, terms, categories, slates),
        (scores, terms),
    )


@pytest.mark.parametrize("explores", [False, True])
def test_scores_of_nan_give_no_pick_outside_the_pool(explores):
    categories = torch.zeros(2, 37, dtype=torch.int32)
    assert draw_slates(torch.full((2, 37), torch.nan), torch.zeros(2, 3), categories, explores).max() < 37


def test_picks_are_drawn_from_the_whole_of_a_large_pool_and_greedy_ones_are_the_best():
    torch.manual_seed(0)
    scores = torch.randn(1, 50).expand(50_000, -1)
    categories = torch.arange(50).expand(50_000, -1)
    terms = torch.zeros(50_000, 2)
    first_picks = draw_slates(scores, terms, categories, explores=True)[:, 0]
    shares = first_picks.bincount(minlength=50) / 50_000
    torch.testing.assert_close(shares, scores[0].softmax(dim=0), atol=0.005, rtol=0)
    assert draw_slates(scores, terms, categories, explores=False)[0].equal(scores[0].topk(2).indices)


@given(st.sampled_from([(1, 1), (3, 7), (600, 12), (2, 3, 11)]), st.integers(0, 99))
def test_compiled_scores_have_the_plain_values_and_gradients(shape, seed):
    torch.manual_seed(seed)
    scores = Scores()
    torch.nn.init.normal_(scores.head), torch.nn.init.normal_(scores.direct)
    state = Situation(
        torch.randn(*shape, CANDIDATE_FEATURE_COUNT),
        torch.randn(*shape[:-1], USER_FEATURE_COUNT),
        torch.zeros(shape),
    )
    hidden = (scores.of_candidate(state.candidates) + scores.of_user(state.user).unsqueeze(-2)).relu()
    plain = hidden @ scores.head + state.candidates @ scores.direct
    assert_same_values_and_gradients(scores(state), plain, list(scores.parameters()))
