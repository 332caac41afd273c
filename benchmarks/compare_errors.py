"""How often does ``compare`` find a difference where there is none, and how much does its pairing gain?

python benchmarks/compare_errors.py RUN
"""

import argparse

import numpy as np
from command_line import make_parser

from recbole_mindsim import Policy
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.outcomes import Outcome, compare_outcomes

EQUAL_EXPLORATIONS = (0.1, 0.1)
CLOSE_EXPLORATIONS = (0, 0.02)


def compare_explorations(env: MINDSimVectorEnv, explorations: tuple[float, float], seed: int) -> list[dict]:
    """Compare the policy ``content`` at two rates of exploration, as ``compare`` does, but write no report.

    Return the figures of both policies. The first is the baseline.
    """
    outcomes = {}
    for index, exploration in enumerate(explorations):
        rollout = roll_out(env, Policy("content", env, exploration, [seed, index]), seed)
        outcomes[str(index)] = Outcome.of(rollout, env.news_vectors)
    summary, _ = compare_outcomes(outcomes, env.episodes.simulator)
    return list(summary["policies"].values())


def interval_width(policy_figures: dict, statistic: str) -> float:
    """Return the width of the interval around a policy's return. ``statistic`` is "mean" or "difference"."""
    interval = policy_figures["all"]["return"][statistic]
    return interval["high"] - interval["low"]


def print_false_positives(simulator: Simulator, users: int, seeds: int) -> None:
    """Print how often a policy is found to differ from itself."""
    env = MINDSimVectorEnv(users, simulator, split="test", user_source="log")
    false_positives = 0
    for seed in range(seeds):
        _, challenger = compare_explorations(env, EQUAL_EXPLORATIONS, seed)
        if challenger["outcome"] != "cannot tell":
            false_positives += 1
    print(
        "A policy against itself, under other exploration draws: "
        f"a difference in {false_positives} of {seeds} seeds"
    )


def print_gain_from_pairing(simulator: Simulator, users: int) -> None:
    """Print how much narrower an interval gets because two similar policies meet the same users and draws."""
    env = MINDSimVectorEnv(users, simulator, split="test", user_source="log")
    baseline, challenger = compare_explorations(env, CLOSE_EXPLORATIONS, 0)
    paired_width = interval_width(challenger, "difference")
    unpaired_width = np.hypot(interval_width(baseline, "mean"), interval_width(challenger, "mean"))
    print(
        "content against content with 2% exploration: "
        f"the paired interval is {paired_width / unpaired_width:.2f} of the unpaired one"
    )
    returns = [roll_out(env, Policy("content", env, rate, 0), 0).returns for rate in CLOSE_EXPLORATIONS]
    print(f"Users' total clicks under the two correlate at {np.corrcoef(*returns)[0, 1]:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--seeds", type=int, default=100, help="the comparisons of a policy with itself")
    parser.add_argument("--users", type=int, default=200, help="in each of those comparisons")
    parser.add_argument("--pairing_users", type=int, default=2000, help="for the gain from pairing")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    simulator = load_simulator(arguments.run)
    print_false_positives(simulator, arguments.users, arguments.seeds)
    print_gain_from_pairing(simulator, arguments.pairing_users)


if __name__ == "__main__":
    main()
