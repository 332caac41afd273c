import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from recbole.evaluator import metrics as stock
from sklearn.metrics import ndcg_score, roc_auc_score

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator.exposure import exposure
from recbole_mindsim.model.evaluator.ranking import Ranking

NAMES = ["auc", "mind_mrr", *(f"{name}@{k}" for name in ("ndcg", "mrr", "precision") for k in (1, 2, 5))]


def ranking(lists):
    scores, labels = (np.concatenate(part) for part in zip(*lists, strict=True))
    return Ranking(Ragged.from_lengths(scores, np.array([len(s) for s, _ in lists])), labels)


def random_lists(seed, levels):
    rng = np.random.default_rng(seed)
    return [
        (
            rng.integers(levels, size=size).astype(float),
            rng.permutation([0, 1, *(rng.random(size - 2) < 0.2)]),
        )
        for size in rng.integers(2, 40, 60)
    ]


@pytest.mark.parametrize("levels", [3, 10**9])
def test_auc_and_ndcg_agree_with_scikit_learn(levels):
    lists = random_lists(0, levels)
    np.testing.assert_allclose(ranking(lists).metric("auc"), [roc_auc_score(y, s) for s, y in lists])
    for k in (1, 5, 10):
        expected = [ndcg_score([y], [s], k=k) for s, y in lists]
        np.testing.assert_allclose(ranking(lists).metric(f"ndcg@{k}"), expected, atol=1e-12)


def test_cut_off_metrics_agree_with_recboles(monkeypatch):
    monkeypatch.setattr(np, "float", float, raising=False)
    lists = random_lists(1, 10**9)
    hits = np.array([np.pad(y[np.argsort(-s)], (0, 10))[:10] for s, y in lists], bool)
    config = {"topk": [10], "metric_decimal_place": 4}
    expected = {
        "mrr": stock.MRR(config).metric_info(hits),
        "precision": stock.Precision(config).metric_info(hits),
        "ndcg": stock.NDCG(config).metric_info(hits, np.array([y.sum() for _, y in lists])),
    }
    for name, k in itertools.product(expected, (1, 5, 10)):
        np.testing.assert_allclose(ranking(lists).metric(f"{name}@{k}"), expected[name][:, k - 1])


def test_minds_mrr_averages_over_all_clicks():
    assert ranking([([4.0, 3, 2, 1], [0, 1, 0, 1])]).metric("mind_mrr") == pytest.approx(
        [(1 / 2 + 1 / 4) / 2]
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), max_size=3), st.integers(0, 2))
def test_ties_get_the_mean_over_all_their_orders(others, score):
    scores, labels = np.array([(1, 0), (score, 1), *others]).T
    broken = ranking(
        [(scores + np.array(p) / 10, labels) for p in itertools.permutations(range(len(scores)))]
    )
    for name in NAMES:
        assert ranking([(scores, labels)]).metric(name)[0] == pytest.approx(broken.metric(name).mean())


def test_lists_without_a_click_or_a_non_click_are_left_out():
    result = ranking([([1.0, 2], [0, 0]), ([1.0, 2], [0, 1]), ([1.0], [1])])
    assert result.kept.tolist() == [False, True, False]
    assert result.metric("auc").tolist() == [1]


def test_coverage_and_gini_count_the_top_five_among_the_news_on_offer():
    candidates = Ragged.from_padded(np.array([[1, 2, 3, 4, 5, 6, 9], [9, 6, 5, 4, 3, 2, 1]]))
    same_for_all = exposure(candidates, candidates.like(candidates.values * 1.0))
    assert same_for_all == pytest.approx({"coverage@5": 5 / 7, "gini@5": 2 / 7})
    assert exposure(candidates, candidates.like(np.zeros(14)))["coverage@5"] == 1
