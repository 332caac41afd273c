"""What commit b817573 stored opens whole, and a program that follows its docs keeps working.

These tests may follow a private name that moves. What they expect never changes.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import printed_in_a_fork, printed_in_a_new_interpreter
from forced_plays import assert_gives_the_recorded_values
from logs import plain, read
from release_2.plays import PLAYS_OF_RELEASE_2
from release_2.stored_settings import BENCHMARK, INPUTS, RECBOLE, RUNS, SMALL, TUNE
from test_release_1 import MACHINE, assert_scores_the_impressions_of_then, scores_in

import recbole_mindsim as rm
from recbole_mindsim.rl import features

RELEASE = Path(__file__).with_name("release_2")
EXPECTED = json.loads((RELEASE / "stored" / "expected.json").read_text())


def assert_same_scores(actual, expected):
    """The tiny text model's vectors are so alike that b817573 itself moves by 0.002 from one processor to another."""
    assert list(map(len, actual)) == list(map(len, expected))
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=5e-3, rtol=0)


def assert_trained_alike(actual, expected):
    """Compare the scores within each impression. The loss ignores their level, so Adam moves that by rounding alone."""
    assert list(map(len, actual)) == list(map(len, expected))
    actual, expected = (np.concatenate([row - np.mean(row) for row in rows]) for rows in (actual, expected))
    assert np.std(actual - expected) < 0.01 * np.std(expected)


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "stored", tmp_path / "stored"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in INPUTS:
        shutil.copytree(RELEASE.with_name("release_1") / "stored" / name, name)


def last_line_of(program):
    return printed_in_a_fork(f"import runpy; runpy.run_path({str(program)!r}, run_name='__main__')", ".")


@pytest.mark.usefixtures("small_program_runs")
def test_a_program_with_every_documented_name_and_flag_runs():
    assert last_line_of(RELEASE / "program.py") == "inside_recbole"


def test_atomic_files_keep_their_parts_and_reading_times():
    log = read(Path("visits"))
    rm.convert("visits", "again", **MACHINE)
    assert Path("again/again.inter").read_bytes() == Path("visits/visits.inter").read_bytes()
    assert plain(read(Path("again"))) == plain(log)
    assert log.in_valid.any() and np.isfinite(log.seconds.values).sum() == len(log.clicks.values)


def test_a_run_of_clicks_alone_gives_the_same_impressions_the_scores_that_it_stored():
    assert_scores_the_impressions_of_then("ranker-of-clicks")


@pytest.mark.parametrize("folder", sorted(RUNS.keys() - {"ranker-of-clicks"}))
def test_a_run_gives_the_split_and_the_scores_that_it_stored(folder):
    run = rm.load(folder, **MACHINE)
    assert run.training_split().counts() == run.result["split"]
    assert_same_scores(run.score(), scores_in(folder))


@pytest.mark.parametrize("folder", ["ranker", "ranker-popularity", "simulator"])
def test_a_runs_config_file_still_repeats_it(folder):
    rm.train(config_files=f"{folder}/config.yaml", output="again", **MACHINE)
    assert_trained_alike(scores_in("again"), scores_in(folder))


@pytest.fixture
def ties_as_then(monkeypatch):
    """Among candidates that match a user equally, that release counted as better those that NumPy sorted first."""
    fast = features.features_of

    def features_of(*arguments):
        seen = fast(*arguments)
        matches = seen.candidates[..., 0] - 0.3 * seen.candidates[..., 2]
        for row, order in enumerate(np.argsort(100.0 * seen.categories - matches, axis=1)):
            if len(set(matches[row])) < len(order):
                topics = seen.categories[row, order]
                seen.candidates[row, order, 7] = np.log1p(
                    np.arange(len(order)) - np.searchsorted(topics, topics)
                )
        return seen

    monkeypatch.setattr(features, "features_of", features_of)


@pytest.mark.usefixtures("ties_as_then")
@pytest.mark.parametrize("play", PLAYS_OF_RELEASE_2, ids=lambda play: play.name)
def test_the_same_slates_and_clicks_give_the_same_probabilities_reading_times_and_hazards(play):
    assert_gives_the_recorded_values(play)


def test_a_fidelity_report_is_still_known_by_its_simulators_fingerprint():
    report = {"format": 1, "simulator": EXPECTED["fingerprint"], "verdict": "As it was."}
    Path("fidelity.json").write_text(json.dumps(report))
    summary = rm.compare(
        "simulator", "random,content", 2, "MINDSim-v0", "fidelity.json", pool_size=12, **MACHINE
    )
    assert summary["simulators"][0]["fidelity"] == "As it was."


def test_a_minari_dataset_recovers_its_environment():
    code = (
        "import minari; env = minari.load_dataset('mindsim-v0').recover_environment(hidden_state=True);"
        "print(env.action_space.nvec, 'boredom' in env.reset()[1])"
    )
    datasets = str(Path("simulation/minari").resolve())
    assert printed_in_a_new_interpreter(code, ".", MINARI_DATASETS_PATH=datasets) == "[12 12 12] True"


def test_a_recbole_checkpoint_loads_evaluates_and_resumes():
    code = f"""
import json, recbole_mindsim
from recbole.quick_start import load_data_and_model
from recbole.utils import get_trainer
recbole_mindsim.register()
config, model, _, train, valid, test = load_data_and_model("checkpoint/NewsFM.safetensors")
config["epochs"] = {RECBOLE["epochs"] + 1}
trainer = get_trainer(config["MODEL_TYPE"], "NewsFM")(config, model)
result = trainer.evaluate(test, False)
trainer.resume_checkpoint("checkpoint/NewsFM.safetensors")
trainer.fit(train, valid)
print(json.dumps([result, list(trainer.train_loss_dict)]))
"""
    result, epochs = json.loads(printed_in_a_fork(code, "."))
    assert result == pytest.approx(EXPECTED["checkpoint"]["test_result"], abs=1e-3)
    assert epochs[0] > 0 and epochs[-1] == RECBOLE["epochs"]


def test_a_half_finished_benchmark_resumes_and_ends_the_same():
    finished = {path: path.stat().st_mtime_ns for path in Path("half-benchmark/runs").glob("*/scores.tsv")}
    summary = rm.benchmark(output="half-benchmark", **SMALL | MACHINE | BENCHMARK)
    assert len(finished) == 4 and finished == {path: path.stat().st_mtime_ns for path in finished}
    assert summary["tuned"] == EXPECTED["benchmark"]["tuned"] and not summary["failures"]
    for name, row in EXPECTED["benchmark"]["models"].items():
        assert summary["models"][name]["test"]["auc"] == pytest.approx(row["test"]["auc"], abs=1e-3)


def test_a_half_finished_search_resumes_and_ends_the_same(without_ray):
    summary = rm.tune(output="half-tune", **SMALL | MACHINE | TUNE)
    expected = EXPECTED["tune"]
    for trial, then in zip(summary["trials"], expected["trials"], strict=True):
        assert trial == then | {"valid": pytest.approx(then["valid"], abs=1e-3)}
    assert summary["test"] == pytest.approx(expected["test"], abs=1e-3)
