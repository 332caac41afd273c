"""The compiled step agrees with its plain forms, and its draws depend on nothing but what they are for."""

import copy
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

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
from recbole_mindsim.core.team import Team
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.layers.transformer import CausalTransformer
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.kernel import episodes as kernel
from recbole_mindsim.simulator.kernel.draws import child_key, exponential, uniform
from recbole_mindsim.simulator.kernel.layout import TILE
from recbole_mindsim.simulator.kernel.matmul import NARROW_PANEL, PANEL, multiply, multiply_narrow, packed
from recbole_mindsim.simulator.kernel.pools import COIN_BITS, COLUMN_BITS
from recbole_mindsim.simulator.pools import alias_table
from recbole_mindsim.simulator.slates import (
    ascending_order,
    best_slates,
    distinct_per_user,
    dots,
    latest_articles,
    standardised,
    vector_sums,
)
from recbole_mindsim.simulator.stored import load_simulator

ENV_IDS = ["MINDSim-v0", "MINDSimLongTerm-v0"]
DRAWS_PER_KEY = 50


@compiled
def apply_fast_functions(values, results):
    for index, value in enumerate(values):
        results[0, index] = maths.log(abs(value))
        results[1, index] = maths.exp(-abs(value))
        results[2, index] = maths.gelu(value)


@compiled
def fill_draws(exponentials, uniforms):
    for index in range(len(uniforms)):
        key = child_key(1, index // DRAWS_PER_KEY)
        exponentials[index] = exponential(key, index % DRAWS_PER_KEY)
        uniforms[index] = uniform(key, index % DRAWS_PER_KEY)


@compiled
def compiled_multiply(inputs, columns, weights, outputs, count, is_narrow):
    if is_narrow:
        multiply_narrow(inputs, columns, weights, outputs, count)
    else:
        multiply(inputs, weights, outputs, count)


def test_the_fast_functions_are_exact_to_float32():
    values = torch.cat([torch.linspace(-12, 12, 40_000), torch.logspace(-20, 20, 10_000)])
    results = np.empty((3, len(values)), np.float32)
    apply_fast_functions(values.numpy(), results)
    doubles = values.double()
    exact = [doubles.abs().log(), (-doubles.abs()).exp(), torch.nn.functional.gelu(doubles)]
    np.testing.assert_allclose(results, torch.stack(exact), rtol=2e-6, atol=3e-6)


def test_the_draws_have_their_distributions_and_are_independent():
    exponentials, uniforms = np.empty((2, 50_000), np.float32)
    fill_draws(exponentials, uniforms)
    assert kstest(exponentials, "expon").pvalue > 0.001
    assert kstest(uniforms, "uniform").pvalue > 0.001
    for draws in (exponentials, uniforms):
        for lag in (1, 2, DRAWS_PER_KEY):  # neighbouring articles, and neighbouring keys
            assert abs(np.corrcoef(draws[lag:], draws[:-lag])[0, 1]) < 0.02


@given(st.integers(0, 20), st.integers(1, 70), st.integers(1, 150), st.booleans())
def test_the_product_is_torchs_and_writes_only_its_rows(rows, inputs, outputs, is_narrow):
    torch.manual_seed(0)
    weight = torch.randn(outputs, inputs)
    bias = torch.randn(outputs)
    tokens = torch.randn(21, inputs + 3)
    results = np.zeros((21, outputs + -outputs % PANEL), np.float32)
    layer = packed(weight, bias, NARROW_PANEL if is_narrow else PANEL).numpy()
    columns = np.flatnonzero(torch.rand(inputs) < 0.7) if is_narrow else np.arange(inputs)
    compiled_multiply(tokens.numpy(), columns, layer, results, rows, is_narrow)
    expected = tokens[:rows, columns] @ weight[:, columns].T + bias
    np.testing.assert_allclose(results[:rows, :outputs], expected, atol=1e-4)
    assert not results[rows:].any()


@given(st.lists(st.sampled_from([0, 0.1, 1 / 3, 1, 2, 3, 500]), min_size=1, max_size=40).filter(any))
def test_an_alias_table_gives_each_column_its_share_and_padding_none(weights):
    weights = np.float32(weights)
    keeping, aliases = np.divmod(alias_table(weights), 2**COLUMN_BITS)
    keeping = keeping / 2**COIN_BITS
    chances = (keeping + np.bincount(aliases, 1 - keeping, len(weights))) / len(weights)
    np.testing.assert_allclose(chances, weights / weights.sum(), atol=1e-6)
    assert not chances[weights == 0].any()


@given(st.integers(1, 300), st.integers(1, 12), st.integers(1, 12), st.sampled_from([5, 64, 133]))
def test_the_compiled_functions_of_slates_agree_with_numpy(users, pool_size, slate_size, vector_size):
    rng = np.random.default_rng(users)
    scores = rng.integers(4, size=(2 * users, pool_size)).astype(float)
    scores[scores == 0] = np.nan
    expected_slates = np.argsort(-scores, axis=1, kind="stable")[:, :slate_size]
    np.testing.assert_array_equal(best_slates(scores, slate_size), expected_slates)

    table = rng.normal(size=(9, vector_size)).astype(np.float32)
    table[0] = 0
    articles = rng.integers(9, size=scores.shape)
    queries = rng.normal(size=(2 * users, vector_size))
    expected_dots = np.einsum("uns,us->un", table[articles], queries)
    np.testing.assert_allclose(dots(table, articles, queries), expected_dots, atol=1e-4)
    np.testing.assert_allclose(vector_sums(table, articles), table[articles].sum(axis=1), atol=1e-5)
    with pytest.raises(InputError, match="outside 0 to 8"):
        dots(table, articles + 9, queries)

    joined = Ragged.from_padded(np.hstack([articles, articles % 2]))
    expected_latest = joined.padded(np.arange(len(articles)), slate_size)
    np.testing.assert_array_equal(latest_articles(slate_size, articles, articles % 2), expected_latest)
    expected_counts = [len(set(two_slates) - {0}) for two_slates in articles.reshape(users, -1)]
    assert distinct_per_user(np.arange(2 * users) // 2, articles).tolist() == expected_counts


def with_random_transformers(simulator, size, layers, heads, has_encoder, has_decoder):
    """Give MINDSim networks that are far from the identity, so that a slip in attention or a position would show."""
    torch.manual_seed(0)
    projection = torch.randn(16, size).numpy() / 4
    encoder = CausalTransformer(size, layers, heads, 0) if has_encoder else None
    decoder = CausalTransformer(size, layers, heads, 0) if has_decoder else None
    model = simulator.user_model
    model.clicks = ClickModel(size, encoder, decoder, 3.0).eval().requires_grad_(False)
    for weight in model.clicks.parameters():
        weight.add_(0.8 * size**-0.5 * torch.randn_like(weight))
    vars(simulator.catalogue)["news_vectors"] = simulator.catalogue.news_vectors @ projection
    model.table = torch.tensor(simulator.catalogue.news_vectors)
    for users in (simulator.generated, *(period.population for period in simulator.periods.values())):
        vars(users)["vectors"] = users.vectors @ projection
    hidden = simulator.hidden
    from_vector = torch.linalg.pinv(torch.tensor(projection)) @ hidden.projection[:16]
    hidden.projection = torch.cat([from_vector, hidden.projection[16:]])
    simulator.choice.stop_by_state.data = torch.randn(1, size)
    return simulator


@pytest.mark.parametrize(
    ("network", "options"),
    [
        # The first of these goes past the encoder's last position.
        ((64, 1, 2, True, True), {"episode_length": 60, "pool_size": 20, "turnover": 0.05}),
        ((70, 3, 5, True, True), {"position_bias": 0.7, "history_length": 0}),
        ((6, 2, 1, False, True), {"clock": True, "split": "test", "user_source": "log"}),
        ((16, 1, 4, True, False), {"clock": True, "episode_length": 50, "slate_size": 3}),
        ((16, 1, 2, False, False), {"episode_length": "log", "slate_size": 1}),
        ((32, 1, 2, True, True), {"single_click": True, "slate_size": 25, "pool_size": 25}),
    ],
)
@pytest.mark.parametrize("name", ENV_IDS)
def test_it_equals_the_reference_over_whole_episodes(mindsim, name, network, options):
    simulator = with_random_transformers(load_simulator(mindsim.path), *network)
    assert follow_the_reference(simulator, name, 65, users=2, **{"pool_size": 40} | options) > 10


def play_oracle(simulator, users, name="MINDSim-v0", **options):
    """Return all that thirty steps give, across resets, as [users, steps, values]."""
    env = gym.make_vec(name, users, simulator=simulator, episode_length=9, **options)
    policy = Policy("oracle", env)
    observation, _ = env.reset(seed=3)
    steps = []
    for _ in range(30):
        observation, rewards, terminated, truncated, _ = env.step(policy(observation))
        steps.append(np.column_stack([*observation.values(), rewards, terminated, truncated]))
    return np.stack(steps, axis=1)


@pytest.mark.parametrize("options", [{}, {"name": ENV_IDS[1], "clock": True, "autoreset_mode": "SameStep"}])
def test_a_users_episodes_depend_on_neither_the_other_users_nor_the_threads(mindsim, monkeypatch, options):
    user_count = 5 * TILE + 7
    few = play_oracle(mindsim.path, 8, **options)
    many = play_oracle(mindsim.path, user_count, **options)
    np.testing.assert_array_equal(many[:8], few)
    assert not np.array_equal(few[7], few[6])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    np.testing.assert_array_equal(play_oracle(mindsim.path, user_count, **options), many)


def test_a_step_is_the_same_if_no_helper_comes_or_one_is_too_slow_to_wait_for(mindsim, monkeypatch):
    user_count = 3 * TILE
    expected = play_oracle(mindsim.path, user_count)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with monkeypatch.context() as without_helpers:
        without_helpers.setattr(Team, "call_helpers", lambda *_: None)
        np.testing.assert_array_equal(play_oracle(mindsim.path, user_count), expected)

    step = kernel.step

    def step_that_gives_up(batch, *arguments):
        step(batch, *arguments)
        return kernel.UNFINISHED

    monkeypatch.setattr(kernel, "step", step_that_gives_up)
    np.testing.assert_array_equal(play_oracle(mindsim.path, user_count), expected)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_step_on_one_thread_waits_for_a_leftover_helper_and_grows_the_caches(
    mindsim, monkeypatch, is_interrupted
):
    env = gym.make_vec("MINDSim-v0", 2, simulator=mindsim.path)
    env.reset(seed=0)
    readers = env.episodes.readers
    monkeypatch.setattr(Team, "sleep_until_finished", lambda _: readers.transformer.token_counts.fill(500))
    monkeypatch.setattr(
        kernel, "step", Mock(side_effect=[KeyboardInterrupt if is_interrupted else kernel.UNFINISHED])
    )
    with suppress(KeyboardInterrupt):
        env.episodes._run_kernel(np.arange(2), np.zeros((2, 10), np.int64), kernel.RESTART)
    assert readers.transformer.encoder.cache.shape[2] > 500


class Disguised:
    """Passes everything on to ``users``. The simulator cannot tell their class, so it runs them from Python."""

    def __init__(self, users):
        self._users = users

    def __getattr__(self, name):
        return getattr(self._users, name)


def test_the_sampler_for_any_user_model_plays_the_same_episodes(mindsim):
    simulator = with_random_responses(load_simulator(mindsim.path))
    user_model = copy.copy(simulator.user_model)
    user_model.users = lambda count: Disguised(simulator.user_model.users(count))
    in_python = replace(simulator, user_model=user_model)
    assert not len(gym.make_vec(ENV_IDS[0], 1, simulator=in_python).episodes.readers.transformer.queries)
    is_same = (play_oracle(simulator, 100) == play_oracle(in_python, 100)).all(axis=(1, 2))
    assert is_same.mean() > 0.95  # a last digit can decide a draw


def test_one_environment_is_the_first_user_of_many(mindsim):
    single = gym.make(ENV_IDS[0], simulator=mindsim.path)
    vector = gym.make_vec(ENV_IDS[0], 3, simulator=mindsim.path)
    single.reset(seed=5)
    vector.reset(seed=5)
    for action in np.arange(100).reshape(10, 10):
        observations, *_ = vector.step(np.tile(action, (3, 1)))
        np.testing.assert_equal(
            single.step(action)[0], {key: array[0] for key, array in observations.items()}
        )


def test_two_policies_meet_the_same_random_draws(mindsim):
    env = gym.make_vec(ENV_IDS[0], 1000, simulator=mindsim.path)

    def returns(exploration, seed):
        return roll_out(env, Policy("content", env, exploration, seed=0), seed).returns

    greedy = returns(0, seed=0)
    assert np.corrcoef(greedy, returns(0.02, seed=0))[0, 1] > 0.6
    assert abs(np.corrcoef(greedy, returns(0, seed=1))[0, 1]) < 0.15


@pytest.mark.parametrize("clock", [False, True])
def test_pools_reach_all_of_many_articles_that_were_shown_alike(mindsim, clock):
    simulator = load_simulator(mindsim.path)
    period = simulator.period("train")
    shape = (len(period.times), 1000)
    vars(period)["news"] = np.tile(np.arange(1, 1001), (len(period.times), 1))
    vars(period)["weights"] = np.ones(shape, np.float32)
    vars(period)["appeal"] = np.zeros(shape, np.float32)
    vars(period)["signals"] = np.zeros((*shape, period.signals.shape[2]), period.signals.dtype)
    env = gym.make_vec(ENV_IDS[0], 500, simulator=simulator, clock=clock)
    assert len(np.unique(env.reset(seed=0)[0]["pool"])) >= 990


@pytest.mark.parametrize(("clock", "size"), [(False, 2), (True, 2), (True, 4)])
def test_pools_are_drawn_as_numpy_draws_without_replacement_and_shuffled(mindsim, clock, size):
    simulator = load_simulator(mindsim.path)
    period = simulator.period("train")
    weights = np.float32([5, 1, 0.2, 3, 0.6, 0])
    for field, row in {"news": [11, 12, 13, 14, 15, 0], "weights": weights, "appeal": 0 * weights}.items():
        vars(period)[field] = np.tile(row, (len(period.times), 1))
    vars(period)["signals"] = period.signals[:, :6]
    env = gym.make_vec(ENV_IDS[0], 8000, simulator=simulator, pool_size=size, slate_size=1, clock=clock)
    pools = env.reset(seed=0)[0]["pool"] - 11

    rng = np.random.default_rng(0)
    numpy_pools = np.array([rng.choice(6, size, replace=False, p=weights / weights.sum()) for _ in pools])
    expected_shares = np.bincount(numpy_pools.ravel()) / numpy_pools.size
    for articles in pools.T:
        np.testing.assert_allclose(np.bincount(articles) / len(pools), expected_shares, atol=0.02)


def test_rows_that_are_sorted_on_two_threads_have_numpys_order(monkeypatch):
    monkeypatch.setattr("recbole_mindsim.core.parallel.threads_for", lambda *_: 2)
    keys = np.random.default_rng(0).choice(np.float32([0, 1e-9, 0.3, 1, 7, 1e30, np.inf]), (7, 30))
    np.testing.assert_array_equal(ascending_order(keys), np.argsort(keys, axis=1, kind="stable"))


@given(st.integers(1, 40), st.sampled_from([np.float32, np.float64, np.int64]))
def test_scores_are_standardised_among_the_offered_candidates(pool_size, dtype):
    rng = np.random.default_rng(pool_size)
    scores = rng.normal(50, 10, (20, pool_size)).astype(dtype)
    is_offered = np.arange(pool_size) <= rng.integers(pool_size, size=(20, 1))
    offered = np.ma.masked_array(scores.astype(float), ~is_offered)
    expected = (offered - offered.mean(axis=1)[:, None]) / (offered.std(axis=1)[:, None] + 1e-9)
    np.testing.assert_allclose(standardised(scores, is_offered), expected.filled(-np.inf), atol=1e-5)
