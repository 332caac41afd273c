"""User-steps a second through the public ``step()``, beside the plain reference and SARDINE.

    pip install sardine-rec
    python benchmarks/simulator_speed.py RUN_FOLDER

Actions are drawn beforehand for all three. Only steps that show a slate count, and resets are in the time.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import torch
from measure import machine, median_seconds
from torch.utils.flop_counter import FlopCounterMode

from recbole_mindsim.simulator.reference import ReferenceUser
from recbole_mindsim.simulator.stored import Simulator

SECONDS = 4


class Stepper:
    def __init__(self, run: str, users: int) -> None:
        self.env = gym.make_vec("recbole_mindsim:MINDSim-v0", users, simulator=run)
        self.env.reset(seed=0)
        self.actions = (
            np.random.default_rng(0).random((21, users, 100), np.float32).argsort()[..., :10].copy()
        )
        self.steps = self.clicks = 0

    def episode(self) -> None:
        """Twenty slates, and the step that resets."""
        for action in self.actions:
            observation, reward, *_ = self.env.step(action)
            self.steps += np.count_nonzero(observation["slate"][:, 0])
            self.clicks += reward.sum()

    def rate(self) -> float:
        self.episode()
        started, before = time.perf_counter(), self.steps
        while time.perf_counter() - started < SECONDS:
            self.episode()
        return (self.steps - before) / (time.perf_counter() - started)


def reference_rate(run: str) -> float:
    simulator, rng = Simulator(Path(run)), np.random.default_rng(0)
    news, length = simulator.period("train").news[0, :500], simulator.typical_list_length(10)
    slates = [rng.choice(news, 10, replace=False).tolist() for _ in range(20)]
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        user = ReferenceUser(simulator, simulator.new_users(1, rng), length)
        for slate in slates:
            user.show(slate, rng)
        steps += len(slates)
    return steps / (time.perf_counter() - started)


def sardine_rate(barrier) -> float:
    import sardine  # noqa: F401

    env = gym.make("sardine/SlateTopK-Bored-v0", disable_env_checker=True)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(100)]
    barrier.wait()
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        steps += len(actions)
    return steps / (time.perf_counter() - started)


def main(run: str) -> None:
    print(f"{machine()}; simulator {run}")
    rates = {}
    for users in (1, 16, 256, 1024, 4096, 16_384):
        stepper = Stepper(run, users)
        rates[users] = stepper.rate()
        print(
            f"{users:6} users: {rates[users]:9,.0f} steps a second, {stepper.clicks / stepper.steps:.3f} clicks a slate"
        )
    best = max(rates, key=rates.get)
    reference = reference_rate(run)
    print(
        f"reference: {reference:,.0f}; the engine at {best} users is {rates[best] / reference:.0f} times that"
    )
    cores, context = torch.get_num_threads(), multiprocessing.get_context("spawn")
    os.environ["OMP_NUM_THREADS"] = "1"  # for the new processes, which would otherwise fight over the cores
    with context.Manager() as manager, context.Pool(cores) as pool:
        sardine = sum(pool.map(sardine_rate, [manager.Barrier(cores)] * cores, chunksize=1))
    print(
        f"SARDINE in {cores} processes: {sardine:,.0f}; the engine is {rates[best] / sardine:.1f} times that"
    )

    stepper, square = Stepper(run, best), torch.randn(2048, 2048)
    with FlopCounterMode(display=False) as counter:
        stepper.episode()
    used = counter.get_total_flops() / stepper.steps * rates[best]
    peak = 2 * 2048**3 / median_seconds(lambda: square @ square)
    print(f"matrix products: {used / 1e9:.0f} of the machine's {peak / 1e9:.0f} GFLOP/s, {used / peak:.0%}")

    stepper, sizes = Stepper(run, 1024), []
    for millions in (0.2, 1, 2, 3):
        while stepper.steps < millions * 1e6:
            stepper.episode()
        sizes.append(f"{psutil.Process().memory_info().rss / 2**20:.0f} MiB after {millions} million steps")
    print("memory:", ", ".join(sizes))


if __name__ == "__main__":
    main(sys.argv[1])
