"""The same policies in simulators that are built on different user models, on the test days of one log.

    python benchmarks/user_models.py DATASET FOLDER

The simulators are kept in FOLDER. All of them play the logged users, so only the model of the reader differs.
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env
from measure import machine

import recbole_mindsim as rm
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.replay import click_shares
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.study import Study

MODELS = ("MINDSim", "CAUM", "FM")
USERS = 500


def another_users_oracle(env):
    """The control: it knows popularity and repeats as the oracle does, but has the taste of the user next door."""
    episodes, others = env.unwrapped.episodes, np.roll(np.arange(env.num_envs), 1)

    def act(seen):
        swapped = episodes.tastes(others, seen["pool"]) - episodes.tastes(np.sort(others), seen["pool"])
        return best_slates(episodes.pool_logits + swapped, 10)

    return act


def click_rates(study: Study) -> str:
    """On random slates of ten from held-out lists: as the environment plays them, and told each list's length."""
    rng = np.random.default_rng(0)
    found, lists = check_slates(study, rng).figures, study.lists_of(10, 10_000, rng)
    slates = draw_subslates(study.data.log, np.repeat(lists, 10), 10, rng)
    told = click_shares(study.simulator, study.data, study.readers, slates, 1, rng).sums()
    told = intervals.by_user(told, study.data.log.user[slates.rows])
    return f"{found['clicks_per_slate']:.3f}, told the length {told:.3f}, real {found['clicks_per_slate_real']:.3f}"


def slates_a_second(path: Path, users: int) -> float:
    env, slates = gym.make_vec("MINDSim-v0", users, simulator=path, autoreset_mode="SameStep"), 0
    actions = np.random.default_rng(0).random((20, users, 100)).argsort()[..., :10]
    env.reset(seed=0)
    started = time.perf_counter()
    while time.perf_counter() - started < 3:
        for action in actions:
            env.step(action)
        slates += 20 * users
    return slates / (time.perf_counter() - started)


def main(dataset: str, folder: Path) -> None:
    print(machine())
    for name in MODELS:
        if not (path := folder / name).exists():
            rm.train(name, dataset, path, build_simulator=True, show_progress=False)
        run = rm.load(path, show_progress=False)
        check_env(gym.make("MINDSim-v0", simulator=path).unwrapped)
        print(f"{name}: passes check_env; test AUC {run.result['test']['auc']:.3f}")
        for part in ("valid", "test"):
            print(f"  clicks a slate, {part}: {click_rates(Study.of(run, run.own_split(), part))}")
        print("  slates a second:", ", ".join(f"{slates_a_second(path, n):,.0f} with {n}" for n in (1, 1024)))
        env = gym.make_vec("MINDSim-v0", USERS, simulator=path, split="test", user_source="log")
        policies = {each: each for each in ("random", "popular", "content", "oracle")}
        policies["another user's oracle"] = another_users_oracle(env)
        earned = {
            each: roll_out(env, rm.Policy(own, env, seed=0), 0).returns for each, own in policies.items()
        }
        for each, own in earned.items():
            ratio, behind = intervals.ratio(own, earned["random"]), intervals.mean(earned["oracle"] - own)
            print(f"  {each:22}{intervals.mean(own):.2f}, {ratio:.2f} of random, {behind:.2f} behind oracle")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
