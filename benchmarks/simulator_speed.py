"""Measure slates a second through the public ``step()`` of ``MINDSimVisits-v0``, beside those of SARDINE.

    pip install sardine-rec
    python benchmarks/simulator_speed.py RUN_FOLDER

Actions are drawn beforehand. Only steps that show a slate count, and resets are in the time. Each figure comes from a
new process. The figures take turns for some rounds, so that a slow spell of the machine hits all alike.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from command_line import make_parser

# Each measurement imports torch or our package itself, so that SARDINE's processes load neither.

VISITS_ENV = "MINDSimVisits-v0"
POOL_SIZE = 100
SLATE_SIZE = 10
EPISODE_SLATES = 20
EPISODE_STEPS = EPISODE_SLATES + 1  # with the reset
MATRIX_SIZE = 2048  # large enough for torch to reach the machine's full rate
# A token's multiplications in one layer of a transformer, in units of the squared width. Its key and value take 2,
# the merging of the heads 1, and the feed-forward part 8. Only a token that has earlier ones needs a query too.
FIRST_TOKEN_COST = 11
LATER_TOKEN_COST = 12
SMALL_BATCH = 64
CHILD_FLAG = "--only"

Step = Callable[[], int]
"""Advances an environment, and returns the number of slates that were shown."""


def step_one_user(env: gym.Env, actions: itertools.cycle) -> int:
    """Show one slate, and reset ``env`` if that ends its episode."""
    _, _, terminated, truncated, _ = env.step(next(actions))
    if terminated or truncated:
        env.reset()
    return 1


def step_batch(env: gym.vector.VectorEnv, actions: itertools.cycle) -> int:
    """Step all users, and count those who were shown a slate. The others were only reset."""
    observation, *_ = env.step(next(actions))
    return np.count_nonzero(observation["slate"][:, 0])


def make_stepper(run: str, users: int, has_features: bool = False) -> tuple[Any, Step]:
    """Return a freshly reset environment, and a function that steps it with random slates."""
    from recbole_mindsim import VectorCandidateFeatures

    shape = (EPISODE_STEPS, users, POOL_SIZE) if users > 1 else (EPISODE_STEPS, POOL_SIZE)
    permutations = np.random.default_rng(0).random(shape, np.float32).argsort()
    actions = itertools.cycle(permutations[..., :SLATE_SIZE].copy())
    if users > 1:
        env = gym.make_vec(VISITS_ENV, num_envs=users, simulator=run)
        if has_features:
            env = VectorCandidateFeatures(env)
        step = partial(step_batch, env, actions)
    else:
        env = gym.make(VISITS_ENV, simulator=run)
        step = partial(step_one_user, env, actions)
    env.reset(seed=0)
    return env, step


def slates_per_second(step: Step, seconds: float) -> float:
    """Time ``step`` for at least ``seconds``, over whole episodes, after one episode that is not timed."""
    for _ in range(EPISODE_STEPS):
        step()
    slates = 0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        slates += sum(step() for _ in range(EPISODE_STEPS))
    return slates / (time.perf_counter() - started)


def env_speed(run: str, users: int, seconds: float, threads: int, has_features: bool = False) -> float:
    """Return the slates a second of our environment, with at most so many ``threads``."""
    import torch

    torch.set_num_threads(threads)
    _, step = make_stepper(run, users, has_features)
    return slates_per_second(step, seconds)


def one_sardine_speed(seconds: float, barrier: Any) -> float:
    """Return the slates a second of one SARDINE environment, timed once all processes have reached ``barrier``."""
    env = gym.make("sardine:sardine/SlateTopK-Bored-v0", disable_env_checker=True)
    env.reset(seed=0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(100)])
    barrier.wait()
    return slates_per_second(partial(step_one_user, env, actions), seconds)


def sardine_speed(processes: int, seconds: float) -> float:
    """Return the total slates a second of SARDINE in so many processes at once."""
    context = multiprocessing.get_context("spawn")
    os.environ["OMP_NUM_THREADS"] = "1"  # for the new processes, which would otherwise fight over the cores
    with context.Manager() as manager, context.Pool(processes) as pool:
        barriers = [manager.Barrier(processes)] * processes
        return sum(pool.map(partial(one_sardine_speed, seconds), barriers, chunksize=1))


def multiplications_in_last_step(episodes: Any) -> int:
    """Work out the multiplications in the matrix products of MINDSim's two transformers, from the step's clicks."""
    readers = episodes.readers
    has_stepped = episodes.records["stepped"]
    click_counts = readers.records["click_count"][has_stepped]
    new_users = np.count_nonzero(~has_stepped)

    # The encoder reads the vector of each new user, and every click.
    encoder_cost = FIRST_TOKEN_COST * new_users + LATER_TOKEN_COST * click_counts.sum()
    # The decoder starts again for new users and for those who clicked, and reads each click that another may follow.
    restarts = new_users + np.count_nonzero(click_counts)
    picks = np.minimum(click_counts, readers.tables.choice.max_clicks - 1).sum()
    decoder_cost = FIRST_TOKEN_COST * restarts + LATER_TOKEN_COST * picks

    transformer = readers.transformer
    encoder_layers = len(transformer.encoder.attention_norm)
    decoder_layers = len(transformer.decoder.attention_norm)
    width = transformer.queries.shape[1]
    return int(encoder_layers * encoder_cost + decoder_layers * decoder_cost) * width**2


def share_of_matmul_rate(run: str, users: int, seconds: float) -> float:
    """Return the multiplications a second in MINDSim's matrix products, over those of a large product in torch."""
    import torch
    from measure import median_seconds

    env, step = make_stepper(run, users)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    slates = 0
    multiplications = 0
    for _ in range(2 * EPISODE_STEPS):
        slates += step()
        multiplications += multiplications_in_last_step(env.unwrapped.episodes)
    simulator_rate = multiplications / slates * slates_per_second(step, seconds)
    torch_rate = MATRIX_SIZE**3 / median_seconds(lambda: matrix @ matrix, repeats=7)
    return simulator_rate / torch_rate


def memory_growth(run: str, users: int, first_slates: int, last_slates: int) -> float:
    """Return the MiB by which the process grows between two counts of slates."""
    import psutil

    _, step = make_stepper(run, users)
    slates = 0
    sizes = []
    for checkpoint in (first_slates, last_slates):
        while slates < checkpoint:
            slates += step()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    first_size, last_size = sizes
    return last_size - first_size


def seconds_to_first_step(run: str, launch_time: float) -> float:
    """Return the seconds from the launch of this process to the end of its first step."""
    _, step = make_stepper(run, 1)
    step()
    return time.time() - launch_time


def simulate_speed(run: str, users: int) -> float:
    """Return the users a second of the command ``simulate``, with the writing of its files."""
    from recbole_mindsim import simulate

    with tempfile.TemporaryDirectory() as scratch:
        simulate(run, 10, "content", f"{scratch}/first", show_progress=False)  # a warm-up
        started = time.perf_counter()
        simulate(run, users, "content", f"{scratch}/timed", show_progress=False)
        return users / (time.perf_counter() - started)


def measure(function: Callable[..., float], *arguments: object) -> float:
    """Return ``function(*arguments)`` from a new process, which runs this script with ``CHILD_FLAG``."""
    command = [sys.executable, __file__, CHILD_FLAG, function.__name__, json.dumps(arguments)]
    return float(subprocess.check_output(command).split()[-1])


def measure_round(arguments: argparse.Namespace, cores: int) -> dict[str, float]:
    """Measure each figure once, and add the ratios between them."""
    run = arguments.run
    seconds = arguments.seconds
    batch = arguments.batch
    figures = {
        "one user": measure(env_speed, run, 1, seconds, cores),
        "one SARDINE": measure(sardine_speed, 1, seconds),
        "small batch": measure(env_speed, run, SMALL_BATCH, seconds, cores),
        "SARDINE on all cores": measure(sardine_speed, cores, seconds),
        "large batch": measure(env_speed, run, batch, seconds, cores),
        "large batch on one thread": measure(env_speed, run, batch, seconds, 1),
        "large batch with features": measure(env_speed, run, batch, seconds, cores, True),
    }
    ratios = [
        ("one user", "one SARDINE"),
        ("small batch", "SARDINE on all cores"),
        ("large batch", "SARDINE on all cores"),
        ("large batch with features", "SARDINE on all cores"),
        ("large batch", "large batch on one thread"),
    ]
    for numerator, denominator in ratios:
        figures[f"{numerator} / {denominator}"] = figures[numerator] / figures[denominator]
    return figures


def print_report(arguments: argparse.Namespace) -> None:
    """Measure the slates a second in several rounds, and print them."""
    import torch
    from measure import describe_machine

    print(describe_machine())
    measure(env_speed, arguments.run, SMALL_BATCH, 0.01, 1, True)  # this compiles the step and the features
    rounds = [measure_round(arguments, torch.get_num_threads()) for _ in range(arguments.rounds)]
    print(f"Medians of {arguments.rounds} rounds, and their range.")
    print(f"The small batch has {SMALL_BATCH} users, and the large one {arguments.batch:,}.")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(f"  {name:50}{statistics.median(values):12,.2f} ({min(values):,.2f} to {max(values):,.2f})")


def print_other_figures(arguments: argparse.Namespace) -> None:
    """Print the figures that are measured once. The share of the machine's rate needs MINDSim as the user model."""
    run = arguments.run
    print(f"A new process takes {measure(seconds_to_first_step, run, time.time()):.1f} s to its first step")
    print(f"simulate writes {measure(simulate_speed, run, arguments.simulated_users):,.0f} users a second")
    share = measure(share_of_matmul_rate, run, arguments.batch, arguments.seconds)
    print(f"The transformers' products run at {share:.0%} of the machine's rate for large matrices")
    first_slates, last_slates = arguments.memory_slates
    growth = measure(memory_growth, run, arguments.batch, first_slates, last_slates)
    print(
        f"Memory grows by {growth:.0f} MiB from {first_slates / 1e6:g} to {last_slates / 1e6:g} million slates"
    )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement of slates a second")
    parser.add_argument("--rounds", type=int, default=3, help="the measurements of each figure")
    parser.add_argument("--batch", type=int, default=1024, help="the users of the large batch")
    parser.add_argument("--only_steps", action="store_true", help="measures nothing but slates a second")
    parser.add_argument("--simulated_users", type=int, default=20_000, help="for the command simulate")
    parser.add_argument(
        "--memory_slates", type=int, nargs=2, default=[200_000, 3_000_000], help="at which memory is read"
    )
    return parser.parse_args()


def main() -> None:
    if sys.argv[1:2] == [CHILD_FLAG]:
        function_name, encoded_arguments = sys.argv[2:]
        print(globals()[function_name](*json.loads(encoded_arguments)))
        return
    arguments = parse_arguments()
    print_report(arguments)
    if not arguments.only_steps:
        print_other_figures(arguments)


if __name__ == "__main__":
    main()
