"""What every model promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from recbole.utils import init_seed

import recbole_mindsim
from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.resolve import model_properties
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.studies.entries import CONTROLS

LONGER = {"epochs": 3, "learning_rate": 0.01, "train_batch_size": 32, "MAX_ITEM_LIST_LENGTH": 20}
LONGER |= {"projection": "pca"}  # the default is fitted on clicks, and would hand the signal to a cosine
SHORT = {"MINDSim": {"history_epochs": 1, "ranking_only": True}}
CASES = {name: (name, {}) for name in names_in("model")} | {
    "MINDSim-greedy": ("MINDSim", {"decoding": "greedy"}),
    "MINDSim-no-encoder": ("MINDSim", {"encoder": False}),
    "MINDSim-no-decoder": ("MINDSim", {"decoder": False}),
    "MINDSim-popularity": ("MINDSim", {"popularity": True}),
    "MeanEmbedding-popularity": ("MeanEmbedding", {"popularity": True}),
    "NAML-popularity-hidden": ("NAML", {"popularity": True, "earlier_clicks": False, "negatives": 4}),
    "MINDSim-context": ("MINDSim", {"context": True}),
    "NAML-context-hidden": ("NAML", {"context": True, "earlier_clicks": False, "negatives": 4}),
    "GAUM-lstm": ("GAUM", {"history_encoder": "lstm"}),
    "FM-finetuned": ("FM", {"finetune_steps": 3}),
}
CASES |= {
    f"{name}-own": (name, {"news_encoder": "own"})
    for name in names_in("model")
    if "news_encoder" in model_properties(name)
}
# FIM convolves every pair of words for every click of the history. Four clicks still fill two of its windows.
CASES["FIM-own"] = ("FIM", {"news_encoder": "own", "MAX_ITEM_LIST_LENGTH": 4, "epochs": 2})


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CASES]
)
def run(request, planted, quick, tmp_path_factory):
    name, case_settings = CASES[request.param]
    return recbole_mindsim.train(
        name, planted, tmp_path_factory.mktemp("run"), **quick | LONGER | SHORT.get(name, {}) | case_settings
    )


@pytest.fixture(scope="module")
def split(run):
    return run.training_split()


@pytest.fixture(scope="module")
def scores(run, split):
    return scores_on(run, split)


def scores_on(run, split):
    model, data = run.restore(split)
    return score_impressions(model, data.part("test"))


def assert_same(run, actual, expected):
    if getattr(run.settings, "decoding", None) == "greedy":  # rounding may swap two ranks
        assert np.mean(actual == expected) > 0.99
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


def test_it_gains_over_its_initial_weights_on_a_signal_that_a_cosine_cannot_find(run, split, scores):
    def auc(test_scores):
        return Ranking(test_scores, split.log.labels.take(split.rows("test")).values).auc().mean()

    config = NewsConfig(run.kind.cls, run.settings)
    data = NewsDataset(config, split)
    init_seed(run.settings.seed, True)
    initial = auc(score_impressions(run.kind.cls(config, data), data.part("test")))
    trained = auc(scores)
    assert not torch.is_anomaly_enabled()  # importing RecBole's own models turns it on
    if run.kind.name == "MeanEmbedding" and run.settings.popularity:  # which learns that term alone
        assert trained > initial + 0.03
    elif run.kind.name in CONTROLS:
        low, high = {"Random": (0.44, 0.56), "Popularity": (0.53, 1), "MeanEmbedding": (0, 0.56)}[
            run.kind.name
        ]
        assert low < trained == initial < high
    else:
        assert trained > max(initial + 0.15, 0.72)


def test_a_loaded_run_gives_the_scores_that_it_stored(run, quick):
    loaded = recbole_mindsim.load(run.path, cache_dir=quick["cache_dir"])
    lines = (run.path / "scores.tsv").read_text().splitlines()
    for line, again in zip(lines, loaded.score(), strict=True):
        np.testing.assert_array_equal(np.float32(line.split("\t")[1].split()), again)


@torch.no_grad()
def test_padding_and_batch_mates_change_no_score(run, split, scores):
    model, data = run.restore(split)
    test = data.part("test")
    alone = [model.predict(test[[row]])[0].numpy() for row in range(60)]
    assert_same(run, np.concatenate(alone), scores.values[: scores.offsets[60]])


def test_the_order_of_candidates_changes_no_score(run, split, scores):
    log = split.log
    keys = np.random.default_rng(0).random(len(log.labels.values))
    shuffled = replace(log, candidates=log.candidates.sorted_by(keys), labels=log.labels.sorted_by(keys))
    expected = scores.sorted_by(log.labels.like(keys).take(split.rows("test")).values)
    assert_same(run, scores_on(run, Split(shuffled, split.part)).values, expected.values)


def test_its_own_and_later_labels_change_no_score(run, split, scores):
    log = split.log
    rows = split.rows("test")
    cut = np.sort(log.time[rows])[len(rows) // 2]
    flipped = np.where((log.time >= cut)[log.labels.owners()], 1 - log.labels.values, log.labels.values)
    changed = scores_on(run, Split(replace(log, labels=log.labels.like(flipped)), split.part))
    until_cut = np.flatnonzero(log.time[rows] <= cut)
    assert_same(run, changed.take(until_cut).values, scores.take(until_cut).values)


@torch.no_grad()
def test_a_batch_of_empty_histories_is_scored(run, split):
    model, data = run.restore(split)
    empty = np.flatnonzero((data.past.seen == 0) & (data.log.histories.lengths[data.log.reader] == 0))
    assert len(empty)
    assert torch.isfinite(model.predict(data.batch(empty))).all()
