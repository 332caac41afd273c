"""Estimate a policy's clicks from another policy's log by importance sampling, and check that by playing it.

python examples/off_policy.py RUN_FOLDER
"""

import argparse
import tempfile

import gymnasium as gym
import numpy as np
import pandas as pd

from recbole_mindsim import Policy, simulate

ENV_OPTIONS = {"episode_length": 1, "split": "test", "user_source": "log"}
LOGGING_EXPLORATION = 0.4
TARGET_EXPLORATION = 0.1


def simulate_log(run: str, users: int) -> dict[str, np.ndarray]:
    """Log one slate of the logging policy for each user. Return each column as an array with a row for each slate."""
    with tempfile.TemporaryDirectory() as folder:
        # The target policy reads the users' histories, which a log of logged users leaves out by default.
        settings = {"exploration": LOGGING_EXPLORATION, "real_histories": True, "show_progress": False}
        simulate(run, users, "content", folder, **settings, **ENV_OPTIONS)
        trajectories = pd.read_parquet(f"{folder}/trajectories.parquet")
    return {name: np.stack(column) for name, column in trajectories.items()}


def importance_weights(target: Policy, log: dict[str, np.ndarray]) -> np.ndarray:
    """Return [slates, positions]: how much likelier ``target`` is than the log to fill a slate so, up to a position.

    A click thus gets the weight of its position and those before it. Later positions compete with it, which this
    leaves out.
    """
    first_observations = {
        "pool": log["pool"],
        "shown": log["shown"],
        "history": log["history"],
        "slate": np.zeros_like(log["slate"]),  # no slate comes before an episode's first
        "clicks": np.zeros_like(log["clicks"]),
    }
    target(first_observations)  # ``chances`` answers for the observation that the policy saw last
    return np.cumprod(target.chances(log["action"]) / log["propensities"], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a simulator")
    parser.add_argument("--users", type=int, default=50_000, help="in the log, and in the check")
    arguments = parser.parse_args()

    log = simulate_log(arguments.run, arguments.users)
    env = gym.make_vec("MINDSim-v0", arguments.users, simulator=arguments.run, **ENV_OPTIONS)
    target = Policy("content", env, exploration=TARGET_EXPLORATION, seed=0)
    weights = importance_weights(target, log)
    observation, _ = env.reset(seed=1)
    _, true_clicks, *_ = env.step(target(observation))

    clicks_by_method = {
        "the log as it is": log["reward"],
        "estimate, place by place": (weights * log["clicks"]).sum(axis=1),
        "estimate, whole slates": weights[:, -1] * log["reward"],
        "the truth": true_clicks,
    }
    print("Simulated clicks on a first slate, with 95% intervals")
    for method, clicks in clicks_by_method.items():
        standard_error = clicks.std() / len(clicks) ** 0.5
        print(f"{method:26}{clicks.mean():.3f} +- {1.96 * standard_error:.3f}")


if __name__ == "__main__":
    main()
