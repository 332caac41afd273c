"""Use the environments from other people's libraries. Each example needs the library that it imports.

python examples/libraries.py RUN_FOLDER [dqn] [action_masks] [torchrl] [d3rlpy]
"""

import os
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorWrapper

import recbole_mindsim as rm

EPISODE_LENGTH = 20  # the environment's default


def dqn(run: Path) -> str:
    """Train Stable-Baselines3's DQN to pick one article out of ten, from their features."""
    from stable_baselines3 import DQN

    env = gym.make("MINDSim-v0", simulator=run, slate_size=1, pool_size=10)
    env = rm.CandidateFeatures(env)
    env = gym.wrappers.FilterObservation(env, ["features"])
    env = gym.wrappers.FlattenObservation(env)
    env = rm.DiscreteAction(env)
    agent = DQN("MlpPolicy", env, buffer_size=1000, seed=0)
    agent.learn(400)
    return f"{agent.num_timesteps} steps"


class UnseenOnly(VectorWrapper):
    """Offers action masks that allow only the articles that a user has not been shown yet."""

    def step(self, actions: np.ndarray) -> tuple:
        self.observation, rewards, terminated, truncated, info = self.env.step(actions)
        return self.observation, rewards, terminated, truncated, info

    def reset(self, **arguments: object) -> tuple:
        self.observation, info = self.env.reset(**arguments)
        return self.observation, info

    def action_masks(self) -> np.ndarray:
        """Return [users, pool]: true where the article may be picked."""
        return self.observation["shown"] == 0


def make_masked_env(run: Path) -> "rm.SB3VecEnv":
    """Return a batch of eight users with action masks, in the form that Stable-Baselines3 takes."""
    env = gym.make_vec("MINDSim-v0", 8, simulator=run, slate_size=1, autoreset_mode="SameStep")
    env = UnseenOnly(env)
    env = rm.VectorClickSummary(env)
    env = rm.VectorDiscreteAction(env)
    return rm.SB3VecEnv(env)


def action_masks(run: Path) -> str:
    """Train sb3-contrib's MaskablePPO, which never shows an article twice."""
    from sb3_contrib import MaskablePPO

    agent = MaskablePPO("MlpPolicy", make_masked_env(run), n_steps=32, seed=0)
    agent.learn(512)
    return f"{agent.num_timesteps} steps"


def torchrl(run: Path) -> str:
    """Collect TorchRL rollouts from one user, through the environment's id, and from a batch of users."""
    from torchrl.envs import GymEnv, GymWrapper

    options = {"simulator": run, "slate_size": 3}
    single_env = GymEnv("recbole_mindsim:MINDSim-v0", categorical_action_encoding=True, **options)
    vector_env = gym.make_vec("MINDSim-v0", 4, autoreset_mode="SameStep", **options)
    batch_env = GymWrapper(rm.VectorScoreAction(vector_env))
    single_rollout = single_env.rollout(5)
    batch_rollout = batch_env.rollout(45, break_when_any_done=False)
    return f"rollouts of {tuple(single_rollout.shape)} and {tuple(batch_rollout.shape)}"


def collect_minari_dataset(run: Path) -> str:
    """Record five episodes of random actions as a Minari dataset, and return its id.

    The wrappers make observations and actions flat, as d3rlpy needs them.
    """
    import minari
    from minari.data_collector import EpisodeBuffer

    env = gym.make("recbole_mindsim:MINDSim-v0", simulator=run)
    short_vectors = env.unwrapped.news_vectors[:, :4]
    env = rm.QueryAction(rm.ClickSummary(env, short_vectors), short_vectors)
    episodes = []
    for seed in range(5):
        first_observation, _ = env.reset(seed=seed)
        actions = np.array([env.action_space.sample() for _ in range(EPISODE_LENGTH)])
        steps = [env.step(action) for action in actions]
        observations, rewards, terminations, truncations, _ = zip(*steps, strict=True)
        episode = EpisodeBuffer(
            observations=np.array([first_observation, *observations]),
            actions=actions,
            rewards=list(rewards),
            terminations=list(terminations),
            truncations=list(truncations),
        )
        episodes.append(episode)
    dataset = minari.create_dataset_from_buffers(
        "queries-v0", episodes, env, description="Synthetic readers", data_format="arrow"
    )
    return dataset.id


def d3rlpy(run: Path) -> str:
    """Train d3rlpy's TD3+BC on a Minari dataset, and take a step in the environment that the dataset recovers."""
    import minari
    from d3rlpy import algos, datasets, logging

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MINARI_DATASETS_PATH"] = scratch
        dataset_id = collect_minari_dataset(run)
        replay_buffer, _ = datasets.get_minari(dataset_id)  # its environment comes without the wrappers
        env = minari.load_dataset(dataset_id).recover_environment()
        agent = algos.TD3PlusBCConfig(batch_size=32).create()
        agent.fit(replay_buffer, 20, 20, logger_adapter=logging.NoopAdapterFactory(), show_progress=False)
    observation, _ = env.reset(seed=0)
    (action,) = agent.predict(observation[None])
    env.step(action)
    return f"{replay_buffer.transition_count} transitions"


if __name__ == "__main__":
    examples = {"dqn": dqn, "action_masks": action_masks, "torchrl": torchrl, "d3rlpy": d3rlpy}
    for name in sys.argv[2:]:
        print(f"{name}: {examples[name](Path(sys.argv[1]))}")
