"""Kills, a full disk, a shared cache and changed input never leave something that passes for whole."""

import errno
import multiprocessing
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from logs import BEHAVIORS, plain, settings, write
from safetensors.numpy import load_file, save_file

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.core.storage import code_digest
from recbole_mindsim.data import sources
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.runs import identity
from recbole_mindsim.studies.entries import entries_of
from recbole_mindsim.studies.train import cached_run

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["recbole_mindsim.studies.train", "transformers.models.bert.modeling_bert"])
pytestmark = pytest.mark.xdist_group("accidents")


def command(arguments, kill_after=None, room=None):
    """Runs in a process of its own. ``kill_after`` names a function, whose files are then cut in half."""
    if kill_after:
        module, name = kill_after
        module = __import__(module, fromlist=[name])
        function = getattr(module, name)

        def die(*args):
            function(*args)
            for file in next(arg for arg in args if isinstance(arg, Path)).glob("*.*"):
                os.truncate(file, file.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

        setattr(module, name, die)
    if room:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        main(arguments)
    except SystemExit as error:
        names_the_place = os.strerror(errno.EFBIG) in str(error) and "cache" in str(error)
        os._exit(3 if names_the_place else 4)


def start(*args, **kwargs):
    process = PROCESSES.Process(target=command, args=args, kwargs=kwargs)
    process.start()
    return process


def ended(process):
    process.join(200)
    return process.exitcode


@pytest.fixture(scope="module")
def expected(world, quick, tmp_path_factory):
    return (rm.train("FM", world, tmp_path_factory.mktemp("run"), **quick).path / "scores.tsv").read_bytes()


@pytest.fixture
def arguments(world, quick, tmp_path):
    given = quick | {
        "model": "FM",
        "dataset": world,
        "cache_dir": tmp_path / "cache",
        "output": tmp_path / "run",
    }
    return [f"--{key}={value}" for key, value in given.items()]


@pytest.mark.parametrize(
    ("accident", "status"),
    [
        ({"kill_after": ("recbole_mindsim.data.sources", "write_packed")}, -9),
        ({"kill_after": ("recbole_mindsim.features.text.cache", "_write_shard")}, -9),
        ({"kill_after": ("recbole_mindsim.runs.save", "write_weights_and_users")}, -9),
        ({"room": 20_000}, 3),
        ({"room": 400_000}, 3),
    ],
    ids=[
        "kill in conversion",
        "kill in embedding",
        "kill in saving",
        "no room to convert",
        "no room to embed",
    ],
)
def test_after_an_accident_nothing_passes_for_whole_and_the_same_command_succeeds(
    accident, status, arguments, expected, tmp_path
):
    assert ended(start(arguments, **accident)) == status
    with pytest.raises(rm.InputError, match="not a run folder"):
        rm.load(tmp_path / "run")
    main(arguments)
    assert (tmp_path / "run" / "scores.tsv").read_bytes() == expected


def test_two_commands_can_fill_one_cache_at_once(arguments, expected, tmp_path):
    processes = [start([*arguments, f"--output={tmp_path / name}"]) for name in "ab"]
    assert [ended(process) for process in processes] == [0, 0]
    assert all((tmp_path / name / "scores.tsv").read_bytes() == expected for name in "ab")


def test_a_change_that_keeps_size_and_date_is_not_served_from_the_cache(tmp_path):
    folder = write(tmp_path / "log")
    cache_settings = settings(cache_dir=tmp_path / "cache")
    before = shutil.copy2(folder / "behaviors.tsv", tmp_path / "before")
    assert plain(sources.read_log(folder, cache_settings))[0][5] == [1, 0]
    write(folder, [BEHAVIORS[0].replace("N3-1 N2-0", "N3-0 N2-1"), *BEHAVIORS[1:]])
    shutil.copystat(before, folder / "behaviors.tsv")
    assert plain(sources.read_log(folder, cache_settings))[0][5] == [0, 1]


def test_a_change_while_the_log_is_read_is_not_cached(tmp_path, monkeypatch):
    folder = write(tmp_path / "log")
    cache_settings = settings(cache_dir=tmp_path / "cache")
    read_mind = sources._READERS["mind"]
    with monkeypatch.context() as patched, pytest.raises(rm.InputError, match="changed while"):
        patched.setitem(
            sources._READERS, "mind", lambda *args: write(folder, BEHAVIORS[:1]) and read_mind(*args)
        )
        sources.read_log(folder, cache_settings)
    assert len(sources.read_log(write(folder), cache_settings)) == 3


@pytest.mark.parametrize(
    "change", [("code_digest", lambda: "other code"), ("versions", lambda: {"ours": "2"})]
)
def test_a_helper_run_is_trained_again_after_our_code_or_version_changes(change, mindsim, quick, monkeypatch):
    (entry,) = entries_of(["Random"], quick)
    split = mindsim.training_split()
    first, again = (cached_run(entry.kind, entry.settings, split).path for _ in range(2))
    monkeypatch.setattr(identity, *change)
    assert first == again != cached_run(entry.kind, entry.settings, split).path


def test_the_digest_of_our_code_follows_its_content(tmp_path):
    (tmp_path / "deep").mkdir()
    digests = []
    for text in ("x = 1", "x = 2", "x = 1"):
        (tmp_path / "deep" / "module.py").write_text(text)
        digests.append(code_digest.__wrapped__(str(tmp_path)))
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.usefixtures("rough_fit")
def test_every_file_of_the_cache_can_be_cut_short_and_is_made_again(world, quick_mindsim, tmp_path):
    given = quick_mindsim | {
        "cache_dir": tmp_path / "cache",
        "finetune_steps": 1,
        "simulated_users": 3,
        "epochs": 1,
    }
    first = rm.train("MINDSim", world, tmp_path / "first", **given)
    assert {"logs", "titles", "encoders", "runs"} <= {path.name for path in (tmp_path / "cache").iterdir()}
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        if path.suffix in (".safetensors", ".npz", ".arrow"):
            os.truncate(path, path.stat().st_size // 2)
    assert rm.train("MINDSim", world, tmp_path / "again", **given).result["test"] == pytest.approx(
        first.result["test"]
    )


def test_a_checkpoint_that_is_cut_short_starts_its_stage_again(tmp_path):
    checkpoint = Checkpoint(tmp_path / "stage.safetensors", {"model": torch.nn.Linear(9, 9)})
    checkpoint.save(step=3)
    assert checkpoint.restore() == {"step": 3}
    os.truncate(checkpoint.path, 200)
    assert checkpoint.restore() is None


def test_overwriting_removes_the_earlier_output_and_nothing_else(mindsim, world, quick, tmp_path):
    folder = shutil.copytree(mindsim.path, tmp_path / "run")
    (folder / "tensorboard" / "my-ppo").mkdir()
    mine = [folder / "tensorboard" / "my-ppo" / "events.out.tfevents.1", folder / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    for name, overwrite in (("run", True), ("fresh", False)):
        rm.train("FM", world, tmp_path / name, overwrite=overwrite, **quick)

    def files(top):
        return sorted(
            re.sub(r"\d{10}.*", "", str(path.relative_to(top))) for path in top.rglob("*") if path not in mine
        )

    assert all(map(Path.is_file, mine)) and files(folder) == sorted(
        [*files(tmp_path / "fresh"), "tensorboard/my-ppo"]
    )

    bare = [re.sub(r"-[01]\b", "", line) for line in BEHAVIORS]
    for dataset in (write(tmp_path / "labelled"), write(tmp_path / "bare", bare)):
        rm.predict(folder, dataset, tmp_path / "ranks", overwrite=True, cache_dir=quick["cache_dir"])
        assert (tmp_path / "ranks" / "result.json").exists() == (dataset.name == "labelled")
    with pytest.raises(rm.InputError, match="is a run folder"):
        rm.predict(folder, world, tmp_path / "fresh", overwrite=True)

    (tmp_path / "labelled" / "entity_embedding.vec").write_text("Q1 1 2")
    for dataset in ("labelled", "bare"):
        rm.convert(tmp_path / dataset, tmp_path / "atomic", overwrite=True)
        assert (tmp_path / "atomic" / "atomic.ent").exists() == (dataset == "labelled")


@pytest.mark.parametrize(
    "name", ["news.parquet", "model.safetensors", "behaviour.safetensors", "config.yaml"]
)
def test_a_run_folder_with_a_foreign_or_edited_file_is_refused(name, mindsim, tmp_path):
    path = shutil.copytree(mindsim.path, tmp_path / "run") / name
    if name == "config.yaml":
        path.write_text(path.read_text().replace("n_heads: 2", "n_heads: 4"))
    elif name == "news.parquet":
        pd.read_parquet(path)[::-1].to_parquet(path)
    else:
        save_file({key: np.asarray(value + 1) for key, value in load_file(path).items()}, path)
    for opening in (rm.load, lambda run: gym.make("MINDSim-v0", simulator=run)):
        with pytest.raises(rm.InputError, match=rf"{name} (is damaged, or is another run's|has been edited)"):
            opening(path.parent)
    with pytest.raises(rm.InputError, match="n_heads cannot change"):
        rm.load(mindsim.path, n_heads=4)


@pytest.mark.parametrize("rate", [1e12, 1e30, 1e300])
@pytest.mark.parametrize("setting", ["gan_learning_rate", "history_learning_rate", "learning_rate"])
def test_a_stage_that_diverges_says_so_and_leaves_no_run(setting, rate, world, quick_mindsim, tmp_path):
    with pytest.raises(rm.InputError, match=f"lower --{setting}"):
        rm.train("MINDSim", world, tmp_path / "run", **quick_mindsim | {setting: rate, "epochs": 1})
    assert not (tmp_path / "run").exists()


def test_overwriting_the_folder_of_the_input_costs_no_input(world, quick, tmp_path):
    folder = shutil.copytree(world, tmp_path / "shop")
    ids = pd.read_csv(folder / "news.tsv", sep="\t", header=None)[0]
    pd.DataFrame({"id": ids, "vector": list(np.eye(len(ids), 20))}).to_parquet(
        folder / "item_vectors.parquet"
    )
    for name in ("news.parquet", "shop.inter"):
        (folder / name).write_text("mine")
    mine = {path: path.read_bytes() for path in folder.iterdir()}
    given = quick | {"dataset": folder, "output": folder, "overwrite": True}
    for _ in range(2):
        rm.train("Random", **given)
    for call in (
        lambda: rm.train("Random", build_simulator=True, **given),
        lambda: rm.train("Random", news_vectors=folder / "item_vectors.parquet", **given),
        lambda: rm.convert(folder, folder, overwrite=True),
    ):
        with pytest.raises(rm.InputError, match="would be replaced"):
            call()
    assert mine == {path: path.read_bytes() for path in mine}


def test_a_change_to_any_file_of_the_package_changes_the_key_of_compiled_code(tmp_path):
    package = shutil.copytree(
        rm.__path__[0], tmp_path / "recbole_mindsim", ignore=shutil.ignore_patterns("__pycache__")
    )
    program = (
        "import sys, types; sys.modules['recbole_mindsim'] = package = types.ModuleType('package');"
        "package.__path__ = ['recbole_mindsim']; from recbole_mindsim.core import jit;"
        "function = jit.compiled(jit.inlined);"
        "print(function._cache._index_key((), function.targetctx.codegen()))"
    )

    def key():
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)

    keys = {key(), key()}
    assert len(keys) == 1
    for name in ("features/traffic.py", "cli/usage.py"):
        with (package / name).open("a") as file:
            file.write("# changed\n")
        keys.add(key())
    assert len(keys) == 3
