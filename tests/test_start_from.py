"""A run goes on training on a newer log."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from conftest import SMALL_WORLD
from worlds.world import World

import recbole_mindsim as rm
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.log import DAY


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The first four days of half the users, and the last three of all."""
    log = World(SMALL_WORLD).log()
    folder = tmp_path_factory.mktemp("days")
    log = replace(log, in_dev=np.zeros(len(log), bool))
    is_early = log.time < log.time.min() // DAY * DAY + 4 * DAY
    for name, rows in (("old", is_early & (log.user % 2 == 0)), ("new", ~is_early)):
        (folder / name).mkdir()
        write_mind(log.take(np.flatnonzero(rows)), folder / name, {})
    return folder / "old", folder / "new"


def vectors_of(run):
    data = run.restore(run.training_split())[1]
    return dict(zip(data.log.news["item_id"].to_pylist(), data.news_vectors[1:], strict=True)), data


@pytest.mark.parametrize(
    ("model", "given"),
    [("LSTUR", {}), ("FPMC", {}), ("MINDSim", {"gan_steps": 2}), ("FM", {"text_model": "none"})],
)
def test_it_keeps_the_news_space_and_the_weights_and_gains_users_and_news(
    logs, quick, tmp_path, model, given
):
    old = rm.train(model, logs[0], tmp_path / "old", **quick | given)
    machine = {key: quick[key] for key in ("cache_dir", "show_progress")}
    still = {"learning_rate": 1e-12, "epochs": 1} | (
        {"history_epochs": 0, "ranking_only": True} if model == "MINDSim" else {}
    )
    new = rm.train(dataset=logs[1], output=tmp_path / "new", start_from=old.path, **machine, **still)
    assert new.result["model"] == model and new.result["started_from"] == str(old.path)
    for name, weights in old.weights.items():
        torch.testing.assert_close(new.weights[name][tuple(map(slice, weights.shape))], weights)
    before, then = vectors_of(old)
    after, now = vectors_of(new)
    known = [item for item, row in before.items() if row.any()]
    np.testing.assert_allclose([after[item] for item in known], [before[item] for item in known], atol=1e-5)
    if given.get("text_model"):
        assert sum(row.any() for row in after.values()) > len(known)
    elif model != "MINDSim":
        ids = pa.array(old.fitted.vocabularies["user"])
        assert np.array_equal(now.numbers("user", ids), then.numbers("user", ids)) and now.num(
            "user_id"
        ) > then.num("user_id")
        for new_scores, old_scores in zip(new.score(), old.score(logs[1]), strict=True):
            np.testing.assert_allclose(new_scores, old_scores, atol=1e-4)


def test_it_learns_and_refuses_what_would_mislead(logs, quick, tmp_path):
    old = rm.train("FM", logs[0], tmp_path / "old", **quick)
    machine = {key: quick[key] for key in ("cache_dir", "show_progress")}
    new = rm.train("FM", logs[1], tmp_path / "new", start_from=old, **machine)
    assert any(not torch.equal(new.weights[name], old_weights) for name, old_weights in old.weights.items())
    for arguments, words in (
        ({"start_from": new, "dataset": logs[0]}, "may have seen them"),
        ({"start_from": old, "dataset": logs[1], "embedding_size": 8}, "embedding_size cannot change"),
        ({"start_from": old, "dataset": logs[1], "model": "NRMS"}, "a run of FM, not of NRMS"),
    ):
        with pytest.raises(rm.InputError, match=words):
            rm.train(output=tmp_path / "refused", **arguments, **machine)
