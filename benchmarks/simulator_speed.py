"""Slates a second through the public ``step()`` of ``MINDSimVisits-v0``, beside SARDINE and the plain reference.

    pip install sardine-rec
    python benchmarks/simulator_speed.py RUN_FOLDER

Actions are drawn beforehand. Only steps that show a slate count, and resets are in the time. Each figure comes from a
process of its own. They take turns for some rounds, so that a slow spell of the machine hits all alike.
"""

import functools
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np

SECONDS, ROUNDS = 2, 3
BATCHES = (256, 1024, 4096)


def stepper(run: str, users: int, name: str = "MINDSimVisits-v0"):
    """An environment, and a function that steps it and counts the slates."""
    shape = (21, users, 100) if users > 1 else (21, 100)
    actions = itertools.cycle(np.random.default_rng(0).random(shape, np.float32).argsort()[..., :10].copy())
    make = functools.partial(gym.make_vec, num_envs=users) if users > 1 else gym.make
    env = make(f"recbole_mindsim:{name}", simulator=run)
    env.reset(seed=0)

    def many() -> int:
        return np.count_nonzero(env.step(next(actions))[0]["slate"][:, 0])

    def one() -> int:
        if any(env.step(next(actions))[2:4]):
            env.reset()
        return 1

    return env, many if users > 1 else one


def rate_of(step) -> float:
    """Over whole episodes of 20 slates and a reset, after one that is not timed."""
    for _ in range(21):
        step()
    started, slates = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        slates += sum(step() for _ in range(21))
    return slates / (time.perf_counter() - started)


def slates(run: str, users: str, name: str = "MINDSimVisits-v0") -> float:
    return rate_of(stepper(run, int(users), name)[1])


def reference(run: str) -> float:
    from recbole_mindsim.simulator.reference import ReferenceUser
    from recbole_mindsim.simulator.stored import load_simulator

    simulator, rng = load_simulator(run), np.random.default_rng(0)
    period, length = simulator.period("train"), simulator.period("train").typical_list_length(10)

    def episode() -> int:
        user = ReferenceUser(simulator, period.population.take(np.arange(1)), length)
        for _ in range(20):
            user.show(rng.choice(period.news[0, :100], 10, replace=False).tolist(), rng)
        return 20

    return rate_of(episode)


def one_sardine(barrier) -> float:
    env = gym.make("sardine:sardine/SlateTopK-Bored-v0", disable_env_checker=True)
    env.reset(seed=0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(100)])

    def step() -> int:
        if any(env.step(next(actions))[2:4]):
            env.reset()
        return 1

    barrier.wait()
    return rate_of(step)


def sardine(processes: str) -> float:
    count, context = int(processes), multiprocessing.get_context("spawn")
    os.environ["OMP_NUM_THREADS"] = "1"  # for the new processes, which would otherwise fight over the cores
    with context.Manager() as manager, context.Pool(count) as pool:
        return sum(pool.map(one_sardine, [manager.Barrier(count)] * count, chunksize=1))


def share_of_matmul(run: str, users: str) -> float:
    """The multiplications that the networks' matrix products execute, over those of a large product in torch."""
    import torch
    from measure import median_seconds

    (env, step), square = stepper(run, int(users)), torch.randn(2048, 2048)
    count = sum(step() for _ in range(42))
    per_slate = sum(work.products[0] for work in env.unwrapped.episodes.works) / count
    return per_slate * rate_of(step) / (2048**3 / median_seconds(lambda: square @ square, 7))


def memory_growth(run: str) -> float:
    """MiB, from 0.2 to 3 million slates."""
    import psutil

    step, count, sizes = stepper(run, 1024)[1], 0, []
    for wanted in (200_000, 3_000_000):
        while count < wanted:
            count += step()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes[1] - sizes[0]


def first_step(run: str, launched: str) -> float:
    stepper(run, 1)[1]()
    return time.time() - float(launched)


def simulated_users(run: str) -> float:
    """A second, files included."""
    from recbole_mindsim import simulate

    with tempfile.TemporaryDirectory() as scratch:
        simulate(run, 10, "content", f"{scratch}/first", show_progress=False)
        started = time.perf_counter()
        simulate(run, 20_000, "content", f"{scratch}/timed", show_progress=False)
        return 20_000 / (time.perf_counter() - started)


def apart(function, *arguments: object) -> float:
    launched = [time.time()] if function is first_step else []
    command = [sys.executable, __file__, "--only", function.__name__, *map(str, [*arguments, *launched])]
    return float(subprocess.check_output(command).split()[-1])


def main(run: str) -> None:
    import torch
    from measure import machine

    print(machine())
    apart(simulated_users, run)  # compiles
    rates = {users: apart(slates, run, users) for users in BATCHES}
    print(", ".join(f"{rate:,.0f} with {users} users" for users, rate in rates.items()))
    best = max(rates, key=rates.get)
    figures = {
        "one user": (slates, run, 1),
        "one SARDINE": (sardine, 1),
        "64 users": (slates, run, 64),
        "SARDINE on all cores": (sardine, torch.get_num_threads()),
        "MINDSim-v0": (slates, run, best, "MINDSim-v0"),
        "best batch": (slates, run, best),
    }
    ratios = [("one user", "one SARDINE"), ("64 users", "SARDINE on all cores")]
    figures |= {"simulate": (simulated_users, run), "first step": (first_step, run)}
    figures["share of matmul"] = (share_of_matmul, run, best)
    rounds = [{name: apart(*call) for name, call in figures.items()} for _ in range(ROUNDS)]
    print(f"Medians of {ROUNDS} rounds, and their range. The best batch is {best} users.")
    found = {name: [own[name] for own in rounds] for name in figures}
    found |= {f"{top} / {bottom}": np.divide(found[top], found[bottom]) for top, bottom in ratios}
    for name, own in found.items():
        print(f"  {name:38}{statistics.median(own):12,.2f} ({min(own):,.2f} to {max(own):,.2f})")
    print(f"The plain reference: {apart(reference, run):,.0f} slates a second")
    print(f"Memory grows by {apart(memory_growth, run):.0f} MiB from 0.2 to 3 million slates")


if __name__ == "__main__":
    if sys.argv[1] == "--only":
        print(globals()[sys.argv[2]](*sys.argv[3:]))
    else:
        main(*sys.argv[1:])
