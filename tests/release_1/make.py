"""Writes ``stored/``: tiny synthetic examples of all that commit 8286bb8 stores, and what it reads from them.

It runs against that commit alone. The files stand for what users have on their disks, so never write them again
to make a test pass.

    PYTHONPATH=CHECKOUT_OF_8286bb8 python make.py
"""

import json
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
import transformers
from recbole_mindsim.data.world import World, WorldSettings, write_world
from recbole_mindsim.experiments import search, training, tune
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.simulator.reference import ReferenceUser
from recbole_mindsim.simulator.rollout import roll_out
from stored_settings import BENCHMARK, MINDSIM, RUNS, SMALL, TUNE

import recbole_mindsim as rm
from recbole_mindsim.simulator.stored import Simulator

WORLD = WorldSettings(users=70, impressions_per_user=4, news=240, candidates=9, history=6, days=4)


def write_inputs():
    write_world(Path("log"), WORLD)
    words = sorted(set(re.findall(r"\w+", " ".join(World(WORLD).titles).lower())))
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "intermediate_size": 8, "max_position_embeddings": 64}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    transformers.BertModel(config).save_pretrained("text-model")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained("text-model")
    # A later release may follow this file. Runs of this one took the mean of the tokens, and must go on doing so.
    Path("text-model/1_Pooling").mkdir()
    Path("text-model/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}\n')

    # Clicks alone, stretched over months, with few on the last days.
    log = World(WORLD).log()
    news = pd.read_csv("log/news.tsv", sep="\t", header=None)
    rows = log.clicks.owners()
    days = (log.time[rows] - log.time.min()) * 25 + log.time.min()
    clicks = {
        "user": log.user[rows],
        "time": days.astype(int),
        "item": news[0].to_numpy()[log.clicks.values - 1],
    }
    Path("plain").mkdir()
    pd.DataFrame(clicks).to_csv("plain/log.csv", index=False)
    news[[0, 3, 1]].to_csv("plain/items.csv", index=False, header=["item", "title", "category"])
    shutil.copy("log/synthetic.json", "plain")


def click_chances():
    """Return the probability of every next click, and of stopping, on three slates of six logged users."""
    simulator = Simulator(Path("simulator"))
    rng = np.random.default_rng(0)
    cases = []
    period = simulator.period("test")
    for row in range(6):
        user = ReferenceUser(simulator, period.users[row], simulator.typical_list_length(4))
        slates = []
        for _ in range(3):
            columns = rng.choice(8, 4, replace=False)
            slate = period.news[row, columns].tolist()
            appeal = torch.tensor(period.appeal[row, columns])
            clicked = slate[: rng.integers(3)]
            chances = [user.chances(slate, clicked[:n], appeal).tolist() for n in range(len(clicked) + 1)]
            slates.append({"columns": columns.tolist(), "clicks": len(clicked), "chances": chances})
            user.remember(slate, clicked)
        cases.append(slates)
    return cases


def mean_returns():
    means = {}
    for name in ("MINDSim-v0", "MINDSimLongTerm-v0"):
        env = gym.make_vec(name, 20_000, simulator="simulator", pool_size=20, slate_size=4, episode_length=2)
        for policy in ("random", "content", "oracle"):
            means[f"{name} {policy}"] = roll_out(env, rm.Policy(policy, env, seed=0), 0).returns.mean()
    return means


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
    expected = {"convert": rm.convert("log", "atomic", cache_dir=cache)}
    rm.add_users("log", rm.train("MINDSim", "log", "simulator", **small | MINDSIM).path, 5, "larger", **small)
    for folder, (model, dataset, settings) in RUNS.items():
        rm.train(model, dataset, folder, **small | settings)
    expected |= {"click_chances": click_chances(), "mean_returns": mean_returns()}

    expected["benchmark"] = rm.benchmark(output=cache / "benchmark", **small | BENCHMARK)
    expected["tune"] = rm.tune(output=cache / "tune", **small | TUNE)
    with suppress(KeyboardInterrupt), interrupted(training, "save_model", 5):
        rm.benchmark(output="half-benchmark", **small | BENCHMARK)
    with suppress(KeyboardInterrupt), interrupted(search.Search, "report", 5):
        rm.tune(output="half-tune", **small | TUNE)
    for summary in ("benchmark", "tune"):
        del expected[summary]["output"]
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for curves in list(Path().rglob("tensorboard")):  # their files are named after the machine
        shutil.rmtree(curves)


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.chdir(Path(__file__).parent)
    Path("stored").mkdir()
    os.chdir("stored")
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(training, "recorded", str),  # relative paths, so that the folder can move
        patch.object(tune, "Workers", lambda *_: Workers(None, None, False)),
    ):
        main(Path(scratch))
