"""From what ``--dataset`` names to a log."""

import logging
import zipfile
import zlib
from collections.abc import Callable
from importlib.resources.abc import Traversable
from pathlib import Path

from recbole_mindsim.data.download import downloaded, mind_size
from recbole_mindsim.data.formats import atomic
from recbole_mindsim.data.formats.ebnerd import read_ebnerd
from recbole_mindsim.data.formats.locate import LogFiles, find_logs
from recbole_mindsim.data.formats.mind import read_mind
from recbole_mindsim.data.formats.packed import read_packed, write_packed
from recbole_mindsim.data.formats.plain import read_plain
from recbole_mindsim.data.log import Log
from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.bundled import SAMPLE
from recbole_mindsim.settings.resolve import defaults
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, DataSettings
from recbole_mindsim.storage import cached, code_digest, digest

logger = logging.getLogger(__name__)


def read_log(dataset: Path | None, settings: DataSettings, cache: bool = True) -> Log:
    """The log at ``dataset``, or the bundled sample. Its files are parsed once, into the cache."""
    path = dataset or SAMPLE
    if size := mind_size(path):
        path = downloaded(size, settings)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. --dataset names a folder, zip or file, or MINDdemo, MINDsmall or MINDlarge."
        )
    name = path.stem if path.is_file() else path.resolve().name
    try:
        files, shape, read = _reader(path, name, settings)
        return _through_cache(files, shape, read, name, settings) if cache else read()
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise InputError(
            f"{path}: a zip file cannot be read ({error}). Download or unpack it again."
        ) from error


def _reader(
    path: Path, name: str, settings: DataSettings
) -> tuple[list[Traversable], object, Callable[[], Log]]:
    """The files that the log is made of, what else it depends on, and a function that reads it."""
    if (path / atomic.MANIFEST).is_file():
        return list(atomic.files_of(path)), "atomic", lambda: atomic.read_atomic(path, name)
    parts = find_logs(path, settings)
    if parts[0].format == "ebnerd" and getattr(settings, "text_model", "") == defaults()["text_model"]:
        logger.warning("EB-NeRD is in Danish. Pass --config_files=ebnerd for a text model that reads it.")
    shape = [(part.format, [file.name for file in part.files], part.synthetic) for part in parts]
    return [file for part in parts for file in part.files], shape, lambda: _read(name, parts, settings)


def _read(name: str, parts: list[LogFiles], settings: DataSettings) -> Log:
    match parts[0].format:
        case "mind":
            return read_mind(name, parts, settings.date_order)
        case "ebnerd":
            return read_ebnerd(name, parts)
        case "plain":
            return read_plain(name, parts[0], settings)


def _through_cache(
    files: list[Traversable], shape: object, read: Callable[[], Log], name: str, settings: DataSettings
) -> Log:
    reading = settings.model_dump(include=DataSettings.model_fields.keys() - MACHINE_SETTINGS)
    key = digest(code_digest("data"), reading, shape, files=files)

    def convert(folder: Path) -> None:
        write_packed(read(), folder)
        if key != digest(code_digest("data"), reading, shape, files=files):
            raise InputError(
                f"The files of {name} changed while they were being read. Run the command again."
            )

    return read_packed(cached(settings.cache / "logs" / key, convert), name)


def recorded(dataset: Path | None) -> str | None:
    """How a file names ``dataset``, so that it is found again from any folder."""
    return (mind_size(dataset) or str(dataset.resolve())) if dataset else None


def fingerprint(log: Log) -> str:
    """Equal for logs of equal content, wherever they were read from."""
    arrays = (log.reader, log.time, log.in_dev, log.labels.values, log.reader_user)
    lists = (part for ragged in (log.candidates, log.histories) for part in (ragged.values, ragged.offsets))
    return digest([zlib.crc32(array.data) for array in (*arrays, *lists)], log.news.to_pydict())
