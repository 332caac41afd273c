"""What commit 3709d7a stored opens whole, and a program that follows its docs keeps working.

These tests may follow a private name that moves. What they expect never changes.
"""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from conftest import printed_in_a_fork
from forced_plays import assert_gives_the_recorded_values
from release_2.plays import PLAYS_OF_RELEASE_3
from release_3.stored_settings import BENCHMARK, INPUTS, RECBOLE, RUNS, SMALL, TUNE
from test_release_1 import MACHINE, scores_in
from test_release_2 import assert_same_scores, assert_trained_alike, last_line_of

import recbole_mindsim as rm

RELEASE = Path(__file__).with_name("release_3")
EXPECTED = json.loads((RELEASE / "stored" / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "stored", tmp_path / "stored"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in INPUTS:
        shutil.copytree(RELEASE.with_name("release_1") / "stored" / name, name)


@pytest.mark.usefixtures("small_program_runs")
def test_a_program_with_the_newly_documented_names_and_flags_runs():
    assert last_line_of(RELEASE / "program.py") == "environments"


@pytest.mark.parametrize("folder", RUNS)
def test_a_run_gives_the_split_and_the_scores_that_it_stored(folder):
    run = rm.load(folder, **MACHINE)
    assert run.training_split().counts() == run.result["split"]
    assert_same_scores(run.score(), scores_in(folder))


@pytest.mark.parametrize("folder", ["ranker", "ranker-of-clicks"])
def test_a_runs_config_file_still_repeats_it(folder):
    rm.train(config_files=f"{folder}/config.yaml", output="again", **MACHINE)
    assert_trained_alike(scores_in("again"), scores_in(folder))


@pytest.mark.parametrize("play", PLAYS_OF_RELEASE_3, ids=lambda play: play.name)
def test_the_same_slates_and_clicks_give_the_same_probabilities_reading_times_and_hazards(play):
    assert_gives_the_recorded_values(play)


def test_generated_users_keep_the_habits_of_the_readers_whom_they_resembled():
    stored = safetensors.numpy.load_file("simulator/simulator.safetensors")
    about = {"user_source": "generated", "hidden_state": True, "user_number": True}
    info = gym.make_vec("MINDSimVisits-v0", 20, simulator="simulator", pool_size=12, **about).reset(seed=0)[1]
    resembled = stored["generated.likes"][info["user_number"]]
    np.testing.assert_allclose(info["habits"][:, 2], stored["train.pace"][resembled])
    assert rm.load("simulator").folder.fingerprint() == EXPECTED["fingerprint"]


def test_a_recbole_checkpoint_loads_evaluates_and_resumes():
    code = f"""
import json, recbole_mindsim
from recbole.quick_start import load_data_and_model
from recbole.utils import get_trainer
recbole_mindsim.register()
config, model, _, train, valid, test = load_data_and_model("checkpoint/LSTUR.safetensors")
config["epochs"] = {RECBOLE["epochs"] + 1}
trainer = get_trainer(config["MODEL_TYPE"], "LSTUR")(config, model)
result = trainer.evaluate(test, False)
trainer.resume_checkpoint("checkpoint/LSTUR.safetensors")
trainer.fit(train, valid)
print(json.dumps([result, list(trainer.train_loss_dict)]))
"""
    result, epochs = json.loads(printed_in_a_fork(code, "."))
    assert result == pytest.approx(EXPECTED["checkpoint"]["test_result"], abs=5e-3)
    assert epochs[0] > 0 and epochs[-1] == RECBOLE["epochs"]


def test_a_half_finished_benchmark_resumes_and_ends_the_same():
    finished = {path: path.stat().st_mtime_ns for path in Path("half-benchmark/runs").glob("*/scores.tsv")}
    summary = rm.benchmark(output="half-benchmark", **SMALL | MACHINE | BENCHMARK)
    assert len(finished) == 3 and finished == {path: path.stat().st_mtime_ns for path in finished}
    assert summary["tuned"] == EXPECTED["benchmark"]["tuned"] and not summary["failures"]
    for name, row in EXPECTED["benchmark"]["models"].items():
        assert summary["models"][name]["test"]["auc"] == pytest.approx(row["test"]["auc"], abs=5e-3)


def test_a_half_finished_search_resumes_and_ends_the_same(without_ray):
    summary = rm.tune(output="half-tune", **SMALL | MACHINE | TUNE)
    expected = EXPECTED["tune"]
    for trial, then in zip(summary["trials"], expected["trials"], strict=True):
        assert trial == then | {"valid": pytest.approx(then["valid"], abs=5e-3)}
    assert summary["test"] == pytest.approx(expected["test"], abs=5e-3)
