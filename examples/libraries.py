"""The environments in other people's libraries. Each function needs the library that it imports.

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


def dqn(run: Path) -> str:
    """Stable-Baselines3's DQN picks one news of ten, from their features."""
    from stable_baselines3 import DQN

    env = rm.CandidateFeatures(gym.make("MINDSim-v0", simulator=run, slate_size=1, pool_size=10))
    env = gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(env, ["features"]))
    agent = DQN("MlpPolicy", rm.DiscreteAction(env), buffer_size=1000, seed=0).learn(400)
    return f"{agent.num_timesteps} steps"


class UnseenOnly(VectorWrapper):
    def step(self, actions: np.ndarray) -> tuple:
        self.seen, *rest = self.env.step(actions)
        return self.seen, *rest

    def reset(self, **arguments: object) -> tuple:
        self.seen, info = self.env.reset(**arguments)
        return self.seen, info

    def action_masks(self) -> np.ndarray:
        """[users, pool]."""
        return self.seen["shown"] == 0


def masked(run: Path) -> "rm.SB3VecEnv":
    env = gym.make_vec("MINDSim-v0", 8, simulator=run, slate_size=1, autoreset_mode="SameStep")
    return rm.SB3VecEnv(rm.VectorDiscreteAction(rm.VectorClickSummary(UnseenOnly(env))))


def action_masks(run: Path) -> str:
    """sb3-contrib's MaskablePPO never shows a news twice."""
    from sb3_contrib import MaskablePPO

    return f"{MaskablePPO('MlpPolicy', masked(run), n_steps=32, seed=0).learn(512).num_timesteps} steps"


def torchrl(run: Path) -> str:
    """One user by its id, and a batch of users."""
    from torchrl.envs import GymEnv, GymWrapper

    options = {"simulator": run, "slate_size": 3}
    one = GymEnv("recbole_mindsim:MINDSim-v0", categorical_action_encoding=True, **options)
    many = GymWrapper(
        rm.VectorScoreAction(gym.make_vec("MINDSim-v0", 4, autoreset_mode="SameStep", **options))
    )
    return f"rollouts of {tuple(one.rollout(5).shape)} and {tuple(many.rollout(45, break_when_any_done=False).shape)}"


def collected(run: Path) -> str:
    """A Minari dataset of episodes through any wrappers. d3rlpy needs flat observations and actions."""
    import minari
    from minari.data_collector import EpisodeBuffer

    env, episodes = gym.make("recbole_mindsim:MINDSim-v0", simulator=run), []
    vectors = env.unwrapped.news_vectors[:, :4]
    env = rm.QueryAction(rm.ClickSummary(env, vectors), vectors)
    for seed in range(5):
        first, actions = env.reset(seed=seed)[0], np.array([env.action_space.sample() for _ in range(20)])
        seen, rewards, ended, cut, _ = map(list, zip(*map(env.step, actions), strict=True))
        episodes.append(
            EpisodeBuffer(
                observations=np.array([first, *seen]),
                actions=actions,
                rewards=rewards,
                terminations=ended,
                truncations=cut,
            )
        )
    return minari.create_dataset_from_buffers(
        "queries-v0", episodes, env, description="Synthetic readers", data_format="arrow"
    ).id


def d3rlpy(run: Path) -> str:
    """TD3+BC learns from that dataset, and gets its environment back."""
    import minari
    from d3rlpy import algos, datasets, logging

    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        log = datasets.get_minari(name := collected(run))[0]
        env = minari.load_dataset(name).recover_environment()  # d3rlpy's own comes without its wrappers
        agent = algos.TD3PlusBCConfig(batch_size=32).create()
        agent.fit(log, 20, 20, logger_adapter=logging.NoopAdapterFactory(), show_progress=False)
    env.step(agent.predict(env.reset(seed=0)[0][None])[0])
    return f"{log.transition_count} transitions"


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(f"{name}: {globals()[name](Path(sys.argv[1]))}")
