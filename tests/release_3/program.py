"""A user's program, written against the docs of commit 3709d7a. It has to run on every later release, unchanged.

It has the names and flags that ``release_2/program.py`` lacks. Run it in a copy of ``stored/`` and its inputs.
"""

import contextlib
import io
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

import recbole_mindsim as rm
from recbole_mindsim.cli import main

MACHINE = {"cache_dir": "cache", "show_progress": False}
SMALL = MACHINE | {"text_model": "text-model", "embedding_size": 8, "epochs": 1}
SIZES = {"pool_size": 12, "slate_size": 3}
CANDIDATES = """request user time item title category age_hours showings_1h clicks_1h showings_24h clicks_24h
times_shown""".split()  # noqa: SIM905


class FavouriteSections:
    def score(self, candidates, history):
        assert list(candidates) == CANDIDATES and list(history) == ["user", "item", "title", "category"]
        read = history.groupby(["user", "category"]).size().rename("read")
        return candidates.join(read, on=["user", "category"]).read.fillna(0) / (1 + candidates.times_shown)

    def learn(self, events):
        assert set(events) == {*CANDIDATES[1:], "impression", "position", "clicked", "seconds"}


def newest(candidates, history):
    return -candidates.age_hours


def command(*words, **flags):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main([*words, *(f"--{key}={value}" for key, value in flags.items())])
    return printed.getvalue()


def holds(folder, names):
    assert set(names.split()) <= {path.name for path in Path(folder).iterdir()}, folder


def frames():
    events, items, history = rm.sample_frames()
    assert len(rm.Log.from_frames(events[:5000], items, history, skip_checks=["users"]))

    events = pd.read_parquet("lists/log.parquet")
    items = pd.read_parquet("lists/items.parquet")
    events = events.rename(columns={"user": "visitor"}).assign(seconds=events.seconds * 1000)
    reading = {"units": {"seconds": "ms"}, "bad_rows": "drop", "list_gap": 1, "skip_checks": "lists,history"}
    log = rm.Log.from_frames(events, items, columns={"user": "visitor"}, **reading)
    valid_start, test_start = pd.to_datetime(events.time, unit="s").quantile([0.5, 0.6])
    cuts = {"valid_start": valid_start, "test_start": test_start}
    run = rm.train("FM", log, output="first", context=True, context_width=4, **SMALL | cuts)
    assert rm.load("first", **MACHINE).score(log)[0].ndim == 1
    assert list(run.top_k(events.visitor[:1], k=2)) == ["user", "rank", "item", "title", "score"]
    assert run.user_vectors().shape[1] == run.news_vectors().shape[1] == 8
    later = rm.train(dataset=log, output="later", start_from=run, day_start=0, **MACHINE)
    assert later.result["started_from"] == "first"

    vectors = {item: np.arange(3.0) + number % 5 for number, item in enumerate(items.item_id)}
    with_vectors = rm.Log.from_frames(pd.read_parquet("lists/log.parquet"), vectors=vectors)
    holds(rm.train("MeanEmbedding", with_vectors, "by-vectors", **MACHINE), "item_vectors.parquet")
    for number, augmentation in enumerate(("validated", "pooled", 0.5)):
        added = {"simulated_users": 3, "simulator": "simulator", "simulated_clicks": "taste"}
        rm.train("FM", "lists", f"added-{number}", augmentation=augmentation, **SMALL | added)


def forecasting():
    section = pd.read_parquet("simulator/news.parquet").category.mode()[0]
    policies = {
        "today": "popular",
        "mine": FavouriteSections,
        "object": FavouriteSections(),
        "function": newest,
        "edited": rm.Edited("content", pin={1: "fresh"}, cap={section: 2}),
        "typed": f"__main__:FavouriteSections+pin=fresh@2+cap={section}:1+exploration=0.1",
        "ranker": "ranker",
        "agent": "agent",
        "agent as a recommender": rm.AgentRecommender("agent", "simulator", **MACHINE),
    }
    site = {"days": 1, "retrain_hours": 12, "reward": "seconds", "history_length": 20, "dataset": "lists"}
    result = rm.compare("simulator", policies, users=30, output="site", **site | SIZES | MACHINE)
    holds(
        result["output"], "compare.json compare.csv by_day.csv report.html gains.pdf curves.pdf compare.tex"
    )
    numbers = [kind + end for kind in ("mean", "difference", "gain") for end in ("", "_low", "_high")]
    assert (
        list(result.table) == ["simulator", "policy", "segment", "figure", *numbers]
        and "day" in result.by_day
    )
    figures = "return clicks seconds visits slates came_back breadth likeness gini age_hours"
    assert set(figures.split()) <= set(result.table.figure) and len(result.readers) == 30 * len(policies)
    assert "mine" in str(result)
    printed = command(
        "compare", run="simulator,simulator-ranker", policies="random,oracle", days=0.5, **SIZES | MACHINE
    )
    assert "simulator-ranker" in printed


def environments():
    env = rm.DiscreteAction(gym.make("MINDSim-v0", simulator="simulator", pool_size=12, slate_size=1))
    env.reset(seed=0)
    assert env.step(3)[1] in (0, 1)
    many = rm.VectorDiscreteAction(
        gym.make_vec("MINDSim-v0", 2, simulator="simulator", pool_size=12, slate_size=1)
    )
    many.reset(seed=0)
    assert many.step(np.array([0, 1]))[1].shape == (2,)
    flags = {"env": "MINDSimVisits-v0", "user_source": "log", "real_histories": True, "position_bias": 0}
    command("simulate", run="simulator", users=5, output="played", **flags | SIZES | MACHINE)
    assert json.loads(Path("played/simulation.json").read_text())["holds_real_data"]


if __name__ == "__main__":
    for part in (frames, forecasting, environments):
        part()
        print(part.__name__)
