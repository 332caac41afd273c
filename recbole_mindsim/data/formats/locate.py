"""Finds a log's files in a folder or zip, or by a pattern. Zips are read in place, never unpacked."""

import glob
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.files import DELIMITED, JSON_LINES, name_parts
from recbole_mindsim.data.tables.table import OTHER_SHAPES

SYNTHETIC_MARK = "synthetic.json"
"""A file of this name beside a log says that it was generated."""
PARTS = {"train": "train", "valid": "dev|valid", "test": "(?<![a-z])test"}
"""What the name of each part's folder or file holds."""
_FIRST_CHOICE = (*DELIMITED, "parquet")
_SECOND_CHOICE = (*(f"{ending}.gz" for ending in (*DELIMITED, *JSON_LINES)), *JSON_LINES, "xlsx")
"""These are often copies beside the file itself."""
_TABLES = (*_FIRST_CHOICE, *JSON_LINES, "json", "xlsx", "inter")
_PLAIN_LOGS = ("log", "impressions", "events", "interactions", "clicks")
_ITEMS = ("items", "news", "articles")
_HISTORIES = ("history", "histories")

Found = dict[str, tuple[Traversable, list[Traversable]]]
"""By its place below the top: a log, with its folder and those above it."""


@dataclass(frozen=True)
class LogFiles:
    format: Literal["mind", "ebnerd", "plain"]
    logs: tuple[Traversable, ...]
    news: Traversable | None
    history: Traversable | None
    entity_vectors: Traversable | None
    synthetic: bool

    @property
    def files(self) -> list[Traversable]:
        return [file for file in (*self.logs, self.news, self.history, self.entity_vectors) if file]


def is_pattern(path: Path) -> bool:
    return bool(re.search(r"[*?[]", str(path))) and not path.exists()


def find_logs(path: Path, reading: Reading) -> dict[str, LogFiles]:
    """The files under ``path`` by their part. A log that comes in one piece is all ``train``."""
    if is_pattern(path):
        return {"train": _matching(path, reading)}
    if path.is_file() and name_parts(path)[1] in _TABLES:
        return {"train": _files_of([path], [path.parent, path.absolute().parent.parent], reading)}
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a folder, a whole zip, or a CSV, TSV, Parquet, JSON Lines or Excel file. {OTHER_SHAPES}"
        )
    above: list[Traversable] = [path.absolute().parent]
    found = dict(_walk(path, "", above, _usual_log, 3)) or dict(_walk(path, "", above, _other_logs, 3))
    if not found:
        raise InputError(
            f"{path} holds no behaviors.tsv, no log.csv, no .inter file and no converted files. If the log has "
            "another name, pass that file as --dataset, or a pattern such as 'logs/part-*.csv'."
        )
    roles = _roles(path, found, reading) if len(found) > 1 else {"train": next(iter(found))}
    parts = {
        role: _files_of([found[place][0]], found[place][1], reading, look_above=len(roles) > 1)
        for role, place in roles.items()
    }
    if "valid" in parts and "test" in parts and parts["test"].format != parts["train"].format:
        reading.note(f"{roles['test']} is not read: its format is not that of {roles['train']}.")
        del parts["test"]
    if len({part.format for part in parts.values()}) > 1:
        raise InputError(f"{path}: {' and '.join(roles.values())} have different formats.")
    return parts


def _roles(path: Path, found: Found, reading: Reading) -> dict[str, str]:
    places: dict[str, list[str]] = {}
    for role, pattern in PARTS.items():
        taken = [place for own in places.values() for place in own]
        places[role] = [place for place in found if re.search(pattern, place.lower()) and place not in taken]
    roles = {role: own[0] for role, own in places.items() if len(own) == 1}
    if "train" not in roles or len(roles) < 2 or len(places["valid"]) > 1:
        raise InputError(
            f"{path} holds several logs ({', '.join(found)}). "
            "Name one, or a folder with one train, one dev or valid, and at most one test."
        )
    if others := [place for place in found if place not in roles.values()]:
        reading.note(f"{path} also holds {', '.join(others)}, which is not read.")
    return roles


def _walk(
    entry: Traversable,
    place: str,
    above: list[Traversable],
    logs_in: Callable[[Traversable], list[Traversable]],
    depth: int,
) -> Iterator[tuple[str, tuple[Traversable, list[Traversable]]]]:
    folder = _open_zip(entry) if isinstance(entry, Path) and entry.is_file() else entry
    if logs := logs_in(folder):
        for log in logs:
            yield place + log.name * (len(logs) > 1), (log, [folder, *above])
    elif depth:
        children = {child.name: child for child in folder.iterdir() if not child.name.startswith((".", "__"))}
        for name, child in sorted(children.items()):
            is_zip = isinstance(child, Path) and name.lower().endswith(".zip")
            if child.is_dir() or (is_zip and name[:-4] not in children):  # a zip beside its unpacked copy
                yield from _walk(child, f"{place}{name}/", [folder, *above], logs_in, depth - 1)


def _usual_log(folder: Traversable) -> list[Traversable]:
    log = _named(folder, ["behaviors"], _FIRST_CHOICE) or _named(folder, _PLAIN_LOGS, _FIRST_CHOICE)
    return [log] if log else []


def _other_logs(folder: Traversable) -> list[Traversable]:
    """A packed or converted log, RecBole's ``.inter`` files, or tables that are named after their part."""
    if log := _named(folder, ["behaviors", *_PLAIN_LOGS], _SECOND_CHOICE):
        return [log]
    files = sorted((child for child in folder.iterdir() if child.is_file()), key=lambda file: file.name)
    parts = ("train", "dev", "valid", "validation", "test")
    named = [file for file in files if name_parts(file)[0] in parts and name_parts(file)[1] in _TABLES]
    return [file for file in files if name_parts(file)[1] == "inter"] or (named if len(named) > 1 else [])


def _matching(pattern: Path, reading: Reading) -> LogFiles:
    settings = reading.settings
    files = [file for file in map(Path, sorted(glob.glob(str(pattern)))) if file.is_file()]  # noqa: PTH207
    others = {*_ITEMS, *_HISTORIES, "synthetic"}
    named = [Path(file).name for file in (settings.items_file, settings.history_file) if file]
    logs = [file for file in files if name_parts(file)[0] not in others and file.name not in named]
    if not logs:
        raise InputError(f"No file matches {pattern}.")
    folder = logs[0].parent
    found = _files_of(logs, [folder, folder.absolute().parent], reading, look_above=True)
    if found.format != "plain" and len(logs) > 1:
        raise InputError(f"{pattern}: only a plain log can come in many files.")
    return found


def _open_zip(path: Path) -> Traversable:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{path} is not a whole zip file. Download it again.") from error
    limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} has a password. Unpack it first.")
    return zipfile.Path(archive)


def _named(folder: Traversable, stems: Sequence[str], *choices: Sequence[str]) -> Traversable | None:
    """The file with one of ``stems``, and an ending from the first of ``choices`` that finds any."""
    for endings in choices:
        names = {f"{stem}.{ending}" for stem in stems for ending in endings}
        found = [child for child in folder.iterdir() if child.name.lower() in names and child.is_file()]
        if len(found) > 1:
            listed = " and ".join(sorted(file.name for file in found))
            raise InputError(
                f"{folder} holds {listed}, and only one of them can be read. Move the others away."
            )
        if found:
            return found[0]
    return None


def _files_of(
    logs: Sequence[Traversable], folders: list[Traversable], reading: Reading, look_above: bool = False
) -> LogFiles:
    """With ``look_above``, the tables of a log in parts may lie one folder up."""
    folder, log, (stem, ending) = folders[0], logs[0], name_parts(logs[0])
    near, synthetic = folders[: 1 + look_above], (folder / SYNTHETIC_MARK).is_file()

    def beside(stems: Sequence[str], *choices: Sequence[str]) -> Traversable | None:
        choices = choices or (_FIRST_CHOICE, _SECOND_CHOICE)
        return next(filter(None, (_named(each, stems, *choices) for each in near)), None)

    def titles(file: Traversable | None, usual: str, hint: str = "") -> Traversable | None:
        if file is None and reading.settings.reads_text:
            raise InputError(
                f"{folder / usual} is missing. It comes with {log.name} and holds the titles{hint}. "
                "For a log without text, pass --text_model=none or --news_vectors=FILE."
            )
        return file

    def given(key: str) -> Traversable | None:
        if not (own := reading.use(key)):
            return None
        for file in (*(each / own for each in near), Path(own).expanduser()):
            if file.is_file():
                return file
        raise InputError(f"{key} is {excerpt(own)}, but neither {folder} nor the working folder holds it.")

    if (stem, ending) == ("behaviors", "parquet"):
        articles = _named(folder, ["articles"], ["parquet"]) or _named(folders[1], ["articles"], ["parquet"])
        if not (history := _named(folder, ["history"], ["parquet"])):
            raise InputError(f"{folder / 'history.parquet'} is missing. It comes with {log.name}.")
        return LogFiles("ebnerd", tuple(logs), titles(articles, "articles.parquet"), history, None, synthetic)
    if stem == "behaviors" and ending in DELIMITED:
        news = titles(beside(["news"], DELIMITED, ("parquet", *_SECOND_CHOICE)), "news.tsv")
        return LogFiles(
            "mind", tuple(logs), news, None, _named(folder, ["entity_embedding"], ["vec"]), synthetic
        )
    dataset = re.sub(r"\.(train|dev|valid|test)\w*$", "", stem)
    items = (
        given("items_file")
        or (ending == "inter" and beside([dataset], ["item", "item.gz"]))
        or beside(_ITEMS)
    )
    items = titles(
        items, f"{dataset}.item" if ending == "inter" else "items.csv", "; --items_file names another file"
    )
    history = None if reading.use("history_file") == "none" else given("history_file") or beside(_HISTORIES)
    return LogFiles("plain", tuple(logs), items, history, None, synthetic)
