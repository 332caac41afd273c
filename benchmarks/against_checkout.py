"""This code's speed over that of another checkout, through public calls, in ``MINDSimVisits-v0``.

    python benchmarks/against_checkout.py RUN OTHER_CHECKOUT OTHER_RUN [FIGURE ...]

Each has a simulator of its own, but both train their agents in the other's. They take turns, a process for each figure.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

ENV, ROUNDS, AGENT_STEPS = "MINDSimVisits-v0", 3, 150_000


def slates_a_second(run: str, users: int, kind: str = "") -> float:
    import recbole_mindsim as rm

    env = gym.make_vec(ENV, users, simulator=run) if users > 1 else gym.make(ENV, simulator=run)
    env = rm.VectorCandidateFeatures(env) if kind == "features" else env
    first_ten = np.broadcast_to(np.arange(10), env.action_space.shape).copy()  # pools are shuffled
    policy, seen = (
        rm.Policy("content", env) if kind == "content" else lambda _: first_ten,
        env.reset(seed=0)[0],
    )
    for seconds in (0.5, 2):  # the first round is not timed
        seen, started, slates = env.step(policy(seen))[0], time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            seen, _, _, is_over, _ = env.step(policy(seen))
            slates += np.count_nonzero(seen["slate"][:, 0]) if users > 1 else 1
            seen = env.reset()[0] if is_over is True else seen
    return slates / (time.perf_counter() - started)


def ppo(run: str, seed: int) -> list[float]:
    """Steps a second, and clicks an episode on the test days."""
    import recbole_mindsim as rm

    with tempfile.TemporaryDirectory() as folder:
        given = {"env": ENV, "cache_dir": folder, "show_progress": False}
        rm.agent(run, "ppo", output=f"{folder}/first", steps=1, **given)  # compiles
        started = time.perf_counter()
        steps = rm.agent(run, "ppo", output=f"{folder}/agent", steps=AGENT_STEPS, seed=seed, **given)[
            "curve"
        ][-1]["steps"]
        speed = steps / (time.perf_counter() - started)
        found = rm.compare(run, ["random", f"{folder}/agent"], 4000, output=f"{folder}/test", **given)
    return [speed, found["simulators"][0]["policies"][f"{folder}/agent"]["all"]["clicks"]["mean"]["value"]]


def seconds_of_compiling(run: str) -> float:
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        env, started = gym.make(f"recbole_mindsim:{ENV}", simulator=run), time.perf_counter()
        env.reset(seed=0), env.step(np.arange(10))
        return time.perf_counter() - started


def seconds_of_training(run: str) -> float:
    """The command that made ``run``, again. Its text vectors are in the cache."""
    script = Path(os.environ["PYTHONPATH"], "run_recbole_mindsim.py")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, script, f"--config_files={run}/config.yaml", f"--output={folder}/run"]
        started = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - started


FIGURES = {
    "one": lambda run, _: slates_a_second(run, 1),
    "64": lambda run, _: slates_a_second(run, 64),
    "1024": lambda run, _: slates_a_second(run, 1024),
    "content": lambda run, _: slates_a_second(run, 1024, "content"),
    "features": lambda run, _: slates_a_second(run, 1024, "features"),
    "ppo": ppo,
    "compiling": lambda run, _: seconds_of_compiling(run),
    "training": lambda run, _: seconds_of_training(run),
}


def apart(checkout: Path, name: str, run: str, number: int) -> list[float]:
    command = [sys.executable, __file__, "--only", name, run, str(number)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)}, text=True)
    return list(map(float, printed.splitlines()[-1].split()))


def main(run: str, other: str, other_run: str, *names: str) -> None:
    print(
        f"Medians of up to {ROUNDS} rounds: this code, the other, and the ratio with its range (synthetic data)"
    )
    for name in names or FIGURES:
        sides = (Path(__file__).parents[1], other_run if name == "ppo" else run), (Path(other), other_run)
        rounds = range(1 if name in ("compiling", "training") else ROUNDS)
        found = np.array(
            [[apart(checkout, name, own, number) for checkout, own in sides] for number in rounds]
        )
        for label, (ours, theirs) in zip((name, "its clicks"), found.T, strict=False):
            ratios = ours / theirs
            ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            print(f"  {label:12}{np.median(ours):12,.2f}{np.median(theirs):12,.2f}  {ratio}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--only":
        print(*np.atleast_1d(FIGURES[sys.argv[2]](sys.argv[3], int(sys.argv[4]))))
    else:
        main(*sys.argv[1:])
