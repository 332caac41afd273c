import numpy as np
import pytest
from logs import write
from worlds.world import World, WorldSettings

import recbole_mindsim as rm
from recbole_mindsim.features.text.encoder import Encoder

TITLES = sorted(set(World(WorldSettings(news=100, seed=9)).titles))[::3]
HISTORY, CANDIDATES = TITLES[:8], TITLES[6:]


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
        f"1\tnew\t1/1/2030 1:00:00 AM\t{' '.join(map(ids.get, own))}\t{' '.join(map(ids.get, CANDIDATES))}"
        for own in (HISTORY, [])
    ]
    for number, history in enumerate([HISTORY, []]):
        log = write(
            tmp_path / f"log{number}",
            [lines[number]],
            [f"{ids[title]}\t\t\t{title}\t\t\t\t" for title in TITLES],
        )
        out = rm.predict(run.path, log, tmp_path / f"out{number}", cache_dir=quick["cache_dir"])["output"]
        expected = np.float32((tmp_path / out / "scores.tsv").read_text().split()[1:])
        found = run.recommend(history, CANDIDATES, k=1000)
        np.testing.assert_allclose([dict(found)[title] for title in CANDIDATES], expected, atol=1e-4)
        assert [score for _, score in found] == sorted(dict(found).values(), reverse=True)
        assert run.recommend(history, CANDIDATES) == found[:10]
        assert np.ptp(expected) > 0.01 or not history


def test_it_encodes_no_title_twice_and_offers_none_twice(mindsim, monkeypatch):
    encoded, encode, run = [], Encoder.encode, rm.load(mindsim.path)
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
