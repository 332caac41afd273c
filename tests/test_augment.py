import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import SMALL_WORLD, printed_in_a_fork
from logs import plain, read
from worlds.world import write_world

import recbole_mindsim as rm
from recbole_mindsim.data.splits import Split, sample_training_users, split_log
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.added_users import (
    _predicts_histories_better,
    has_better_vectors,
    is_significant_gain,
)
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.gan import fit_generator
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.augment.added_users import AddedUsers
from recbole_mindsim.studies.augment.study import AugmentationStudy
from recbole_mindsim.studies.train import simulator_for, train_run


@pytest.fixture(scope="module")
def settings(quick_mindsim):
    return find_model("MINDSim").settings(quick_mindsim)


@pytest.fixture(scope="module")
def whole(world, settings):
    return split_log(read(world), settings)


def sample(split):
    return sample_training_users(split, 100, np.random.default_rng(0))


def kinds_of(split, settings):
    return AugmentationStudy(split, None, 60, [], settings, [])._data_variants(settings.seed)


@pytest.fixture(scope="module")
def kinds(whole, settings):
    return kinds_of(sample(whole), settings)


def part(split, name):
    return plain(split.log.take(split.rows(name)))


def test_the_kinds_of_data_differ_in_added_training_users_alone(whole, kinds):
    original = part(kinds["original"], "train")
    assert kinds["original"].counts()["train"]["users"] == 100
    added = {}
    for name, split in kinds.items():
        assert (part(split, "valid"), part(split, "test")) == (part(whole, "valid"), part(whole, "test"))
        assert part(split, "train")[: len(original)] == original
        added[name] = part(split, "train")[len(original) :]
        assert (
            len({row[1] for row in added[name]} - set(whole.log.user_ids.to_pylist()))
            == split.log.simulated.sum()
        )
        assert split.log.simulated.sum() == (0 if name == "original" else 60)
    assert all(row[2:] in [real[2:] for real in original] for row in added["resampled"])
    assert all(row[4] in [real[4] for real in original] and 1 in row[5] for row in added["augmented"])
    for simulated, random in zip(added["augmented"], added["random_clicks"], strict=True):
        assert (simulated[:3], simulated[4]) == (random[:3], random[4])
        assert (len(simulated[3]), sum(simulated[5])) == (len(random[3]), sum(random[5]))
    assert added["augmented"] != added["random_clicks"]
    assert [row[:5] for row in added["pooled"]] == [row[:5] for row in added["augmented"]]
    assert added["pooled"] != added["augmented"]  # whose clicks are the likeliest, and not sampled


def test_nothing_outside_the_sampled_training_users_reaches_the_simulator_or_the_projection(
    whole, kinds, settings, quick, tmp_path
):
    log = whole.log
    kept = sample(whole)
    inside = np.isin(log.user, kept.log.user[kept.rows("train")])
    hidden = (~inside | (whole.part > 0))[log.labels.owners()]
    of_others = ~np.isin(np.arange(len(log.histories)), log.reader[inside])[log.histories.owners()]
    changed = replace(
        log,
        labels=log.labels.like(np.where(hidden, 1 - log.labels.values, log.labels.values)),
        histories=log.histories.like(np.where(of_others, 1, log.histories.values)),
    )
    others = sample(Split(changed, whole.part))
    first, second = (simulator_for(split, settings) for split in (kept, others))
    assert first.path != second.path
    assert (first.path / "model.safetensors").read_bytes() == (second.path / "model.safetensors").read_bytes()
    assert part(kinds_of(others, settings)["augmented"], "train") == part(kinds["augmented"], "train")

    control = find_model("Popularity")
    runs = [
        train_run(control, control.settings(quick), split, None, tmp_path / str(n))
        for n, split in enumerate([*kinds.values(), others])
    ]
    assert len({(run.path / "projection.safetensors").read_bytes() for run in runs}) == 1
    assert len({(run.path / "scores.tsv").read_bytes() for run in runs[:-1]}) == 1


def test_zero_simulated_users_give_exactly_the_original_result(world, quick, tmp_path):
    summary = rm.augment(
        world, simulated_users=0, models="BPR", num_seeds=1, output=tmp_path / "study", **quick
    )
    table = pd.read_csv(tmp_path / "study" / "augment.csv", float_precision="round_trip")
    assert set(table.auc) == {rm.train("BPR", world, tmp_path / "run", **quick).result["test"]["auc"]}
    assert summary["models"]["BPR"]["verdict"] == "cannot tell"


@pytest.mark.usefixtures("rough_fit")
def test_the_study_writes_its_table_and_files_that_stock_recbole_loads(world, quick_mindsim, tmp_path):
    summary = rm.augment(world, 100, 40, "BPR", 2, output=tmp_path, augmentation="pooled", **quick_mindsim)
    table = pd.read_csv(tmp_path / "augment.csv")
    assert list(table.columns[:3]) == ["model", "data", "seed"] and len(table) == 12
    means = table.groupby("data")["ndcg@10"].mean()
    gain = summary["models"]["BPR"]["augmented_over"]["resampled"]["value"]
    assert gain == pytest.approx(means["augmented"] - means["resampled"]) and gain != 0
    assert read(tmp_path / "augmented").simulated.sum() == 40
    script = """
from recbole.config import Config
from recbole.data.dataset import Dataset
import recbole_mindsim
recbole_mindsim.register()
data = Dataset(Config("BPR", "augmented", config_dict={"data_path": ".", "load_col": None}))
print(int(data.user_feat["simulated"][1:].sum()))
"""
    assert printed_in_a_fork(script, tmp_path) == "40"


def test_the_setting_and_the_files_give_the_same_run_and_greedy_clicks_follow_the_history(
    mindsim, world, quick, tmp_path
):
    added = {"simulator": mindsim.path, "simulated_users": 300}
    direct = rm.train("BPR", world, tmp_path / "direct", **quick, **added)
    files = rm.add_users(world, output=tmp_path / "files", **quick, **added)
    drawn = rm.add_users(world, output=tmp_path / "drawn", simulated_clicks="sampled", **quick, **added)
    assert rm.train("BPR", files, tmp_path / "again", **quick).result["test"] == pytest.approx(
        direct.result["test"], abs=0.01
    )
    assert direct.result["simulated_users"] == 300

    def likeness(log):
        topics = np.array(["", *log.news["category"].to_pylist()])
        rows = np.flatnonzero(~log.real)
        return np.mean(
            [(topics[log.histories[log.reader[r]]] == topics[log.clicks[r][0]]).sum() for r in rows]
        )

    greedy = rm.add_users(world, output=tmp_path / "greedy", simulated_clicks="greedy", **quick, **added)
    assert likeness(read(greedy)) > likeness(read(drawn)) > 12 / 12


def test_too_many_real_users_and_an_unfit_simulator_are_refused(mindsim, world, quick, text_model, tmp_path):
    with pytest.raises(rm.InputError, match=r"real_users is 9,999, but small-world has only \d+"):
        rm.augment(world, real_users=9999, output=tmp_path / "out", **quick)
    other = shutil.copytree(text_model, tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text().replace("gelu", "relu"))
    for message, dataset, given in (
        ("another text model", world, {"text_model": str(other)}),
        ("held out here", world, {"valid_start": "2024-01-03"}),
        ("held out here", write_other(tmp_path / "earlier"), {"valid_start": "2024-01-03"}),
    ):
        with pytest.raises(rm.InputError, match=message):
            rm.train(
                "BPR", dataset, tmp_path / "out", simulator=mindsim.path, simulated_users=5, **quick | given
            )
    assert not (tmp_path / "out").exists()


def test_a_config_file_can_name_the_simulator_and_the_number_of_users(mindsim, world, quick, tmp_path):
    (tmp_path / "more.yaml").write_text(f"simulated_users: 7\nsimulator: {mindsim.path}")
    folder = rm.add_users(world, output=tmp_path / "out", config_files=tmp_path / "more.yaml", **quick)
    same = rm.add_users(world, mindsim.path, 7, tmp_path / "same", **quick)
    assert read(folder).simulated.sum() == 7 and plain(read(folder)) == plain(read(same))


def write_other(folder):
    write_world(folder, replace(SMALL_WORLD, seed=1, users=200, news=1000))
    return folder


def share_on_history_topics(log):
    topics = np.array(["", *log.news["category"].to_pylist()])
    rows = np.flatnonzero(~log.real)
    histories = ((log.histories[log.reader[row]], log.clicks[row][0]) for row in rows)
    return np.mean(
        [np.mean(topics[history] == topics[click]) for history, click in histories if len(history)]
    )


def test_a_simulator_of_one_log_adds_users_to_a_log_with_other_news(mindsim, quick, tmp_path):
    other = write_other(tmp_path / "other")
    log = read(rm.add_users(other, mindsim.path, 300, tmp_path / "out", simulated_clicks="greedy", **quick))
    assert log.simulated.sum() == 300 and log.news == read(other).news
    assert share_on_history_topics(log) > 0.16  # twice that of chance


@pytest.mark.usefixtures("rough_fit")
def test_a_simulator_without_text_is_refused_for_other_news(world, quick, tmp_path):
    settings = quick | {"text_model": "none", "epochs": 1}
    run = rm.train("FM", world, tmp_path / "run", build_simulator=True, **settings)
    with pytest.raises(rm.InputError, match="knows other news"):
        rm.add_users(write_other(tmp_path / "other"), run.path, 5, tmp_path / "out", **settings)


def test_a_study_with_a_simulator_of_the_whole_log_also_trains_on_that(mindsim, world, quick, tmp_path):
    summary = rm.augment(world, 50, 40, "BPR", 1, 0, tmp_path / "study", simulator=mindsim.path, **quick)
    whole = rm.train("BPR", world, tmp_path / "run", **quick).result["test"]
    assert (
        summary["models"]["BPR"]["test"]["whole_log"] == whole != summary["models"]["BPR"]["test"]["original"]
    )
    assert "Gain over whole_log" in (tmp_path / "study" / "augment.md").read_text()


def test_a_study_shows_the_papers_method_and_says_when_the_added_users_were_not_used(
    mindsim, world, quick, tmp_path
):
    added = {"simulator": mindsim.path, "simulated_users": 40}
    study = tmp_path / "study"
    summary = rm.augment(
        world, models="BPR", num_seeds=1, curve=0, output=study, augmentation=0, **added | quick
    )
    paper = rm.train(
        "BPR", world, tmp_path / "run", augmentation="pooled", simulated_clicks="sampled", **added | quick
    )
    results = summary["models"]["BPR"]
    assert results["test"]["pooled"] == paper.result["test"] != results["test"]["original"]
    assert results["pooled_over"]["original"]["value"] == pytest.approx(
        paper.result["test"]["ndcg@10"] - results["test"]["original"]["ndcg@10"]
    )
    assert results["verdict"] == "not used" != results["pooled_verdict"]
    assert results["test"]["pooled_resampled"] != results["test"]["resampled"] == results["test"]["original"]
    assert "For BPR, augmented gave the simulated users no weight" in (study / "augment.md").read_text()


def test_clicks_by_taste_are_as_many_and_ignore_popularity(mindsim, settings, monkeypatch):
    split = mindsim.training_split()

    def share_on_favourites(clicks):
        added = AddedUsers.simulated(
            split, mindsim, 200, settings.model_copy(update={"simulated_clicks": clicks})
        )
        return added.labels.sums(), np.mean(
            split.log.candidates.take(added.rows).values[added.labels.values == 1] % 2
        )

    monkeypatch.setattr(
        "recbole_mindsim.features.traffic.Traffic.signals",
        lambda _, names, news, times: dict.fromkeys(names, np.float32(news % 2 - 1)),
    )
    monkeypatch.setattr(
        "recbole_mindsim.simulator.reader.choice.ChoiceModel.popularity_logits",
        lambda _, signals: torch.as_tensor(9 * signals[..., 0]),
    )
    greedy, taste = map(share_on_favourites, ("greedy", "taste"))
    assert (
        greedy[0].sum() == pytest.approx(taste[0].sum(), rel=0.05)
        and greedy[1] > 0.85
        and 0.4 < taste[1] < 0.6
    )


def test_a_later_simulator_is_refused_however_the_titles_are_cased_and_for_other_news_until_told(
    mindsim, world, quick, tmp_path
):
    def add(name, change, **more):
        log = shutil.copytree(world, tmp_path / name)
        rows = [line.split("\t") for line in (log / "news.tsv").read_text().splitlines()]
        (log / "news.tsv").write_text(
            "".join("\t".join([*row[:3], change(row[3]), *row[4:]]) + "\n" for row in rows)
        )
        rm.add_users(
            log, mindsim.path, 5, tmp_path / f"{name}-out", valid_start="2024-01-03", **quick, **more
        )

    with pytest.raises(rm.InputError, match="held out here"):
        add("same", lambda title: title.upper() + "!")
    with pytest.raises(rm.InputError, match="skip_checks=future"):
        add("other", lambda title: title + " today")
    add("told", lambda title: title + " today", skip_checks="future")


def test_users_who_click_wrongly_get_no_weight_and_ones_who_teach_get_some(planted, quick, tmp_path):
    kind = find_model("BPR")
    settings = kind.settings(quick | {"learning_rate": 0.01, "epochs": 8, "projection": "pca"})
    whole = split_log(read(planted), settings)
    log = whole.log
    train = whole.rows("train")
    few = whole.take(np.setdiff1d(np.arange(len(log)), train[20:]))
    lists = log.labels.take(train)
    alone = fit_model(kind, settings, few, tmp_path)

    def fit(name, labels, **changes):
        """On the few, and on all training users of the log as added ones."""
        added = AddedUsers(
            log.histories.take(log.reader[train]), np.arange(len(train)), train, labels
        ).added_to(whole)
        (tmp_path / name).mkdir()
        split = added.take(np.setdiff1d(np.arange(len(added.log)), train[20:]))
        return fit_model(
            kind, settings.model_copy(update=changes), split, tmp_path / name, projects_added=False
        )

    taught = fit("taught", lists)
    misled = fit("misled", wrong := lists.like(1 - lists.values))
    assert taught.simulated_weight > 0 and taught.valid["auc"] > alone.valid["auc"] + 0.02
    assert misled.simulated_weight == 0 and misled.valid == alone.valid
    pooled = fit("pooled", wrong, augmentation="pooled")
    assert pooled.simulated_weight is None and pooled.valid["auc"] < alone.valid["auc"]


@pytest.mark.parametrize(("model", "model_settings"), [("NPA", {}), ("FM", {"context": True})])
def test_a_weight_of_zero_is_the_model_without_added_users_and_a_refit_keeps_it(
    model, model_settings, mindsim, world, quick, tmp_path, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.model.trainer.added_users.WEIGHTS", (0.0,))
    added = {"simulator": mindsim.path, "simulated_users": 30}
    given = quick | model_settings | {"epochs": 1}
    runs = (
        rm.train(model, world, tmp_path / "alone", **given),
        rm.train(model, world, tmp_path / "more", **given, **added),
    )
    assert runs[0].result["test"] == runs[1].result["test"] and runs[1].result["simulated_weight"] == 0
    assert runs[1].result["split"]["train"]["users"] == runs[0].result["split"]["train"]["users"] + 30
    refitted = [
        rm.predict(run, world, run.path.with_suffix(".out"), refit=True, cache_dir=quick["cache_dir"])[
            "output"
        ]
        for run in runs
    ]
    assert len({Path(folder, "scores.tsv").read_bytes() for folder in refitted}) == 1


@pytest.mark.usefixtures("rough_fit")
def test_a_simulator_and_its_generator_learn_from_the_real_users_alone(
    mindsim, world, quick_mindsim, tmp_path
):
    added = {"simulator": mindsim.path, "simulated_users": 100, "augmentation": 0.5, "epochs": 1}
    with patch("recbole_mindsim.model.trainer.mindsim.fit_generator", wraps=fit_generator) as gan:
        run = rm.train("MINDSim", world, tmp_path, **quick_mindsim | added)
    simulator = load_simulator(run)
    real = mindsim.result["split"]["train"]["users"]
    assert run.result["simulated_weight"] == 0.5 and len(simulator.period("train").population) == real
    assert gan.call_count == 1 and len(gan.call_args.args[1]) == real
    torch.testing.assert_close(
        simulator.user_model.generator.gan.mean,
        gan.call_args.args[1][gan.call_args.args[1].any(dim=1)].atanh().mean(dim=0),
    )


@pytest.mark.parametrize(("by_news", "by_user", "expected"), [(0, 0, True), (1, 0, False), (0, 1, False)])
def test_a_gain_that_comes_from_a_few_articles_or_users_is_not_clear(by_news, by_user, expected):
    rng = np.random.default_rng(0)
    users, clicked = rng.integers(20, size=(2, 4000))
    group_effects = np.tile([-0.3, 0.3], 10)
    gains = (
        0.03 + rng.normal(0, 0.1, 4000) + by_news * group_effects[clicked] + by_user * group_effects[users]
    )
    users, clicked = (
        groups if is_few else np.arange(4000) for groups, is_few in ((users, by_user), (clicked, by_news))
    )
    assert is_significant_gain(gains, users, clicked) == expected


def test_added_users_shape_the_news_vectors_only_if_that_suits_validation_readers(world, quick, tmp_path):
    kind = find_model("BPR")
    settings = kind.settings(quick | {"epochs": 1})
    whole = split_log(read(world), settings)
    log = whole.log
    train = whole.rows("train")
    rng = np.random.default_rng(0)
    users = AddedUsers(
        log.histories.take(log.reader[train]), np.arange(len(train)), train, log.labels.take(train)
    )

    def fit(added, projects_added=None, real=4, **changes):
        split = added.added_to(whole)
        split = split.take(np.setdiff1d(np.arange(len(split.log)), train[real:]))
        changed_settings = settings.model_copy(update=changes)
        return fit_model(
            kind, changed_settings, split, Path(tempfile.mkdtemp(dir=tmp_path)), projects_added=projects_added
        )

    taught = fit(users)
    without = fit(users, augmentation=0.0)
    assert taught.simulated_projection and not np.allclose(
        taught.data.news_vectors, without.data.news_vectors
    )
    assert not without.simulated_projection
    assert not fit(users.clicking_at_random(rng), real=len(train)).simulated_projection
    refitted = fit(users, True, augmentation=0.0)
    np.testing.assert_array_equal(refitted.data.news_vectors, taught.data.news_vectors)


def test_vectors_that_only_know_the_validation_readers_histories_by_heart_are_refused(world, quick):
    kind = find_model("BPR")
    config = NewsConfig(kind.cls, settings := kind.settings(quick))
    split = split_log(read(world), settings)
    sound = NewsDataset(config, split)
    histories = split.log.histories
    by_heart = np.zeros((split.log.news_count, len(histories)), np.float32)
    by_heart[histories.values, histories.owners()] = 1
    by_heart += np.random.default_rng(0).normal(0, 0.01, by_heart.shape).astype(np.float32)
    memorised = NewsDataset(config, split, sound.fitted, by_heart)
    assert _predicts_histories_better(memorised, sound) and not has_better_vectors(memorised, sound)
