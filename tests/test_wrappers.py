import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

import recbole_mindsim as rm

NAME = "recbole_mindsim:MINDSim-v0"


def test_a_query_shows_the_nearest_news_and_then_moves_on(mindsim):
    env = rm.QueryAction(gym.make(NAME, simulator=mindsim.path), repeat_penalty=3)
    observation, _ = env.reset(seed=0)
    vectors, pool = env.unwrapped.news_vectors, observation["pool"]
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


def test_the_summary_is_the_direction_of_the_history_and_the_clicks(mindsim):
    env = rm.ClickSummary(gym.make(NAME, simulator=mindsim.path))
    env.reset(seed=1)
    state = env.unwrapped.episodes.state
    read = state["history"][0].tolist()
    for step in range(10):
        summary, *_ = env.step(np.arange(10) + 10 * step)
        read += state["slate"][state["clicks"] > 0].tolist()
    total, clicks = env.unwrapped.news_vectors[read].sum(axis=0), len(read) - 5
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


def test_ppo_learns_in_the_example(mindsim, tmp_path):
    example = Path(__file__).parents[1] / "examples" / "ppo.py"
    command = [sys.executable, example, mindsim.path, "--steps=250000"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    earned = {line.split()[0]: float(line.split()[1]) for line in done.stdout.splitlines()[1:]}
    assert earned["PPO"] > earned["random"] + 0.7 * (earned["content"] - earned["random"])
    assert (tmp_path / "ppo.png").stat().st_size
