"""Nothing later reaches training, no real user leaves in a shared folder, and nothing of the user's is replaced."""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from logs import plain, read, settings, write_tables
from test_checks import START, events

import recbole_mindsim as rm
from recbole_mindsim.core.outputs import staged
from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.simulator.simulator import LAST_DAYS
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.augment.added_users import AddedUsers

ITEMS = pd.DataFrame(
    {"item": range(200), "title": [f"news {n}" for n in range(200)], "category": np.arange(200) % 5}
)
COMMANDS_PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
KINDS = ["lists", "clicks", "frames", "mind", "atomic of lists", "atomic of clicks"]
MAY_KNOW_THE_TEST_DAY = re.compile(
    r"(simulator|users) (test|last days)\..*"
    r"|simulator (articles\.(state_means|state_roots|published|start|end)|logging_policy\.imitation)"
    r"|users (valid\.state_(means|roots)|(logged_slates|hourly_traffic)\..*)"
)
"""These stored arrays describe the days for environments and the site, or are test scores. No model learns them."""


def with_another_end(rows, cut, seed):
    """After ``cut``: other users, news, labels and seconds, and more of them."""
    other = events(1000, seed + 1).assign(seconds=7.0)
    return pd.concat([rows[rows.time < cut], other[other.time >= cut]])


def as_kind(kind, rows, folder):
    rows = rows.drop(columns="list")
    rows = rows.query("clicked == 1").drop(columns="clicked") if "clicks" in kind else rows
    if kind == "frames":
        return rm.Log.from_frames(rows, ITEMS)
    folder = write_tables(folder / "plain", {"log": rows, "items": ITEMS}, "csv")
    if kind == "mind":
        (other := folder.with_name("mind")).mkdir()
        write_mind(read(folder), other, {})
        return other
    return (
        type(folder)(rm.convert(folder, folder.with_name("atomic"))["output"]) if "atomic" in kind else folder
    )


@pytest.mark.parametrize("kind", KINDS)
@hypothesis_settings(max_examples=4)
@given(seed=st.integers(0, 99), hours=st.sampled_from([None, 0, 5.5]))
def test_no_row_before_the_test_part_depends_on_a_later_one(tmp_path_factory, kind, seed, hours):
    rows = events(800, seed).assign(seconds=30.0)
    cut = START + 7 * 86_400 + 3600 * (hours or 0)
    earlier_rows = []
    cuts = {} if hours is None else {"test_start": cut, "valid_start": cut - 86_400}
    for table in (rows, with_another_end(rows, cut, seed)):
        log = as_kind(kind, table, tmp_path_factory.mktemp("log"))
        split = split_log(log if kind == "frames" else read(log), settings(**cuts))
        earlier_rows.append(plain(split.log.take(np.flatnonzero(split.part < 2))))
    assert earlier_rows[0] == earlier_rows[1] and len(earlier_rows[0]) > 400


@pytest.mark.parametrize(
    ("kind", "model", "model_settings"),
    [
        ("clicks", "MINDSim", {"popularity": True}),
        ("lists", "MINDSim", {"text_model": "none", "context": True}),
        ("mind", "GNewsRec", {}),
    ],
)
def test_no_stage_of_training_depends_on_the_test_day(
    kind, model, model_settings, quick, tmp_path, monkeypatch
):
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_visits.FEWEST_RETURNS", 100)
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_reading._FEWEST_CLICKS", 100)
    monkeypatch.setattr("recbole_mindsim.simulator.reader.fit_choice._SLATES", 1000)
    rows = events(800).assign(seconds=lambda rows: rows.index % 50)
    saved_arrays = []
    validation_figures = []
    added_clicks = []
    model_settings = model_settings | ({"history_epochs": 1, "gan_steps": 2} if model == "MINDSim" else {})
    for name, table in {"a": rows, "b": with_another_end(rows, START + 7 * 86_400, 0)}.items():
        log = as_kind(kind, table, tmp_path / name)
        run = rm.train(model, log, tmp_path / name / "run", **quick | {"epochs": 1} | model_settings)
        arrays = {}
        for path in run.path.glob("*.safetensors"):
            arrays |= {
                f"{path.stem} {key}": value for key, value in safetensors.numpy.load_file(path).items()
            }
        saved_arrays.append(arrays)
        validation_figures.append(run.result["valid"])
        if model == "MINDSim":
            validation_figures[-1] |= {"reader": run.result["reader"]["valid"]["auc"]}
            sampled = run.settings.model_copy(update={"simulated_clicks": "sampled"})
            added_clicks.append(AddedUsers.simulated(run.training_split(), run, 40, sampled).labels.values)
    first, second = saved_arrays
    guarded = [{key for key in arrays if not MAY_KNOW_THE_TEST_DAY.fullmatch(key)} for arrays in saved_arrays]
    assert guarded[0] == guarded[1] and len(guarded[0]) > 5
    for key in guarded[0]:
        np.testing.assert_allclose(first[key], second[key], atol=1e-5, err_msg=key)
    assert validation_figures[0] == pytest.approx(validation_figures[1], abs=1e-6)
    if model == "MINDSim":
        np.testing.assert_array_equal(*added_clicks)
        assert {
            "behaviour hidden.taste_scales",
            "simulator visits.shares",
            "simulator reading.noise",
        } <= guarded[0]
        assert any(key.endswith("generated.history_values") for key in guarded[0])
        assert not np.array_equal(*(arrays["simulator articles.state_means"] for arrays in saved_arrays))


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    rows = events(800).assign(user=lambda rows: "reader" + rows.user.astype(str) + "@example.org")
    return as_kind("lists", rows, tmp_path_factory.mktemp("named"))


@pytest.mark.parametrize(("model", "needs_ids"), [("MeanEmbedding", False), ("LSTUR", True), ("FPMC", True)])
def test_ids_and_own_weights_are_in_one_file_and_without_it_every_user_is_new(
    model, needs_ids, named, quick, tmp_path
):
    run = rm.train(model, named, tmp_path / "run", **quick)
    holders = [
        path.name for path in run.path.rglob("*") if path.is_file() and b"@example" in path.read_bytes()
    ]
    assert holders == ["users.safetensors"] * needs_ids
    assert all(
        41 not in weights.shape
        for weights in safetensors.numpy.load_file(run.path / "model.safetensors").values()
    )
    rows = pd.read_csv(named / "log.csv")
    renamed = write_tables(
        tmp_path / "new", {"log": rows.assign(user="x" + rows.user), "items": ITEMS}, "csv"
    )
    known, new = (np.concatenate(rm.load(run.path).score(log)) for log in (named, renamed))
    stored = np.float32(
        " ".join(line.split("\t")[1] for line in (run.path / "scores.tsv").read_text().splitlines()).split()
    )
    np.testing.assert_allclose(known, stored, atol=1e-4)
    (run.path / "users.safetensors").unlink(missing_ok=True)
    np.testing.assert_allclose(np.concatenate(rm.load(run.path).score()), new, atol=1e-5)
    assert np.allclose(known, new, atol=1e-6) != needs_ids


def shared_as_documented(run, folder):
    sentence = re.search(
        r"\*\*To share a run, leave out (.*?)\*\*", COMMANDS_PAGE.read_text(encoding="utf-8")
    )[1]
    return shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns(*re.findall("`(.+?)`", sentence)))


@pytest.fixture(scope="module")
def marked_run(quick_mindsim, tmp_path_factory):
    """Return a simulator with visits and reading times, whose log has a marker in each user's and list's id."""
    folder = tmp_path_factory.mktemp("marked")
    rows = events(6000)
    rng = np.random.default_rng(0)
    rows["user"] = "MARKER-" + pd.Series(rng.integers(613, size=6000)[rows["list"]]).astype(str)
    rows["impression"] = rows["user"] + "-" + rows["list"].astype(str)
    rows["seconds"] = rng.exponential(60, len(rows))
    history = pd.DataFrame({"user": rows["user"].unique().repeat(8)})
    history["item"] = rng.integers(200, size=len(history))
    log = write_tables(
        folder / "log", {"log": rows.drop(columns="list"), "items": ITEMS, "history": history}, "csv"
    )
    # The tests' text model gives all these titles one vector, which would make every user a copy of every other.
    given = {"epochs": 1, "gan_steps": 60, "text_model": "none"}
    return rm.train("MINDSim", log, folder / "run", **quick_mindsim | given)


@pytest.mark.xdist_group("marked")
def test_a_run_that_is_shared_as_documented_holds_no_id(marked_run, tmp_path):
    assert any(b"MARKER" in path.read_bytes() for path in marked_run.path.glob("*.*"))
    for path in filter(Path.is_file, shared_as_documented(marked_run, tmp_path / "shared").rglob("*")):
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"MARKER" not in content, path.name


@pytest.mark.xdist_group("marked")
def test_readers_hidden_states_and_logged_slates_are_in_the_file_of_users_alone(marked_run):
    personal = re.compile(
        r"(?!.*articles\.).*state_(means|roots)|.*history_summaries|(logged_slates|hourly_traffic)\..*"
    )
    names_by_file = {
        path.name: set(filter(personal.fullmatch, safetensors.numpy.load_file(path)))
        for path in marked_run.path.rglob("*.safetensors")
    }
    expected = {
        "train.state_means",
        "last days.state_roots",
        "test.history_summaries",
        "logged_slates.articles",
        "hourly_traffic.counts",
    }
    assert names_by_file.pop("users.safetensors") >= expected
    assert "simulator.safetensors" in names_by_file and not any(names_by_file.values())


@pytest.mark.xdist_group("marked")
def test_a_run_that_is_shared_as_documented_holds_no_row_for_each_reader(marked_run, tmp_path):
    shared = shared_as_documented(marked_run, tmp_path / "shared")
    readers = {part["users"] for part in marked_run.result["split"].values()} | {613}
    simulator = load_simulator(marked_run)
    readers |= {len(simulator.period(LAST_DAYS).population), len(simulator.logged_slates.time)}
    names = []
    for path in shared.rglob("*.safetensors"):
        for name, array in safetensors.numpy.load_file(path).items():
            assert not set(array.shape) & (readers | {count + 1 for count in readers}), name
            names.append(name)
    assert {"visits.shares", "reading.noise", "generated.history_values"} <= set(names)
    for source in ("generated", "log"):
        env = gym.make_vec("MINDSimVisits-v0", 5, simulator=shared, user_source=source)
        env.reset(seed=0)
        assert env.step(np.tile(np.arange(10), (5, 1)))[4]["time"].all()


def test_generated_users_who_were_not_checked_for_copying_are_not_shared(mindsim, tmp_path):
    """The log has 400 users, so fewer than 100 of them can be held out."""
    shared = shared_as_documented(mindsim, tmp_path / "shared")
    stored = safetensors.numpy.load_file(shared / "simulator.safetensors")
    assert not {"generated.users", "generated.history_values", "generated.failed"} & stored.keys()
    assert gym.make("MINDSim-v0", simulator=mindsim, user_source="generated").reset(seed=0)[0]["pool"].all()
    with pytest.raises(rm.InputError, match=r"kept in users\.safetensors"):
        gym.make("MINDSim-v0", simulator=shared, user_source="generated")
    rm.simulate(mindsim, 20, output=tmp_path / "simulated", episode_length=1)
    assert not len(read(tmp_path / "simulated").histories.values)


@pytest.mark.xdist_group("marked")
def test_a_simulator_without_its_file_of_users_plays_generated_ones_as_before(marked_run, tmp_path):
    shared = shared_as_documented(marked_run, tmp_path / "shared")
    stored = safetensors.numpy.load_file(shared / "simulator.safetensors")
    assert [key for key in stored if "history_values" in key] == ["generated.history_values"]

    def first(run, source):
        env = gym.make_vec("MINDSim-v0", 30, simulator=run, user_source=source)
        env.reset(seed=0)
        return env.step(np.tile(np.arange(10), (30, 1)))[0]

    np.testing.assert_equal(first(shared, "generated"), first(marked_run, "generated"))
    assert first(marked_run, "log")["history"].any() and not first(shared, "log")["history"].any()


@pytest.mark.parametrize("asked", [False, True])
def test_simulate_writes_real_histories_only_when_asked_and_then_says_so(asked, mindsim, tmp_path):
    summary = rm.simulate(
        mindsim, 20, output=tmp_path, user_source="log", episode_length=2, real_histories=asked
    )
    assert bool(len(read(tmp_path).histories.values)) == asked
    assert np.stack(pd.read_parquet(tmp_path / "trajectories.parquet").history).any() == asked
    assert (
        summary["holds_real_data"]
        == json.loads((tmp_path / "synthetic.json").read_text())["holds_real_data"]
        == asked
    )


@pytest.mark.parametrize("after_earlier_runs", [False, True])
def test_overwrite_replaces_no_file_that_we_did_not_write(after_earlier_runs, mindsim, tmp_path):
    for _ in range(2 * after_earlier_runs):
        rm.simulate(mindsim, 2, output=tmp_path, overwrite=True)
    (tmp_path / "behaviors.tsv").write_text("mine")
    with pytest.raises(rm.InputError, match=r"behaviors\.tsv would be replaced"):
        rm.simulate(mindsim, 2, output=tmp_path, overwrite=True)
    assert (tmp_path / "behaviors.tsv").read_text() == "mine"


def test_of_two_commands_that_both_found_the_folder_free_only_one_writes_it(tmp_path):
    def write(text):
        with staged(tmp_path / "out", "summary.json", overwrite=False) as draft:
            (draft / "summary.json").write_text(text)

    write("first")
    with pytest.raises(rm.InputError, match="is not empty"):
        write("second")
    assert (tmp_path / "out" / "summary.json").read_text() == "first"


def test_a_config_files_simulator_is_not_ignored(mindsim, tmp_path):
    (tmp_path / "own.yaml").write_text(f"simulator: {mindsim.path}")
    with pytest.raises(rm.InputError, match="simulated_users is 0"):
        rm.train("FM", output=tmp_path / "run", config_files=tmp_path / "own.yaml")
