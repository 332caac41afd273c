import json
import re
import zipfile

import numpy as np
import pytest
from logs import read, write
from sklearn.metrics import roc_auc_score

import recbole_mindsim as rm


@pytest.fixture(scope="module")
def run(world, quick, tmp_path_factory):
    return rm.train(
        "LSTUR",
        world,
        tmp_path_factory.mktemp("run"),
        popularity=True,
        news_encoder="own",
        **quick | {"epochs": 1},
    )


def ranks_in(folder):
    lines = [line.split(" ") for line in (folder / "prediction.txt").read_text().splitlines()]
    return [number for number, _ in lines], [np.array(json.loads(ranks)) for _, ranks in lines]


def lines_of(world):
    return [(world / name).read_text().splitlines() for name in ("behaviors.tsv", "news.tsv")]


def test_minds_metrics_from_the_file_equal_ours(run, world, quick, tmp_path):
    behaviors, news = lines_of(world)
    log = read(write(tmp_path / "log", [line for line in behaviors[::-1] if "\t\t" not in line][:300], news))
    result = rm.predict(run.path, tmp_path / "log", tmp_path / "out", cache_dir=quick["cache_dir"])
    ids, ranks = ranks_in(tmp_path / "out")
    assert ids == log.impression_ids.to_pylist()
    assert zipfile.ZipFile(tmp_path / "out" / "prediction.zip").namelist() == ["prediction.txt"]

    def ndcg(labels, rank, k):
        return (labels * (rank <= k) / np.log2(rank + 1)).sum() / (
            1 / np.log2(np.arange(min(labels.sum(), k)) + 2)
        ).sum()

    values = [
        [roc_auc_score(y, 1 / rank), (y / rank).sum() / y.sum(), ndcg(y, rank, 5), ndcg(y, rank, 10)]
        for y, rank in ((log.labels[row], ranks[row]) for row in np.flatnonzero(log.rankable))
    ]
    ours = [result["test"][key] for key in ("auc", "mind_mrr", "ndcg@5", "ndcg@10")]
    assert np.mean(values, axis=0) == pytest.approx(ours, abs=1e-3)  # two news may share a title, and tie


def test_labels_are_never_seen_and_need_not_be_there(run, world, quick, tmp_path):
    behaviors, news = lines_of(world)
    write(tmp_path / "bare", [re.sub(r"-[01]\b", "", line) for line in behaviors], news)
    for name, dataset in (("with", world), ("without", tmp_path / "bare")):
        rm.predict(run.path, dataset, tmp_path / name, cache_dir=quick["cache_dir"])
    assert (tmp_path / "with" / "prediction.txt").read_text() == (
        tmp_path / "without" / "prediction.txt"
    ).read_text()
    assert (tmp_path / "with" / "result.json").exists() and not (
        tmp_path / "without" / "result.json"
    ).exists()


def test_unseen_news_and_users_are_ranked_by_their_text(run, quick, tmp_path):
    titles = [
        "Chef talks about pasta recipe",
        "Bakery weighs in on soup menu",
        "Senator talks about voter poll",
    ]
    news = [f"X{n}\tnew\tnewer\t{title}" for n, title in enumerate(titles)]
    write(tmp_path / "log", ["7\tnobody\t2/1/2024 1:00:00 PM\tX0\tX2 X1"], news)
    rm.predict(run.path, tmp_path / "log", tmp_path / "out", cache_dir=quick["cache_dir"])
    assert (tmp_path / "out" / "prediction.txt").read_text() == "7 [2,1]\n"


def test_refit_trains_on_all_days_for_the_chosen_epochs_and_says_so(mindsim, world, quick, tmp_path):
    result = rm.predict(mindsim.path, world, tmp_path, refit=True, cache_dir=quick["cache_dir"])
    again = rm.load(tmp_path / "refit")
    assert (
        again.result["split"]["train"]["impressions"]
        == result["impressions_within_training_days"]
        == len(read(world))
    )
    assert again.result["best"] == mindsim.result["best"]
