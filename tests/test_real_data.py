"""The real MIND sample with the real text model, which is downloaded on first use."""

import shutil

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from logs import plain, read, tables_of, write_tables
from shorter_fit import WHOLE_FIT_OF_STATES, fitting_with
from worlds.world import World, WorldSettings

import recbole_mindsim as rm
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.study import Study
from recbole_mindsim.studies.report.tables import conditions

pytestmark = pytest.mark.xdist_group("real")


@pytest.fixture(scope="module")
def real():
    """With the usual cache, so that the titles are encoded only in the first run of the tests."""
    return {"show_progress": False}


def test_on_real_validation_data_mindsim_beats_the_cosine_and_clicks_as_often_as_readers(
    shared, real, tmp_path, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_choice._SLATES", 12_000)
    monkeypatch.setattr(
        "recbole_mindsim.simulator.fit._with_generated_users", lambda simulator, *_: simulator
    )
    given = real | {"dataset": shared / "mind-sample"}
    control = rm.train("MeanEmbedding", output=tmp_path / "control", **given).result
    assert [part["impressions"] for part in control["split"].values()] == [3058, 682, 667]
    assert control["valid"]["auc"] == pytest.approx(0.628, abs=0.002)

    with fitting_with(WHOLE_FIT_OF_STATES):
        run = rm.train("MINDSim", output=tmp_path / "run", gan_steps=0, **given)
    assert run.result["valid"]["auc"] > control["valid"]["auc"]
    findings = check_slates(Study.of(run, run.training_split(), "valid"), np.random.default_rng(0))
    assert (
        findings.verdicts["click_choice"].outcome == "pass"
        and findings.verdicts["click_rate"].outcome != "fail"
    )
    assert findings.figures["clicks_per_slate"].value == pytest.approx(
        findings.figures["clicks_per_slate_real"].value, rel=0.1
    )


@pytest.fixture(scope="module")
def plain_sample(shared):
    log = read(shared / "mind-sample")
    return tables_of(plain(log), log.news.select(["item_id", "title", "category"]).to_pydict())


def test_the_real_sample_as_a_plain_log_gives_the_same_split_and_scores(shared, real, plain_sample, tmp_path):
    sources = [shared / "mind-sample", write_tables(tmp_path / "plain", plain_sample, "csv")]
    runs = [rm.train("FM", source, tmp_path / f"run-{source.name}", **real) for source in sources]
    assert runs[0].result["split"] == runs[1].result["split"]

    # Both files of scores follow the order of their input's rows, though the plain log is sorted when it is read.
    candidates = plain_sample["log"].groupby("impression")["item"].agg(list)

    def by_impression_and_article(folder):
        lines = [line.split("\t") for line in (folder / "scores.tsv").read_text().splitlines()]
        scores = {
            (impression, article): float(score)
            for impression, line in lines
            for article, score in zip(candidates[impression], line.split(), strict=True)
        }
        return pd.Series(scores).sort_index()

    # Training on sorted rows differs as another seed would. Without the sorting, nothing differs.
    from_mind, from_plain = (by_impression_and_article(run.path) for run in runs)
    assert from_mind.index.equals(from_plain.index) and from_mind.corr(from_plain) > 0.9
    unsorted = rm.train("FM", sources[1], tmp_path / "unsorted", normalize_log=False, **real)
    assert (unsorted.path / "scores.tsv").read_bytes() == (runs[0].path / "scores.tsv").read_bytes()


def test_its_clicks_alone_train_a_model_that_beats_chance_on_the_real_test_lists(
    shared, real, plain_sample, tmp_path
):
    clicks = plain_sample["log"].query("clicked == 1")
    folder = write_tables(tmp_path / "clicks", plain_sample | {"log": clicks}, "csv")
    run = rm.train("MINDSim", folder, tmp_path / "run", ranking_only=True, **real)
    split = split_log(run.read(shared / "mind-sample"), run.settings)
    labels = split.log.labels.take(split.rows("test"))
    scores = run.score(shared / "mind-sample")
    auc = intervals.mean(Ranking(labels.like(np.concatenate(scores)), labels.values).auc())
    assert run.result["dataset"]["clicks_only"] and auc.low > 0.55


@pytest.mark.usefixtures("rough_fit")
def test_the_ebnerd_rows_convert_and_train(shared, quick_mindsim, tmp_path):
    folder = shutil.copytree(shared / "ebnerd-rows", tmp_path / "ebnerd", copy_function=shutil.copyfile)
    behaviors, history = (pd.read_parquet(folder / f"{name}.parquet") for name in ("behaviors", "history"))
    ids = np.unique(np.concatenate([*behaviors.article_ids_inview, *history.article_id_fixed]))
    made_up = {
        "article_id": ids,
        "title": np.resize(World(WorldSettings()).titles, len(ids)),
        "category_str": "x",
    }
    pd.DataFrame(made_up).to_parquet(folder / "articles.parquet")
    statistics = rm.convert(folder, tmp_path / "atomic")
    assert (statistics["impressions"], statistics["users"]) == (1046, 38)
    assert statistics["clicks_per_impression"] == behaviors.article_ids_clicked.map(len).mean()
    run = rm.train("MINDSim", tmp_path / "atomic", tmp_path / "run", **quick_mindsim)
    assert [part["impressions"] for part in run.result["split"].values()] == [
        747,
        144,
        155,
    ]  # days from 07:00


@pytest.mark.usefixtures("rough_fit")
def test_mindsim_trains_and_simulates_on_ebnerd_without_text(shared, real, tmp_path, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.simulator.fit._SCORED_IMPRESSIONS", 1000)
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_choice._MOST_CANDIDATES", 100_000)
    monkeypatch.setattr("recbole_mindsim.simulator.hidden_states._MOST_CANDIDATES", 100_000)
    short = {"text_model": "none", "epochs": 1, "history_epochs": 0, "gan_steps": 0, "embedding_size": 16}
    run = rm.train("MINDSim", shared / "ebnerd-demo", tmp_path, **real | short)
    assert run.result["cuts"] == {"valid": pd.Timestamp("2023-05-24 07:00").timestamp()}
    assert run.result["dataset"]["clicks_on_unseen_news"] == pytest.approx(0.98, abs=0.01)
    assert "without text (9" in conditions(run.result)
    log = run.training_split().log
    raw = pd.concat(
        pd.read_parquet(shared / "ebnerd-demo" / part / "behaviors.parquet")
        for part in ("train", "validation")
    )
    assert np.nansum(log.seconds.values, dtype=float) == raw.next_read_time.astype(float).sum()
    env = gym.make_vec("MINDSim-v0", 50, simulator=run.path, split="test")
    assert roll_out(env, rm.Policy("random", env, seed=0), 0).returns.mean() > 1
