import json
import pickle
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.resolve import user_values
from recbole_mindsim.model.evaluator.intervals import holm, over_seeds_and_users
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.studies.benchmark import report
from recbole_mindsim.studies.benchmark.command import leaders
from recbole_mindsim.studies.entries import entries_of, entry_of, listed_models, one_model
from recbole_mindsim.studies.report.tables import Table, write_csv


class Broken(rm.NewsRecommender):
    def score(self, batch):
        raise RuntimeError("<b>out of luck</b>")


def test_a_failure_loses_no_other_run_and_a_rerun_skips_the_finished(world, quick, tmp_path):
    dataset = shutil.copytree(world, tmp_path / "<script>$x^$")
    arguments = ([Broken, "bpr", "BPR+popularity=true"], 2, dataset, tmp_path / "out")
    summary = rm.benchmark(*arguments, **quick)
    assert list(summary["failures"]) == ["Broken-seed2020", "Broken-seed2021"]
    assert str(summary).endswith(f"Tables, runs and report.html: {tmp_path / 'out'}")
    assert pickle.loads(pickle.dumps(summary)) == json.loads(json.dumps(summary))
    table = pd.read_csv(tmp_path / "out" / "benchmark.csv")
    assert list(table.columns[:3]) == ["model", "seed", "auc"] and len(table) == 10
    for name, rows in table.groupby("model"):
        assert summary["models"][name]["test"]["ndcg@5"]["value"] == pytest.approx(rows["ndcg@5"].mean())
    assert summary["best"] == max(summary["models"], key=lambda name: summary["models"][name]["valid"])
    assert summary["models"]["Random"]["p"] < 0.001 and summary["models"]["Random"]["difference"]["high"] < 0

    chance, popular = (summary["models"][name]["exposure"] for name in ("Random", "Popularity"))
    assert chance["coverage@5"]["value"] > popular["coverage@5"]["value"]
    assert chance["gini@5"]["value"] < popular["gini@5"]["value"]

    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in page and "&lt;b&gt;out of luck" in page and "BPR+popularity=true (P)" in page
    assert "<script" not in page and "synthetic" in page and 'src="http' not in page

    latex = (tmp_path / "out" / "benchmark.tex").read_text().split(r"\bottomrule")[1]
    best_auc = max(results["test"]["auc"]["value"] for results in summary["models"].values())
    assert rf"\textbf{{{best_auc:.3f} [" in latex and latex.count(r"\textbf") == 4
    assert "{" not in next(line for line in latex.splitlines() if line.startswith("Random &"))

    first_bucket, second_bucket, *_ = summary["history_users"]
    (plot,) = report._history_plots(summary | {"history_users": {first_bucket: 29, second_bucket: 30}})
    plot.figure.draw_without_rendering()
    assert [label.get_text() for label in plot.figure.axes[0].get_xticklabels()] == [second_bucket]

    def stamps():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("runs/*/result.json")}

    before = stamps()
    assert rm.benchmark(*arguments, **quick)["models"] == summary["models"]
    with pytest.raises(rm.InputError, match="another epochs"):
        rm.benchmark(*arguments, **quick | {"epochs": 1})
    assert stamps() == before


def test_a_users_own_model_goes_through_every_command(world, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "examples")
    shared = [f"--dataset={world}", "--half_life=10", *(f"--{key}={value}" for key, value in quick.items())]
    main(["--model=own_model:Recency", f"--output={tmp_path}/run", *shared])
    main(["benchmark", "--models=own_model:Recency", "--num_seeds=1", f"--output={tmp_path}/table", *shared])
    trained = json.loads((tmp_path / "run" / "result.json").read_text())["test"]["auc"]
    assert pd.read_csv(tmp_path / "table" / "benchmark.csv", index_col=0).auc["Recency"] == pytest.approx(
        trained
    )
    predict = ["predict", f"--run={tmp_path}/run", f"--output={tmp_path}/ranks", *shared]
    with pytest.raises(SystemExit, match="Name its class again"):
        main(predict)
    main([*predict, "--model=own_model:Recency"])
    assert trained > 0.6 and (tmp_path / "ranks" / "prediction.txt").is_file()


def test_a_rerun_notices_that_a_users_model_was_edited(world, quick, tmp_path, monkeypatch):
    source = Path(
        shutil.copy(Path(__file__).parents[1] / "examples" / "own_model.py", tmp_path / "edited.py")
    )
    monkeypatch.syspath_prepend(tmp_path)
    rm.benchmark("edited:Recency", 1, world, tmp_path / "out", **quick)
    source.write_text(source.read_text().replace("0.5 **", "0.4 **"))
    with pytest.raises(rm.InputError, match="another model source"):
        rm.benchmark("edited:Recency", 1, world, tmp_path / "out", **quick)


def test_a_setting_goes_to_the_models_that_have_it_and_one_that_none_has_is_refused():
    rows = entries_of(["Random", "CAUM", "NRMS+n_heads=8"], {"n_heads": 2, "popularity": True})
    assert [(getattr(row.settings, "n_heads", None), row.settings.popularity) for row in rows] == [
        (None, False),
        (2, True),
        (8, True),
    ]
    with pytest.raises(rm.InputError, match='Did you mean "n_heads"'):
        entries_of(["CAUM"], {"n_head": 2})
    with pytest.raises(rm.InputError, match="same for all models"):
        entries_of(["CAUM+protocol=paper"], {})


@pytest.mark.parametrize("preset", [name for name in names_in("preset") if name.endswith("-paper")])
def test_a_preset_gives_valid_settings_to_all_its_models(preset):
    given = user_values([Path(preset)], {})
    rows = entries_of(listed_models(given, []), given)
    assert len(rows) >= 6
    for row in rows:
        alone = user_values([Path(preset)], {})
        assert entry_of(row.label, one_model(row.label, alone, ()), alone).settings == row.settings


def test_a_folder_with_somebody_elses_runs_is_not_taken_for_a_benchmark(world, quick, tmp_path):
    (tmp_path / "runs" / "bert-seed1").mkdir(parents=True)
    with pytest.raises(rm.InputError, match="is not empty"):
        rm.benchmark("FM", 1, world, tmp_path, **quick)


def test_a_rerun_notices_that_the_text_model_changed(world, quick, text_model, tmp_path):
    copy = shutil.copytree(text_model, tmp_path / "encoder")
    rm.benchmark("Random", 1, world, tmp_path / "out", **quick | {"text_model": str(copy)})
    (copy / "config.json").write_text((copy / "config.json").read_text() + " ")
    with pytest.raises(rm.InputError, match="another text model"):
        rm.benchmark("Random", 1, world, tmp_path / "out", **quick | {"text_model": str(copy)})


def test_with_one_seed_the_interval_is_a_t_tests():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    estimate, p = over_seeds_and_users(values[None], np.arange(50))
    expected = stats.ttest_1samp(values, 0)
    assert (estimate.low, estimate.high, p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_the_interval_covers_the_truth_when_seeds_and_users_both_vary():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(40), 5)
    draws = (
        rng.normal(size=(4, 1)) * 0.25 + rng.normal(size=40)[users] + rng.normal(size=(4, 200))
        for _ in range(600)
    )
    assert np.mean([over_seeds_and_users(values, users)[1] > 0.05 for values in draws]) == pytest.approx(
        0.95, abs=0.025
    )


def test_holms_correction():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx({"b": 0.03, "c": 0.06, "a": 0.06})


def test_the_best_model_is_followed_by_those_that_a_paired_test_cannot_tell_from_it():
    rng = np.random.default_rng(0)
    difficulty = rng.normal(size=400)
    noise = rng.normal(0, 0.1, 400)
    values = {
        "clearly worse": difficulty - 0.05 + noise,
        "level": difficulty - 0.001 + noise - noise.mean(),
        "best": difficulty,
    }
    assert leaders({label: row[None] for label, row in values.items()}, np.arange(400)) == ["best", "level"]


def test_latex_has_the_rules_of_booktabs_and_marks_cells():
    table = Table(
        "t", ["name", "auc"], [["[a", "0.7"], ["b", "0.6"]], marks={(0, 1): "best", (1, 1): "level"}
    )
    assert table.latex().splitlines()[4:10] == [
        r"\toprule",
        r"name & auc \\",
        r"\midrule",
        r"{}[a & \textbf{0.7} \\",
        r"b & \underline{0.6} \\",
        r"\bottomrule",
    ]


def test_names_stay_text_in_every_format(tmp_path):
    table = Table("t", ["name"], [["a|<b>_\\input{x} 5%"]])
    assert r"a\|\<b\>\_\\input{x} 5%" in table.markdown()
    assert r"\_\textbackslash{}input\{x\} 5\%" in table.latex()
    write_csv(tmp_path / "t.csv", ["name", "value"], [["=1+1", -0.5]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,-0.5"


def test_the_mindsim_preset_gives_its_dropout_to_two_models_and_a_flag_goes_over_it():
    def dropouts(**flags):
        given = user_values([Path("mindsim-paper")], flags)
        entries = entries_of(listed_models(given, []), given)
        return {
            entry.label: entry.settings.dropout for entry in entries if hasattr(entry.settings, "dropout")
        }

    assert dropouts() == {"DeepFM": 0.2, "NCF": 0.2, "SASRec": 0.5, "MINDSim": 0.5}
    assert set(dropouts(dropout=0.1).values()) == {0.1}
    with pytest.raises(rm.InputError, match="per_model should"):
        dropouts(per_model=["FM"])
    with pytest.raises(rm.InputError, match='Did you mean "dropout"'):
        dropouts(per_model={"NRMS": {"dropuot": 0}})


def test_the_caum_preset_trains_for_fixed_epochs_and_keeps_the_last(world, quick, tmp_path):
    small = quick | {"n_heads": 2, "pooling_sizes": [8, 8], "MAX_ITEM_LIST_LENGTH": 5, "epochs": 3}
    falling = iter([(0.9, {"auc": 0.9}), (0.8, {"auc": 0.8}), (0.7, {"auc": 0.7})])
    with patch.object(NewsTrainer, "_valid_epoch", lambda *_, **__: next(falling)):
        run = rm.train("CAUM", world, tmp_path, ["caum-paper"], **small)
    assert (run.result["best"], run.result["valid"]) == ({"epochs": 3}, {"auc": 0.7})
    model = run.restore(run.training_split())[0]
    assert model.news.views[1][0].attention.query.out_features == 160
    assert [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)] == [0.2] * 6
