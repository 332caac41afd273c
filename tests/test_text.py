import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from logs import read, settings
from safetensors.numpy import load_file, save_file

from recbole_mindsim import InputError, load, train
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.text import cache
from recbole_mindsim.features.text.cache import text_vectors
from recbole_mindsim.features.text.co_clicks import co_click_vectors
from recbole_mindsim.features.text.encoder import Encoder, TextModel
from recbole_mindsim.features.text.finetune import finetuned
from recbole_mindsim.features.text.projection import fit_projection

TITLES = ["chef", "rock band in carrow", "", "new album", "hit song"]


def encoded(model, titles=TITLES):
    rows, vectors = map(np.concatenate, zip(*model.load().encode(titles, torch.device("cpu")), strict=True))
    return vectors[np.argsort(rows)]


def with_files(text_model, tmp_path, files):
    folder = shutil.copytree(text_model, tmp_path / "model")
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


PROMPT = {"config_sentence_transformers.json": {"prompts": {"a": "film role "}, "default_prompt_name": "a"}}
POOLING = "1_Pooling/config.json"


@pytest.mark.parametrize(
    ("files", "pool"),
    [
        ({}, lambda states: states.mean(dim=0)),
        (
            {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}},
            lambda states: states[0],
        ),
        ({POOLING: {"pooling_mode": "lasttoken"}}, lambda states: states[-1]),
        (
            {POOLING: {"pooling_mode": ["max", "mean"]}},
            lambda states: torch.cat([states.amax(0), states.mean(0)]),
        ),
        (PROMPT, lambda states: states.mean(dim=0)),
        (PROMPT | {POOLING: {"include_prompt": False}}, lambda states: states[3:].mean(dim=0)),
    ],
)
def test_batches_equal_one_title_at_a_time_with_the_models_pooling_and_prompt(
    files, pool, text_model, tmp_path
):
    model = TextModel.find(str(with_files(text_model, tmp_path, files)))
    encoder = model.load()
    prompt = "film role " * (PROMPT.keys() <= files.keys())
    for title, vector in zip(TITLES, encoded(model), strict=True):
        states = encoder.network(**encoder.tokenizer(prompt + title, return_tensors="pt")).last_hidden_state[
            0
        ]
        np.testing.assert_allclose(vector, pool(states.detach()) / pool(states.detach()).norm(), atol=1e-5)


def test_a_run_keeps_its_pooling_when_the_models_files_change(text_model, world, quick, tmp_path):
    folder = with_files(text_model, tmp_path, {POOLING: {"pooling_mode": "max"}})
    run = train("MeanEmbedding", world, tmp_path / "run", **quick | {"text_model": str(folder)})
    before = np.concatenate(run.score())
    (folder / POOLING).write_text("{}")
    np.testing.assert_allclose(
        np.concatenate(load(run.path, cache_dir=tmp_path / "new").score()), before, atol=1e-5
    )


def test_only_new_titles_are_encoded_and_an_interrupted_encoding_resumes(
    text_model, world, tmp_path, monkeypatch
):
    log = read(world)
    model = TextModel.find(str(text_model))
    given = settings(cache_dir=tmp_path)
    asked = []
    encode = Encoder.encode
    write_shard = cache._write_shard
    monkeypatch.setattr(
        Encoder, "encode", lambda self, titles, *rest: asked.append(titles) or encode(self, titles, *rest)
    )
    monkeypatch.setattr(cache, "_SHARD_TITLES", 300)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(cache, "_write_shard", lambda *args: write_shard(*args) or 1 / 0)
        text_vectors(log, model, given)
    first = text_vectors(log, model, given)
    titles = log.news["title"].to_pylist()
    changed = replace(log, news=log.news.set_column(3, "title", pa.array(["chef", *titles[1:]])))
    second = text_vectors(changed, model, given)
    assert len(asked[1]) <= len(asked[0]) - 300 and asked[2] == ["chef"]
    np.testing.assert_allclose(first[1:], encoded(model, titles), atol=1e-5)
    assert (
        np.array_equal(second[2:], first[2:]) and not np.allclose(second[1], first[1]) and not first[0].any()
    )


def test_a_model_whose_weights_or_tokenizer_did_not_load_is_refused(text_model, tmp_path):
    weights, tokenizer = (shutil.copytree(text_model, tmp_path / name) for name in ("weights", "tokenizer"))
    tensors = load_file(weights / "model.safetensors")
    save_file(
        {key.replace("encoder.", "other."): value for key, value in tensors.items()},
        weights / "model.safetensors",
    )
    (tokenizer / "tokenizer.json").unlink()
    for folder, message in ((weights, "has no weights for"), (tokenizer, "tokenizer")):
        with pytest.raises(InputError, match=message):
            TextModel.find(str(folder)).load()


def test_no_kernel_is_fetched_from_the_hub(text_model, monkeypatch):
    import transformers

    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda self, use, *rest: asked.append(use)
    )
    TextModel.find(str(text_model)).load()
    assert asked == [False]


def test_fine_tuning_brings_the_clicks_of_one_reader_together(text_model, world, tmp_path):
    log = read(world)
    model = TextModel.find(str(text_model))
    readers = Ragged.from_lengths(np.arange(1, 49), np.full(8, 6))  # whose titles have nothing in common
    given = settings(cache_dir=tmp_path, finetune_steps=30, finetune_learning_rate=0.005, show_progress=False)

    def agreement(encoder_model):
        vectors = encoded(encoder_model, log.news["title"].to_pylist()[:48]).reshape(8, 6, -1)
        return vectors.mean(axis=1).var(axis=0).sum() / vectors.var(axis=(0, 1)).sum()

    assert agreement(finetuned(model, log, readers, given)) > agreement(model) + 0.2


def test_co_click_vectors_join_what_the_same_readers_click_and_are_zeros_for_the_rest():
    rng = np.random.default_rng(0)
    clicks = np.concatenate(
        [rng.choice(10, 4, replace=False) + 1 + 10 * (reader % 3) for reader in range(300)]
    )
    clicks[::50] = rng.integers(1, 31, len(clicks[::50]))
    vectors = co_click_vectors(Ragged.from_lengths(clicks, np.full(300, 4)), 35, 2)
    likeness = vectors[1:31] @ vectors[1:31].T
    same = np.arange(30)[:, None] // 10 == np.arange(30) // 10
    assert likeness[same].min() > likeness[~same].max() and not vectors[[0, 31, 34]].any()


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
