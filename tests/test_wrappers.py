import copy
import pickle
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import recbole_mindsim as rm

NAME = "recbole_mindsim:MINDSim-v0"


def test_a_query_shows_the_nearest_news_and_then_moves_on(mindsim):
    env = rm.QueryAction(gym.make(NAME, simulator=mindsim.path), repeat_penalty=3)
    observation, _ = env.reset(seed=0)
    vectors = env.unwrapped.news_vectors
    pool = observation["pool"]
    first, second = (env.step(vectors[pool[50]] / 4)[0]["slate"] for _ in range(2))
    cosines = vectors[pool] @ vectors[pool[50]] / 16
    np.testing.assert_allclose(vectors[first] @ vectors[pool[50]] / 16, np.sort(cosines)[:-11:-1], atol=1e-5)
    assert not set(first) & set(second)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_wrappers_equal_the_single_ones(mindsim, mode):
    def reward(slate, clicks):
        return (slate * clicks).sum(axis=-1) + 1

    options = {"simulator": mindsim.path, "episode_length": 4}
    single = rm.CustomReward(rm.ClickSummary(rm.QueryAction(gym.make(NAME, **options))), reward)
    many = gym.make_vec(NAME, 1, autoreset_mode=mode, **options)
    many = rm.VectorQueryAction(rm.VectorClickSummary(rm.VectorCustomReward(many, reward)))
    np.testing.assert_allclose(single.reset(seed=0)[0], many.reset(seed=0)[0][0])
    for query in np.random.default_rng(0).uniform(-1, 1, (12, 16)):
        observation, earned, _, over, _ = single.step(query)
        observations, rewards, _, _, info = many.step(query[None])
        np.testing.assert_allclose(observation, info.get("final_obs", observations)[0], atol=1e-6)
        assert earned == rewards[0] and observation in single.observation_space
        if over:
            if mode == "NextStep":
                observations, rewards, *_ = many.step(query[None])
                assert rewards[0] == 0
            np.testing.assert_allclose(single.reset()[0], observations[0], atol=1e-6)


def twice_the_clicks(slate, clicks):
    return 2 * clicks.sum(axis=-1) + 1


def test_wrapped_environments_can_be_pickled_copied_and_made_from_their_spec(mindsim):
    env = gym.make(NAME, simulator=mindsim.path)
    env = rm.CustomReward(rm.ClickSummary(rm.QueryAction(env, repeat_penalty=1)), twice_the_clicks)
    twins = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env), gym.make(env.spec)]

    def played(playing_env):
        return [playing_env.reset(seed=0), *(playing_env.step(query) for query in np.eye(16)[:5])]

    expected = played(env)
    for twin in twins:
        np.testing.assert_equal(played(twin), expected)


@pytest.mark.parametrize(
    ("form", "mode"), [("sync", "NextStep"), ("sync", "SameStep"), ("async", "NextStep")]
)
def test_policies_and_wrappers_work_on_gymnasiums_own_vector_forms(mindsim, form, mode):
    options = {"simulator": mindsim.path, "episode_length": 3}
    many = gym.make_vec(NAME, 2, form, {"autoreset_mode": mode}, **options)
    single = gym.make(NAME, **options)
    for name in ("content", "oracle"):
        actions = rm.Policy(name, many)(many.reset(seed=[4, 5])[0])
        np.testing.assert_array_equal(actions[1], rm.Policy(name, single)(single.reset(seed=5)[0]))
    many = rm.VectorCustomReward(rm.VectorClickSummary(rm.VectorQueryAction(many)), twice_the_clicks)
    single = rm.CustomReward(rm.ClickSummary(rm.QueryAction(single)), twice_the_clicks)
    many.reset(seed=[4, 5]), single.reset(seed=5)
    for query in np.eye(16)[:3]:
        observations, rewards, _, _, info = many.step(np.stack([-query, query]))
        observation, reward, *_ = single.step(query)
        np.testing.assert_allclose(info.get("final_obs", observations)[1], observation, atol=1e-6)
        assert rewards[1] == reward
    assert many.step(np.ones((2, 16)))[1].any() == (mode == "SameStep")
    many.close()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: rm.QueryAction(env, repeat_penalty=np.nan),
        lambda env: rm.QueryAction(env, repeat_penalty="high"),
        lambda env: rm.QueryAction(env, env.unwrapped.news_vectors * np.nan),
        lambda env: rm.ClickSummary(env, env.unwrapped.news_vectors + np.inf),
        lambda env: rm.QueryAction(env, repeat_penalty=[1, 2]),
        lambda env: rm.QueryAction(env).action(np.full(16, 1e300)),
        lambda env: gym.make(env.spec, model="mine:Model"),
        lambda env: rm.CustomReward(env, np.nan),
        lambda env: rm.Policy("content", env, exploration=np.nan),
        lambda env: rm.Policy("content", env, exploration="some"),
        lambda env: rm.ClickSummary(gym.make("CartPole-v1")),
    ],
)
def test_a_wrong_argument_of_a_wrapper_or_policy_is_refused(mindsim, wrap):
    with pytest.raises(rm.InputError):
        wrap(gym.make(NAME, simulator=mindsim.path))


def test_stable_baselines3_makes_its_own_vector_form(mindsim):
    env = make_vec_env("MINDSim-v0", 2, env_kwargs={"simulator": mindsim.path})
    assert env.reset()["pool"].shape == (2, 100) and env.render().ndim == 3


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.vector.RecordEpisodeStatistics])
def test_ppo_logs_the_rewards_of_episodes(mindsim, wrap):
    env = gym.make_vec(NAME, 2, simulator=mindsim.path, autoreset_mode="SameStep", episode_length=3)
    env = rm.SB3VecEnv(wrap(rm.VectorCustomReward(env, lambda slate, clicks: np.array([1, 2]))))
    agent = PPO("MultiInputPolicy", env, n_steps=6, batch_size=12, n_epochs=1).learn(12)
    assert [(episode["r"], episode["l"]) for episode in agent.ep_info_buffer] == [(3, 3), (6, 3)] * 2


def test_the_summary_is_the_direction_of_the_history_and_the_clicks(mindsim):
    env = rm.ClickSummary(gym.make(NAME, simulator=mindsim.path))
    env.reset(seed=1)
    state = env.unwrapped.episodes.state
    read = state["history"][0].tolist()
    for step in range(10):
        summary, *_ = env.step(np.arange(10) + 10 * step)
        read += state["slate"][state["clicks"] > 0].tolist()
    total = env.unwrapped.news_vectors[read].sum(axis=0)
    clicks = len(read) - 5
    assert clicks
    np.testing.assert_allclose(
        summary, [*total / np.linalg.norm(total), clicks / (clicks + 10), 0.5], atol=1e-5
    )


def test_stable_baselines3_gets_final_observations_and_needs_same_step_resets(mindsim):
    with pytest.raises(rm.InputError, match="SameStep"):
        rm.SB3VecEnv(gym.make_vec(NAME, 2, simulator=mindsim.path))
    env = rm.SB3VecEnv(
        gym.make_vec(NAME, 2, simulator=mindsim.path, autoreset_mode="SameStep", episode_length=1)
    )
    PPO("MultiInputPolicy", env, n_steps=4, batch_size=8, n_epochs=1).learn(8)
    _, _, done, infos = env.step(np.tile(np.arange(10), (2, 1)))
    assert done.all() and infos[1]["TimeLimit.truncated"] and infos[1]["terminal_observation"]["slate"].all()


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_ppo_learns_in_the_example(mindsim, tmp_path, monkeypatch, capsys):
    """Each of its ten stages is one rollout of 20 steps, which makes about 40,000 slates in all."""
    example = str(Path(__file__).parents[1] / "examples" / "ppo.py")
    sizes = ["--steps=1000", "--train_users=204", "--valid_users=20", "--test_users=1000"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [example, str(mindsim.path), *sizes])
    runpy.run_path(example, run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    earned = {row[0]: float(row[1]) for row in rows}
    assert earned["PPO"] > earned["random"] + 0.7 * (earned["content"] - earned["random"])
    assert (tmp_path / "ppo.png").stat().st_size
