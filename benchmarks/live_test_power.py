"""Has a live test of the advised size the power that we promise, in the synthetic world with visits?

    python benchmarks/live_test_power.py RUN

RUN is the simulator that ``visit_truth.py`` left in its folder. Random slates meet slightly personal ones for a week.
"""

import sys

import numpy as np
from scipy import stats
from visit_truth import WORLD
from worlds.visit_world import VisitWorld
from worlds.world import START

from recbole_mindsim.data.log import DAY
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.live_test import readers_needed

BEGIN, TESTS = START + 22 * DAY, 100


def clicks(world: VisitWorld, weight: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of ``count`` fresh readers who come in the week."""
    lives, totals = (
        world.new_lives(count + count // 10 + 10, BEGIN, rng)[0],
        np.zeros(count + count // 10 + 10),
    )
    comes = lives.time < BEGIN + 7 * DAY

    def policy(lives, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        return weight * np.sqrt(lives.interests[rows[:, None], world.topic[pools]]) + rng.gumbel(
            size=pools.shape
        )

    for step in world.play(lives, policy, BEGIN + 7 * DAY, rng):
        totals[step.rows] += step.clicked.sum(axis=1)
    return totals[comes][:count]


if __name__ == "__main__":
    world, rng = VisitWorld(WORLD), np.random.default_rng(0)
    first, second = (np.mean([clicks(world, weight, 5000, rng) for _ in range(4)]) for weight in (0, 1))
    size = readers_needed(
        load_simulator(sys.argv[1]).period("test").requests.totals("clicks", 7), second / first - 1
    )
    found = sum(
        stats.ttest_ind(*(clicks(world, weight, size, rng) for weight in (0, 1)), equal_var=False).pvalue
        < 0.05
        for _ in range(TESTS)
    )
    low, high = stats.binomtest(found, TESTS).proportion_ci()
    print(
        f"A true gain of {second / first - 1:.1%} (synthetic data), and {size} readers advised in each arm:"
    )
    print(f"{found} of {TESTS} tests find it [{low:.0%}, {high:.0%}]")
