"""What RecBole's users do. ``test_recbole.py`` runs these apart, since ``register`` changes a process."""

import os
import pickle
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.torch
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.utils import get_model, get_trainer, init_seed
from recbole.utils.case_study import full_sort_scores, full_sort_topk

import recbole_mindsim as rm
from recbole_mindsim.core.recbole_config import device_of, settings_of

rm.register()  # after the imports, as people write it


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture(scope="module")
def given(world, quick_mindsim, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atomic")
    rm.convert(world, folder / "news")
    return quick_mindsim | {"data_path": str(folder), "ranking_only": True, "epochs": 1}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "argv", ["habits"])


def prepared(name, settings):
    config = Config(name, "news", config_dict=settings)
    parts = data_preparation(config, create_dataset(config))
    init_seed(config["seed"], True)
    model = get_model(name)(config, parts[0].dataset)
    return get_trainer(config["MODEL_TYPE"], name)(config, model), *parts


@pytest.mark.parametrize("name", ["MINDSim", "NewsFPMC", "GNewsRec", "NewsRandom"])
def test_load_data_and_model_gives_the_model_that_was_tested(name, given):
    result = run_recbole(name, "news", config_dict=given)["test_result"]
    config, model, _, _, _, test = load_data_and_model(next(Path("saved").glob("*.safetensors")))
    assert get_trainer(config["MODEL_TYPE"], name)(config, model).evaluate(test, False) == result


@pytest.mark.parametrize("name", ["MINDSim", "LSTUR"])
def test_resume_checkpoint_ends_as_an_unbroken_run(name, given):
    whole, train, valid, _ = prepared(name, given | {"epochs": 3, "checkpoint_dir": "whole"})
    whole.fit(train, valid)
    first, train, valid, _ = prepared(name, given)
    first.fit(train, valid)
    second, train, valid, _ = prepared(name, given | {"epochs": 3, "seed": 2020})
    second.resume_checkpoint(first.saved_model_file)
    second.fit(train, valid)
    assert list(second.train_loss_dict) == [1, 2] and ("sparse" in second.optimizers()) == (name == "LSTUR")
    with pytest.raises(rm.InputError, match="learner=adam"):
        prepared(name, given | {"learner": "adagrad"})[0].resume_checkpoint(first.saved_model_file)
    with pytest.raises(rm.InputError, match="other news vectors"):
        prepared(name, given | {"valid_start": "2024-01-04"})[0].resume_checkpoint(first.saved_model_file)
    assert second.train_loss_dict[2] == whole.train_loss_dict[2]
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_file_of_weights_alone_still_evaluates_and_says_what_it_lacks(given):
    trainer, train, valid, test = prepared("NewsFM", given)
    trainer.fit(train, valid)
    safetensors.torch.save_model(trainer.model, "old.safetensors")  # as format 1 did
    fresh = prepared("NewsFM", given)[0]
    assert (
        fresh.evaluate(test) != trainer.evaluate(test) == fresh.evaluate(test, model_file="old.safetensors")
    )
    safetensors.torch.load_model(fresh.model, trainer.saved_model_file)
    for call, message in (
        (load_data_and_model, "without their settings"),
        (fresh.resume_checkpoint, "optimizer"),
    ):
        with pytest.raises(rm.InputError, match=message):
            call("old.safetensors")


def test_top_k_ranks_the_catalogue_for_each_user_through_the_id_maps(given):
    trainer, _, _, test = prepared("LSTUR", given | {"popularity": True})
    data = test.dataset
    model = trainer.model.eval()
    log = data.log
    tokens = log.user_ids.take(log.user[data.rows[[5, 0, 9]]]).to_pylist()
    users = data.token2id(data.uid_field, tokens)
    assert data.id2token(data.uid_field, users).tolist() == tokens
    assert (data.user_num, data.item_num) == (len(log.user_ids) + 1, len(log.news) + 1)
    scores = full_sort_scores(users, model, test)
    for user, token, user_scores in zip(users, tokens, scores, strict=True):
        rows = np.flatnonzero(np.array(log.user_ids.take(log.user)) == token)
        batch = data.batch(rows[[log.time[rows].argmax()]])
        assert batch.user.item() in (0, user)
        read = torch.cat([batch.history[0], batch.log_clicks[0]])
        expected = (
            model.predict(batch)[0].detach().masked_fill(torch.isin(batch.candidates[0], read), -torch.inf)
        )
        torch.testing.assert_close(user_scores[batch.candidates[0]], expected)
        assert user_scores[read].isneginf().all()
    best, news = full_sort_topk(users, model, test, k=4)
    assert torch.equal(best[:, 0], scores.amax(dim=1)) and news.min() > 0
    assert data.token2id(data.iid_field, data.id2token(data.iid_field, news)).tolist() == news.tolist()
    with pytest.raises(ValueError, match='no user_id "nobody"'):
        data.token2id(data.uid_field, "nobody")


def test_saving_datasets_and_loaders_breaks_no_later_run_and_unpickles_nothing(given):
    Path("saved").mkdir()
    for name in ("news-NewsDataset.pth", "news-for-NewsFM-dataloader.pth"):
        Path("saved", name).write_bytes(pickle.dumps(Trap()))
    settings = given | {"save_dataset": True, "save_dataloaders": True}
    assert run_recbole("NewsFM", "news", config_dict=settings) == run_recbole(
        "NewsFM", "news", config_dict=settings
    )
    assert not Path("ran").exists()


def test_stock_metric_names_and_harmless_settings_are_taken(given):
    recbole_settings = {
        "metrics": ["NDCG", "GAUC"],
        "valid_metric": "MRR@10",
        "topk": 10,
        "eval_args": {"order": "TO"},
    }
    result = run_recbole(
        "NewsFM", "news", config_dict=given | recbole_settings | {"user_inter_num_interval": "[0,inf)"}
    )
    assert result["test_result"].keys() == {"ndcg@5", "ndcg@10", "auc", "mrr@5", "mrr@10"}
    assert result["best_valid_score"] == result["best_valid_result"]["mrr@10"]
    assert Config("NewsFM", "news", config_dict=given | {"valid_metric": "GAUC"})["valid_metric"] == "auc"


@pytest.mark.parametrize(
    ("recbole_settings", "message"),
    [
        ({"metrics": ["Recall", "NDCG"]}, "no metric Recall. metrics and valid_metric take AUC"),
        ({"valid_metric": "Hit@10"}, "no metric Hit"),
        ({"eval_args": {"split": {"RS": [0.8, 0.1, 0.1]}}}, "eval_args.split .* valid_start"),
        ({"eval_args": {"order": "RO"}}, "eval_args.order .* by time"),
        ({"eval_args": {"mode": "full"}}, "eval_args.mode .* full_sort_topk"),
        ({"user_inter_num_interval": "[5,inf)"}, "user_inter_num_interval .* protocol=paper"),
        ({"train_neg_sample_args": {"distribution": "uniform"}}, "negatives=N"),
    ],
)
def test_what_we_cannot_honour_is_refused_with_our_equivalent(recbole_settings, message, given):
    with pytest.raises(rm.InputError, match=message):
        Config("NewsFM", "news", config_dict=given | recbole_settings)


@pytest.mark.parametrize("gpu_id", [1, (1, 2)])
def test_gpu_id_names_the_device_that_recbole_leaves_visible(gpu_id, given, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        run_recbole("NewsRandom", "news", config_dict=given | {"gpu_id": gpu_id})["test_result"]["auc"] > 0.4
    )
    with patch("torch.cuda.is_available", lambda: True), patch("torch.cuda.device_count", lambda: 1):
        config = Config("NewsFM", "news", config_dict=given | {"gpu_id": gpu_id})
        assert device_of(settings_of(config, rm.Settings)) == torch.device("cuda", 0)
    assert os.environ["CUDA_VISIBLE_DEVICES"].startswith("1")


@pytest.mark.parametrize("name", ["BPR", "LightGCN"])
def test_a_stock_model_runs_to_its_test_results_and_reloads(name):
    settings = {"epochs": 2, "learning_rate": 0.01, "train_batch_size": 16384, "show_progress": False}
    result = run_recbole(
        name, "ml-100k", config_dict=settings | {"embedding_size": 8, "eval_batch_size": 10**6}
    )["test_result"]
    assert result["recall@10"] > 0.012  # twice that of chance
    file = next(Path("saved").glob("*.pth"))
    _, model, data, _, _, test = load_data_and_model(file)
    assert full_sort_topk(data.token2id(data.uid_field, ["196"]), model, test, 3)[1].shape == (1, 3)

    torch.save({"config": Trap()}, file)
    with pytest.raises(rm.InputError, match="did not write"):
        load_data_and_model(file)
    assert not Path("ran").exists()
    with (
        patch("torch.load", side_effect=LookupError),
        pytest.raises(LookupError),
    ):  # the user's own choice stands
        load_data_and_model(file)
