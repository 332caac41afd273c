"""The compiled step agrees with its plain forms, and its draws depend on nothing but what they are for."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from following import follow_the_reference, with_random_responses
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from recbole_mindsim import InputError, Policy
from recbole_mindsim.core import maths
from recbole_mindsim.core.jit import compiled
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.layers.transformer import CausalTransformer
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.kernel.matmul import PANEL, multiply, packed
from recbole_mindsim.simulator.slates import best_slates, distinct_per_user, dots, latest_news, vector_sums
from recbole_mindsim.simulator.stored import load_simulator

NAMES = ["MINDSim-v0", "MINDSimLongTerm-v0"]


@compiled
def through_maths(values, results):
    for index, value in enumerate(values):
        results[0, index], results[1, index] = maths.log(abs(value)), maths.exp(-abs(value))
        results[2, index], results[3, index] = (
            maths.gelu(value),
            maths.exponential(maths.derive(1, index // 50), index % 50),
        )
        results[4, index] = maths.uniform(maths.derive(1, index // 50), index % 50)


@compiled
def product(inputs, weights, outputs, count):
    multiply(inputs, weights, outputs, count)


def test_the_fast_functions_are_exact_to_float32_and_the_draws_are_independent():
    values = torch.cat([torch.linspace(-12, 12, 40_000), torch.logspace(-20, 20, 10_000)])
    results = np.empty((5, len(values)), np.float32)
    through_maths(values.numpy(), results)
    exact = (
        values.double().abs().log(),
        (-values.double().abs()).exp(),
        torch.nn.functional.gelu(values.double()),
    )
    np.testing.assert_allclose(results[:3], torch.stack(exact), rtol=2e-6, atol=3e-6)
    assert kstest(results[3], "expon").pvalue > 0.001 and kstest(results[4], "uniform").pvalue > 0.001
    for draws in results[3:]:  # of neighbouring news, and of neighbouring keys
        assert max(abs(np.corrcoef(draws[lag:], draws[:-lag])[0, 1]) for lag in (1, 2, 50)) < 0.02


@given(st.integers(0, 20), st.integers(1, 70), st.integers(1, 150))
def test_the_product_is_torchs_and_writes_only_its_rows(rows, inputs, outputs):
    torch.manual_seed(0)
    weight, bias, tokens = torch.randn(outputs, inputs), torch.randn(outputs), torch.randn(21, inputs + 3)
    results = np.zeros((21, outputs + -outputs % PANEL), np.float32)
    product(tokens.numpy(), packed(weight, bias).numpy(), results, rows)
    np.testing.assert_allclose(results[:rows, :outputs], tokens[:rows, :inputs] @ weight.T + bias, atol=1e-4)
    assert not results[rows:].any()


@given(st.integers(1, 300), st.integers(1, 12), st.integers(1, 12))
def test_the_policies_helpers_are_numpys(users, pool, size):
    rng = np.random.default_rng(users)
    scores, table = (
        rng.integers(4, size=(2 * users, pool)).astype(float),
        rng.normal(size=(9, 5)).astype(np.float32),
    )
    scores[scores == 0], table[0] = np.nan, 0
    np.testing.assert_array_equal(
        best_slates(scores, size), np.argsort(-scores, axis=1, kind="stable")[:, :size]
    )
    news, queries = rng.integers(9, size=scores.shape), rng.normal(size=(2 * users, 5))
    np.testing.assert_allclose(
        dots(table, news, queries), np.einsum("uns,us->un", table[news], queries), atol=1e-5
    )
    np.testing.assert_allclose(vector_sums(table, news), table[news].sum(axis=1), atol=1e-5)
    joined = Ragged.from_padded(np.hstack([news, news % 2])).padded(np.arange(len(news)), size)
    np.testing.assert_array_equal(latest_news(size, news, news % 2), joined)
    plain = [len(set(two.ravel()) - {0}) for two in news.reshape(users, -1)]
    assert distinct_per_user(np.arange(2 * users) // 2, news).tolist() == plain
    with pytest.raises(InputError, match="outside 0 to 8"):
        dots(table, news + 9, queries)


def resized(simulator, size, layers, heads, encoder, decoder):
    """With random networks that are far from the identity, so that a slip in attention or a position would show."""
    torch.manual_seed(0)
    model, widen = simulator.user_model, torch.randn(16, size).numpy() / 4
    parts = (CausalTransformer(size, layers, heads, 0) if wanted else None for wanted in (encoder, decoder))
    model.clicks = ClickModel(size, *parts, 3.0).eval().requires_grad_(False)
    for weight in model.clicks.parameters():
        weight.add_(0.8 * size**-0.5 * torch.randn_like(weight))
    vars(simulator.catalogue)["news_vectors"] = simulator.catalogue.news_vectors @ widen
    model.table = torch.tensor(simulator.catalogue.news_vectors)
    model.click_model = model.clicks
    for users in (simulator.generated, *(period.population for period in simulator.periods.values())):
        vars(users)["vectors"] = users.vectors @ widen
    simulator.choice.stop_by_state.data = torch.randn(1, size)
    return simulator


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (
            (64, 1, 2, True, True),
            {"episode_length": 60, "pool_size": 20, "turnover": 0.05},
        ),  # past the last position
        ((70, 3, 5, True, True), {"position_bias": 0.7, "history_length": 0}),
        ((6, 2, 1, False, True), {"clock": True, "split": "test", "user_source": "log"}),
        ((16, 1, 4, True, False), {"clock": True, "episode_length": 50, "slate_size": 3}),
        ((16, 1, 2, False, False), {"episode_length": "log", "slate_size": 1}),
        ((32, 1, 2, True, True), {"single_click": True, "slate_size": 25, "pool_size": 25}),
    ],
)
@pytest.mark.parametrize("name", NAMES)
def test_it_equals_the_reference_over_whole_episodes(mindsim, name, network, options):
    simulator = resized(load_simulator(mindsim.path), *network)
    assert follow_the_reference(simulator, name, 65, users=2, **{"pool_size": 40} | options) > 10


def played(mindsim, users, name="MINDSim-v0", **options):
    """Thirty steps, across resets."""
    env = gym.make_vec(name, users, **{"simulator": mindsim.path, "episode_length": 9} | options)
    policy, (seen, _), steps = Policy("oracle", env), env.reset(seed=3), []
    for _ in range(30):
        seen, *rest, _ = env.step(policy(seen))
        steps.append(np.column_stack([*seen.values(), *rest]))
    return np.stack(steps, axis=1)


@pytest.mark.parametrize("options", [{}, {"name": NAMES[1], "clock": True, "autoreset_mode": "SameStep"}])
def test_a_users_episodes_depend_on_neither_the_other_users_nor_the_threads(mindsim, monkeypatch, options):
    few, many = played(mindsim, 8, **options), played(mindsim, 4096, **options)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    np.testing.assert_array_equal(many[:8], few)
    np.testing.assert_array_equal(played(mindsim, 4096, **options), many)
    assert not np.array_equal(few[7], few[6])


def test_the_torch_engine_plays_the_same_episodes(mindsim):
    simulator = with_random_responses(load_simulator(mindsim.path))
    other = replace(simulator, user_model=copy.copy(simulator.user_model))
    other.user_model.click_model = None
    same = (played(mindsim, 100, simulator=simulator) == played(mindsim, 100, simulator=other)).all(
        axis=(1, 2)
    )
    assert same.mean() > 0.95  # a last digit can decide a draw


def test_one_environment_is_the_first_user_of_many(mindsim):
    one, many = gym.make(NAMES[0], simulator=mindsim.path), gym.make_vec(NAMES[0], 3, simulator=mindsim.path)
    one.reset(seed=5), many.reset(seed=5)
    for action in np.arange(100).reshape(10, 10):
        np.testing.assert_equal(
            one.step(action)[0], {key: own[0] for key, own in many.step(np.tile(action, (3, 1)))[0].items()}
        )


def test_two_policies_meet_the_same_luck(mindsim):
    env = gym.make_vec(NAMES[0], 1000, simulator=mindsim.path)
    plain, exploring, other = (
        roll_out(env, Policy("content", env, chance, seed=0), seed).returns
        for chance, seed in ((0, 0), (0.02, 0), (0, 1))
    )
    assert np.corrcoef(plain, exploring)[0, 1] > 0.6 and abs(np.corrcoef(plain, other)[0, 1]) < 0.15


@pytest.mark.parametrize(("clock", "size"), [(False, 2), (True, 2), (True, 4)])
def test_pools_are_drawn_as_numpy_draws_without_replacement_and_shuffled(mindsim, clock, size):
    simulator, weights, rng = (
        load_simulator(mindsim.path),
        np.float32([5, 1, 0.2, 3, 0.6, 0]),
        np.random.default_rng(0),
    )
    for key, row in (("news", [11, 12, 13, 14, 15, 0]), ("weights", weights), ("appeal", 0 * weights)):
        vars(simulator.period("train"))[key] = np.tile(row, (96, 1))
    vars(simulator.period("train"))["signals"] = simulator.period("train").signals[:, :6]
    env = gym.make_vec(NAMES[0], 8000, simulator=simulator, pool_size=size, slate_size=1, clock=clock)
    pools = env.reset(seed=0)[0]["pool"] - 11
    plain = np.array([rng.choice(6, size, replace=False, p=weights / weights.sum()) for _ in range(8000)])
    for place in range(size):
        np.testing.assert_allclose(
            np.bincount(pools[:, place]) / 8000, np.bincount(plain.ravel()) / plain.size, atol=0.02
        )
