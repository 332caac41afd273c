"""Does a simulator find the long-term effects of the synthetic world with visits, and none in its twin?

    python benchmarks/visit_truth.py FOLDER [--twin]

It learns from three weeks of the world's log. The same policies then play its last week in both. The log and the
simulator are kept in FOLDER, and a later call uses them whatever its flags say.
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from command_line import add_config_files_flag, make_parser
from policy_order import kendall_tau
from true_world import (
    OBSERVED_HISTORY_LENGTH,
    SLATE_SIZE,
    SPLIT_SETTINGS,
    TEST_DAYS,
    TEST_END,
    TEST_START,
    add_world_flags,
    world_settings,
)
from worlds.visit_world import ReaderStates, VisitWorld, write_visit_world
from worlds.world import CLICKED

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import best_slates, unit
from recbole_mindsim.simulator.stored import load_simulator

Weights = tuple[int, int]
"""A policy's weights on an article's similarity to what the user has read, and on its expected reading time."""
ALL_WEIGHTS: list[Weights] = list(itertools.product((0, 1, 3), (-1, 0, 1, 3)))
RANDOM_WEIGHTS = (0, 0)
SCORE_NOISE = 0.5
BAIT_STUDY_USER_FACTOR = 4  # the effect of bait is small, so it is measured on more users


class WeightedPolicy:
    """Scores articles by a weighted sum of two signals. It sees the same in the simulator and in the world."""

    def __init__(self, simulator: Simulator, weights: Weights, histories: np.ndarray) -> None:
        """``histories`` [users, clicks] has article numbers, padded with 0."""
        news_vectors = simulator.catalogue.news_vectors
        self.similarity_weight, self.reading_weight = weights
        self.unit_vectors = unit(news_vectors)
        self.log_reading_lengths = news_vectors @ simulator.reading.by_text
        self.profiles = self.unit_vectors[histories].sum(axis=1)
        self.rng = np.random.default_rng(0)

    def record_clicks(self, rows: np.ndarray, clicked_articles: np.ndarray) -> None:
        """Add ``clicked_articles`` [rows, slate], with 0 where there was no click, to the users' profiles."""
        self.profiles[rows] += self.unit_vectors[clicked_articles].sum(axis=1)

    def scores(self, rows: np.ndarray, pools: np.ndarray, times_shown: np.ndarray) -> np.ndarray:
        """Score ``pools`` [rows, pool] for the users ``rows``. Each earlier showing of an article costs it 1."""
        similarity = np.einsum("uns,us->un", self.unit_vectors[pools], self.profiles[rows])
        similarity_term = self.similarity_weight * scale_rows(similarity)
        reading_term = self.reading_weight * scale_rows(self.log_reading_lengths[pools])
        noise = SCORE_NOISE * self.rng.standard_normal(pools.shape)
        return similarity_term + reading_term + noise - times_shown


def scale_rows(values: np.ndarray) -> np.ndarray:
    """Divide each row of ``values`` by its standard deviation."""
    return values / (values.std(axis=1, keepdims=True) + 1e-9)


class SimulatedWeek(NamedTuple):
    """The clicks and the slates of each simulated user in a week."""

    clicks: np.ndarray
    slates: np.ndarray


def make_week_env(simulator: Simulator, users: int, split: str) -> gym.vector.VectorEnv:
    """Return an environment in which logged users live through a week of the days ``split``."""
    return gym.make_vec(
        "MINDSimVisits-v0", users, simulator=simulator, split=split, user_source="log", days=TEST_DAYS
    )


def play_in_simulator(simulator: Simulator, weights: Weights, users: int, split: str) -> SimulatedWeek:
    """Let the policy with ``weights`` serve a week in the simulator."""
    env = make_week_env(simulator, users, split)
    first_observation, _ = env.reset(seed=0)
    policy = WeightedPolicy(simulator, weights, first_observation["history"])
    rows = np.arange(users)

    def choose_slates(observation: dict) -> np.ndarray:
        policy.record_clicks(rows, observation["slate"] * observation["clicks"])
        return best_slates(policy.scores(rows, observation["pool"], observation["shown"]), SLATE_SIZE)

    rollout = roll_out(env, rm.Policy(choose_slates, env), 0)
    return SimulatedWeek(rollout.returns, np.bincount(rollout.steps["user"]))


def play_in_world(world: VisitWorld, simulator: Simulator, weights: Weights, users: int) -> np.ndarray:
    """Let the policy with ``weights`` serve the world's test week. Return the clicks of each reader who comes.

    The policy takes its news vectors and its expected reading times from ``simulator``.
    """
    rng = np.random.default_rng(0)
    readers, histories = world.new_readers(users, TEST_START, rng)
    policy = WeightedPolicy(simulator, weights, histories.fixed_width(OBSERVED_HISTORY_LENGTH))
    comes = readers.time < TEST_END

    def score_pools(readers: ReaderStates, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        times_ignored = readers.times_ignored[rows[:, None], pools]
        return policy.scores(rows, pools, np.where(times_ignored == CLICKED, np.inf, times_ignored))

    clicks = np.zeros(users)
    for reaction in world.play(readers, score_pools, TEST_END, rng):
        policy.record_clicks(reaction.rows, reaction.slates * reaction.clicked)
        clicks[reaction.rows] += reaction.clicked.sum(axis=1)
    return clicks[comes]


def simulated_gain_without_bait(simulator: Simulator, is_bait: np.ndarray, users: int) -> intervals.Estimate:
    """Return the relative gain in visits from showing no bait, against random slates, in the simulator.

    ``is_bait`` is indexed by article number. Only the policy knows it, and the simulator is not told.
    """
    env = make_week_env(simulator, users, "test")

    def any_articles(observation: dict) -> np.ndarray:
        return np.tile(np.arange(SLATE_SIZE), (users, 1))  # pools are shuffled, so these are random

    def no_bait(observation: dict) -> np.ndarray:
        return np.argsort(is_bait[observation["pool"]], kind="stable")[:, :SLATE_SIZE]

    baseline = roll_out(env, rm.Policy(any_articles, env), 0)
    treated = roll_out(env, rm.Policy(no_bait, env), 0)
    baseline_visits = np.bincount(baseline.steps["user"], baseline.steps["visit_ended"])
    treated_visits = np.bincount(treated.steps["user"], treated.steps["visit_ended"])
    gain, _ = intervals.over_users_and_responses(
        treated_visits - baseline_visits, treated.user, treated.response, baseline_visits
    )
    return gain


def visits_in_world(world: VisitWorld, users: int, avoids_bait: bool) -> np.ndarray:
    """Return each reader's number of visits in the world's test week, under random slates with or without bait."""
    rng = np.random.default_rng(0)
    readers, _ = world.new_readers(users, TEST_START, rng)

    def score_pools(readers: ReaderStates, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        scores = rng.random(pools.shape)
        return scores - world.bait[pools] if avoids_bait else scores

    visits = np.zeros(users)
    for reaction in world.play(readers, score_pools, TEST_END, rng):
        visits[reaction.rows] += reaction.visit_ended
    return visits


def print_effect_of_bait(world: VisitWorld, simulator: Simulator, users: int) -> None:
    """Print the visits that are gained by showing no bait, in the simulator and in the world."""
    simulated_gain = simulated_gain_without_bait(simulator, world.bait, users)
    baseline_visits = visits_in_world(world, users, avoids_bait=False)
    treated_visits = visits_in_world(world, users, avoids_bait=True)
    true_gain = intervals.ratio(treated_visits - baseline_visits, baseline_visits)
    print(f"Visits gained without bait: simulated {simulated_gain:+.1%}, world {true_gain:+.1%}")


def describe_clicks(clicks: dict[Weights, np.ndarray], weights: Weights) -> str:
    """Return a policy's mean clicks with their interval, and its gain over the random policy."""
    gain = clicks[weights].mean() / clicks[RANDOM_WEIGHTS].mean() - 1
    return f"{intervals.mean(clicks[weights]):.1f} ({gain:+.0%})"


def print_gain_from_patience(
    simulator: Simulator, true_clicks: dict[Weights, np.ndarray], users: int
) -> None:
    """Print whether the policy that the simulator picks for the long term beats its greedy pick in the world."""
    weeks = {}
    for weights in ALL_WEIGHTS:
        similarity_weight, _ = weights
        if similarity_weight:
            weeks[weights] = play_in_simulator(simulator, weights, users, "train")
    patient = max(weeks, key=lambda weights: weeks[weights].clicks.sum())
    greedy = max(weeks, key=lambda weights: weeks[weights].clicks.sum() / weeks[weights].slates.sum())
    print(f"Chosen on the training days for a week's clicks: {patient}; for clicks a slate: {greedy}")
    ratio = intervals.ratio(true_clicks[patient], true_clicks[greedy])
    print(f"In the world the first earns {ratio:.2f} of the second")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--users", type=int, default=1500, help="the readers whom each policy serves")
    parser.add_argument("--epochs", type=int, default=3, help="of the simulator's click model")
    add_world_flags(parser)
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    settings = world_settings(arguments)
    log_folder = arguments.folder / "log"
    run = arguments.folder / "simulator"
    if not run.exists():
        write_visit_world(log_folder, settings)
        training = {"gan_steps": 0, "epochs": arguments.epochs, "show_progress": False, **SPLIT_SETTINGS}
        rm.train("MINDSim", log_folder, run, arguments.config_files, **training)
    simulator = load_simulator(run)
    world = VisitWorld(settings)
    print_effect_of_bait(world, simulator, BAIT_STUDY_USER_FACTOR * arguments.users)

    simulated_clicks = {}
    true_clicks = {}
    for weights in ALL_WEIGHTS:
        simulated_clicks[weights] = play_in_simulator(simulator, weights, arguments.users, "test").clicks
        true_clicks[weights] = play_in_world(world, simulator, weights, arguments.users)
    for weights in ALL_WEIGHTS:
        simulated_cell = describe_clicks(simulated_clicks, weights)
        true_cell = describe_clicks(true_clicks, weights)
        print(f"  {weights!s:9}simulator {simulated_cell}, world {true_cell}", flush=True)
    tau = kendall_tau(np.array(list(simulated_clicks.values())), np.array(list(true_clicks.values())))
    print(f"tau {tau:.2f}")
    print_gain_from_patience(simulator, true_clicks, arguments.users)


if __name__ == "__main__":
    main()
