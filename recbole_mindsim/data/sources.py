"""From what ``--dataset`` names to a log."""

import errno
import json
import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from pydantic import InstanceOf

from recbole_mindsim.core.bundled import SAMPLE
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Folder, Settings
from recbole_mindsim.core.storage import cached, code_digest, digest, write_json
from recbole_mindsim.data.download import downloaded, mind_size
from recbole_mindsim.data.formats import atomic, ebnerd, mind
from recbole_mindsim.data.formats.frames import READING
from recbole_mindsim.data.formats.locate import PARTS, LogFiles, find_logs, is_pattern
from recbole_mindsim.data.formats.packed import read_packed, write_packed
from recbole_mindsim.data.formats.plain import read_plain
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.reading import Account, Reading

_READERS = {"mind": mind.read_mind, "ebnerd": ebnerd.read_ebnerd, "plain": read_plain}
_HAS_LABELS = {"mind": mind.has_labels, "ebnerd": ebnerd.has_labels}
_ACCOUNT = "account.json"
IN_MEMORY = "<DataFrames>"
"""Stands in a run's files for a log that has no path."""
Dataset = InstanceOf[Log] | Folder


def read_log(
    dataset: Dataset | None,
    settings: Settings,
    cache: bool = True,
    given: Collection[str] | None = None,
    test_set: bool = False,
) -> Log:
    """The log at ``dataset``, or the bundled sample. Its files are parsed once, into the cache.

    ``given`` names the settings that were meant for this log; by default all were. With ``test_set``, of a log in
    parts only the test part is wanted, which then need not have labels.
    """
    if isinstance(dataset, Log):
        return _with_settings(dataset, settings, given)
    path, reading = _place_of(dataset or SAMPLE, settings, test_set), Reading(settings)
    name = _name_of(path)
    try:
        files, shape, read = _reader(path, name, reading, test_set)
        if cache:
            log, account, is_first_read = _through_cache(files, shape, read, name, reading)
        else:
            log, account, is_first_read = read(), reading.account, True
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which a zip with wrong offsets gives
            raise
        raise InputError(
            f"{path}: a zip file cannot be read ({error}). Download or unpack it again."
        ) from error
    account.notes.append(repr(log))
    account.tell(settings, given, is_first_read)
    return log


def _with_settings(log: Log, settings: Settings, given: Collection[str] | None) -> Log:
    """DataFrames are read again where a command's settings would read them differently."""
    values = dict(settings)
    then = resolve(Settings, defaults(), log.frames.settings if log.frames else {})
    changed = {
        key: values[key]
        for key in READING
        if values[key] != getattr(then, key) and (given is None or key in given)
    }
    has_titles = pc.any(pc.not_equal(log.news["title"], "")).as_py()
    if log.frames and (changed or settings.vectors_file or (settings.reads_text and not has_titles)):
        return log.frames.read(changed | {key: values[key] for key in ("text_model", "news_vectors")})
    return log


def _place_of(dataset: Path, settings: Settings, test_set: bool) -> Path:
    if str(dataset) == IN_MEMORY:
        raise InputError(
            "That log was given as DataFrames. Make it again with Log.from_frames, and pass it as dataset."
        )
    if size := mind_size(dataset):
        return downloaded(size, settings, test_set)
    if _is_recboles_example(dataset) and (recbole := find_spec("recbole")):
        return Path(str(recbole.origin)).with_name("dataset_example") / dataset
    if not (dataset.exists() or is_pattern(dataset)):
        raise InputError(
            f"{dataset} does not exist. --dataset names a folder, zip or file, or MINDdemo, MINDsmall or MINDlarge."
        )
    return dataset


def _is_recboles_example(dataset: Path) -> bool:
    return str(dataset) == "ml-100k" and not dataset.exists()


def _name_of(path: Path) -> str:
    if is_pattern(path):
        return next(folder.name for folder in path.absolute().parents if not is_pattern(folder))
    return Path(path.name.removesuffix(".gz")).stem if path.is_file() else path.resolve().name


def _reader(
    path: Path, name: str, reading: Reading, test_set: bool
) -> tuple[list[Traversable], object, Callable[[], Log]]:
    """The files that the log is made of, what else it depends on, and a function that reads it."""
    if (path / atomic.MANIFEST).is_file():
        return list(atomic.files_of(path)), "atomic", lambda: atomic.read_atomic(path, name, reading)
    parts, settings = _wanted(find_logs(path, reading), reading, test_set), reading.settings
    form = next(iter(parts.values())).format
    reading.is_generated = any(own.synthetic for own in parts.values())
    if form == "ebnerd" and settings.reads_text and settings.text_model == defaults()["text_model"]:
        reading.note("EB-NeRD is in Danish. Pass --config_files=ebnerd for a text model that reads it.")
    shape = [
        (number, form, [file.name for file in own.files], own.synthetic) for number, own in parts.items()
    ]

    def read() -> Log:
        log = _READERS[form](name, parts, reading)
        return log if test_set or form != "plain" else _without_unlabelled_test(log, reading)

    return [file for own in parts.values() for file in own.files], [shape, test_set and form == "plain"], read


def _wanted(found: dict[str, LogFiles], reading: Reading, test_set: bool) -> dict[int, LogFiles]:
    """The parts to read, by their numbers. The last of them is the one that is tested on."""
    test = found.get("test")
    if test and test.format in _HAS_LABELS and test_set:  # each of these holds its users' whole histories
        return {0: test}
    if test and test.format in _HAS_LABELS and not _HAS_LABELS[test.format](test, reading):
        reading.note(f"{test.logs[0]} has no labels, so it is left to predict.")
        del found["test"]
    files = [found[part] for part in PARTS if part in found]
    return dict(zip([[0], [0, 2], [0, 1, 2]][len(files) - 1], files, strict=True))


def _without_unlabelled_test(log: Log, reading: Reading) -> Log:
    """A plain log's test part shows whether it has labels only when it is read."""
    if not log.in_dev.any() or log.labelled[log.in_dev].any() or not log.labelled.any():
        return log
    reading.note("The test part has no labels, so it is left to predict.")
    in_dev = np.zeros(len(log), bool) if log.in_valid is None else log.in_valid
    return replace(log, in_dev=in_dev, in_valid=None).take(np.flatnonzero(~log.in_dev))


def _through_cache(
    files: list[Traversable], shape: object, read: Callable[[], Log], name: str, reading: Reading
) -> tuple[Log, Account, bool]:
    """Also returns how the log was understood, and whether it was read just now."""
    settings, filled = reading.settings, []
    own = settings.model_dump(include=set(READING))
    facts = code_digest("data"), own, settings.reads_text, shape, asdict(reading.account)
    files = files + [file for file in [settings.vectors_file] if file and file.is_file()]
    key = digest(facts, bool(settings.news_vectors), files=files)

    def convert(folder: Path) -> None:
        write_packed(read(), folder)
        write_json(folder / _ACCOUNT, asdict(reading.account))
        if key != digest(facts, bool(settings.news_vectors), files=files):
            raise InputError(
                f"The files of {name} changed while they were being read. Run the command again."
            )
        filled.append(folder)

    entry = cached(settings.cache / "logs" / key, convert)
    return read_packed(entry, name), Account(**json.loads((entry / _ACCOUNT).read_bytes())), bool(filled)


def recorded(dataset: Dataset | None) -> str | None:
    """How a file names ``dataset``, so that it is found again from any folder."""
    if dataset is None or isinstance(dataset, Log):
        return None if dataset is None else IN_MEMORY
    return mind_size(dataset) or str(dataset if _is_recboles_example(dataset) else dataset.resolve())


def fingerprint(log: Log) -> str:
    """Equal for logs of equal content, wherever they were read from."""
    arrays = [log.reader, log.time, log.in_dev, log.labels.values, log.reader_user]
    arrays += [part for ragged in (log.candidates, log.histories) for part in (ragged.values, ragged.offsets)]
    arrays += [] if log.in_valid is None else [log.in_valid]
    arrays += [np.nan_to_num(own.values, nan=-1) for own in log.measures.values()]
    arrays += (
        []
        if log.vectors is None
        else [np.ascontiguousarray(log.vectors.of(log.news["item_id"].combine_chunks()))]
    )
    return digest([zlib.crc32(array.data) for array in arrays], log.news.to_pydict())
