"""Writes ``stored/``: tiny synthetic examples of all that commit b817573 stores, and what it reads from them.

It runs against that commit alone. The files stand for what users have on their disks, so never write them again
to make a test pass.

    PYTHONPATH=CHECKOUT_OF_b817573 python make.py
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
from recbole_mindsim.commands import tune
from recbole_mindsim.data.synthetic.visit_world import VisitWorld, VisitWorldSettings
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.jobs import pipeline
from recbole_mindsim.search import search
from stored_settings import BENCHMARK, INPUTS, RECBOLE, RUNS, SMALL, TUNE

import recbole_mindsim as rm
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.runs import fit

WORLD = VisitWorldSettings(users=60, days=7, news=300, history=6, slate=9, pool=20, valid_days=1, test_days=1)


def write_inputs():
    for name in INPUTS:
        shutil.copytree(Path("../../release_1/stored", name), name)
    log = VisitWorld(WORLD).log()
    logs = {"visits": log, "visits-clicked": log.take(np.flatnonzero(log.clicks.lengths))}
    for name, written_log in logs.items():
        Path(name).mkdir()
        write_atomic(written_log, Path(name), name)
    impression = log.candidates.owners()
    rows = {
        "user": log.user[impression],
        "time": log.time[impression].astype(int),
        "item": log.news["item_id"].take(log.candidates.values - 1).to_pylist(),
        "clicked": log.labels.values,
    }
    Path("lists").mkdir()
    pd.DataFrame(rows).to_parquet("lists/log.parquet")
    log.news.select(["item_id", "title", "category"]).to_pandas().to_parquet("lists/items.parquet")
    shutil.copy("log/synthetic.json", "lists")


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
    for dataset in ("lists", "plain"):  # the impressions that this release made of them
        rm.convert(dataset, f"{dataset}-as-read", cache_dir=cache)
    for folder, (model, dataset, settings) in RUNS.items():
        rm.train(model, dataset, folder, **small | settings)
    sizes = {"pool_size": 12, "slate_size": 3, "cache_dir": cache, "show_progress": False}
    rm.agent("simulator", "ppo", output="agent", steps=1, **sizes)
    rm.simulate("simulator", 2, output=Path("simulation").resolve(), long_term=True, minari=True, **sizes)
    for path in Path("simulation").rglob("metadata.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
    expected = {"fingerprint": rm.load("simulator").folder.fingerprint()}

    rm.register()
    with patch.object(Path, "resolve", lambda path: path):
        expected["checkpoint"] = run_recbole(
            "NewsFM", "visits", config_dict=RECBOLE | {"cache_dir": str(cache)}
        )
    for path in list(Path("checkpoint").iterdir()):
        path.rename(path.with_stem("NewsFM"))

    expected["benchmark"] = rm.benchmark(output=cache / "benchmark", **small | BENCHMARK)
    expected["tune"] = rm.tune(output=cache / "tune", **small | TUNE)
    with suppress(KeyboardInterrupt), interrupted(fit, "save_model", 5):
        rm.benchmark(output="half-benchmark", **small | BENCHMARK)
    with suppress(KeyboardInterrupt), interrupted(search.Search, "report", 5):
        rm.tune(output="half-tune", **small | TUNE)
    for summary in ("benchmark", "tune"):
        del expected[summary]["output"]
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for folder in [*Path().rglob("*tensorboard"), *INPUTS]:  # curves are named after the machine
        shutil.rmtree(folder)


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.chdir(Path(__file__).parent)
    Path("stored").mkdir()
    os.chdir("stored")
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(pipeline, "recorded", str),  # relative paths, so that the folder can move
        patch.object(tune, "Workers", lambda *_: Workers(None, None, False)),
        # So that a tiny log teaches visits, and gives small files
        patch("recbole_mindsim.simulator.fit_visits.FEWEST_RETURNS", 20),
        patch("recbole_mindsim.simulator.fit_reading._FEWEST_CLICKS", 20),
        patch("recbole_mindsim.simulator.build._MOMENTS", 8),
    ):
        main(Path(scratch))
