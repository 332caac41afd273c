"""Entities and triples for DKN and KRED, the click graph of GNewsRec, and sparse updates."""

import copy
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SMALL_WORLD
from hypothesis import given
from hypothesis import strategies as st
from logs import BEHAVIORS, read, write
from worlds.world import World, write_world

import recbole_mindsim as rm
from recbole_mindsim.data.formats.entities import mentions, read_triples
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.click_graph import NEIGHBOURS, ClickGraph
from recbole_mindsim.features.knowledge import Knowledge
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import UserIds
from recbole_mindsim.model.trainer.sparse import sparse_updates
from recbole_mindsim.simulator.stored import load_simulator


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    write_world(folder, replace(SMALL_WORLD, users=600, history=30, entities=160))
    return folder


@pytest.mark.parametrize("model", ["DKN", "KRED"])
def test_a_model_loses_without_the_entities(model, named, quick, tmp_path):
    settings = quick | {"embedding_size": 32, "learning_rate": 0.005, "epochs": 4, "train_batch_size": 64}
    run = rm.train(model, named, tmp_path / "with", triples=named / "triples.tsv", **settings)
    blind = rm.train(model, named, tmp_path / "without", entities=False, **settings)
    assert run.result["test"]["auc"] > blind.result["test"]["auc"] + 0.02


@pytest.mark.parametrize("encoder", ["frozen", "own"])
@pytest.mark.parametrize("model", ["DKN", "KRED"])
def test_the_triples_change_the_scores(model, encoder, named, quick, tmp_path):
    settings = quick | {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 5}
    run = rm.train(model, named, tmp_path, news_encoder=encoder, triples=named / "triples.tsv", **settings)
    without = rm.load(run.path, triples=None, cache_dir=quick["cache_dir"])
    assert np.abs(np.concatenate(run.score()) - np.concatenate(without.score())).mean() > 0.01


@pytest.mark.parametrize("model", ["DKN", "KRED"])
def test_without_entities_it_says_so_and_still_scores_a_log_that_has_them(
    model, world, named, quick, tmp_path, caplog
):
    with caplog.at_level(logging.INFO, "recbole_mindsim"):
        run = rm.train(model, world, tmp_path, **quick | {"epochs": 1})
    assert caplog.text.count(f"{model} runs on the text alone") == 1
    assert np.isfinite(np.concatenate(run.score(named))).all()


@pytest.mark.usefixtures("rough_fit")
def test_a_simulator_keeps_the_entities_of_its_model(named, quick, tmp_path):
    run = rm.train(
        "KRED", named, tmp_path, build_simulator=True, triples=named / "triples.tsv", **quick | {"epochs": 1}
    )
    news = torch.arange(1, 50)
    torch.testing.assert_close(
        load_simulator(run.path).user_model.ranker.news(news), run.restore(run.training_split())[0].news(news)
    )


def test_the_tables_hold_each_entitys_place_count_tokens_and_neighbours(quick, tmp_path, world):
    def cell(*entities):
        return (
            "["
            + ", ".join(
                f'{{"WikidataId": "{q}", "OccurrenceOffsets": {at}, "SurfaceForms": ["rock band"]}}'
                for q, at in entities
            )
            + "]"
        )

    news = [f"N1\ta\tb\tThe rock band talks\t\t\t{cell(('Q1', [4]))}\t{cell(('Q2', [0]), ('Q1', [20]))}"]
    folder = write(
        tmp_path / "log", BEHAVIORS, [*news, "N2\ta\tb\tChef\t\t\t\t", "N3\ta\tb\tSenator\t\t\t\t"]
    )
    (folder / "entity_embedding.vec").write_text("Q1\t3\t4\nQ7\t1\t0\n")
    (folder / "kg").write_text(
        "head_id:token\trelation_id:token\ttail_id:token\nQ7\tP1\tQ1\nQ1\tP2\tQ9\nQ1\tP2\tQ2\n"
    )
    run = rm.train("MeanEmbedding", world, tmp_path / "run", **quick)
    data = run.restore(Split.whole(read(folder), "test"))[1]
    knowledge = Knowledge(data, True, folder / "kg")
    assert (
        knowledge.mentions[1, :, :3].tolist() == [[1, 2, 1], [2, 1, 2]] and not knowledge.mentions[2:].any()
    )
    assert knowledge.neighbours[1:].tolist() == [
        [3, 2],
        [1, 0],
        [0, 0],
    ]  # Q9 has no vector, and is in no news
    assert knowledge.given[1, :3].tolist() == pytest.approx([6, 8, 0])
    assert knowledge.by_token(NewsFields(data).token_spans("title"))[1].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("text", ["Q1\tP1\tQ2\n", "\ufeffQ1 P1  Q2 \r\n\r\n", '"Q1","P1","Q2"', "Q1;P1;Q2\r"])
def test_triples_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "kg").write_bytes(text.encode())
    assert list(read_triples(tmp_path / "kg")) == [["Q1", "P1", "Q2"]]


@pytest.mark.parametrize(
    ("text", "message"), [("Q1 P1 Q2\nQ1 Q2", "line 2"), ("", "no triples"), (None, "no such file")]
)
def test_bad_triples_are_refused(text, message, named, quick, tmp_path):
    if text is not None:
        (tmp_path / "kg").write_text(text)
    with pytest.raises(rm.InputError, match=message):
        rm.train("DKN", named, tmp_path / "run", triples=tmp_path / "kg", **quick)


def test_an_entity_needs_only_its_id():
    assert mentions('[{"WikidataId": "Q1", "OccurrenceOffsets": 3}]') == [("Q1", "", [])]


LOG = World(replace(SMALL_WORLD, news=100)).log()
VECTORS = np.random.default_rng(0).normal(size=(LOG.news_count, 3)).astype(np.float32)


@given(st.integers(0, len(LOG) - 1))
def test_the_graph_holds_the_latest_clicks_strictly_before_an_impression(row):
    news = LOG.candidates.padded(np.array([row]))
    summaries = ClickGraph(LOG, VECTORS).readers_of(news, LOG.time[[row]])[0]
    earlier = [
        impression
        for impression in np.argsort(LOG.time, kind="stable")
        if LOG.time[impression] < LOG.time[row]
    ]
    for summary, number in zip(summaries, news[0], strict=True):
        histories = [
            LOG.histories[LOG.reader[impression]]
            for impression in earlier
            if number in LOG.clicks[impression]
        ][-NEIGHBOURS:]
        tastes = sum((VECTORS[history].mean(axis=0) for history in histories if len(history)), np.zeros(3))
        np.testing.assert_allclose(
            summary, [*tastes / max(len(histories), 1), len(histories) / NEIGHBOURS], atol=1e-5
        )


def test_gnewsrec_uses_the_graph_and_no_hidden_label(world, quick, tmp_path):
    run = rm.train("GNewsRec", world, tmp_path, **quick)
    split = run.training_split()
    log = split.log
    flipped = np.where((split.part == 2)[log.labels.owners()], 1 - log.labels.values, log.labels.values)
    other = replace(split, log=replace(log, labels=log.labels.like(flipped)))

    def scores(split, **changes):
        model, data = run.restore(split, **changes)
        batch = data.batch(split.rows("test"))
        return model.predict(batch), batch

    assert torch.equal(*(scores(variant, earlier_clicks=False)[0] for variant in (split, other)))
    seen, batch = scores(split)
    del batch.interaction["candidates_readers"]
    assert not torch.allclose(run.restore(split)[0].predict(batch), seen, atol=1e-3)


@pytest.mark.parametrize(
    "kind", [torch.optim.Adam, torch.optim.SGD, torch.optim.Adagrad, torch.optim.RMSprop]
)
def test_a_step_moves_only_the_users_of_its_batch(kind):
    model = torch.nn.Sequential(UserIds(5, 3), torch.nn.Linear(3, 1)).eval()
    optimizer = kind(model.parameters(), lr=0.1, weight_decay=0.1)
    sparse_updates(model, optimizer, allowed=True)
    for user in (1, 2):
        before = copy.deepcopy(model)
        optimizer.zero_grad()
        model(torch.tensor([user])).sum().backward()
        optimizer.step()
        assert (model[0].weight != before[0].weight).any(dim=1).nonzero().tolist() == [[user]]
        assert not torch.equal(model[1].bias, before[1].bias)


def test_a_users_own_optimizer_works_on_a_per_user_table():
    table = UserIds(5, 3).eval()
    table(torch.tensor([1])).sum().backward()
    torch.optim.Adam(table.parameters()).step()
    assert table.weight[1].all()
