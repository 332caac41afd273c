"""What does choosing articles for their seconds of reading gain over choosing them for clicks, in MINDSimVisits-v0?

    python benchmarks/seconds_or_clicks.py RUN

A policy adds to the oracle's logit a weight times the article's expected log of the seconds. At a weight of 0 it is
greedy for clicks, and at 1 for seconds. If another weight wins a whole episode, it does so by looking ahead.
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
from command_line import make_parser

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.simulator.stored import load_simulator

WEIGHTS = (-0.5, 0, 0.5, 1, 2)
GREEDY_FOR_CLICKS = 0
GREEDY_FOR_SECONDS = 1
SLATE_SIZE = 10


def play(
    simulator: Simulator, users: int, days: float, no_click_leaving: float, weight: float | None, split: str
) -> dict[str, np.ndarray]:
    """Return each user's clicks and seconds of reading under ``weight``, or under random slates if that is None."""
    options = {"split": split, "user_source": "log", "days": days, "no_click_leaving": no_click_leaving}
    env = gym.make_vec("MINDSimVisits-v0", users, simulator=simulator, **options)
    view = EnvView(env)
    log_reading_lengths = simulator.period(split).lengths.sum(axis=1)

    def choose_slates(observation: dict) -> np.ndarray:
        scores = view.true_logits() + weight * log_reading_lengths[observation["pool"]]
        return best_slates(scores, SLATE_SIZE)

    policy = rm.Policy("random" if weight is None else choose_slates, env, seed=0)
    steps = roll_out(env, policy, 0).steps
    return {
        "clicks": np.bincount(steps["user"], steps["reward"]),
        "seconds": np.bincount(steps["user"], steps["seconds"]),
    }


def print_study(simulator: Simulator, users: int, days: float, no_click_leaving: float) -> None:
    """Choose the best weights on the training days, and print what they and the greedy ones earn on the test days."""
    play_weight = partial(play, simulator, users, days, no_click_leaving)
    training_totals = {weight: play_weight(weight, "train") for weight in WEIGHTS}
    weight_by_label = {
        "random": None,
        "greedy for clicks": GREEDY_FOR_CLICKS,
        "greedy for seconds": GREEDY_FOR_SECONDS,
    }
    for figure in ("clicks", "seconds"):
        sums = [training_totals[weight][figure].sum() for weight in WEIGHTS]
        weight_by_label[f"best for an episode's {figure}"] = WEIGHTS[np.argmax(sums)]

    test_totals = {weight: play_weight(weight, "test") for weight in set(weight_by_label.values())}
    print(f"no_click_leaving={no_click_leaving}; ratios are to the policy that is greedy for clicks")
    for label, weight in weight_by_label.items():
        cells = []
        for figure, totals in test_totals[weight].items():
            ratio = intervals.ratio(totals, test_totals[GREEDY_FOR_CLICKS][figure])
            cells.append(f"{totals.mean():.1f} {figure}, {ratio:.2f}")
        print(f"  {label:30}{weight!s:6}{'; '.join(cells)}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--users", type=int, default=1000, help="whom each policy serves")
    parser.add_argument("--days", type=float, default=3, help="of an episode")
    parser.add_argument(
        "--no_click_leaving",
        type=float,
        nargs="+",
        default=[0.1, 0.25, 0.5],
        help="the values to assume in turn",
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    simulator = load_simulator(arguments.run)
    for no_click_leaving in arguments.no_click_leaving:
        print_study(simulator, arguments.users, arguments.days, no_click_leaving)


if __name__ == "__main__":
    main()
