"""What commit 8286bb8 stored opens whole.

These tests may follow a private name that moves. What they expect never changes.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from forced_plays import PROBABILITY_TOLERANCE, force_clicks
from logs import plain, read
from release_1.stored_settings import BENCHMARK, RUNS, SMALL, TUNE, Weighted

import recbole_mindsim as rm
from recbole_mindsim.core.resolve import user_values
from recbole_mindsim.data.sources import fingerprint
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.kernel.layout import CANDIDATE, FROM_TRACES
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.readers import Readers
from recbole_mindsim.simulator.simulator import Arrivals
from recbole_mindsim.simulator.stored import load_simulator

RELEASE = Path(__file__).with_name("release_1")
RELEASE_2 = RELEASE.with_name("release_2") / "stored"
EXPECTED = json.loads((RELEASE / "stored" / "expected.json").read_text())
MACHINE = {"cache_dir": "cache", "show_progress": False}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "stored", tmp_path / "stored"))


@pytest.fixture
def same_packages(monkeypatch):
    """That release resumed a search only with the same Python and libraries, so the test claims to have them."""
    then = json.loads(Path("ranker/result.json").read_text())["versions"]
    monkeypatch.setattr(
        "recbole_mindsim.studies.tune.search.versions", lambda: then | {"recbole-mindsim": "a later one"}
    )


def scores_in(folder):
    lines = Path(folder, "scores.tsv").read_text().splitlines()
    return [np.float32(line.split("\t")[1].split()) for line in lines]


def assert_same_scores(actual, expected):
    assert list(map(len, actual)) == list(map(len, expected))
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-4, rtol=1e-3)


def test_atomic_files_hold_the_log_that_they_were_made_from():
    assert plain(read(Path("atomic"))) == plain(read(Path("log")))
    statistics = rm.convert("atomic", "again", **MACHINE)
    assert statistics.items() >= (EXPECTED["convert"] | {"output": "again", "dataset": "atomic"}).items()
    assert read(Path("larger")).simulated.sum() == 5


def assert_scores_the_impressions_of_then(folder):
    """Of clicks alone, those releases drew unclicked news from after a cut. ``plain-as-read`` holds what they drew."""
    run = rm.load(folder, **MACHINE)
    then = split_log(replace(read(RELEASE_2 / "plain-as-read"), clicks_only=False), run.settings)
    model, data = run.restore(replace(then, log=replace(then.log, clicks_only=True)))
    scores = score_impressions(model, data.part("test"))
    assert then.counts() == run.result["split"]
    assert_same_scores(np.split(scores.values, scores.offsets[1:-1]), scores_in(folder))
    with pytest.raises(rm.InputError, match=r"is not the log that .* CHANGELOG\.md says why"):
        run.score()


def test_a_run_of_clicks_alone_gives_the_same_impressions_the_scores_that_it_stored():
    assert_scores_the_impressions_of_then("ranker-of-plain")


@pytest.mark.parametrize("folder", sorted({*RUNS, "simulator"} - {"ranker-of-plain"}))
def test_a_run_gives_the_split_and_the_scores_that_it_stored(folder):
    run = rm.load(folder, Weighted if folder == "ranker-own" else None, **MACHINE)
    assert run.training_split().counts() == run.result["split"]
    assert_same_scores(run.score(), scores_in(folder))


@pytest.mark.parametrize("folder", ["ranker", "simulator"])
def test_a_runs_config_file_still_repeats_it(folder):
    again = rm.train(config_files=f"{folder}/config.yaml", output="again", **MACHINE)
    assert again.result["split"] == rm.load(folder).result["split"]
    assert_same_scores(scores_in("again"), scores_in(folder))


def test_a_simulator_gives_the_same_probabilities_for_the_same_slates_and_clicks():
    """In the record, logged user number n is shown articles of moment n, and clicks the first few of each slate."""
    simulator = load_simulator("simulator")
    period = simulator.period("test")
    options = EnvOptions(split="test", slate_size=4)
    for user, cases in enumerate(EXPECTED["click_chances"]):
        readers = Readers(simulator, period, options, 1, Arrivals(period.population, None, None, None), 0.0)
        readers.start(np.array([0]), np.array([user]), np.inf)
        times_ignored = np.zeros(period.news.shape[1], int)
        for case in cases:
            columns = np.array(case["columns"])
            candidates = np.zeros((1, 4), CANDIDATE)
            candidates["article"] = period.news[user, columns]
            candidates["moment"] = user
            candidates["column"] = columns
            candidates["times_shown"] = times_ignored[columns]
            candidates["is_read"] = FROM_TRACES
            click_order = np.arange(1, 5) * (np.arange(4) < case["clicks"])
            probabilities, _ = force_clicks(readers, period.times[[user]], candidates, click_order[None])
            of_clicks = probabilities[0, : case["clicks"] + 1]
            with_stopping = np.column_stack([of_clicks, 1 - of_clicks.sum(axis=1)])
            np.testing.assert_allclose(with_stopping, case["chances"], atol=PROBABILITY_TOLERANCE)
            times_ignored[columns[case["clicks"] :]] += 1


@pytest.mark.parametrize("case", EXPECTED["mean_returns"])
def test_policies_earn_what_they_did_in_it(case):
    name, policy = case.split()
    env = gym.make_vec(name, 20_000, simulator="simulator", pool_size=20, slate_size=4, episode_length=2)
    returns = roll_out(env, rm.Policy(policy, env, seed=0), 0).returns
    error = returns.std() * np.sqrt(2 / len(returns))  # of the difference of two such means
    assert returns.mean() == pytest.approx(EXPECTED["mean_returns"][case], abs=4 * error)


def test_a_half_finished_benchmark_resumes_and_ends_the_same(same_packages):
    finished = {path: path.stat().st_mtime_ns for path in Path("half-benchmark/runs").glob("*/scores.tsv")}
    summary = rm.benchmark(output="half-benchmark", **SMALL | MACHINE | BENCHMARK)
    assert len(finished) == 4 and finished == {path: path.stat().st_mtime_ns for path in finished}
    assert summary["tuned"] == EXPECTED["benchmark"]["tuned"] and not summary["failures"]
    for name, row in EXPECTED["benchmark"]["models"].items():
        assert summary["models"][name]["test"]["auc"] == pytest.approx(row["test"]["auc"], abs=1e-3)


def test_a_half_finished_search_resumes_and_ends_the_same(same_packages, without_ray):
    summary = rm.tune(output="half-tune", **SMALL | MACHINE | TUNE)
    expected = EXPECTED["tune"]
    for trial, then in zip(summary["trials"], expected["trials"], strict=True):
        assert trial == then | {"valid": pytest.approx(then["valid"], abs=1e-3)}
    assert summary["test"] == pytest.approx(expected["test"], abs=1e-3)


def test_a_run_of_the_first_bundled_log_finds_it():
    result = json.loads(Path("ranker/result.json").read_text())
    result["dataset"] |= {"path": None, "fingerprint": "c8d48fb0d0b5ba6972868016dc641c28"}
    Path("ranker/result.json").write_text(json.dumps(result))
    run = rm.load("ranker", **MACHINE)
    assert fingerprint(run.read(run.dataset)) == result["dataset"]["fingerprint"]
    Path("old.yaml").write_text(
        Path("ranker/config.yaml").read_text().replace("dataset: log", "dataset: null")
    )
    assert Path(user_values([Path("old.yaml")], {})["dataset"]) == run.dataset


DAMAGE = {
    "a news number past the end": ("train.news", lambda array: array + 10**6 * (array == array.max())),
    "a negative news number": ("test.history_values", lambda array: -array),
    "offsets past the end": ("train.history_offsets", lambda array: 1000 * array),
    "a lost row": ("train.appeal", lambda array: array[:-1]),
    "a lost user": ("valid.users", lambda array: array[:-1]),
    "other users": ("train.users", lambda array: array[::-1]),
    "narrow vectors": ("news_vectors", lambda array: array[:, :4]),
    "scaled vectors": ("news_vectors", lambda array: 3 * array),
    "no weights": ("train.weights", lambda array: 0 * array),
    "NaN": ("test.appeal", lambda array: array * np.nan),
    "news as floats": ("train.news", lambda array: array + 0.5),
    "no lengths": ("impressions_per_user", lambda array: 0 * array),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_array_is_refused_though_it_has_no_digest(damage):
    name, change = DAMAGE[damage]
    arrays = safetensors.numpy.load_file("simulator/simulator.safetensors")
    arrays[name] = np.ascontiguousarray(change(arrays[name]))
    safetensors.numpy.save_file(arrays, "simulator/simulator.safetensors")
    with pytest.raises(rm.InputError, match=r"simulator\.safetensors is damaged"):
        gym.make("MINDSim-v0", simulator="simulator", pool_size=20)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lines: lines[:-1], "its test part had 67 impressions of 41 users, and now has 66"),
        (lambda lines: [re.sub(r"-0(.*)-1", r"-1\1-0", line) for line in lines], "other candidates, clicks"),
        (lambda lines: [line.replace("U1\t", "1.23457E+15\t") for line in lines], "a spreadsheet has cut"),
    ],
)
def test_a_run_whose_log_reads_differently_still_works_and_scores_no_other_impressions(change, cause):
    file = Path("log/behaviors.tsv")
    file.write_text("".join(change(file.read_text().splitlines(keepends=True))))
    run = rm.load("simulator", **MACHINE)
    assert len(run.recommend(["Striker wins"], ["Senate votes", "Coach leaves"])) == 2
    assert rm.simulate(run, 3, pool_size=20, **MACHINE)["slates_per_episode"]["value"] > 1
    for call in (run.score, lambda: rm.fidelity(run), lambda: rm.predict(run, "atomic", refit=True)):
        with pytest.raises(rm.InputError, match=cause):
            call()


def test_a_study_whose_log_reads_differently_says_so_and_keeps_its_runs(same_packages):
    file = Path("log/behaviors.tsv")
    finished = list(Path("half-benchmark/runs").glob("*/scores.tsv"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(rm.InputError, match="another dataset: its test part had 67"):
        rm.benchmark("FM", 1, "log", "half-benchmark", **SMALL | MACHINE)
    assert len(finished) == 4 and all(path.is_file() for path in finished)
