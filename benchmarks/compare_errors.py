"""How often does ``compare`` find a difference where there is none, and how much does its pairing gain?

python benchmarks/compare_errors.py RUN
"""

import sys

import numpy as np

from recbole_mindsim import Policy
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.outcomes import compared, outcome_of


def second_against_first(env: MINDSimVectorEnv, explorations: tuple[float, float], seed: int) -> list[dict]:
    """As ``compare`` does for ``content`` with these two explorations, without writing its page."""
    rollouts = (
        roll_out(env, Policy("content", env, own, [seed, n]), seed) for n, own in enumerate(explorations)
    )
    outcomes = {str(n): outcome_of(own, env.news_vectors) for n, own in enumerate(rollouts)}
    return list(compared(outcomes, env.episodes.simulator)["policies"].values())


def width(policy: dict, kind: str) -> float:
    return policy["all"]["return"][kind]["high"] - policy["all"]["return"][kind]["low"]


def main(simulator: Simulator) -> None:
    env = MINDSimVectorEnv(200, simulator, split="test", user_source="log")
    found = sum(
        second_against_first(env, (0.1, 0.1), seed)[1]["outcome"] != "cannot tell" for seed in range(100)
    )
    print(f"A policy against itself, under other exploration draws: a difference in {found} of 100 seeds")
    env = MINDSimVectorEnv(2000, simulator, split="test", user_source="log")
    first, second = second_against_first(env, (0, 0.02), 0)
    share = width(second, "difference") / np.hypot(width(first, "mean"), width(second, "mean"))
    print(
        f"content against content with 2% exploration: the paired interval is {share:.2f} of the unpaired one"
    )
    returns = [roll_out(env, Policy("content", env, own, 0), 0).returns for own in (0, 0.02)]
    print(f"Users' total clicks under the two correlate at {np.corrcoef(*returns)[0, 1]:.2f}")


if __name__ == "__main__":
    main(load_simulator(sys.argv[1]))
