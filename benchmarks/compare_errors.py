"""How often does ``compare`` find a difference where there is none, and how much does its pairing gain?

    python benchmarks/compare_errors.py RUN

On the site, each A/A test of one day has two recommenders that show the most clicked articles, and differ only in the
seed that breaks their ties. In episodes, the policy ``content`` meets itself under other draws of its exploration.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from command_line import make_parser
from site_experiment import site_experiment

from recbole_mindsim import Policy
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.outcomes import Outcome, compare_outcomes
from recbole_mindsim.studies.compare.site import on_site

EQUAL_EXPLORATIONS = (0.1, 0.1)
CLOSE_EXPLORATIONS = (0, 0.02)
TIE_BREAKING_NOISE = 1e-3


class MostClicked:
    """Shows the day's most clicked articles, less so those that a reader has seen. The ``seed`` only breaks ties."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        clicks = candidates.clicks_24h.to_numpy() + TIE_BREAKING_NOISE * self.rng.random(len(candidates))
        return clicks / (1 + candidates.times_shown.to_numpy())


def print_false_positives_on_site(simulator: Simulator, arguments: argparse.Namespace) -> None:
    """Print the gain that each of the independent A/A tests finds, and how many are called different."""
    settings = {"days": 1, "pool_size": arguments.pool_size, "replications": arguments.replications}
    false_positives = 0
    for test in range(arguments.tests):
        policies = {"first": MostClicked(2 * test), "second": MostClicked(2 * test + 1)}
        experiment = site_experiment(simulator, policies, arguments.users, seed=test, **settings)
        summary = on_site(experiment, Workers(None, None, use_gpu=False)).summary
        challenger = summary["policies"]["second"]
        false_positives += challenger["outcome"] != "cannot tell"
        gain = Estimate.read(challenger["all"]["return"]["gain"])
        print(f"  Test {test + 1}, {len(experiment.plan.audience):,} readers: {gain:+.1%}", flush=True)
    print(f"On the site, {false_positives} of {arguments.tests} A/A tests of one day are called different")


def compare_explorations(
    simulator: Simulator, explorations: tuple[float, float], episodes: int, replication_count: int, seed: int
) -> tuple[list[dict], list[np.ndarray]]:
    """Compare the policy ``content`` at two rates of exploration as ``compare`` does, but with separate draws of it.

    Return the figures of both policies, and the clicks of their episodes. The first is the baseline.
    """
    replications = plan_replications(replication_count, seed)
    outcomes: dict[str, list[Outcome]] = {"0": [], "1": []}
    for replication in replications:
        env = MINDSimVectorEnv(
            max(1, episodes // replication_count),
            replace(simulator, replication=replication),
            split="test",
            user_source="log",
        )
        for index, exploration in enumerate(explorations):
            policy = Policy("content", env, exploration, [replication.luck_seed, index])
            outcomes[str(index)].append(
                Outcome.of(roll_out(env, policy, replication.luck_seed), env.news_vectors)
            )
    summary, totals, _ = compare_outcomes(outcomes, replications, simulator)
    return list(summary["policies"].values()), [columns["clicks"] for columns in totals.values()]


def interval_width(policy_figures: dict, statistic: str) -> float:
    """Return the width of the interval around a policy's return. ``statistic`` is "mean" or "difference"."""
    interval = policy_figures["all"]["return"][statistic]
    return interval["high"] - interval["low"]


def print_false_positives_in_episodes(
    simulator: Simulator, episodes: int, replications: int, seeds: int
) -> None:
    """Print how often a policy is found to differ from itself."""
    false_positives = 0
    for seed in range(seeds):
        (_, challenger), _ = compare_explorations(simulator, EQUAL_EXPLORATIONS, episodes, replications, seed)
        if challenger["outcome"] != "cannot tell":
            false_positives += 1
    print(
        "A policy against itself, under other exploration draws: "
        f"a difference in {false_positives} of {seeds} seeds"
    )


def print_gain_from_pairing(simulator: Simulator, episodes: int, replications: int) -> None:
    """Print how much narrower an interval gets because two similar policies meet the same users and draws."""
    (baseline, challenger), returns = compare_explorations(
        simulator, CLOSE_EXPLORATIONS, episodes, replications, 0
    )
    paired_width = interval_width(challenger, "difference")
    unpaired_width = np.hypot(interval_width(baseline, "mean"), interval_width(challenger, "mean"))
    print(
        "content against content with 2% exploration: "
        f"the paired interval is {paired_width / unpaired_width:.2f} of the unpaired one"
    )
    print(f"Users' total clicks under the two correlate at {np.corrcoef(*returns)[0, 1]:.2f}")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--tests", type=int, default=40, help="the A/A tests on the site, or 0 to skip it")
    parser.add_argument("--users", type=int, help="of the site, in place of the logged readers of its day")
    parser.add_argument("--pool_size", type=int, help="of the site, in place of all live articles")
    parser.add_argument("--replications", type=int, default=10, help="of every comparison")
    parser.add_argument(
        "--seeds", type=int, default=100, help="the A/A tests in episodes, or 0 to skip those"
    )
    parser.add_argument("--episodes", type=int, default=200, help="in each of those tests")
    parser.add_argument("--pairing_episodes", type=int, default=2000, help="for the gain from pairing")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    simulator = load_simulator(arguments.run)
    if arguments.tests:
        print_false_positives_on_site(simulator, arguments)
    if arguments.seeds:
        print_false_positives_in_episodes(
            simulator, arguments.episodes, arguments.replications, arguments.seeds
        )
        print_gain_from_pairing(simulator, arguments.pairing_episodes, arguments.replications)


if __name__ == "__main__":
    main()
