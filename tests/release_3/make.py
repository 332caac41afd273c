"""Writes ``stored/``: tiny synthetic examples of all that commit 3709d7a stores, and what it reads from them.

It runs against that commit alone. The files stand for what users have on their disks, so never write them again
to make a test pass.

    PYTHONPATH=CHECKOUT_OF_3709d7a:CHECKOUT_OF_3709d7a/benchmarks python make.py
"""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from recbole.quick_start import run_recbole
from stored_settings import BENCHMARK, INPUTS, RECBOLE, RUNS, SMALL, TUNE
from worlds.visit_world import VisitWorld, VisitWorldSettings

import recbole_mindsim as rm
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies import train
from recbole_mindsim.studies.tune import command, search

WORLD = VisitWorldSettings(
    users=110, days=7, news=300, history=6, slate=9, pool=20, valid_days=1, test_days=1
)


def write_inputs():
    """Write plain logs whose rows are in no order, and whose categories differ in letter case."""
    for name in INPUTS:
        shutil.copytree(Path("../../release_1/stored", name), name)
    log = VisitWorld(WORLD).log()
    rng = np.random.default_rng(0)
    impression = log.candidates.owners()
    events = pd.DataFrame(
        {
            "user": log.user_ids.take(log.user[impression]).to_pylist(),
            "time": log.time[impression].astype(int),
            "item": log.news["item_id"].take(log.candidates.values - 1).to_pylist(),
            "clicked": log.labels.values,
            "seconds": log.seconds.values.round(),
        }
    )
    # Clicked articles tend to stand near the top, so that the simulator learns a position bias.
    height = 1.5 * events.clicked + rng.gumbel(size=len(events))
    events["position"] = height.groupby(impression).rank(ascending=False).astype(int)
    events = events.sample(frac=1, random_state=0)
    items = log.news.select(["item_id", "title", "category"]).to_pandas().sample(frac=1, random_state=0)
    items.iloc[::7, 2] = items.category[::7].str.upper()
    clicks = events.query("clicked == 1")[["user", "time", "item"]]
    for name, table in {"lists": events, "clicks": clicks}.items():
        Path(name).mkdir()
        table.to_parquet(f"{name}/log.parquet", index=False)
        items.to_parquet(f"{name}/items.parquet", index=False)
        Path(name, "synthetic.json").write_text('{"synthetic": true}\n')


def interrupted(owner, name, after):
    """Make ``owner.name`` raise KeyboardInterrupt at the end of its call number ``after``."""
    function = getattr(owner, name)
    calls = []

    def call(*args):
        result = function(*args)
        calls.append(args)
        if len(calls) == after:
            raise KeyboardInterrupt
        return result

    return patch.object(owner, name, call)


def main(cache):
    write_inputs()
    small = SMALL | {"cache_dir": cache}
    rm.convert("lists", "atomic", cache_dir=cache)
    for folder, (model, dataset, settings) in RUNS.items():
        rm.train(model, dataset, folder, **small | settings)
    simulator = load_simulator("simulator")
    assert simulator.knows_position_bias and simulator.visits and simulator.reading
    sizes = {"pool_size": 12, "slate_size": 3, "cache_dir": cache, "show_progress": False}
    rm.agent("simulator", "ppo", "MINDSimVisits-v0", output="agent", steps=1, **sizes)
    expected = {"fingerprint": rm.load("simulator").folder.fingerprint()}

    rm.register()
    with patch.object(Path, "resolve", lambda path: path):
        expected["checkpoint"] = run_recbole(
            "LSTUR", "lists", config_dict=RECBOLE | {"cache_dir": str(cache)}
        )
    for path in list(Path("checkpoint").iterdir()):
        path.rename(path.with_stem("LSTUR"))

    expected["benchmark"] = rm.benchmark(output=cache / "benchmark", **small | BENCHMARK)
    expected["tune"] = rm.tune(output=cache / "tune", **small | TUNE)
    with suppress(KeyboardInterrupt), interrupted(train, "save_run", 4):
        rm.benchmark(output="half-benchmark", **small | BENCHMARK)
    with suppress(KeyboardInterrupt), interrupted(search.Search, "report", 5):
        rm.tune(output="half-tune", **small | TUNE)
    for summary in ("benchmark", "tune"):
        del expected[summary]["output"]
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for folder in [*Path().rglob("*tensorboard"), "log", *INPUTS]:  # curves are named after the machine
        shutil.rmtree(folder)
    for record in Path().rglob(".*.written"):  # so are the entries for them
        record.unlink()


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.chdir(Path(__file__).parent)
    Path("stored").mkdir()
    os.chdir("stored")
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(train, "recorded", str),  # relative paths, so that the folder can move
        patch.object(command, "Workers", lambda *_: Workers(None, None, False)),
        # So that a tiny log teaches visits, and gives small files
        patch("recbole_mindsim.simulator.fitting.visits.FEWEST_RETURNS", 20),
        patch("recbole_mindsim.simulator.fitting.reading._FEWEST_CLICKS", 20),
        patch("recbole_mindsim.simulator.fitting.fit._MOMENTS", 8),
    ):
        main(Path(scratch))
