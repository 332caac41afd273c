"""Does a simulator find the long-term effects of the synthetic world with visits, and none in its twin?

    python benchmarks/visit_truth.py FOLDER [--twin]

It learns from three weeks of the world's log. The same policies then play its last week in both.
"""

import itertools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.stats import kendalltau
from worlds.visit_world import VisitWorld, VisitWorldSettings, write_visit_world
from worlds.world import START

import recbole_mindsim as rm
from recbole_mindsim.data.log import DAY
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import best_slates, unit
from recbole_mindsim.simulator.stored import load_simulator

WORLD = VisitWorldSettings(days=29, seed=2027, twin="--twin" in sys.argv)
CUTS = {"valid_start": "2024-01-22", "test_start": "2024-01-23"}
USERS = 1500
WEIGHTS = list(itertools.product((0, 1, 3), (-1, 0, 1, 3)))
"""Of likeness to what the user has read, and of how long a read the title promises. (0, 0) is random."""


class Rule:
    """A policy that sees the same in the simulator and in the world."""

    def __init__(self, simulator: Simulator, weights: tuple[int, int], histories: np.ndarray) -> None:
        vectors, self.weights = simulator.catalogue.news_vectors, weights
        self.vectors, self.lengths = unit(vectors), vectors @ simulator.reading.by_text
        self.tastes, self.rng = self.vectors[histories].sum(axis=1), np.random.default_rng(0)

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        self.tastes[rows] += self.vectors[clicks].sum(axis=1)

    def scores(self, rows: np.ndarray, pools: np.ndarray, shown: np.ndarray) -> np.ndarray:
        signals = np.einsum("uns,us->un", self.vectors[pools], self.tastes[rows]), self.lengths[pools]
        scaled = (own / (own.std(axis=1, keepdims=True) + 1e-9) for own in signals)
        luck = 0.5 * self.rng.standard_normal(pools.shape)
        return sum(weight * own for weight, own in zip(self.weights, scaled, strict=True)) + luck - shown


def in_simulator(simulator: Simulator, weights: tuple[int, int], split: str) -> tuple[np.ndarray, np.ndarray]:
    """The clicks and the slates of each user's week."""
    env = gym.make_vec("MINDSimVisits-v0", USERS, simulator=simulator, split=split, user_source="log", days=7)
    rule, rows = Rule(simulator, weights, env.reset(seed=0)[0]["history"]), np.arange(USERS)

    def act(seen: dict) -> np.ndarray:
        rule.read(rows, seen["slate"] * seen["clicks"])
        return best_slates(rule.scores(rows, seen["pool"], seen["shown"]), 10)

    rollout = roll_out(env, rm.Policy(act, env), 0)
    return rollout.returns, np.bincount(rollout.steps["user"])


def in_world(simulator: Simulator, weights: tuple[int, int]) -> np.ndarray:
    """Of those who come at all."""
    world, rng, start = VisitWorld(WORLD), np.random.default_rng(0), START + 22 * DAY
    lives, histories = world.new_lives(USERS, start, rng)
    rule, clicks = Rule(simulator, weights, histories.fixed_width(5)), np.zeros(USERS)
    comes = lives.time < start + 7 * DAY

    def policy(lives, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        shown = lives.ignored[rows[:, None], pools]
        return rule.scores(rows, pools, np.where(shown < 0, np.inf, shown))

    for step in world.play(lives, policy, start + 7 * DAY, rng):
        rule.read(step.rows, step.slates * step.clicked)
        clicks[step.rows] += step.clicked.sum(axis=1)
    return clicks[comes]


def print_effects(simulator: Simulator) -> None:
    """Of showing no bait, against showing any news. The simulator is not told which is bait."""
    bait, visits = VisitWorld(WORLD).bait, []
    env = gym.make_vec(
        "MINDSimVisits-v0", 4 * USERS, simulator=simulator, split="test", user_source="log", days=7
    )
    for weight in (0, 1):
        rollout = roll_out(
            env,
            rm.Policy(
                lambda seen, by=weight: np.argsort(by * bait[seen["pool"]], kind="stable")[:, :10], env
            ),
            0,
        )
        visits.append(np.bincount(rollout.steps["user"], rollout.steps["visit_ended"]))
    gain = intervals.over_users_and_responses(
        visits[1] - visits[0], rollout.user, rollout.response, visits[0]
    )[0]
    world, true = VisitWorld(WORLD), []
    for weight in (0, 1):
        rng = np.random.default_rng(0)
        lives, count = world.new_lives(4 * USERS, START + 22 * DAY, rng)[0], np.zeros(4 * USERS)
        for step in world.play(
            lives,
            lambda _, __, pools, by=weight, rng=rng: rng.random(pools.shape) - by * bait[pools],
            START + 29 * DAY,
            rng,
        ):
            count[step.rows] += step.visit_ended
        true.append(count)
    print(
        f"Visits gained without bait: simulated {gain:+.1%}, world {intervals.ratio(true[1] - true[0], true[0]):+.1%}"
    )


def main(folder: Path) -> None:
    if not (run := folder / "simulator").exists():
        write_visit_world(folder / "log", WORLD)
        rm.train("MINDSim", folder / "log", run, gan_steps=0, epochs=3, show_progress=False, **CUTS)
    print_effects(simulator := load_simulator(run))
    simulated, true = {}, {}
    for weights in WEIGHTS:
        simulated[weights], true[weights] = (
            in_simulator(simulator, weights, "test")[0],
            in_world(simulator, weights),
        )
    for weights in WEIGHTS:
        cells = (
            f"{intervals.mean(own[weights]):.1f} ({own[weights].mean() / own[0, 0].mean() - 1:+.0%})"
            for own in (simulated, true)
        )
        print(f"  {weights!s:9}simulator {next(cells)}, world {next(cells)}", flush=True)

    def tau(pick) -> float:
        tables = (np.array(list(own.values())) for own in (simulated, true))
        return kendalltau(*(own[:, pick(own.shape[1])].mean(axis=1) for own in tables))[0]

    rng = np.random.default_rng(0)
    draws = [tau(lambda count: rng.integers(count, size=count)) for _ in range(300)]
    print(f"tau {intervals.from_draws(tau(np.arange), draws):.2f}")
    trials = {weights: in_simulator(simulator, weights, "train") for weights in WEIGHTS if weights[0]}
    patient = max(trials, key=lambda weights: trials[weights][0].sum())
    greedy = max(trials, key=lambda weights: trials[weights][0].sum() / trials[weights][1].sum())
    print(f"Chosen on the training days for a week's clicks: {patient}; for clicks a slate: {greedy}")
    print(f"In the world the first earns {intervals.ratio(true[patient], true[greedy]):.2f} of the second")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
