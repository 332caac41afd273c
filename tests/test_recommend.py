import numpy as np
import pytest
from logs import write
from worlds.world import World, WorldSettings

import recbole_mindsim as rm
from recbole_mindsim.features.text.encoder import Encoder

TITLES = sorted(set(World(WorldSettings(news=100, seed=9)).titles))[::3]
HISTORY = TITLES[:8]
CANDIDATES = TITLES[6:]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("MINDSim", {"ranking_only": True, "history_epochs": 1, "context": True}),
        ("LSTUR", {"news_encoder": "own", "popularity": True}),
        ("GNewsRec", {}),
        ("MeanEmbedding", {}),
    ],
)
def test_it_agrees_with_predict(model, settings, world, quick, tmp_path):
    run = rm.train(model, world, tmp_path / "run", **quick | settings | {"epochs": 1})
    ids = {title: f"X{number}" for number, title in enumerate(TITLES)}
    lines = [
        f"1\tnew\t1/1/2030 1:00:00 AM\t{' '.join(map(ids.get, history))}\t{' '.join(map(ids.get, CANDIDATES))}"
        for history in (HISTORY, [])
    ]
    for number, history in enumerate([HISTORY, []]):
        log = write(
            tmp_path / f"log{number}",
            [lines[number]],
            [f"{ids[title]}\t\t\t{title}\t\t\t\t" for title in TITLES],
        )
        out = rm.predict(run.path, log, tmp_path / f"out{number}", cache_dir=quick["cache_dir"])["output"]
        expected = np.float32((tmp_path / out / "scores.tsv").read_text().split()[1:])
        recommended = run.recommend(history, CANDIDATES, k=1000)
        np.testing.assert_allclose([dict(recommended)[title] for title in CANDIDATES], expected, atol=1e-4)
        assert [score for _, score in recommended] == sorted(dict(recommended).values(), reverse=True)
        assert run.recommend(history, CANDIDATES) == recommended[:10]
        assert np.ptp(expected) > 0.01 or not history


def test_it_encodes_no_title_twice_and_offers_none_twice(mindsim, monkeypatch):
    encoded = []
    encode = Encoder.encode
    run = rm.load(mindsim.path)
    monkeypatch.setattr(
        Encoder, "encode", lambda self, titles, device: encoded.extend(titles) or encode(self, titles, device)
    )
    assert len(run.recommend(HISTORY * 2, CANDIDATES[:5] * 2, 100)) == 5
    run.recommend(HISTORY, CANDIDATES)
    assert sorted(encoded) == TITLES
    assert run.recommend(HISTORY, []) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("one title", CANDIDATES), "history cannot be"),
        ((HISTORY, ["a", None]), "candidates cannot be"),
        ((HISTORY, CANDIDATES, 0), "k cannot be"),
        ((HISTORY, ["a"] * 5001), "at most 5000"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, mindsim):
    with pytest.raises(rm.InputError, match=message):
        mindsim.recommend(*arguments)


def test_a_run_without_text_says_so(world, quick, tmp_path):
    run = rm.train("MeanEmbedding", world, tmp_path, **quick | {"text_model": "none"})
    with pytest.raises(rm.InputError, match="cannot read titles"):
        run.recommend(HISTORY, CANDIDATES)


def test_an_unreadable_title_among_known_ones_is_not_refused(mindsim):
    run = rm.load(mindsim.path)
    run.recommend(HISTORY, CANDIDATES)
    assert len(run.recommend(HISTORY, [*CANDIDATES, "Новости дня"], 100)) == len(CANDIDATES) + 1


def test_top_k_is_the_best_of_the_vectors_products_without_what_was_read(mindsim):
    log = mindsim.training_split().log
    ids = np.array(["", *log.news["item_id"].to_pylist()])
    users = log.user_ids.to_pylist()[:20]
    top = mindsim.top_k(users, k=30)
    scores = mindsim.user_vectors() @ mindsim.news_vectors().T
    would_have_come = 0
    for number, user in enumerate(users):
        rows = np.flatnonzero(log.user == number)
        read = ids[np.r_[log.histories[log.reader[rows[0]]], log.clicks.take(rows).values]]
        user_top = top[top.user == user]
        np.testing.assert_allclose(user_top.score, scores.loc[user].drop(read).nlargest(30), atol=1e-4)
        np.testing.assert_allclose(user_top.score, scores.loc[user, user_top.item], atol=1e-4)
        assert user_top["rank"].tolist() == list(range(1, 31)) and not user_top.item.isin(read).any()
        would_have_come += scores.loc[user].nlargest(30).index.isin(read).sum()
    assert would_have_come
    assert mindsim.top_k(user, among=[read[-1], user_top.item.iloc[3]]).item.tolist() == [
        user_top.item.iloc[3]
    ]
    for arguments, message in {("nobody",): 'no user "nobody"', (user, 1, 7): 'no news "7"'}.items():
        with pytest.raises(rm.InputError, match=message):
            mindsim.top_k(*arguments)


def test_another_models_user_is_the_mean_of_their_clicks_to_the_logs_last(world, quick, tmp_path):
    run = rm.train(
        "BPR", world, tmp_path, **quick | {"epochs": 1, "earlier_clicks": False, "protocol": "paper"}
    )
    log = run.read(world)
    assert len(run.user_vectors()) == len(log.user_ids)
    last = np.flatnonzero(log.clicks.lengths)[log.time[log.clicks.lengths > 0].argmax()]
    read = np.r_[
        log.histories[log.reader[last]], log.clicks.take(np.flatnonzero(log.user == log.user[last])).values
    ]
    assert len(read) <= 50
    user_vector = run.user_vectors().loc[log.user_ids[log.user[last]].as_py()]
    np.testing.assert_allclose(user_vector, run.news_vectors().iloc[read - 1].mean(), atol=1e-5)
