"""A command's output folder, which is replaced whole or not at all.

A command writes its files into a draft folder inside the output. When the draft is complete, a *journal* is written
that lists the files to delete and the files to move in. Until the journal exists, the old output is untouched. Once
it exists, the swap can be repeated from any point, and whoever opens the folder next finishes it.

Each kind of output has a *marker*, such as ``result.json``, whose presence says that the output is whole. It is the
first file to be deleted and the last to be moved in.

``UNFINISHED`` is the name of the hidden subfolder that holds the draft, the journal and the lock. ``read_versioned``
reads a JSON file, and refuses one whose "format" is later than ``newest``. ``writing_to`` adds a path to the error
of a full disk.
"""

import glob
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.storage import (
    UNFINISHED,
    digest,
    flush_to_disk,
    read_versioned,
    replace_json,
    write_json,
    writing_to,
)

_DRAFT = Path(UNFINISHED, "files")
_JOURNAL = Path(UNFINISHED, "swap.json")
_RECORD = ".{marker}.written"
"""This file lies beside an output and holds the digest of each file that we wrote there."""


def require_free(output: Path, overwrite: bool) -> None:
    """Refuse an output folder that already holds files, unless ``overwrite`` allows it."""
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; --output names a folder.")
    finish_interrupted_swap(output)
    if not overwrite and output.is_dir() and any(entry.name != UNFINISHED for entry in output.iterdir()):
        raise InputError(f"{output} is not empty. Name another --output, or pass --overwrite=true.")


def exclusive(folder: Path) -> AbstractContextManager[object]:
    """Lock ``folder``, a subfolder of a command's output, and return the context whose end releases the lock.

    If another command holds the lock, this raises at once and does not wait.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {folder.parent}. Name another --output.") from None


@contextmanager
def staged(
    output: Path, marker: str, overwrite: bool, stale: Iterable[str] = (), new: Iterable[str] = ()
) -> Iterator[Path]:
    """Provide a draft folder whose files move into ``output`` on success. Only files that we wrote are replaced.

    Args:
        output: The command's output folder.
        marker: The name of the file that marks this kind of output as whole.
        overwrite: Whether ``output`` may already hold files.
        stale: Glob patterns for the files of an earlier output, which are deleted.
        new: Names of files that no earlier output had. A user's file of such a name is noticed before the work.
    """
    created_folders = [folder for folder in (output, *output.parents) if not folder.exists()]
    stale = [marker, *stale]
    draft = output / _DRAFT
    finish_interrupted_swap(output)
    try:
        with exclusive(output / UNFINISHED), writing_to(output):
            try:
                require_free(output, overwrite)
                # These two calls only check. They raise before the work begins if a user's file would be replaced.
                _replaceable_files(output, marker, stale)
                _replaceable_files(output, marker, map(glob.escape, new), needs_record=True)
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                yield draft
                _write_journal(output, marker, stale)
                _swap(output)
            finally:
                if not (output / _JOURNAL).exists():  # with a journal, the draft is the only whole copy
                    shutil.rmtree(output / UNFINISHED, ignore_errors=True)
    finally:
        with suppress(OSError):
            for folder in created_folders:
                folder.rmdir()  # this succeeds only where a failure left the folder empty


def finish_interrupted_swap(folder: Path) -> None:
    """Finish moving a complete draft into ``folder``, if a command was stopped while it did so.

    Some outputs hold a run or a log in a subfolder, so the folder above is looked at too.
    """
    for output in (folder.parent, folder):
        if (output / _JOURNAL).is_file():
            with FileLock(output / UNFINISHED / "lock"):
                if (output / _JOURNAL).is_file():  # its writer may have been alive, and have finished
                    _swap(output)
                    shutil.rmtree(output / UNFINISHED, ignore_errors=True)


def _write_journal(output: Path, marker: str, stale: list[str]) -> None:
    """Check what the finished draft will replace, and commit to the swap by writing its journal.

    ``marker`` and ``stale`` are as in ``staged``. The draft also gets the record of digests for the new output.
    """
    draft = output / _DRAFT
    new_files = _digests(filter(Path.is_file, draft.rglob("*")), draft)
    old_paths = _replaceable_files(output, marker, [*stale, *map(glob.escape, new_files)])
    old_files = _digests(old_paths, output)
    kept_files = {
        name: checksum
        for name, checksum in _recorded_digests(output, marker).items()
        if name not in old_files and (output / name).exists()
    }
    write_json(draft / _RECORD.format(marker=marker), {"format": 1, "files": kept_files | new_files})
    flush_to_disk(draft)
    replace_json(output / _JOURNAL, {"format": 1, "marker": marker, "old_files": old_files})


def _swap(output: Path) -> None:
    """Delete the old files that the journal lists, and move the draft in. It is safe to repeat after any step."""
    journal = read_versioned(output / _JOURNAL, newest=1)
    marker = journal["marker"]
    old_files = journal["old_files"]
    draft = output / _DRAFT
    new_names = [path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()]
    for name in (*old_files, *(_DRAFT / name for name in new_names), *new_names):
        # A folder may come from someone else, so its journal is not trusted.
        if not (output / name).parent.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{output / _JOURNAL} names a file outside its folder. Delete {draft.parent}.")

    if old_files:
        for name in sorted(old_files, key=lambda name: name != marker):
            if (output / name).is_file() and digest(files=[output / name]) == old_files[name]:
                _delete_with_empty_folders(output / name, output)
        # A new file can equal an old one, so a repeated swap must not delete again.
        replace_json(output / _JOURNAL, journal | {"old_files": {}})
    for name in sorted(new_names, key=lambda name: name == marker):
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(output / name)
    (output / _JOURNAL).unlink()


def _digests(paths: Iterable[Path], top: Path) -> dict[str, str]:
    """Return the digest of each file, by its name relative to the folder ``top``."""
    return {path.relative_to(top).as_posix(): digest(files=[path]) for path in paths}


def _recorded_digests(output: Path, marker: str) -> dict[str, str]:
    """Return the digest that each file of the present output had when we wrote it."""
    path = output / _RECORD.format(marker=marker)
    return dict(read_versioned(path, newest=1).get("files", {})) if path.is_file() else {}


def _replaceable_files(
    output: Path, marker: str, patterns: Iterable[str], needs_record: bool = False
) -> list[Path]:
    """Return the files of ``output`` that match the glob ``patterns``. Refuse if one of them is not as we wrote it.

    The record of digests (``_RECORD``) shows what we wrote. If an output was copied without that record but has a valid
    ``marker`` file, all matches are taken to be ours, unless ``needs_record`` is set.
    """
    matches = list(dict.fromkeys(path for pattern in patterns for path in output.glob(pattern)))
    recorded = _recorded_digests(output, marker)
    if not (recorded or needs_record) and (output / marker).is_file():
        with suppress(InputError):
            read_versioned(output / marker, newest=sys.maxsize)  # It raises unless the marker has our form.
            return list(filter(Path.is_file, matches))
    for path in matches:
        if not path.is_file() or recorded.get(path.relative_to(output).as_posix()) != digest(files=[path]):
            raise InputError(
                f"{path} would be replaced, and is not as we wrote it. Move it away, or name another --output."
            )
    return matches


def _delete_with_empty_folders(file: Path, top: Path) -> None:
    """Delete ``file``, and the folders below ``top`` that this leaves empty."""
    file.unlink()
    with suppress(OSError):
        for folder in file.relative_to(top).parents[:-1]:
            (top / folder).rmdir()
