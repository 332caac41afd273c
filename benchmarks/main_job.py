"""The main job's seconds from an empty cache: alone, and beside a busy process.

python benchmarks/main_job.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import machine

ROUNDS = 2


def seconds() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, Path(__file__).parents[1] / "run_recbole_mindsim.py", "--model=MINDSim"]
        started = time.perf_counter()
        subprocess.run(
            [*command, f"--output={scratch}/run", f"--cache_dir={scratch}/cache"],
            capture_output=True,
            check=True,
        )
        return time.perf_counter() - started


def beside_a_busy_process() -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return seconds()
        finally:
            busy.kill()


def main() -> None:
    print(machine())
    jobs = {"alone": seconds, "beside a busy process": beside_a_busy_process}
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(ROUNDS)]
    for name in jobs:
        times = ", ".join(f"{own[name]:.1f}" for own in rounds)
        print(
            f"{name}: {times} s; {statistics.median(own[name] / own['alone'] for own in rounds):.2f} times alone"
        )


if __name__ == "__main__":
    main()
