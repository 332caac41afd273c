"""Estimate what a policy earns from another's log, place by place, and hold that against playing it.

python examples/off_policy.py RUN_FOLDER
"""

import sys
import tempfile

import gymnasium as gym
import numpy as np
import pandas as pd

from recbole_mindsim import Policy, simulate

run, users = sys.argv[1], 50_000
options = {"episode_length": 1, "split": "test", "user_source": "log"}
with tempfile.TemporaryDirectory() as folder:
    simulate(run, users, "content", folder, exploration=0.4, show_progress=False, **options)
    log = {key: np.stack(column) for key, column in pd.read_parquet(f"{folder}/trajectories.parquet").items()}

env = gym.make_vec("MINDSim-v0", users, simulator=run, **options)
target = Policy("content", env, exploration=0.1, seed=0)
start = {"slate": 0 * log["slate"], "clicks": 0 * log["clicks"]}
target({key: log[key] for key in ("pool", "shown", "history")} | start)
# A click is weighted by its own place and those before it. Later places compete with it, which this leaves out.
weights = np.cumprod(target.chances(log["action"]) / log["propensities"], axis=1)

clicks = {
    "the log as it is": log["reward"],
    "estimate, place by place": (weights * log["clicks"]).sum(axis=1),
    "estimate, whole slates": weights[:, -1] * log["reward"],
    "the truth": env.step(target(env.reset(seed=1)[0]))[1],
}
print("Simulated clicks on a first slate, with 95% intervals")
for name, own in clicks.items():
    print(f"{name:26}{own.mean():.3f} +- {1.96 * own.std() / users**0.5:.3f}")
