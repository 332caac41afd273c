from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from logs import read, settings

from recbole_mindsim import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.text.cache import text_vectors
from recbole_mindsim.text.encoder import TextModel
from recbole_mindsim.text.projection import fit_projection


def test_batches_by_length_equal_one_title_at_a_time(text_model):
    model, titles = (
        TextModel.find(str(text_model)),
        ["chef", "rock band in carrow", "", "new album", "hit song"],
    )
    tokenizer, network = model.load()
    for title, vector in zip(titles, model.encode(titles, torch.device("cpu"), False), strict=True):
        mean = network(**tokenizer(title, return_tensors="pt")).last_hidden_state[0].mean(dim=0).detach()
        np.testing.assert_allclose(vector, mean / mean.norm(), atol=1e-5)


def test_vectors_are_cached_by_the_content_of_the_titles(text_model, world, tmp_path, monkeypatch):
    log, model, given = read(world), TextModel.find(str(text_model)), settings(cache_dir=tmp_path)
    first = text_vectors(log, model, given)
    titles = pa.array(["chef", *log.news["title"].to_pylist()[1:]])
    changed = text_vectors(replace(log, news=log.news.set_column(3, "title", titles)), model, given)
    assert not np.allclose(changed[1], first[1])
    monkeypatch.delattr(TextModel, "encode")
    np.testing.assert_array_equal(text_vectors(log, model, given), first)


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="Pickled weights are not loaded"):
        TextModel.find(str(tmp_path))


def test_the_projection_finds_what_a_readers_clicks_share_where_pca_finds_what_varies():
    rng = np.random.default_rng(0)
    text = (rng.normal(size=(401, 3)) * [3, 1, 1]).astype(np.float32)
    sides = [np.flatnonzero(text[1:, 1] * sign > 0) + 1 for sign in (1, -1)]
    clicks = Ragged.from_lengths(
        np.concatenate([rng.choice(sides[n % 2], 8) for n in range(500)]), np.full(500, 8)
    )
    assert np.abs(fit_projection(text, clicks, 1, "clicks").weight).argmax() == 1
    assert np.abs(fit_projection(text, clicks, 1, "pca").weight).argmax() == 0
