"""Whenever the replacement of an output is stopped, the old one or the new one is whole."""

import itertools
import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from functools import partial

import pytest
from conftest import in_a_fork
from logs import BEHAVIORS, read, write

import recbole_mindsim as rm

FILE_OPERATIONS = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def run_with_hook(command, folder, before_change):
    """Run ``command``, and call ``before_change(number)`` before each file operation that changes ``folder``.

    They are counted from when the new output's last file is written. Python's audit hooks see every such operation,
    and cannot be removed. So this has to run in a process of its own.
    """
    operations = itertools.count()
    last_files = []
    is_in_hook = threading.Lock()  # the file operations of ``before_change`` itself must not count

    def hook(event, arguments):
        if event not in FILE_OPERATIONS or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        if is_in_hook.locked():
            return
        is_inside = str(folder) in str(arguments[0]) or not os.path.isabs(str(arguments[0]))  # noqa: PTH117
        if str(arguments[0]).endswith(("result.json", "dataset.json")):
            last_files.append(arguments[0])
        if is_inside and last_files:
            with is_in_hook:
                before_change(next(operations))

    sys.addaudithook(hook)
    with suppress(KeyboardInterrupt):
        command()
        (folder.parent / "finished").touch()


def put_in_place(source, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)


def after_each_ctrl_c(command, old, folder):
    """Yield once after a Ctrl-C at each operation, with ``folder`` as that left it. It begins as a copy of ``old``."""
    for stop in range(100):

        def interrupt(number, stop=stop):
            if number == stop:
                raise KeyboardInterrupt

        put_in_place(old, folder)
        in_a_fork(run_with_hook, command, folder, interrupt)
        yield
        if (folder.parent / "finished").exists():
            return
    pytest.fail("the command never finished")


def after_each_kill(command, old, folder):
    """Yield once for a kill at each operation, with ``folder`` as that kill would leave it.

    A kill leaves just what is on the disk. So one run serves, in which the folder is copied before each operation.
    """
    snapshots = folder.parent / "snapshots"
    put_in_place(old, folder)
    in_a_fork(
        run_with_hook, command, folder, lambda number: shutil.copytree(folder, snapshots / f"{number:03}")
    )
    for snapshot in sorted(snapshots.iterdir()):
        put_in_place(snapshot, folder)
        yield


def outcomes_of_all_stops(command, old, folder, after_each_stop, opened):
    """Return what ``opened`` finds after each stop, and check that a file of the user's own survives."""
    (old / "notes.txt").write_text("mine")
    outcomes = []
    for _ in after_each_stop(command, old, folder):
        outcomes.append(opened())
        assert (folder / "notes.txt").read_text() == "mine"
    return outcomes


@pytest.mark.parametrize("after_each_stop", [after_each_ctrl_c, after_each_kill])
def test_a_whole_run_opens_after_a_stop_at_any_file_operation(after_each_stop, quick, tmp_path):
    log = write(tmp_path / "log")
    folder = tmp_path / "run"
    quick = quick | {"cache_dir": tmp_path / "cache", "text_model": "none"}
    old = rm.train("LSTUR", log, tmp_path / "old", **quick | {"epochs": 1})
    new = rm.train("Random", log, tmp_path / "new", **quick)

    def opened():
        run = rm.load(folder, cache_dir=quick["cache_dir"])
        expected = old if run.result["model"] == "LSTUR" else new
        assert (folder / "scores.tsv").read_bytes() == (expected.path / "scores.tsv").read_bytes()
        assert (folder / "users.safetensors").exists() == (expected is old)
        shutil.rmtree(tmp_path / "cache" / "progress", ignore_errors=True)  # or each try would add its curves
        return run.result["model"]

    command = partial(rm.train, "Random", log, folder, overwrite=True, **quick)
    outcomes = outcomes_of_all_stops(command, old.path, folder, after_each_stop, opened)
    assert [model for model, _ in itertools.groupby(outcomes)] == ["LSTUR", "Random"] and len(outcomes) > 20


def test_converted_files_are_whole_after_a_kill_and_can_be_replaced_again(tmp_path):
    folder = tmp_path / "news"
    shorter = write(tmp_path / "shorter", BEHAVIORS[:2])
    rm.convert(write(tmp_path / "log"), tmp_path / "old" / "news")
    command = partial(rm.convert, shorter, folder, overwrite=True)

    def opened():
        count = len(read(folder))
        assert command()["impressions"] == 2 and not (folder / ".unfinished").exists()
        return count

    outcomes = outcomes_of_all_stops(command, tmp_path / "old" / "news", folder, after_each_kill, opened)
    assert [count for count, _ in itertools.groupby(outcomes)] == [3, 2]


def test_a_journal_from_elsewhere_cannot_touch_a_file_outside_its_folder(tmp_path):
    (tmp_path / "run" / ".unfinished").mkdir(parents=True)
    (tmp_path / "mine.txt").write_text("mine")
    journal = {"format": 1, "marker": "result.json", "old_files": {"../mine.txt": ""}}
    (tmp_path / "run" / ".unfinished" / "swap.json").write_text(json.dumps(journal))
    with pytest.raises(rm.InputError, match="outside its folder"):
        rm.load(tmp_path / "run")
    assert (tmp_path / "mine.txt").read_text() == "mine"
