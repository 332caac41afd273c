"""Finds a log's files in a folder or zip, or by a pattern. Zips are read in place, never unpacked.

MIND's and EB-NeRD's logs are files named ``behaviors``. Any other table is a *plain* log, with a row for each
article shown or for each click. A *stem* is a file's name without its ending, in lower case and ignoring ``.gz``.
``DELIMITED`` and ``JSON_LINES`` list the endings of those formats, and ``OTHER_SHAPES`` is the advice to reshape a
table in pandas. ``reading.use`` returns a setting, and records that it applies to this log. The settings
``items_file`` and ``history_file`` name the table of articles and that of earlier clicks.
"""

import glob
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal, NamedTuple

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.files import DELIMITED, JSON_LINES, name_parts
from recbole_mindsim.data.tables.table import OTHER_SHAPES

SYNTHETIC_MARK = "synthetic.json"
"""A file of this name beside a log says that it was generated."""
PARTS = {"train": "train", "valid": "dev|valid", "test": "(?<![a-z])test"}
"""For every part of a log, this is the regular expression that the name of its folder or file has to contain."""
_PREFERRED_ENDINGS = (*DELIMITED, "parquet")
_FALLBACK_ENDINGS = (*(f"{ending}.gz" for ending in (*DELIMITED, *JSON_LINES)), *JSON_LINES, "xlsx")
"""A file with one of these endings is often a copy that lies beside the original, so the original is preferred."""
_TABLE_ENDINGS = (*_PREFERRED_ENDINGS, *JSON_LINES, "json", "xlsx", "inter")
_PLAIN_LOG_STEMS = ("log", "impressions", "events", "interactions", "clicks")
_ITEM_STEMS = ("items", "news", "articles")
_HISTORY_STEMS = ("history", "histories")
_PART_STEMS = ("train", "dev", "valid", "validation", "test")
_SEARCH_DEPTH = 3
"""A log is looked for at most this many folders below the path that the user gave."""
_ZIP_ENCRYPTED_FLAG = 1


@dataclass(frozen=True)
class LogFiles:
    """The files that make up a log, or one part of a log."""

    format: Literal["mind", "ebnerd", "plain"]
    logs: tuple[Traversable, ...]  # the tables of impressions; only a plain log can have several
    news: Traversable | None
    history: Traversable | None
    entity_vectors: Traversable | None
    synthetic: bool

    @property
    def files(self) -> list[Traversable]:
        """All of these files that are present."""
        return [file for file in (*self.logs, self.news, self.history, self.entity_vectors) if file]


class _LocatedLog(NamedTuple):
    """A table of impressions that the search has come across."""

    file: Traversable
    folders: list[Traversable]  # its folder, followed by those above it


def is_pattern(path: Path) -> bool:
    """Return whether ``path`` is a glob pattern, and not the name of something that exists."""
    return bool(re.search(r"[*?[]", str(path))) and not path.exists()


def find_logs(path: Path, reading: Reading) -> dict[str, LogFiles]:
    """Return the files under ``path`` by their part: "train", "valid" or "test".

    A log that comes in one piece is all "train". ``reading`` has the settings, and takes notes for the user.
    """
    if is_pattern(path):
        return {"train": _files_matching(path, reading)}
    if path.is_file() and _ending(path) in _TABLE_ENDINGS:
        return {"train": _files_of([path], [path.parent, path.absolute().parent.parent], reading)}
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a folder, a whole zip, or a CSV, TSV, Parquet, JSON Lines or Excel file. {OTHER_SHAPES}"
        )
    logs = _search(path)
    locations = _assign_parts(path, list(logs), reading)
    parts = {}
    for part, location in locations.items():
        log = logs[location]
        parts[part] = _files_of([log.file], log.folders, reading, look_above=len(locations) > 1)
    if "valid" in parts and "test" in parts and parts["test"].format != parts["train"].format:
        reading.note(f"{locations['test']} is not read: its format is not that of {locations['train']}.")
        del parts["test"]
    if len({files.format for files in parts.values()}) > 1:
        raise InputError(f"{path}: {' and '.join(locations.values())} have different formats.")
    return parts


def _search(path: Path) -> dict[str, _LocatedLog]:
    """Return the logs in the folder or zip ``path``, by their location relative to it.

    Logs with less usual names or formats count only if there is no usual one anywhere.
    """
    for logs_in in (_usual_logs, _less_usual_logs):
        logs = dict(
            _walk(
                path,
                location="",
                folders_above=[path.absolute().parent],
                logs_in=logs_in,
                depth=_SEARCH_DEPTH,
            )
        )
        if logs:
            return logs
    raise InputError(
        f"{path} holds no behaviors.tsv, no log.csv, no .inter file and no converted files. If the log has "
        "another name, pass that file as --dataset, or a pattern such as 'logs/part-*.csv'."
    )


def _assign_parts(path: Path, locations: list[str], reading: Reading) -> dict[str, str]:
    """Decide by their names which of the logs at ``locations`` is which part. The result maps part to location."""
    if len(locations) == 1:
        return {"train": locations[0]}
    matches: dict[str, list[str]] = {}
    unmatched = locations
    for part, pattern in PARTS.items():
        matches[part] = [location for location in unmatched if re.search(pattern, location.lower())]
        unmatched = [location for location in unmatched if location not in matches[part]]
    assigned = {part: matching[0] for part, matching in matches.items() if len(matching) == 1}
    if "train" not in assigned or len(assigned) < 2 or len(matches["valid"]) > 1:
        raise InputError(
            f"{path} holds several logs ({', '.join(locations)}). "
            "Name one, or a folder with one train, one dev or valid, and at most one test."
        )
    if unread := [location for location in locations if location not in assigned.values()]:
        reading.note(f"{path} also holds {', '.join(unread)}, which is not read.")
    return assigned


def _walk(
    entry: Traversable,
    location: str,
    folders_above: list[Traversable],
    logs_in: Callable[[Traversable], list[Traversable]],
    depth: int,
) -> Iterator[tuple[str, _LocatedLog]]:
    """Yield the logs that ``logs_in`` finds in the folder or zip ``entry``, with their locations.

    If it finds none there, the subfolders and zips are searched, down to ``depth`` levels. ``location`` is the path
    of ``entry`` relative to where the search began.
    """
    folder = _open_zip(entry) if isinstance(entry, Path) and entry.is_file() else entry
    folders = [folder, *folders_above]
    if logs := logs_in(folder):
        for log in logs:
            log_location = location + log.name if len(logs) > 1 else location
            yield log_location, _LocatedLog(log, folders)
    elif depth:
        children = {child.name: child for child in folder.iterdir() if not child.name.startswith((".", "__"))}
        for name, child in sorted(children.items()):
            is_zip = isinstance(child, Path) and name.lower().endswith(".zip")
            has_unpacked_copy = name[: -len(".zip")] in children
            if child.is_dir() or (is_zip and not has_unpacked_copy):
                yield from _walk(child, f"{location}{name}/", folders, logs_in, depth - 1)


def _usual_logs(folder: Traversable) -> list[Traversable]:
    """Return the one log in ``folder`` that has a usual name and a preferred ending, or an empty list."""
    for stems in (("behaviors",), _PLAIN_LOG_STEMS):
        if log := _find_named(folder, stems, _PREFERRED_ENDINGS):
            return [log]
    return []


def _less_usual_logs(folder: Traversable) -> list[Traversable]:
    """Return a log with a fallback ending, or else RecBole's ``.inter`` files, or else tables named after parts."""
    if log := _find_named(folder, ["behaviors", *_PLAIN_LOG_STEMS], _FALLBACK_ENDINGS):
        return [log]
    files = sorted((child for child in folder.iterdir() if child.is_file()), key=lambda file: file.name)
    if atomic_files := [file for file in files if _ending(file) == "inter"]:
        return atomic_files
    part_files = [file for file in files if _stem(file) in _PART_STEMS and _ending(file) in _TABLE_ENDINGS]
    return part_files if len(part_files) > 1 else []


def _files_matching(pattern: Path, reading: Reading) -> LogFiles:
    """Take all files that match the glob ``pattern`` as one log, except tables of articles or histories."""
    settings = reading.settings
    files = [file for file in map(Path, sorted(glob.glob(str(pattern)))) if file.is_file()]  # noqa: PTH207
    other_stems = {*_ITEM_STEMS, *_HISTORY_STEMS, "synthetic"}
    other_names = [Path(file).name for file in (settings.items_file, settings.history_file) if file]
    logs = [file for file in files if _stem(file) not in other_stems and file.name not in other_names]
    if not logs:
        raise InputError(f"No file matches {pattern}.")
    folder = logs[0].parent
    log_files = _files_of(logs, [folder, folder.absolute().parent], reading, look_above=True)
    if log_files.format != "plain" and len(logs) > 1:
        raise InputError(f"{pattern}: only a plain log can come in many files.")
    return log_files


def _open_zip(path: Path) -> Traversable:
    """Open a zip as a folder, unless it is damaged, too large or encrypted."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{path} is not a whole zip file. Download it again.") from error
    limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in archive.infolist()):
        raise InputError(f"{path} has a password. Unpack it first.")
    return zipfile.Path(archive)


def _stem(file: Traversable) -> str:
    stem, _ = name_parts(file)
    return stem


def _ending(file: Traversable) -> str:
    _, ending = name_parts(file)
    return ending


def _find_named(
    folder: Traversable, stems: Sequence[str], *ending_groups: Sequence[str]
) -> Traversable | None:
    """Return the file in ``folder`` that has one of ``stems`` and one of the endings, or None.

    The ``ending_groups`` are tried in order. It is an error if two files match within one group.
    """
    for endings in ending_groups:
        names = {f"{stem}.{ending}" for stem in stems for ending in endings}
        matches = [child for child in folder.iterdir() if child.name.lower() in names and child.is_file()]
        if len(matches) > 1:
            listed = " and ".join(sorted(file.name for file in matches))
            raise InputError(
                f"{folder} holds {listed}, and only one of them can be read. Move the others away."
            )
        if matches:
            return matches[0]
    return None


def _find_nearby(
    folders: Sequence[Traversable], stems: Sequence[str], *ending_groups: Sequence[str]
) -> Traversable | None:
    """Return what ``_find_named`` finds in the first of ``folders`` that has such a file, or None."""
    for folder in folders:
        if file := _find_named(folder, stems, *ending_groups):
            return file
    return None


def _file_from_setting(key: str, folders: Sequence[Traversable], reading: Reading) -> Traversable | None:
    """Return the file that the setting ``key`` names, or None if it is not set.

    The file is looked for in ``folders``, and then in the working directory.
    """
    name = reading.use(key)
    if not name:
        return None
    for file in (*(folder / name for folder in folders), Path(name).expanduser()):
        if file.is_file():
            return file
    raise InputError(f"{key} is {excerpt(name)}, but neither {folders[0]} nor the working folder holds it.")


def _check_titles_not_needed(
    missing: Traversable, log: Traversable, reading: Reading, hint: str = ""
) -> None:
    """Raise an error if the settings need titles. Callers have found no table of articles beside the file ``log``.

    ``missing`` is the path where that table was expected, and ``hint`` is added to the message.
    """
    if reading.settings.reads_text:
        raise InputError(
            f"{missing} is missing. It comes with {log.name} and holds the titles{hint}. "
            "For a log without text, pass --text_model=none or --news_vectors=FILE."
        )


def _files_of(
    logs: Sequence[Traversable], folders: list[Traversable], reading: Reading, look_above: bool = False
) -> LogFiles:
    """Tell the format of ``logs`` from the first one's name, and find the other tables that belong to them.

    ``folders`` is their folder, followed by those above it. With ``look_above``, the other tables may lie one
    folder up, as they do when the parts of a log share them.
    """
    folder_and_parent = folders[:2]
    nearby_folders = folder_and_parent if look_above else folders[:1]
    synthetic = (folders[0] / SYNTHETIC_MARK).is_file()
    stem, ending = name_parts(logs[0])
    if stem == "behaviors" and ending == "parquet":
        return _ebnerd_files(logs, folder_and_parent, reading, synthetic)
    if stem == "behaviors" and ending in DELIMITED:
        return _mind_files(logs, nearby_folders, reading, synthetic)
    return _plain_files(logs, nearby_folders, reading, synthetic)


def _ebnerd_files(
    logs: Sequence[Traversable], folders: list[Traversable], reading: Reading, synthetic: bool
) -> LogFiles:
    """Find EB-NeRD's articles in any of ``folders``, and its histories in the first."""
    folder = folders[0]
    articles = _find_nearby(folders, ["articles"], ["parquet"])
    history = _find_named(folder, ["history"], ["parquet"])
    if not history:
        raise InputError(f"{folder / 'history.parquet'} is missing. It comes with {logs[0].name}.")
    if articles is None:
        _check_titles_not_needed(folder / "articles.parquet", logs[0], reading)
    return LogFiles("ebnerd", tuple(logs), articles, history, entity_vectors=None, synthetic=synthetic)


def _mind_files(
    logs: Sequence[Traversable], folders: list[Traversable], reading: Reading, synthetic: bool
) -> LogFiles:
    """Find MIND's articles in any of ``folders``, and its entity vectors in the first."""
    folder = folders[0]
    articles = _find_nearby(folders, ["news"], DELIMITED, ("parquet", *_FALLBACK_ENDINGS))
    if articles is None:
        _check_titles_not_needed(folder / "news.tsv", logs[0], reading)
    entity_vectors = _find_named(folder, ["entity_embedding"], ["vec"])
    return LogFiles(
        "mind", tuple(logs), articles, history=None, entity_vectors=entity_vectors, synthetic=synthetic
    )


def _plain_files(
    logs: Sequence[Traversable], folders: list[Traversable], reading: Reading, synthetic: bool
) -> LogFiles:
    """Find a plain log's articles and histories in ``folders``. A file that the settings name comes first."""
    stem, ending = name_parts(logs[0])
    is_atomic = ending == "inter"
    # RecBole names its files DATASET.inter, or DATASET.train.inter and so on, and DATASET.item.
    dataset = re.sub(r"\.(train|dev|valid|test)\w*$", "", stem)

    articles = _file_from_setting("items_file", folders, reading)
    if articles is None and is_atomic:
        articles = _find_nearby(folders, [dataset], ["item", "item.gz"])
    if articles is None:
        articles = _find_nearby(folders, _ITEM_STEMS, _PREFERRED_ENDINGS, _FALLBACK_ENDINGS)
    if articles is None:
        usual_name = f"{dataset}.item" if is_atomic else "items.csv"
        _check_titles_not_needed(
            folders[0] / usual_name, logs[0], reading, hint="; --items_file names another file"
        )

    history = None
    # With "none", no file is read, and the histories are later taken from the log's first days.
    if reading.use("history_file") != "none":
        history = _file_from_setting("history_file", folders, reading)
        if history is None:
            history = _find_nearby(folders, _HISTORY_STEMS, _PREFERRED_ENDINGS, _FALLBACK_ENDINGS)
    return LogFiles("plain", tuple(logs), articles, history, entity_vectors=None, synthetic=synthetic)
