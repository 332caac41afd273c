"""Time each public call on a synthetic log, which is as large as the bundled one or a multiple of that.

python benchmarks/public_calls.py FOLDER [CALL ...] [--scale=10]

A larger log has more readers, over the same days and articles. The calls that follow ``train`` use its run, and a
later invocation with the same FOLDER finds it there. Each call is made once, so its time includes any first import.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from command_line import add_config_files_flag, make_parser
from measure import describe_machine
from recommenders import FavouriteSections
from worlds.visit_world import BUNDLED, write_visit_world

import recbole_mindsim as rm
from recbole_mindsim.studies.sample import synthetic_frames

DAYS_OF_PAST_TEST = 3


def with_past_test(events: pd.DataFrame) -> pd.DataFrame:
    """Return ``events`` with the column ``arm``, which divides the readers of the last days between "a" and "b"."""
    is_in_test = events.time >= events.time.max() - pd.Timedelta(days=DAYS_OF_PAST_TEST)
    arms = pd.Series(pd.factorize(events.user)[0] % 2).map({0: "a", 1: "b"})
    return events.assign(arm=arms.where(is_in_test))


def public_calls(folder: Path, config_files: str | None) -> dict[str, Callable[[], object]]:
    """Return each call by its name. All of them read the log in ``folder``, and write beside it."""
    log = folder / "log"
    run = folder / "train"

    def into(name: str) -> dict[str, Any]:
        return {"output": folder / name, "overwrite": True, "show_progress": False}

    def training(name: str) -> dict[str, Any]:
        return into(name) | {"config_files": config_files or ()}

    def top_k() -> object:
        loaded = rm.load(run)
        return loaded.top_k(list(loaded.user_vectors().index))

    def from_frames() -> object:
        return rm.Log.from_frames(*synthetic_frames(log))

    def backtest() -> object:
        events, items, history = synthetic_frames(log)
        tested_log = rm.Log.from_frames(with_past_test(events), items, history)
        return rm.backtest(tested_log, control="a", **training("backtest"))

    policies = {"today": "logged", "mine": FavouriteSections}
    return {
        "convert": lambda: rm.convert(log, **into("convert")),
        "from_frames": from_frames,
        "train": lambda: rm.train("MINDSim", log, **training("train")),
        "predict": lambda: rm.predict(run, log, **into("predict")),
        "score": lambda: rm.load(run).score(),
        "top_k": top_k,
        "simulate": lambda: rm.simulate(run, **into("simulate")),
        "compare": lambda: rm.compare(run, policies, days=1, **into("compare")),
        "agent": lambda: rm.agent(run, **into("agent")),
        "add_users": lambda: rm.add_users(log, run, simulated_users=1000, **training("add_users")),
        "fidelity": lambda: rm.fidelity(run, trained_policies=None, second_seed=False, **into("fidelity")),
        "backtest": backtest,
        "benchmark": lambda: rm.benchmark("FM", 1, log, **training("benchmark")),
        "augment": lambda: rm.augment(
            log, models="FM", num_seeds=1, curve=0, simulator=run, **training("augment")
        ),
    }


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("calls", nargs="*", help="the names of the calls to time, in place of all")
    parser.add_argument("--scale", type=float, default=1, help="the log's readers, over the bundled log's")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    log = arguments.folder / "log"
    if not log.exists():
        users = round(BUNDLED.users * arguments.scale)
        newcomers = round(BUNDLED.newcomers * arguments.scale)
        write_visit_world(log, replace(BUNDLED, users=users, newcomers=newcomers))
    calls = public_calls(arguments.folder, arguments.config_files)
    print(describe_machine())
    for name in arguments.calls or calls:
        started = time.perf_counter()
        calls[name]()
        print(f"{name}: {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    main()
