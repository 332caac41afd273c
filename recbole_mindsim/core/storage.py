"""Digests, and single files and cache folders that are written whole or not at all."""

import errno
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from filelock import FileLock

from recbole_mindsim.core.errors import InputError

UNFINISHED = ".unfinished"
"""The name, or the suffix, of whatever is still being written."""


def digest(*facts: object, files: Iterable[Traversable] = ()) -> str:
    """Return a cache key made from facts that JSON can hold and from the content of files."""
    checksum = hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode())
    for file in files:
        with file.open("rb") as stream:
            checksum.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
    return checksum.hexdigest()[:32]


@functools.cache
def code_digest(part: str = "") -> str:
    """Return a digest of this package's source code, or of the folder or file ``part`` within it."""
    path = Path(__file__).parents[1] / part
    return digest(files=sorted(path.rglob("*.py")) if path.is_dir() else [path])


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Add ``place`` to the error of a full disk, which the system reports without a path."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from error
        raise


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write ``content`` to ``path`` as indented JSON."""
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def replace_file(path: Path, content: bytes) -> None:
    """Write ``content`` so that, whenever this is interrupted, ``path`` holds the old content or the new."""
    draft = path.with_suffix(UNFINISHED)
    with writing_to(path), draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def replace_json(path: Path, content: dict[str, Any]) -> None:
    """Write ``content`` as JSON, so that an interruption leaves either the old file or the new one."""
    replace_file(path, json.dumps(content, indent=2, default=str).encode())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Return the JSON object in ``path``, unless its ``format`` is later than ``newest``."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        is_too_new = content["format"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: it should be a JSON object with a format number.") from error
    if is_too_new:
        raise InputError(
            f"{path} has format {content['format']}, and this release reads up to {newest}. "
            "Upgrade recbole-mindsim."
        )
    return dict(content)


def cached(entry: Path, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder ``entry``. If it is missing or damaged, ``fill(folder)`` writes its files first.

    The files are written into a draft folder, which becomes ``entry`` by one rename. A record of their sizes shows
    later whether one of them was cut short.
    """
    sizes_record = entry.with_suffix(".sizes")

    def digest_of_sizes(folder: Path) -> bytes:
        return digest(sorted((path.name, path.stat().st_size) for path in folder.iterdir())).encode()

    def is_whole() -> bool:
        return (
            entry.is_dir() and sizes_record.is_file() and sizes_record.read_bytes() == digest_of_sizes(entry)
        )

    if is_whole():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")), writing_to(entry.parent):
        if not is_whole():  # another process may have filled it while we waited for the lock
            draft = entry.with_suffix(UNFINISHED)
            shutil.rmtree(draft, ignore_errors=True)
            shutil.rmtree(entry, ignore_errors=True)
            draft.mkdir()
            try:
                fill(draft)
                flush_to_disk(draft)
                sizes_record.write_bytes(digest_of_sizes(draft))
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return entry


@contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    """Provide a folder for checkpoints. It survives a kill or a crash, and is deleted on success or bad input."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        except InputError:
            shutil.rmtree(folder)
            raise
        shutil.rmtree(folder)


def flush_to_disk(folder: Path) -> None:
    """Wait until every file below ``folder`` is on the disk."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
