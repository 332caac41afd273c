"""Offline RL with d3rlpy: learn from a fixed log how to mix three signals, then play that for its true return.

pip install d3rlpy && pip install "gymnasium>=1.1"    # d3rlpy pins an older one, and runs with ours
python examples/offline_rl.py RUN_FOLDER
"""

import sys

import d3rlpy
import gymnasium as gym
import numpy as np

from recbole_mindsim import CandidateFeatures, VectorCandidateFeatures, VectorScoreAction

USERS, SLATES = 2000, 20
CONTEXT = ("likeness to the history and the clicks", "showings to this user", "age")
columns = [CandidateFeatures.names["features"].index(name) for name in CONTEXT]
rng = np.random.default_rng(0)


def play(mix, split: str) -> list[np.ndarray]:
    """Observations, actions and rewards, as [users, slates, ...]. An action is a weight for each signal."""
    env = gym.make_vec("MINDSim-v0", USERS, simulator=sys.argv[1], split=split)
    env, steps = VectorScoreAction(VectorCandidateFeatures(env)), []
    seen, _ = env.reset(seed=0)
    for _ in range(SLATES):
        user, action = seen["user_features"], mix(seen["user_features"])
        seen, reward, *_ = env.step(np.einsum("ups,us->up", seen["features"][..., columns], action))
        steps.append((user, action, reward))
    return [np.stack(own, axis=1) for own in zip(*steps, strict=True)]


def at_random(user: np.ndarray) -> np.ndarray:
    return rng.uniform(-1, 1, (len(user), len(CONTEXT))).astype(np.float32)


observations, actions, rewards = (own.reshape(USERS * SLATES, -1) for own in play(at_random, "train"))
log = d3rlpy.dataset.MDPDataset(
    observations, actions, rewards, np.arange(len(rewards)) % SLATES == SLATES - 1
)
d3rlpy.seed(0)
agent = d3rlpy.algos.TD3PlusBCConfig(gamma=0, alpha=20).create()
agent.fit(log, 2000, 2000, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)

observations, actions, rewards = play(agent.predict, "test")
expected = agent.predict_value(np.concatenate(observations), np.concatenate(actions)).reshape(USERS, SLATES)
print("Simulated clicks an episode on the test days, with 95% intervals")
for name, own in {
    "logging policy": play(at_random, "test")[2],
    "agent expects": expected,
    "agent earns": rewards,
}.items():
    print(f"{name:16}{own.sum(axis=1).mean():6.2f} +- {1.96 * own.sum(axis=1).std() / USERS**0.5:.2f}")
