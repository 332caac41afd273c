"""Files and folders that are written whole or not at all, and carry a format version."""

import errno
import functools
import glob
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recbole_mindsim.core.errors import InputError

UNFINISHED = ".unfinished"
_RECORD = ".{}.written"
"""Beside an output: the digest of each of its files."""


def digest(*facts: object, files: Iterable[Traversable] = ()) -> str:
    """A cache key from JSON-able facts and the content of files."""
    total = hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode())
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
    return total.hexdigest()[:32]


@functools.cache
def code_digest(package: str = "") -> str:
    """For a cache key: it changes with our own source, or with that of one ``package`` or file of it."""
    place = Path(__file__).parents[1] / package
    return digest(files=[place] if place.is_file() else sorted(place.rglob("*.py")))


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """A failed write, such as on a full disk, comes without a path. This adds ``place``."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from error
        raise


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def replace_file(path: Path, content: bytes) -> None:
    """Whenever this is interrupted, ``path`` holds the old content or the new."""
    draft = path.with_suffix(UNFINISHED)
    with writing_to(path), draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def replace_json(path: Path, content: dict[str, Any]) -> None:
    replace_file(path, json.dumps(content, indent=2, default=str).encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """The JSON object in ``path``, provided that its ``format`` is one that this release knows."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        too_new = content["format"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: it should be a JSON object with a format number.") from error
    if too_new:
        raise InputError(
            f"{path} has format {content['format']}, and this release reads up to {newest}. "
            "Upgrade recbole-mindsim."
        )
    return dict(content)


def cached(entry: Path, fill: Callable[[Path], None]) -> Path:
    """The cache folder ``entry``, made by ``fill`` unless it is there and whole. It appears by one rename."""
    record = entry.with_suffix(".sizes")

    def sizes(folder: Path) -> bytes:
        return digest(sorted((path.name, path.stat().st_size) for path in folder.iterdir())).encode()

    def is_whole() -> bool:
        return entry.is_dir() and record.is_file() and record.read_bytes() == sizes(entry)

    if is_whole():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")), writing_to(entry.parent):
        if not is_whole():
            draft = entry.with_suffix(UNFINISHED)
            for folder in (draft, entry):
                shutil.rmtree(folder, ignore_errors=True)
            draft.mkdir()
            try:
                fill(draft)
                _flush(draft)
                record.write_bytes(sizes(draft))
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return entry


@contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    """A folder for work in progress. It outlives a kill or a crash, but not success or bad input."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        except InputError:
            shutil.rmtree(folder)
            raise
        shutil.rmtree(folder)


def require_free(output: Path, overwrite: bool) -> None:
    """Refuse an output folder that holds anything but what an interrupted command left."""
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file; --output names a folder.")
    if not overwrite and output.is_dir() and any(entry.name != UNFINISHED for entry in output.iterdir()):
        raise InputError(f"{output} is not empty. Name another --output, or pass --overwrite=true.")


def exclusive(folder: Path) -> AbstractContextManager[object]:
    """Take the lock of ``folder``, a subfolder of a command's output. Leaving the context gives it back."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {folder.parent}. Name another --output.") from None


@contextmanager
def staged(
    output: Path, last: str, overwrite: bool, stale: Iterable[str] = (), new: Iterable[str] = ()
) -> Iterator[Path]:
    """A draft folder whose files move into ``output`` on success. Only files that we wrote are ever replaced.

    The file ``last`` moves last, and marks the output as whole. What matches the patterns ``stale`` is of an earlier
    output, and is deleted. ``new`` names files that no earlier output had, so that a clash shows before the work.
    """
    made = [folder for folder in (output, *output.parents) if not folder.exists()]
    draft, stale = output / UNFINISHED / "files", [last, *stale]
    try:
        with exclusive(draft.parent), writing_to(output):
            try:
                require_free(output, overwrite)
                _our_files(output, last, stale)
                _our_files(output, last, map(glob.escape, new), needs_record=True)
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                yield draft
                _move_in(draft, output, last, stale)
            finally:
                shutil.rmtree(draft.parent, ignore_errors=True)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # succeeds only where a failure left it empty


def _move_in(draft: Path, output: Path, last: str, stale: list[str]) -> None:
    _flush(draft)
    files = {
        path.relative_to(draft).as_posix(): digest(files=[path])
        for path in draft.rglob("*")
        if path.is_file()
    }
    for path in _our_files(output, last, [*stale, *map(glob.escape, files)]):
        _delete(path, output)
    kept = {name: own for name, own in _record(output, last).items() if (output / name).exists()}
    replace_json(output / _RECORD.format(last), {"format": 1, "files": kept | files})
    for name in sorted(files, key=last.__eq__):
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(output / name)


def _record(output: Path, last: str) -> dict[str, str]:
    path = output / _RECORD.format(last)
    return dict(read_versioned(path, 1).get("files", {})) if path.is_file() else {}


def _our_files(output: Path, last: str, patterns: Iterable[str], needs_record: bool = False) -> list[Path]:
    """What matches ``patterns``, or an error if any of it is not as we left it.

    An output that was copied without its record is known by its file ``last``.
    """
    found, record = [path for pattern in patterns for path in output.glob(pattern)], _record(output, last)
    if not (record or needs_record) and (output / last).is_file():
        with suppress(InputError):
            read_versioned(output / last, sys.maxsize)
            return list(filter(Path.is_file, found))
    for path in dict.fromkeys(found):
        if not path.is_file() or record.get(path.relative_to(output).as_posix()) != digest(files=[path]):
            raise InputError(
                f"{path} would be replaced, and is not as we wrote it. Move it away, or name another --output."
            )
    return found


def _delete(file: Path, top: Path) -> None:
    """Also the folders below ``top`` that this leaves empty."""
    with suppress(OSError):
        file.unlink()
        for folder in file.relative_to(top).parents[:-1]:
            (top / folder).rmdir()


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
