"""Measure the site's speed and memory under the policy ``popular``, against the bare step of ``MINDSimVisits-v0``.

python benchmarks/site_speed.py RUN
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
from command_line import make_parser
from processes import peak_memory_gib
from site_experiment import site_experiment

from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.site import play_arm

BARE_USERS = 1024
SLATE_SIZE = 10
FEWEST_READERS = 100


def bare_slates_per_second(simulator: Simulator, steps: int) -> float:
    """Return the speed of the environment alone, whose users all get the first articles of their pools."""
    env = gym.make_vec("MINDSimVisits-v0", BARE_USERS, simulator=simulator, split="test", user_source="log")
    env.reset(seed=0)
    actions = np.tile(np.arange(SLATE_SIZE), (BARE_USERS, 1))
    slates = 0
    started = time.perf_counter()
    for _ in range(steps):
        *_, info = env.step(actions)
        # This is Gymnasium's mask of the users who have a time, and so were shown a slate.
        slates += info["_time"].sum()
    return slates / (time.perf_counter() - started)


def time_site(
    simulator: Simulator, readers: int, days: float, pool_size: int | None, bare_speed: float
) -> float:
    """Play one replication of a site of so many ``readers`` and ``days``. Print its figures, and return its seconds."""
    experiment = site_experiment(simulator, {"popular": "popular"}, readers, days=days, pool_size=pool_size)
    started = time.perf_counter()
    tally = play_arm(experiment, "popular", 0)
    seconds = time.perf_counter() - started
    speed = tally.reader_totals["slates"].sum() / seconds
    print(
        f"{readers:,} readers for {days:g} days: {seconds:.1f} s, "
        f"{speed:,.0f} slates a second ({speed / bare_speed:.2f} of that), {peak_memory_gib():.1f} GiB"
    )
    return seconds


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument(
        "--readers", type=int, default=100_000, help="of the largest site; another has a tenth"
    )
    parser.add_argument("--days", type=float, default=7, help="of each site; one has ten times as many")
    parser.add_argument("--pool_size", type=int, help="of the site, in place of all live articles")
    parser.add_argument("--steps", type=int, default=200, help="of the bare environment")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    simulator = load_simulator(arguments.run)
    bare_speed = bare_slates_per_second(simulator, arguments.steps)
    print(f"MINDSimVisits-v0: {bare_speed:,.0f} slates a second")
    play = partial(time_site, simulator, pool_size=arguments.pool_size, bare_speed=bare_speed)
    readers = arguments.readers // 10
    days = arguments.days
    # The smallest site goes first, so that it pays for any compiling, and because peak memory only rises.
    play(FEWEST_READERS, days)
    usual_seconds = [play(readers, days)]
    seconds_of_more_days = play(readers, 10 * days)
    usual_seconds.append(play(readers, days))
    seconds_of_more_readers = play(10 * readers, days)
    usual_seconds.append(play(readers, days))
    print(f"Ten times the days take {seconds_of_more_days / np.median(usual_seconds):.1f} times as long")
    print(
        f"Ten times the readers take {seconds_of_more_readers / np.median(usual_seconds):.1f} times as long"
    )


if __name__ == "__main__":
    main()
