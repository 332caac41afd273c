"""From what ``--dataset`` names to a log."""

import zipfile
import zlib
from pathlib import Path

from recbole_mindsim.data import atomic
from recbole_mindsim.data.locate import find_mind
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.mind import read_mind
from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.bundled import SAMPLE
from recbole_mindsim.settings.schema import DataSettings
from recbole_mindsim.storage import cached, digest

_READER_VERSION = 2
"""Part of the cache key: raise it when the same raw files come to give another log."""


def read_log(dataset: Path | None, settings: DataSettings, cache: bool = True) -> Log:
    """The log at ``dataset``, or the bundled sample. Raw files are converted once, into the cache."""
    path = dataset or SAMPLE
    if not path.exists():
        raise InputError(f"{path} does not exist. --dataset names a folder or zip of MIND's files.")
    name = path.resolve().name.removesuffix(".zip")
    if (path / atomic.MANIFEST).is_file():
        return atomic.read_atomic(path, name)
    try:
        parts = find_mind(path)
        if not cache:
            return read_mind(name, parts, settings.date_order)
        shape = [(len(part.files), part.synthetic) for part in parts]
        files = [file for part in parts for file in part.files]
        key = digest(_READER_VERSION, atomic.FORMAT, settings.date_order, shape, files=files)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise InputError(
            f"{path}: a zip file cannot be read ({error}). Download or unpack it again."
        ) from error
    converted: list[Log] = []

    def convert(folder: Path) -> None:
        converted.append(read_mind(name, parts, settings.date_order))
        atomic.write_atomic(converted[0], folder, "log")

    entry = cached(settings.cache / "logs" / key, convert)
    return converted[0] if converted else atomic.read_atomic(entry, name)


def fingerprint(log: Log) -> str:
    """Equal for logs of equal content, wherever they were read from."""
    arrays = (log.reader, log.time, log.in_dev, log.labels.values, log.reader_user)
    lists = (part for ragged in (log.candidates, log.histories) for part in (ragged.values, ragged.offsets))
    return digest([zlib.crc32(array.data) for array in (*arrays, *lists)], log.news.to_pydict())
