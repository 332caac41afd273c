"""The main job's seconds from an empty cache: alone, beside a busy process, and in an earlier release.

python benchmarks/main_job.py [RELEASE_CHECKOUT]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import machine

ROUNDS = 2


def seconds(checkout: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, checkout / "run_recbole_mindsim.py", "--model=MINDSim"]
        started = time.perf_counter()
        subprocess.run(
            [*command, f"--output={scratch}/run", f"--cache_dir={scratch}/cache"],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            check=True,
        )
        return time.perf_counter() - started


def beside_a_busy_process(checkout: Path) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return seconds(checkout)
        finally:
            busy.kill()


def main(release: str | None = None) -> None:
    print(machine())
    here = Path(__file__).resolve().parents[1]
    jobs = {"alone": (seconds, here), "beside a busy process": (beside_a_busy_process, here)}
    jobs |= {"the release, alone": (seconds, Path(release).resolve())} if release else {}
    rounds = [{name: job(checkout) for name, (job, checkout) in jobs.items()} for _ in range(ROUNDS)]
    for name in jobs:
        times = ", ".join(f"{own[name]:.1f}" for own in rounds)
        print(
            f"{name}: {times} s; {statistics.median(own[name] / own['alone'] for own in rounds):.2f} times alone"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
