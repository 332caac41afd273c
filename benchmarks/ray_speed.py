"""Time a benchmark on two Ray workers, against one. Each worker has one thread, and the times include Ray's start.

python benchmarks/ray_speed.py [DATASET]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command_line import add_config_files_flag, make_parser
from measure import describe_machine

PROGRAM = Path(__file__).parents[1] / "run_recbole_mindsim.py"


def time_benchmark(output: Path, flags: list[str]) -> float:
    """Run the command ``benchmark`` with ``flags`` into the folder ``output``, and return its seconds."""
    command = [sys.executable, PROGRAM, "benchmark", f"--output={output}", *flags]
    started = time.perf_counter()
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, capture_output=True)
    return time.perf_counter() - started


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("dataset", nargs="?", help="a log in place of the bundled one")
    parser.add_argument("--models", default="MINDSim,CAUM,NRMS,SASRec", help="between commas")
    parser.add_argument("--seeds", type=int, default=3, help="how often each model is trained")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    data_flags = []
    if arguments.dataset:
        data_flags.append(f"--dataset={arguments.dataset}")
    if arguments.config_files:
        data_flags.append(f"--config_files={arguments.config_files}")
    grid_flags = [*data_flags, f"--models={arguments.models}", f"--num_seeds={arguments.seeds}"]

    with tempfile.TemporaryDirectory() as scratch:
        # This first run fills the cache, so that neither timed run reads the log or encodes its titles.
        time_benchmark(Path(scratch, "cache"), [*data_flags, "--models=Random", "--num_seeds=1"])
        one_worker_seconds = time_benchmark(Path(scratch, "1"), [*grid_flags, "--ray_workers=1"])
        two_worker_seconds = time_benchmark(Path(scratch, "2"), [*grid_flags, "--ray_workers=2"])
        one_worker_table = Path(scratch, "1", "benchmark.csv").read_bytes()
        two_worker_table = Path(scratch, "2", "benchmark.csv").read_bytes()
    print(describe_machine())
    print(
        f"one worker {one_worker_seconds:.0f} s, two {two_worker_seconds:.0f} s: "
        f"{one_worker_seconds / two_worker_seconds:.2f} times as fast; "
        f"same results: {one_worker_table == two_worker_table}"
    )


if __name__ == "__main__":
    main()
