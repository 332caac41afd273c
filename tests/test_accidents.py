"""Kills, a full disk, a shared cache and changed input never leave something that passes for whole."""

import errno
import multiprocessing
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from logs import BEHAVIORS, plain, settings, write

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.data import sources
from recbole_mindsim.jobs.entries import entries_of
from recbole_mindsim.jobs.pipeline import cached_run
from recbole_mindsim.runs import identity
from recbole_mindsim.storage import code_digest

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["recbole_mindsim.commands.train", "transformers.models.bert.modeling_bert"])
pytestmark = pytest.mark.xdist_group("accidents")


def command(arguments, kill_after=None, room=None):
    """Runs in a process of its own. ``kill_after`` names a function, whose files are then cut in half."""
    if kill_after:
        module, name = kill_after
        module = __import__(module, fromlist=[name])
        function = getattr(module, name)

        def die(*args):
            function(*args)
            if name != "_flush" or "text" in args[0].parent.name:
                for file in next(arg for arg in args if isinstance(arg, Path)).glob("*.*"):
                    os.truncate(file, file.stat().st_size // 2)
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(module, name, die)
    if room:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        main(arguments)
    except SystemExit as error:
        os._exit(3 if os.strerror(errno.EFBIG) in str(error) or "written" in str(error) else 4)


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
        ({"kill_after": ("recbole_mindsim.storage", "_flush")}, -9),
        ({"kill_after": ("recbole_mindsim.runs.fit", "save_model")}, -9),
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
    folder, own = write(tmp_path / "log"), settings(cache_dir=tmp_path / "cache")
    before = shutil.copy2(folder / "behaviors.tsv", tmp_path / "before")
    assert plain(sources.read_log(folder, own))[0][5] == [1, 0]
    write(folder, [BEHAVIORS[0].replace("N3-1 N2-0", "N3-0 N2-1"), *BEHAVIORS[1:]])
    shutil.copystat(before, folder / "behaviors.tsv")
    assert plain(sources.read_log(folder, own))[0][5] == [0, 1]


def test_a_change_while_the_log_is_read_is_not_cached(tmp_path, monkeypatch):
    folder, own, read_mind = (
        write(tmp_path / "log"),
        settings(cache_dir=tmp_path / "cache"),
        sources.read_mind,
    )
    with monkeypatch.context() as patched, pytest.raises(rm.InputError, match="changed while"):
        patched.setattr(sources, "read_mind", lambda *args: write(folder, BEHAVIORS[:1]) and read_mind(*args))
        sources.read_log(folder, own)
    assert len(sources.read_log(write(folder), own)) == 3


@pytest.mark.parametrize(
    "change", [("code_digest", lambda: "other code"), ("versions", lambda: {"ours": "2"})]
)
def test_a_helper_run_is_trained_again_after_our_code_or_version_changes(change, mindsim, quick, monkeypatch):
    (entry,), split = entries_of(["Random"], quick), mindsim.split(None)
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
