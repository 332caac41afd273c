"""Has a live test of the advised size the power that we promise, in the synthetic world with visits?

    python benchmarks/live_test_power.py RUN

RUN is the simulator that ``visit_truth.py`` left in its folder. Each test serves random slates in one arm, and slightly
personalised ones in the other, for a week.
"""

import argparse

import numpy as np
from command_line import make_parser
from scipy import stats
from true_world import TEST_DAYS, TEST_END, TEST_START, add_world_flags, world_settings
from worlds.visit_world import ReaderStates, VisitWorld

from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.live_test import readers_needed

# Each arm's policy puts this weight on the reader's true interest in an article's topic.
CONTROL_WEIGHT = 0
TREATMENT_WEIGHT = 1
SIGNIFICANCE_LEVEL = 0.05
TRUE_GAIN_BATCHES = 4


def play_arm(world: VisitWorld, interest_weight: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the clicks of ``count`` fresh readers who come in the test week."""
    drawn_count = count + count // 10 + 10  # with spares, because some readers stay away for the whole week
    readers, _ = world.new_readers(drawn_count, TEST_START, rng)
    comes = readers.time < TEST_END

    def score_pools(readers: ReaderStates, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        interest = np.sqrt(readers.interests[rows[:, None], world.topic[pools]])
        return interest_weight * interest + rng.gumbel(size=pools.shape)

    clicks = np.zeros(drawn_count)
    for reaction in world.play(readers, score_pools, TEST_END, rng):
        clicks[reaction.rows] += reaction.clicked.sum(axis=1)
    return clicks[comes][:count]


def measure_true_gain(world: VisitWorld, batch_size: int, rng: np.random.Generator) -> float:
    """Return the treatment's relative gain in clicks, from several batches of readers in each arm."""
    control = [play_arm(world, CONTROL_WEIGHT, batch_size, rng) for _ in range(TRUE_GAIN_BATCHES)]
    treatment = [play_arm(world, TREATMENT_WEIGHT, batch_size, rng) for _ in range(TRUE_GAIN_BATCHES)]
    return np.mean(treatment) / np.mean(control) - 1


def finds_a_difference(world: VisitWorld, arm_size: int, rng: np.random.Generator) -> bool:
    """Run one live test, and return whether Welch's t-test finds a difference between its arms."""
    control = play_arm(world, CONTROL_WEIGHT, arm_size, rng)
    treatment = play_arm(world, TREATMENT_WEIGHT, arm_size, rng)
    return stats.ttest_ind(control, treatment, equal_var=False).pvalue < SIGNIFICANCE_LEVEL


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--tests", type=int, default=100, help="how many live tests are run")
    parser.add_argument("--batch_size", type=int, default=5000, help="of readers, for the true gain")
    add_world_flags(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    world = VisitWorld(world_settings(arguments))
    rng = np.random.default_rng(0)
    true_gain = measure_true_gain(world, arguments.batch_size, rng)
    requests = load_simulator(arguments.run).period("test").requests
    logged_clicks = requests.totals("clicks", requests.begin, TEST_DAYS)
    arm_size = readers_needed(logged_clicks, true_gain)

    successes = sum(finds_a_difference(world, arm_size, rng) for _ in range(arguments.tests))
    low, high = stats.binomtest(successes, arguments.tests).proportion_ci()
    print(f"A true gain of {true_gain:.1%} (synthetic data), and {arm_size} readers advised in each arm:")
    print(f"{successes} of {arguments.tests} tests find it [{low:.0%}, {high:.0%}]")


if __name__ == "__main__":
    main()
