"""What does choosing news for its seconds of reading gain over choosing it for clicks, in MINDSimVisits-v0?

    python benchmarks/seconds_or_clicks.py RUN

A policy adds to the oracle's logit a multiple of the news's expected log of the seconds. At 0 it is greedy for
clicks, and at 1 for seconds. Whatever else wins a whole episode does so by looking ahead.
"""

import sys

import gymnasium as gym
import numpy as np

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.simulator.stored import load_simulator

USERS, DAYS = 1000, 3
WEIGHTS = (-0.5, 0, 0.5, 1, 2)


def earned(simulator: Simulator, weight: float | None, split: str, leaving: float) -> dict[str, np.ndarray]:
    """By each user. Without a ``weight`` the policy is random."""
    options = {"split": split, "user_source": "log", "days": DAYS, "no_click_leaving": leaving}
    env = gym.make_vec("MINDSimVisits-v0", USERS, simulator=simulator, **options)
    view, lengths = EnvView(env), simulator.period(split).lengths.sum(axis=1)

    def act(seen: dict) -> np.ndarray:
        return best_slates(view.true_logits() + weight * lengths[seen["pool"]], 10)

    steps = roll_out(env, rm.Policy("random" if weight is None else act, env, seed=0), 0).steps
    return {
        name: np.bincount(steps["user"], steps[key])
        for name, key in (("clicks", "reward"), ("seconds", "seconds"))
    }


def main(simulator: Simulator) -> None:
    for leaving in (0.1, 0.25, 0.5):
        trials = {weight: earned(simulator, weight, "train", leaving) for weight in WEIGHTS}
        chosen = {
            f"best for an episode's {name}": max(
                trials, key=lambda weight, name=name: trials[weight][name].sum()
            )
            for name in ("clicks", "seconds")
        }
        policies = {"random": None, "greedy for clicks": 0, "greedy for seconds": 1} | chosen
        found = {weight: earned(simulator, weight, "test", leaving) for weight in set(policies.values())}
        print(f"no_click_leaving={leaving}; ratios are to the policy that is greedy for clicks")
        for label, weight in policies.items():
            cells = (
                f"{own.mean():.1f} {name}, {intervals.ratio(own, found[0][name]):.2f}"
                for name, own in found[weight].items()
            )
            print(f"  {label:30}{weight!s:6}{'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(load_simulator(sys.argv[1]))
