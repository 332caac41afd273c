"""All learners and fixed policies in one simulator, on its test days, and what is left of each gain in another.

    python benchmarks/agents.py FOLDER RUN [OTHER_RUN] [--env=ID] [--steps=N] [--users=N] [--key=value ...]

Agents are trained in RUN with three seeds, and kept in FOLDER. Further flags are arguments of the environment.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.agent import LEARNERS
from recbole_mindsim.rl.rollout import episode_returns

FIXED, SEEDS = ("random", "popular", "content", "oracle", "lookahead"), (0, 1, 2)


def earned(run: str, name: str, users: int, options: dict, policies: dict) -> tuple[dict, np.ndarray]:
    """For each policy, returns [seeds, users]; and who those users are. Each seed has users and luck of its own."""
    env = gym.make_vec(name, users, simulator=run, **{"split": "test", "user_source": "log"} | options)
    who = []
    for seed in SEEDS:
        env.reset(seed=seed)
        who.append(env.episodes.records["user"].copy())
    returns = {
        label: np.array([episode_returns(env, rm.Policy(own[seed], env, seed=seed), seed) for seed in SEEDS])
        for label, own in policies.items()
    }
    return returns, np.ravel(who)


def gain(returns: dict, label: str, who: np.ndarray) -> intervals.Estimate:
    return intervals.by_user((returns[label] - returns["random"]).ravel(), who, returns["random"].ravel())


def main(
    folder: str, *runs: str, env: str = "MINDSim-v0", steps: str = "150000", users: str = "500", **options
) -> None:
    policies = {name: [name] * len(SEEDS) for name in FIXED if name != "lookahead" or "LongTerm" in env}
    for name in LEARNERS:
        policies[name] = [Path(folder, f"{name}-{seed}") for seed in SEEDS]
        for seed, path in zip(SEEDS, policies[name], strict=True):
            if not path.exists():
                rm.agent(runs[0], name, env, path, seed=seed, steps=steps, show_progress=False, **options)
    found = []
    for run in runs:
        found.append(own := earned(run, env, int(users), options, policies))
        print(
            f"{run}, {env}: the return; its gain over random, with an interval over users; that gain by seed"
        )
        for label, returns in own[0].items():
            by_seed = ", ".join(
                f"{each:+.0%}" for each in returns.mean(axis=1) / own[0]["random"].mean(axis=1) - 1
            )
            here, first = (gain(returns, label, who) for returns, who in (own, found[0]))
            kept = (
                f"; {here.value / first.value:.0%} of the first's" if len(found) > 1 and first.low > 0 else ""
            )
            print(f"  {label:10}{returns.mean():6.2f}; {here:+.0%}; {by_seed}{kept}", flush=True)


if __name__ == "__main__":
    flags = dict(word[2:].split("=", 1) for word in sys.argv[1:] if word.startswith("--"))
    main(*(word for word in sys.argv[1:] if not word.startswith("--")), **flags)
