"""Compare this code's speed with that of another checkout, through public calls, in ``MINDSimVisits-v0``.

    python benchmarks/against_checkout.py RUN OTHER_CHECKOUT OTHER_RUN [FIGURE ...]

Each checkout plays the simulator that it trained, but both train their agents in OTHER_RUN. They take turns, with a
new process for each measurement.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import make_parser

# recbole_mindsim is imported inside the measurements, whose processes find it in the checkout on their PYTHONPATH.

THIS_CHECKOUT = Path(__file__).parents[1]
ENV_ID = "MINDSimVisits-v0"
SLATE_SIZE = 10
WARM_UP_SHARE = 0.25  # of the timed seconds
CHILD_FLAG = "--only"


@dataclass(frozen=True)
class Job:
    """One measurement, which a new process makes."""

    figure: str
    run: str
    seed: int
    seconds: float
    agent_steps: int
    test_users: int


def count_slates(
    env: gym.Env | gym.vector.VectorEnv, policy: Callable, observation: dict, seconds: float
) -> tuple[int, dict]:
    """Step ``env`` for ``seconds``. Return the number of slates that were shown, and the last observation."""
    is_batch = isinstance(env, gym.vector.VectorEnv)
    slates = 0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        observation, _, _, truncated, _ = env.step(policy(observation))
        if is_batch:
            slates += np.count_nonzero(observation["slate"][:, 0])  # a step that resets a user shows none
        else:
            slates += 1
            if truncated:
                observation, _ = env.reset()
    return slates, observation


def slates_per_second(
    job: Job, users: int, content_policy: bool = False, features: bool = False
) -> list[float]:
    """Measure the speed of ``step()``, optionally with the policy ``content`` or the wrapper for features."""
    import recbole_mindsim as rm

    env = gym.make_vec(ENV_ID, users, simulator=job.run) if users > 1 else gym.make(ENV_ID, simulator=job.run)
    if features:
        env = rm.VectorCandidateFeatures(env)
    # Pools are shuffled, so their first articles make a random slate.
    first_articles = np.broadcast_to(np.arange(SLATE_SIZE), env.action_space.shape).copy()
    policy = rm.Policy("content", env) if content_policy else lambda _: first_articles

    observation, _ = env.reset(seed=0)
    observation, *_ = env.step(policy(observation))  # this may compile
    _, observation = count_slates(env, policy, observation, WARM_UP_SHARE * job.seconds)
    started = time.perf_counter()
    slates, _ = count_slates(env, policy, observation, job.seconds)
    return [slates / (time.perf_counter() - started)]


def ppo_speed_and_clicks(job: Job) -> list[float]:
    """Measure PPO's training steps a second, and the clicks an episode that it then earns on the test days."""
    import recbole_mindsim as rm

    with tempfile.TemporaryDirectory() as scratch:
        settings = {"env": ENV_ID, "cache_dir": scratch, "show_progress": False}
        agent = f"{scratch}/agent"
        rm.agent(job.run, "ppo", output=f"{scratch}/first", steps=1, **settings)  # this compiles
        started = time.perf_counter()
        summary = rm.agent(job.run, "ppo", output=agent, steps=job.agent_steps, seed=job.seed, **settings)
        speed = summary["curve"][-1]["steps"] / (time.perf_counter() - started)
        comparison = rm.compare(
            job.run, ["random", agent], job.test_users, output=f"{scratch}/test", **settings
        )
    agent_figures = comparison["simulators"][0]["policies"][agent]
    return [speed, agent_figures["all"]["clicks"]["mean"]["value"]]


def compiling_seconds(job: Job) -> list[float]:
    """Measure the first reset and step, with an empty cache of compiled code."""
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NUMBA_CACHE_DIR"] = empty_cache  # before the next line imports Numba
        env = gym.make(f"recbole_mindsim:{ENV_ID}", simulator=job.run)
        started = time.perf_counter()
        env.reset(seed=0)
        env.step(np.arange(SLATE_SIZE))
        return [time.perf_counter() - started]


def command_seconds(*arguments: str) -> list[float]:
    """Measure the checkout's command line with these arguments, and with a new folder for its output."""
    script = Path(os.environ["PYTHONPATH"], "run_recbole_mindsim.py")
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, script, *arguments, f"--output={scratch}/output"],
            capture_output=True,
            check=True,
        )
        return [time.perf_counter() - started]


def training_seconds(job: Job) -> list[float]:
    """Measure a repeat of the command that made the run. Its text vectors are in the cache by then."""
    return command_seconds(f"--config_files={job.run}/config.yaml")


def fidelity_seconds(job: Job) -> list[float]:
    """Measure the checks of the run's simulator, without the training of a second one."""
    return command_seconds("fidelity", f"--run={job.run}", "--second_seed=false")


FIGURES: dict[str, Callable[[Job], list[float]]] = {
    "one": partial(slates_per_second, users=1),
    "64": partial(slates_per_second, users=64),
    "1024": partial(slates_per_second, users=1024),
    "content": partial(slates_per_second, users=1024, content_policy=True),
    "features": partial(slates_per_second, users=1024, features=True),
    "ppo": ppo_speed_and_clicks,
    "compiling": compiling_seconds,
    "training": training_seconds,
    "fidelity": fidelity_seconds,
}
MEASURED_ONCE = ("compiling", "training", "fidelity")  # because they are slow


def measure_in_checkout(checkout: Path, job: Job) -> list[float]:
    """Run this script on ``job`` in a new process, which imports the package from ``checkout``."""
    command = [sys.executable, __file__, CHILD_FLAG, json.dumps(asdict(job))]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)}, text=True)
    return [float(word) for word in printed.splitlines()[-1].split()]


def print_row(label: str, these_values: np.ndarray, other_values: np.ndarray) -> None:
    """Print both checkouts' medians over the rounds, and the median and the range of their ratio."""
    ratios = these_values / other_values
    medians = f"{np.median(these_values):12,.2f}{np.median(other_values):12,.2f}"
    ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
    print(f"  {label:12}{medians}  {ratio}", flush=True)


def compare_figure(figure: str, arguments: argparse.Namespace) -> None:
    """Measure ``figure`` in both checkouts in turn, and print a row for each number that it gives."""
    this_run = arguments.other_run if figure == "ppo" else arguments.run
    rounds = 1 if figure in MEASURED_ONCE else arguments.rounds
    these_rounds = []
    other_rounds = []
    for seed in range(rounds):
        job = Job(figure, this_run, seed, arguments.seconds, arguments.agent_steps, arguments.test_users)
        these_rounds.append(measure_in_checkout(THIS_CHECKOUT, job))
        other_rounds.append(
            measure_in_checkout(arguments.other_checkout, replace(job, run=arguments.other_run))
        )

    labels = [figure, "its clicks"] if figure == "ppo" else [figure]
    for row in zip(labels, np.transpose(these_rounds), np.transpose(other_rounds), strict=True):
        print_row(*row)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("other_run")
    parser.add_argument("figures", nargs="*", default=list(FIGURES), help="what to measure")
    parser.add_argument("--rounds", type=int, default=3, help="the measurements of a figure in each checkout")
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement of slates a second")
    parser.add_argument("--agent_steps", type=int, default=150_000, help="of PPO's training")
    parser.add_argument("--test_users", type=int, default=4000, help="the episodes that test PPO")
    arguments = parser.parse_intermixed_args()
    for figure in arguments.figures:
        if figure not in FIGURES:
            parser.error(f"{figure} is not among the figures: {', '.join(FIGURES)}")
    return arguments


def main() -> None:
    if sys.argv[1:2] == [CHILD_FLAG]:
        job = Job(**json.loads(sys.argv[2]))
        print(*FIGURES[job.figure](job))
        return
    arguments = parse_arguments()
    columns = "this code, the other, and the ratio with its range"
    print(f"Medians of up to {arguments.rounds} rounds: {columns} (synthetic data)")
    for figure in arguments.figures:
        compare_figure(figure, arguments)


if __name__ == "__main__":
    main()
