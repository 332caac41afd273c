"""The environments keep Gymnasium's contract and their own rules, and name what they refuse."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import hmean

from recbole_mindsim import InputError, Policy
from recbole_mindsim.features.traffic import STORED_SIGNALS, WINDOWS, window_signals
from recbole_mindsim.rl.choosers import optimistic_rates
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.runs.folder import FORMAT
from recbole_mindsim.simulator.stored import load_simulator

ENV_IDS = ["recbole_mindsim:MINDSim-v0", "recbole_mindsim:MINDSimLongTerm-v0"]


@pytest.fixture
def make(mindsim):
    def make(users=None, name=ENV_IDS[0], **options):
        options = {"simulator": mindsim.path, "pool_size": 40} | options
        return gym.make(name, **options) if users is None else gym.make_vec(name, users, **options)

    return make


def rollout(env, policy="random", seed=0):
    return roll_out(env, Policy(policy, env, seed=0), seed)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENV_IDS)
@pytest.mark.parametrize(
    "options", [{}, {"history_length": 0, "user_source": "log", "click_probabilities": True}]
)
def test_gymnasiums_checker_passes(make, name, options):
    check_env(make(name=name, **options).unwrapped)


@pytest.mark.parametrize("name", ENV_IDS)
def test_a_seed_repeats_a_rollout_and_another_does_not(make, name):
    env = make(8, name)
    first = rollout(env).steps
    assert not np.array_equal(rollout(env, seed=1).steps["pool"], first["pool"])
    np.testing.assert_equal(rollout(env).steps, first)
    np.testing.assert_equal(rollout(make(8, name)).steps, first)


def test_next_step_reset_ignores_the_action_and_earns_nothing(make):
    env = make(4, episode_length=2)
    env.reset(seed=0)
    steps = [env.step(env.action_space.sample()) for _ in range(5)]
    assert [step[3].all() for step in steps] == [False, True, False, False, True]
    observation, rewards, terminated, truncated, _ = steps[2]
    for array in (observation["slate"], observation["shown"], rewards, terminated, truncated):
        assert not array.any()
    assert all(step[0] in env.observation_space for step in steps)


def test_same_step_reset_hands_over_the_final_observation(make):
    env = make(4, episode_length=1, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    first, _ = env.reset(seed=[1, 2, 3, 4])
    observation, reward, _, truncated, info = env.step(np.tile(np.arange(10), (4, 1)))
    assert truncated.all() and info["_final_obs"].all() and not observation["slate"].any()
    np.testing.assert_array_equal([final["slate"] for final in info["final_obs"]], first["pool"][:, :10])
    np.testing.assert_array_equal([final["clicks"].sum() for final in info["final_obs"]], reward)


@pytest.mark.parametrize("turnover", [0, 0.2])
def test_pools_hold_distinct_articles_and_what_leaves_never_returns(make, turnover):
    steps = rollout(make(30, turnover=turnover)).steps
    for user in range(30):
        gone = set()
        showings = Counter()
        for step in np.flatnonzero(steps["user"] == user):
            pool = steps["pool"][step]
            slate = steps["slate"][step]
            assert len(set(pool) - gone - {0}) == 40
            assert steps["shown"][step].tolist() == [showings[article] for article in pool]
            showings.update(slate.tolist())
            removed = set(pool) - set(steps["next_pool"][step])
            clicked = set(slate[steps["clicks"][step] > 0])
            assert removed >= clicked if turnover else removed == clicked
            gone |= removed
        assert not turnover or len(gone) > 100


def test_a_pool_stays_full_for_readers_who_click_everything(make, mindsim):
    simulator = load_simulator(mindsim.path)
    simulator.choice.stop_line.bias.sub_(10)
    env = make(20, simulator=simulator, episode_length=400, split="test", pool_size=10, turnover=0)
    steps = rollout(env).steps
    assert (np.bincount(steps["user"]) == 400).all() and steps["shown"].max() > 0
    assert steps["pool"].min() > 0 and np.diff(np.sort(steps["pool"])).all()


def test_turnover_lasts_and_an_article_that_comes_round_again_keeps_its_showings(make):
    steps = rollout(make(5, episode_length=150, pool_size=30, slate_size=2, turnover=0.5)).steps
    assert ((steps["pool"] != steps["next_pool"]).sum(axis=1) >= 15).all() and len(steps["pool"]) == 750
    for user in range(5):
        showings = Counter()
        for step in np.flatnonzero(steps["user"] == user):
            assert list(steps["shown"][step]) == [showings[article] for article in steps["pool"][step]]
            showings.update(steps["slate"][step].tolist())
        assert max(showings.values()) > 2


@pytest.mark.parametrize("name", ENV_IDS)
def test_with_the_clock_a_long_episode_goes_through_the_days(make, name):
    steps = rollout(make(60, name, episode_length=100, pool_size=100, clock=True), "lookahead").steps
    assert np.ptp(steps["time"][steps["user"] == 0]) > 86_400
    assert steps["step"].max() == 99 and steps["pool"].all() and steps["reward"][steps["step"] >= 80].any()


def test_a_large_slate_in_a_short_episode_stops_no_turnover(make):
    env = make(30, episode_length=3, pool_size=40, slate_size=40, turnover=0.25, single_click=True)
    steps = rollout(env).steps
    assert (steps["pool"] != steps["next_pool"]).sum(axis=1).min() >= 10


@pytest.mark.parametrize(
    ("users", "options", "message"),
    [
        (None, {"split": "test"}, 'no option "split"'),
        (2, {"mask": [True, True]}, 'no option "mask"'),
        (2, "reset_mask", "should be a dict"),
        *(
            (2, {"reset_mask": mask}, "each of the 2 users")
            for mask in ([True], True, [0, 2], "no", [[1], [0, 1]])
        ),
    ],
)
def test_a_wrong_option_of_reset_is_named(make, users, options, message):
    with pytest.raises(InputError, match=message):
        make(users).unwrapped.reset(options=options)


def test_a_reset_mask_starts_only_its_users_again(make):
    env = make(2)
    env.reset(seed=0)
    before = env.step(env.action_space.sample())[0]
    after, _ = env.reset(options={"reset_mask": np.array([True, False])})
    assert not after["slate"][0].any() and all((after[key][1] == before[key][1]).all() for key in after)


def test_rendering_obeys_no_escape_code_and_pictures_have_one_size(make):
    text_env = make(render_mode="ansi", history_length=1)
    catalogue = text_env.unwrapped.episodes.simulator.catalogue
    vars(catalogue)["titles"] = ("a\x1b[2J\x9b\r\nb",) * len(catalogue)
    text_env.reset(seed=0)
    observation, *_ = text_env.step(np.arange(10))
    lines = text_env.render().split("\n")
    assert all(line.isprintable() for line in lines)
    assert len(lines) == np.count_nonzero(observation["history"]) + 10

    picture_env = make(render_mode="rgb_array")
    picture_env.reset(seed=0)
    before = picture_env.render()
    picture_env.step(np.arange(10))
    after = picture_env.render()
    assert after.shape == before.shape
    assert after.sum() < before.sum()


def test_a_repeated_index_counts_once_and_observations_are_fresh(make):
    env = make(slate_size=3, render_mode="ansi")
    first, _ = env.reset(seed=0)
    pool = first["pool"].copy()
    first["pool"][:] = 0
    observation, *_ = env.step([35, 35, 32])
    assert observation["slate"].tolist() == [pool[35], 0, pool[32]]
    assert observation["shown"].max() <= 1
    assert env.unwrapped.titles[pool[32]] in env.render()
    with pytest.raises(ValueError, match="read-only"):
        env.unwrapped.news_vectors[1] = 0


def test_policies_earn_in_the_order_of_what_they_know(make):
    env = make(1000)

    def first_ten(observation):
        return np.tile(np.arange(10), (1000, 1))

    earned = [rollout(env, policy).returns.mean() for policy in (first_ten, "random", "content", "oracle")]
    assert earned == sorted(earned)


def test_looking_ahead_beats_the_oracle_only_in_the_long_term(make):
    short_term = make(1000, ENV_IDS[0], pool_size=100)
    long_term = make(1000, ENV_IDS[1], pool_size=100)
    assert rollout(long_term, "lookahead").returns.mean() > 1.05 * rollout(long_term, "oracle").returns.mean()
    assert rollout(long_term).steps["terminated"].any()
    assert not rollout(short_term).steps["terminated"].any()


def test_users_leave_as_assumed_after_slates_without_a_click(make, mindsim):
    simulator = load_simulator(mindsim.path)
    simulator.choice.stop_line.bias.add_(30)
    steps = rollout(make(5000, ENV_IDS[1], simulator=simulator, episode_length=6)).steps
    leaving = np.bincount(steps["step"], steps["terminated"]) / np.bincount(steps["step"])
    assert leaving == pytest.approx([0, 0, 0.05, 0.1, 0.15, 0.2], abs=0.02) and not leaving[:2].any()


def test_a_moment_offers_what_was_being_shown_then_with_its_popularity(mindsim):
    simulator = load_simulator(mindsim.path)
    period = simulator.period("train")
    _, data = mindsim.restore(mindsim.training_split())
    for time, articles in zip(period.times, period.news, strict=True):
        nearby_rows = np.flatnonzero(np.abs(data.log.time - time) < 7200)
        assert np.isin(articles[:10], data.log.candidates.take(nearby_rows).values).all()
    traffic = data.traffic.appeal_signals(period.news, period.times)
    expected = simulator.choice.popularity_logits(traffic).numpy()
    assert expected.std() > 0.01
    assert np.allclose(period.appeal, expected, atol=1e-6)


def test_the_level_of_clicks_follows_the_lists_of_the_split(mindsim):
    split = mindsim.training_split()
    lengths = split.log.candidates.lengths[split.rows("test")]
    episodes = gym.make_vec(ENV_IDS[0], 1, simulator=mindsim.path, split="test").episodes
    list_length = episodes.readers.tables.logged_list.length
    assert list_length == pytest.approx(hmean(lengths[lengths >= 10]))
    assert list_length != episodes.simulator.period("train").typical_list_length(10)


def test_content_forgets_the_last_user(make):
    env = make(1)
    first, _ = env.reset(seed=0)
    clicked = first | {"slate": first["pool"][:, -10:], "clicks": np.ones((1, 10), np.int32)}
    content = Policy("content", env)
    before = content(first)
    assert not np.array_equal(content(clicked), before) and np.array_equal(content(first), before)


def test_popular_follows_recent_click_rates_and_gives_untried_articles_a_chance():
    def signals(clicks, expected_clicks):
        counts = np.array([15 * expected_clicks, clicks, expected_clicks])
        by_name = {}
        for window in WINDOWS:
            by_name |= window_signals(window, counts)
        return [by_name.get(name, 0) for name in STORED_SIGNALS]

    articles = np.array([signals(60, 20), signals(0, 0), signals(20, 20), signals(5, 20)])
    good, untried, usual, bad = optimistic_rates(articles)
    assert good > untried > usual > bad


def test_popular_shows_the_highest_rates_and_refuses_a_logged_observation(make):
    env = make(3)
    first, _ = env.reset(seed=0)
    popular = Policy("popular", env)
    rates = optimistic_rates(EnvView(env).signals())
    np.testing.assert_allclose(
        np.take_along_axis(rates, popular(first), 1), -np.sort(-rates)[:, :10], atol=0.01
    )
    env.step(popular(first))
    with pytest.raises(InputError, match="latest observation"):
        popular(first)


def test_episode_lengths_can_follow_the_log(make):
    lengths = np.bincount(rollout(make(500, episode_length="log")).steps["user"])
    assert lengths.min() == 1 and lengths.mean() == pytest.approx(4, abs=0.6)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0] * 9, "shape"),
        ([[0] * 10], "shape"),
        ([40] * 10, "from 0 to 39"),
        ([-1] * 10, "holds -1"),
        ([0.5] * 10, "integers"),
    ],
)
def test_a_wrong_action_is_named(make, action, message):
    env = make().unwrapped
    env.reset()
    with pytest.raises(InputError, match=message):
        env.step(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slate": 5}, 'Did you mean "slate_size"'),
        ({"split": "dev"}, "split"),
        ({"clock": True, "turnover": 0.5}, "turnover does not go with clock"),
        ({"users": 10**9}, "from 1 to 1,000,000"),
    ],
)
def test_a_wrong_argument_is_named(make, options, message):
    with pytest.raises(InputError, match=message):
        make(**options)


def test_the_largest_pool_that_the_error_offers_works(make):
    with pytest.raises(InputError) as refusal:
        make(pool_size=2000)
    largest = int(str(refusal.value).split()[-1].rstrip("."))
    assert make(pool_size=largest).reset(seed=0)[0]["pool"].shape[-1] == largest
    with pytest.raises(InputError, match="at most"):
        make(pool_size=largest + 2)


def test_a_copied_run_needs_no_dataset_cache_text_model_or_recbole(make, mindsim, tmp_path):
    copy = shutil.copytree(mindsim.path, tmp_path / "copy")
    config = (copy / "config.yaml").read_text()
    (copy / "config.yaml").write_text(
        config.replace("dataset: ", "dataset: /gone").replace("text_model: ", "text_model: /gone")
    )
    script = (
        "import gymnasium, sys; env = gymnasium.make('recbole_mindsim:MINDSim-v0', simulator='copy');"
        "env.reset(); env.step(env.action_space.sample()); assert not {'recbole', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    (copy / "result.json").write_text(json.dumps(mindsim.result | {"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        make(simulator=copy)


def test_a_vector_environment_is_made_from_a_single_ones_spec_and_keeps_its_limit(mindsim):
    assert gym.make_vec(gym.make("MINDSim-v0", simulator=mindsim).spec, 2).reset(seed=0)[0]["pool"].all()
    env = gym.make_vec(gym.make("MINDSim-v0", simulator=mindsim, max_episode_steps=2).spec, 3)
    env.reset(seed=0)
    truncated = [env.step(np.tile(np.arange(10), (3, 1)))[3].all() for _ in range(5)]
    assert truncated == [False, True, False, False, True]
