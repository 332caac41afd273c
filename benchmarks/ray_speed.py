"""A benchmark grid on two Ray workers, against one worker with one thread. The times include Ray's start.

python benchmarks/ray_speed.py [DATASET]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import machine

PROGRAM = Path(__file__).parents[1] / "run_recbole_mindsim.py"
GRID = ["--models=MINDSim,CAUM,NRMS,SASRec", "--num_seeds=3"]


def seconds(output: Path, *flags: str) -> float:
    dataset = [f"--dataset={name}" for name in sys.argv[1:]]
    command, started = [sys.executable, PROGRAM, "benchmark", f"--output={output}"], time.perf_counter()
    subprocess.run(
        [*command, *dataset, *flags],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch:
    seconds(Path(scratch, "cache"), "--models=Random", "--num_seeds=1")
    one, two = (seconds(Path(scratch, str(count)), *GRID, f"--ray_workers={count}") for count in (1, 2))
    same = len({Path(scratch, count, "benchmark.csv").read_bytes() for count in "12"}) == 1
print(
    f"{machine()}\none worker {one:.0f} s, two {two:.0f} s: {one / two:.2f} times as fast; same results: {same}"
)
