"""Turns what ``--dataset`` names into a log.

A log's format is MIND's, EB-NeRD's, "atomic" (RecBole's files, as ``convert`` writes them) or "plain" (a user's own
table, with a row for each article shown or each click). A ``FramesLog`` was read from DataFrames, and keeps them in
``frames``. A ``Reading`` holds the settings of one read and its ``Account``: the notes for the user, and which
settings were used. ``READING`` names the settings that say how a log is read. A log's ``in_dev`` and ``in_valid``
mark the impressions that came from a test file and from a validation file.
"""

import errno
import json
import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from pydantic import InstanceOf

from recbole_mindsim.core.bundled import SAMPLE
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import finish_interrupted_swap
from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.core.settings import Folder, Settings
from recbole_mindsim.core.storage import cached, code_digest, digest, write_json
from recbole_mindsim.data.download import downloaded, mind_size
from recbole_mindsim.data.formats import atomic, ebnerd, mind
from recbole_mindsim.data.formats.frames import READING, FramesLog
from recbole_mindsim.data.formats.locate import PARTS, LogFiles, find_logs, is_pattern
from recbole_mindsim.data.formats.packed import read_packed, write_packed
from recbole_mindsim.data.formats.plain import read_plain
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.reading import Account, Reading

IN_MEMORY = "<DataFrames>"
"""This stands in a run's files for a log that has no path."""
Dataset = InstanceOf[Log] | Folder

_READERS = {"mind": mind.read_mind, "ebnerd": ebnerd.read_ebnerd, "plain": read_plain}
_HAS_LABELS = {"mind": mind.has_labels, "ebnerd": ebnerd.has_labels}
_PART_NUMBERS = {1: [0], 2: [0, 2], 3: [0, 1, 2]}
"""By how many parts a log has, which of train (0), validation (1) and test (2) they are."""
_ACCOUNT_FILE = "account.json"


@dataclass(frozen=True)
class _Source:
    """A log that has been found on the disk, and not read yet."""

    files: list[Traversable]
    arrangement: object  # what else the log depends on, such as which file is which part, for the cache's key
    read: Callable[[], Log]


def read_log(
    dataset: Dataset | None,
    settings: Settings,
    cache: bool = True,
    given: Collection[str] | None = None,
    test_set: bool = False,
) -> Log:
    """Return the log at ``dataset``, or the bundled sample for None. Its files are parsed once, into the cache.

    ``given`` names the settings that the user meant for this log, and None stands for all. With ``test_set``, only
    the test part of a log in parts is wanted, and it need not have labels.
    """
    if isinstance(dataset, Log):
        return _reread_if_needed(dataset, settings, given) if isinstance(dataset, FramesLog) else dataset
    path = _path_of(dataset or SAMPLE, settings, test_set)
    name = _name_of(path)
    reading = Reading(settings)
    try:
        source = _find_source(path, name, reading, test_set)
        if cache:
            log, account, is_first_read = _read_through_cache(source, name, reading)
        else:
            log = source.read()
            account = reading.account
            is_first_read = True
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, OSError) as error:
        # A zip with wrong offsets gives EINVAL. Any other OSError is not about a damaged zip.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise InputError(
            f"{path}: a zip file cannot be read ({error}). Download or unpack it again."
        ) from error
    account.notes.append(repr(log))
    account.report(settings, given, is_first_read)
    return log


def _reread_if_needed(log: FramesLog, settings: Settings, given: Collection[str] | None) -> Log:
    """Return ``log``, read again from its DataFrames if a command's ``settings`` would read them differently.

    ``given`` is as in ``read_log``. The second read also checks the articles against a file of vectors, or raises the
    error about titles that the text model needs and the log lacks.
    """
    values = dict(settings)
    first_settings = resolve(Settings, defaults(), log.frames.settings)
    changed = {
        key: values[key]
        for key in READING
        if values[key] != getattr(first_settings, key) and (given is None or key in given)
    }
    has_titles = pc.any(pc.not_equal(log.news["title"], "")).as_py()
    if changed or settings.vectors_file or (settings.reads_text and not has_titles):
        return log.frames.read(changed | {key: values[key] for key in ("text_model", "news_vectors")})
    return log


def _path_of(dataset: Path, settings: Settings, test_set: bool) -> Path:
    """Return where the files of ``dataset`` are, which may be a path, a pattern, or the name of a known log."""
    if str(dataset) == IN_MEMORY:
        raise InputError(
            "That log was given as DataFrames, so only Python can supply it. "
            "Make it again with Log.from_frames, and pass it as dataset."
        )
    if size := mind_size(dataset):
        return downloaded(size, settings, test_set)
    if _is_recboles_example(dataset) and (recbole := find_spec("recbole")):
        return Path(str(recbole.origin)).with_name("dataset_example") / dataset
    # The folder may be the output of a command that was stopped while it moved its files into place.
    finish_interrupted_swap(dataset)
    if not (dataset.exists() or is_pattern(dataset)):
        raise InputError(
            f"{dataset} does not exist. --dataset names a folder, zip or file, or MINDdemo, MINDsmall or MINDlarge."
        )
    return dataset


def _is_recboles_example(dataset: Path) -> bool:
    """Return whether ``dataset`` names the MovieLens sample that ships with RecBole, and no local folder."""
    return str(dataset) == "ml-100k" and not dataset.exists()


def _name_of(path: Path) -> str:
    """Return the log's name, which is that of its folder, or of its file without the ending."""
    if is_pattern(path):
        return next(folder.name for folder in path.absolute().parents if not is_pattern(folder))
    return Path(path.name.removesuffix(".gz")).stem if path.is_file() else path.resolve().name


def _find_source(path: Path, name: str, reading: Reading, test_set: bool) -> _Source:
    """Find the files of the log at ``path``, and the function that parses them. ``test_set`` is as in ``read_log``."""
    # Only a folder that we converted has this file, which describes the atomic files.
    if (path / atomic.MANIFEST).is_file():
        return _Source(
            list(atomic.files_of(path)),
            arrangement="atomic",
            read=lambda: atomic.read_atomic(path, name, reading),
        )
    settings = reading.settings
    parts = _parts_to_read(find_logs(path, reading), reading, test_set)
    log_format = next(iter(parts.values())).format
    reading.is_generated = any(part.synthetic for part in parts.values())
    if log_format == "ebnerd" and settings.reads_text and settings.text_model == defaults()["text_model"]:
        reading.note("EB-NeRD is in Danish. Pass --config_files=ebnerd for a text model that reads it.")

    def read() -> Log:
        log = _READERS[log_format](name, parts, reading)
        return _without_unlabelled_test(log, reading) if log_format == "plain" and not test_set else log

    arrangement = [
        (number, log_format, [file.name for file in part.files], part.synthetic)
        for number, part in parts.items()
    ]
    files = [file for part in parts.values() for file in part.files]
    return _Source(files, [arrangement, test_set and log_format == "plain"], read)


def _parts_to_read(parts: dict[str, LogFiles], reading: Reading, test_set: bool) -> dict[int, LogFiles]:
    """Return the ``parts`` that are to be read, by their numbers: 0 for train, 1 for validation and 2 for test.

    Of two parts, the second is the test part, whatever its name. In MIND's and EB-NeRD's formats, a test part without
    labels is left out. With ``test_set``, their test part is returned alone, as number 0.
    """
    # Each part is a record of its files, in which ``logs`` holds the tables of impressions.
    test = parts.get("test")
    if test and test.format in _HAS_LABELS:
        if test_set:  # in these formats the test part holds its users' whole histories
            return {0: test}
        if not _HAS_LABELS[test.format](test, reading):
            reading.note(f"{test.logs[0]} has no labels, so it is left to predict.")
            del parts["test"]
    in_order = [parts[name] for name in PARTS if name in parts]
    return dict(zip(_PART_NUMBERS[len(in_order)], in_order, strict=True))


def _without_unlabelled_test(log: Log, reading: Reading) -> Log:
    """Drop a plain log's test part if it turned out to have no labels. The validation part then takes its place."""
    if not log.in_dev.any() or log.labelled[log.in_dev].any() or not log.labelled.any():
        return log
    reading.note("The test part has no labels, so it is left to predict.")
    in_dev = np.zeros(len(log), bool) if log.in_valid is None else log.in_valid
    return replace(log, in_dev=in_dev, in_valid=None).take(np.flatnonzero(~log.in_dev))


def _read_through_cache(source: _Source, name: str, reading: Reading) -> tuple[Log, Account, bool]:
    """Return the log, the account of how it was understood, and whether it had to be parsed just now."""
    settings = reading.settings
    # The key covers the code of ``data/``, so that a changed parser never meets an older parser's result.
    facts = (
        code_digest("data"),
        settings.model_dump(include=set(READING)),
        settings.reads_text,
        bool(settings.news_vectors),
        source.arrangement,
        asdict(reading.account),
    )
    files = list(source.files)
    if settings.vectors_file and settings.vectors_file.is_file():
        files.append(settings.vectors_file)
    key = digest(facts, files=files)
    is_first_read = False

    def parse_into(folder: Path) -> None:
        nonlocal is_first_read
        # The packed form holds the log's arrays as they are, so that loading it parses nothing.
        write_packed(source.read(), folder)
        write_json(folder / _ACCOUNT_FILE, asdict(reading.account))
        if key != digest(facts, files=files):
            raise InputError(
                f"The files of {name} changed while they were being read. Run the command again."
            )
        is_first_read = True

    entry = cached(settings.cache / "logs" / key, parse_into)
    account = Account(**json.loads((entry / _ACCOUNT_FILE).read_bytes()))
    return read_packed(entry, name), account, is_first_read


def recorded(dataset: Dataset | None) -> str | None:
    """Return how our files name ``dataset``, so that it is found again from any working folder.

    None stands for the bundled sample, and is returned as it is.
    """
    if dataset is None:
        return None
    if isinstance(dataset, Log):
        return IN_MEMORY
    # A name such as "MINDsmall" or "ml-100k" is no path, and so is kept as a name.
    return mind_size(dataset) or str(dataset if _is_recboles_example(dataset) else dataset.resolve())


def fingerprint(log: Log) -> str:
    """Return a digest that is equal for logs of equal content, wherever they were read from.

    The log's ``measures`` are its reading times and positions, where it has them. Its ``vectors`` are the articles'
    vectors that the user passed with DataFrames. The times of publication are left to ``publication_digest``, because
    earlier releases ignored that column, and their runs have to recognise a log that has it. The arms are left
    out, since no model learns from them.
    """
    arrays = [log.reader, log.time, log.in_dev, log.labels.values, log.reader_user]
    for lists in (log.candidates, log.histories):
        arrays += [lists.values, lists.offsets]
    if log.in_valid is not None:
        arrays.append(log.in_valid)
    arrays += [np.nan_to_num(measure.values, nan=-1) for measure in log.measures.values()]
    if log.vectors is not None:
        arrays.append(np.ascontiguousarray(log.vectors.of(log.news["item_id"].combine_chunks())))
    columns = log.news.to_pydict()
    if log.user_attributes is not None:
        columns["user_attributes"] = log.user_attributes.to_pydict()
    return digest([zlib.crc32(array.data) for array in arrays], columns)


def publication_digest(log: Log) -> str | None:
    """Return a digest of the articles' times of publication, or None if the log has none."""
    return None if log.published is None else digest(log.published.tolist())
