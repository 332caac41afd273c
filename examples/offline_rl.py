"""Learn offline, with d3rlpy, how to weight three features of the candidates. Then play that for its true return.

pip install d3rlpy && pip install "gymnasium>=1.1"    # d3rlpy pins an older one, and runs with ours
python examples/offline_rl.py RUN_FOLDER
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import d3rlpy
import gymnasium as gym
import numpy as np

from recbole_mindsim import CandidateFeatures, VectorCandidateFeatures, VectorScoreAction

EPISODE_LENGTH = 20  # the environment's default
WEIGHTED_FEATURES = ("likeness to the history and the clicks", "showings to this user", "age")
FEATURE_COLUMNS = [CandidateFeatures.names["features"].index(name) for name in WEIGHTED_FEATURES]


class Episodes(NamedTuple):
    """One episode of each user."""

    observations: np.ndarray  # [users, slates, user features]
    actions: np.ndarray  # [users, slates, weighted features]
    rewards: np.ndarray  # [users, slates]


def play(policy: Callable[[np.ndarray], np.ndarray], run: str, users: int, split: str) -> Episodes:
    """Play an episode for each user. From the users' features, ``policy`` gives the weights that rank their pools."""
    env = gym.make_vec("MINDSim-v0", users, simulator=run, split=split)
    env = VectorScoreAction(VectorCandidateFeatures(env))
    observation, _ = env.reset(seed=0)
    observations = []
    actions = []
    rewards = []
    for _ in range(EPISODE_LENGTH):
        user_features = observation["user_features"]
        weights = policy(user_features)
        scores = np.einsum("upf,uf->up", observation["features"][..., FEATURE_COLUMNS], weights)
        observation, reward, *_ = env.step(scores)
        observations.append(user_features)
        actions.append(weights)
        rewards.append(reward)
    return Episodes(np.stack(observations, axis=1), np.stack(actions, axis=1), np.stack(rewards, axis=1))


def flatten(values: np.ndarray) -> np.ndarray:
    """Turn ``values`` [users, slates, ...] into a matrix with a row for each slate."""
    return values.reshape(len(values) * EPISODE_LENGTH, -1)


def train_agent(log: Episodes, steps: int) -> d3rlpy.algos.TD3PlusBC:
    """Train TD3+BC on ``log`` alone. With a discount factor of 0, it learns the clicks of one slate."""
    is_last_slate = np.arange(log.rewards.size) % EPISODE_LENGTH == EPISODE_LENGTH - 1
    dataset = d3rlpy.dataset.MDPDataset(
        flatten(log.observations), flatten(log.actions), flatten(log.rewards), is_last_slate
    )
    d3rlpy.seed(0)
    agent = d3rlpy.algos.TD3PlusBCConfig(gamma=0, alpha=20).create()
    agent.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a simulator")
    parser.add_argument("--users", type=int, default=2000, help="in the log, and in each test")
    parser.add_argument("--steps", type=int, default=2000, help="the agent's gradient steps")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)

    def logging_policy(user_features: np.ndarray) -> np.ndarray:
        return rng.uniform(-1, 1, (len(user_features), len(WEIGHTED_FEATURES))).astype(np.float32)

    log = play(logging_policy, arguments.run, arguments.users, "train")
    agent = train_agent(log, arguments.steps)
    played = play(agent.predict, arguments.run, arguments.users, "test")
    expected_rewards = agent.predict_value(flatten(played.observations), flatten(played.actions))

    rewards_by_label = {
        "logging policy": play(logging_policy, arguments.run, arguments.users, "test").rewards,
        "agent expects": expected_rewards.reshape(played.rewards.shape),
        "agent earns": played.rewards,
    }
    print("Simulated clicks an episode on the test days, with 95% intervals")
    for label, rewards in rewards_by_label.items():
        returns = rewards.sum(axis=1)
        standard_error = returns.std() / len(returns) ** 0.5
        print(f"{label:16}{returns.mean():6.2f} +- {1.96 * standard_error:.2f}")


if __name__ == "__main__":
    main()
