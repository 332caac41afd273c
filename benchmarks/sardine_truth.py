"""Does a simulator that sees only a log rank policies as SARDINE's synthetic worlds do? It needs the extra ``sardine``.

    python benchmarks/sardine_truth.py FOLDER WORLD [SEED]

It learns with default settings from 72,000 slates. Twelve policies then play 20 slates in it and in the world. The
simulator and the true clicks are kept in FOLDER, and a later call uses them whatever its flags say.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from command_line import add_config_files_flag, make_parser
from policy_order import BOOTSTRAP_DRAWS, resampled_means
from scipy.stats import kendalltau
from worlds.sardine_world import RULES, SLATES_PER_VISIT, WORLDS, Rule, RulePolicy, SardineReaders

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.audience import COMPARED_SLATES
from recbole_mindsim.studies.compare.uncertainty import gain_errors, margins, slate_distance

LOGGED_USERS = 1200
DEFAULT_SEED = 1
FRESH_SEED_OFFSET = 10**6  # so that the readers who give the truth are not those of any log
REPLICATIONS = 10  # as in compare, whose intervals the gains get
RANDOM_RULE = 0  # its index in RULES


class SimulatedClicks(NamedTuple):
    """What the rules earned in the simulator. In each replication, every rule plays the same episodes."""

    clicks: np.ndarray  # [rules, replications]: the mean of an episode
    first_slates: np.ndarray  # [rules, replications, COMPARED_SLATES, episodes, positions]
    draws: np.ndarray  # each replication's draw of the simulator's unknowns


def play_rule(
    env: gym.vector.VectorEnv, vectors: np.ndarray, rule: Rule, seed: int
) -> tuple[float, np.ndarray]:
    """Return the mean clicks on an episode's first 20 slates, and the first few of those slates.

    ``vectors`` has a row for each article number.
    """
    observation, _ = env.reset(seed=seed)
    policy = RulePolicy(rule, vectors, observation["history"], np.random.default_rng(seed))
    total_clicks = np.zeros(env.num_envs)
    running = np.ones(env.num_envs, bool)
    slates = []
    for _ in range(SLATES_PER_VISIT):
        observation, clicks, terminated, truncated, _ = env.step(policy.choose_slates(observation["pool"]))
        policy.record_clicks(observation["slate"], observation["clicks"])
        slates.append(observation["slate"])
        total_clicks[running] += clicks[running]
        running &= ~(terminated | truncated)
    return total_clicks.mean(), np.array(slates[:COMPARED_SLATES])


def play_in_simulator(run: Path, world_vectors: np.ndarray, episodes: int) -> SimulatedClicks:
    """Play every rule in the simulator ``run``. ``world_vectors`` is indexed by SARDINE's article ids."""
    simulator = load_simulator(run)
    # In the log, an article's title is its id in SARDINE. The simulator's article 0 is padding.
    world_ids = [int(title) for title in simulator.catalogue.titles[1:]]
    vectors = np.vstack([np.zeros_like(world_vectors[0]), world_vectors[world_ids]])

    replications = plan_replications(REPLICATIONS, seed=0)
    plays = []
    for replication in replications:
        env = gym.make_vec(
            "MINDSimVisits-v0",
            max(1, episodes // REPLICATIONS),
            simulator=replace(simulator, replication=replication),
            user_source="log",
        )
        plays.append([play_rule(env, vectors, rule, replication.luck_seed) for rule in RULES.values()])
    by_rule = list(zip(*plays, strict=True))
    return SimulatedClicks(
        clicks=np.array([[clicks for clicks, _ in rule_plays] for rule_plays in by_rule]),
        first_slates=np.array([[slates for _, slates in rule_plays] for rule_plays in by_rule]),
        draws=np.array([replication.draw for replication in replications]),
    )


def forecast_gain(simulated: SimulatedClicks, rule_index: int) -> intervals.Estimate:
    """Return a rule's gain over the random rule, with the interval that ``compare`` would give it."""
    clicks = simulated.clicks[rule_index]
    baseline = simulated.clicks[RANDOM_RULE]
    gain = clicks.mean() / baseline.mean() - 1
    deviations = (clicks - (1 + gain) * baseline) / baseline.mean()
    distance = slate_distance(simulated.first_slates[rule_index], simulated.first_slates[RANDOM_RULE])
    (margin,) = margins(deviations[:, None], simulated.draws, gain_errors(np.array([gain]), distance))
    return intervals.Estimate(gain, gain - margin, gain + margin)


def play_in_world(world: str, reader_count: int, seed: int) -> np.ndarray:
    """Return [rules, readers]: the clicks of fresh readers in one visit under each rule."""
    readers = SardineReaders(world, reader_count, FRESH_SEED_OFFSET + seed)
    clicks_by_rule = []
    for rule in RULES.values():
        clicks_by_rule.append(sum(clicks.sum(axis=1) for _, clicks in readers.visit(rule)))
    return np.array(clicks_by_rule)


def agreement(true_means: np.ndarray, simulated_means: np.ndarray) -> dict[str, float]:
    """Return four measures of how well the rules' simulated mean clicks agree with their true ones.

    ``tau`` is Kendall's. ``error`` is the mean error of the gains over the random rule, as a share of the best true
    gain. ``lost`` is the share of true clicks that is lost by picking the simulator's best rule. ``random`` is the
    ratio of simulated to true clicks under the random rule.
    """
    true_gains = true_means / true_means[RANDOM_RULE] - 1
    simulated_gains = simulated_means / simulated_means[RANDOM_RULE] - 1
    errors = np.delete(np.abs(true_gains - simulated_gains), RANDOM_RULE)
    return {
        "tau": kendalltau(true_means, simulated_means).statistic,
        "error": errors.mean() / true_gains.max(),
        "lost": 1 - true_means[simulated_means.argmax()] / true_means.max(),
        "random": simulated_means[RANDOM_RULE] / true_means[RANDOM_RULE],
    }


def agreement_with_intervals(
    true_clicks: np.ndarray, simulated: SimulatedClicks
) -> dict[str, intervals.Estimate]:
    """Return ``agreement`` with intervals from resampling the replications and the true readers.

    ``true_clicks`` is [rules, readers].
    """
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(BOOTSTRAP_DRAWS):
        replications = rng.integers(REPLICATIONS, size=REPLICATIONS)
        simulated_means = simulated.clicks[:, replications].mean(axis=1)
        draws.append(agreement(resampled_means(true_clicks, rng), simulated_means))

    values = agreement(true_clicks.mean(axis=1), simulated.clicks.mean(axis=1))
    return {name: intervals.from_draws(values[name], [draw[name] for draw in draws]) for name in values}


def print_report(true_clicks: np.ndarray, simulated: SimulatedClicks) -> None:
    """Print each rule's simulated and true gain, and a summary. ``true_clicks`` is [rules, readers]."""
    true_baseline = true_clicks[RANDOM_RULE]
    is_covered = []
    half_widths = []
    for index, name in enumerate(RULES):
        if index == RANDOM_RULE:
            continue
        simulated_gain = forecast_gain(simulated, index)
        true_gain = intervals.ratio(true_clicks[index] - true_baseline, true_baseline)
        is_covered.append(simulated_gain.low <= true_gain.value <= simulated_gain.high)
        half_widths.append((simulated_gain.high - simulated_gain.low) / 2)
        print(f"  {name:22}gain {simulated_gain:+.0%} simulated, {true_gain:+.0%} true")

    for name, estimate in agreement_with_intervals(true_clicks, simulated).items():
        print(f"{name} {estimate:.2f}", end="; ")
    best_gain = true_clicks.mean(axis=1).max() / true_baseline.mean() - 1
    print(
        f"{sum(is_covered)} of {len(is_covered)} covered; "
        f"median half-width {np.median(half_widths) / best_gain:.0%} of the best gain"
    )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("world", choices=list(WORLDS))
    parser.add_argument("seed", type=int, nargs="?", default=DEFAULT_SEED, help="of the readers")
    parser.add_argument(
        "--logged_users",
        type=int,
        default=LOGGED_USERS,
        help="with far fewer, too few come back to model visits",
    )
    parser.add_argument("--fresh_users", type=int, default=2000, help="whom each policy serves in the world")
    parser.add_argument("--episodes", type=int, default=5000, help="that each policy plays in the simulator")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    logged_readers = SardineReaders(arguments.world, arguments.logged_users, arguments.seed)
    folder = arguments.folder / f"{arguments.world}-{arguments.seed}"
    run = folder / "simulator"
    if not run.exists():
        rm.train("MINDSim", logged_readers.log(), run, arguments.config_files, show_progress=False)
    truth_file = folder / "truth.npy"
    if not truth_file.exists():
        np.save(truth_file, play_in_world(arguments.world, arguments.fresh_users, arguments.seed))
    print(f"{arguments.world}, seed {arguments.seed} (synthetic data)")
    print_report(np.load(truth_file), play_in_simulator(run, logged_readers.vectors, arguments.episodes))


if __name__ == "__main__":
    main()
