import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from logs import NEWS_IDS, read, write
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score
from test_other_readers import write_ebnerd

import recbole_mindsim as rm


@pytest.fixture(scope="module")
def run(world, quick, tmp_path_factory):
    return rm.train(
        "LSTUR",
        world,
        tmp_path_factory.mktemp("run"),
        popularity=True,
        context=True,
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
    reported = [result["test"][key] for key in ("auc", "mind_mrr", "ndcg@5", "ndcg@10")]
    assert np.mean(values, axis=0) == pytest.approx(reported, abs=1e-3)  # two news may share a title, and tie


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


def test_of_a_dataset_with_an_unlabelled_test_set_that_set_is_ranked_and_never_trained_on(
    run, world, quick, tmp_path
):
    behaviors, news = lines_of(world)
    parts = {
        "train": behaviors[:20],
        "dev": behaviors[20:30],
        "test": [re.sub(r"-[01]\b", "", line) for line in behaviors[30:37]],
    }
    folder = tmp_path / "cache" / "downloads" / "MINDlarge"
    for name, lines in parts.items():
        shutil.make_archive(folder / f"MINDlarge_{name}", "zip", write(tmp_path / name, lines, news))
    for output, dataset in (("by-name", "MINDlarge"), ("by-folder", folder)):
        rm.predict(run.path, dataset, tmp_path / output, cache_dir=tmp_path / "cache")
        ids, ranks = ranks_in(tmp_path / output)
        assert ids == [line.split("\t")[0] for line in parts["test"]]
    scores = [
        np.float32(line.split()[1:]) for line in (tmp_path / output / "scores.tsv").read_text().splitlines()
    ]
    assert [rankdata(-row, "ordinal").tolist() for row in scores] == [row.tolist() for row in ranks]
    with pytest.raises(rm.InputError, match="test split has no impression"):
        rm.load(run.path, test_start="2030-01-01").score(world)
    assert read(folder).in_dev.tolist() == [False] * 20 + [True] * 10
    assert (
        len(run.score(tmp_path / "test"))
        == len(run.score(write(tmp_path / "short", behaviors[:1] * 7, news)))
        == 7
    )


def test_ebnerds_zip_holds_the_name_that_its_leaderboard_wants(run, quick, tmp_path):
    folder = write_ebnerd(tmp_path / "log", [("7", "U1", 1e9, ["N1"], ["N2", "N3"], [1, 0])], NEWS_IDS)
    rm.predict(run.path, folder, tmp_path / "out", cache_dir=quick["cache_dir"])
    assert zipfile.ZipFile(tmp_path / "out" / "prediction.zip").namelist() == ["predictions.txt"]
