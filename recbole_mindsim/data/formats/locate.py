"""Finds a log's files in a folder or zip. Zips are read in place, never unpacked."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal

from recbole_mindsim.data import limits
from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.settings.schema import DataSettings

SYNTHETIC_MARK = "synthetic.json"
"""A file of this name beside a log says that it was generated."""
_TEXT = ("tsv", "csv", "txt")
_TABLES = (*_TEXT, "parquet")
_PLAIN_LOGS = ("log", "impressions", "events", "interactions", "clicks")
_ITEMS = ("items", "news", "articles")
_HISTORIES = ("history", "histories")


@dataclass(frozen=True)
class LogFiles:
    format: Literal["mind", "ebnerd", "plain"]
    log: Traversable
    news: Traversable
    history: Traversable | None
    entity_vectors: Traversable | None
    synthetic: bool

    @property
    def files(self) -> list[Traversable]:
        return [file for file in (self.log, self.news, self.history, self.entity_vectors) if file]


def find_logs(path: Path, settings: DataSettings) -> list[LogFiles]:
    """The one set of files under ``path``, or those of train and of dev."""
    if path.is_file() and path.suffix[1:].lower() in _TABLES:
        return [_files_of(path, [path.parent, path.absolute().parent.parent], settings)]
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a folder, a whole zip, or a .csv, .tsv or .parquet file.")
    found = dict(_walk(path, "", [path.absolute().parent], depth=3))
    if not found:
        raise InputError(
            f"{path} holds no behaviors.tsv, no log.csv and no converted files. "
            "If the log has another name, pass that file as --dataset."
        )
    if len(found) > 1:
        roles = [
            [place for place in found if re.search(role, place.lower())] for role in ("train", "dev|valid")
        ]
        if any(len(places) != 1 for places in roles) or roles[0] == roles[1]:
            raise InputError(
                f"{path} holds several logs ({', '.join(found)}). "
                "Name one, or a folder with one train and one dev."
            )
        found = {places[0]: found[places[0]] for places in roles}
    parts = [_files_of(log, folders, settings) for log, folders in found.values()]
    if len(parts) > 1 and {part.format for part in parts} not in ({"mind"}, {"ebnerd"}):
        raise InputError(
            f"{path}: a train and dev pair has to be MIND's or EB-NeRD's. "
            "Put a plain log in one file, and cut it with --test_start."
        )
    return parts


def _walk(
    entry: Traversable, place: str, above: list[Traversable], depth: int
) -> Iterator[tuple[str, tuple[Traversable, list[Traversable]]]]:
    """Each log, with its folder and those above it."""
    folder = _open_zip(entry) if isinstance(entry, Path) and entry.is_file() else entry
    if log := _named(folder, ["behaviors"], _TABLES) or _named(folder, _PLAIN_LOGS, _TABLES):
        yield place, (log, [folder, *above])
    elif depth:
        children = {child.name: child for child in folder.iterdir() if not child.name.startswith((".", "__"))}
        for name, child in sorted(children.items()):
            is_zip = isinstance(child, Path) and name.lower().endswith(".zip")
            if child.is_dir() or (is_zip and name[:-4] not in children):  # a zip beside its unpacked copy
                yield from _walk(child, f"{place}{name}/", [folder, *above], depth - 1)


def _open_zip(path: Path) -> Traversable:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file. Download it again.") from error
    limits.check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} has a password. Unpack it first.")
    return zipfile.Path(archive)


def _named(folder: Traversable, stems: Sequence[str], endings: Sequence[str]) -> Traversable | None:
    names = {f"{stem}.{ending}" for stem in stems for ending in endings}
    found = [child for child in folder.iterdir() if child.name.lower() in names and child.is_file()]
    if len(found) > 1:
        listed = " and ".join(sorted(file.name for file in found))
        raise InputError(f"{folder} holds {listed}, and only one of them can be read. Move the others away.")
    return found[0] if found else None


def _files_of(log: Traversable, folders: list[Traversable], settings: DataSettings) -> LogFiles:
    folder, name = folders[0], log.name.lower()
    synthetic = (folder / SYNTHETIC_MARK).is_file()

    def needed(file: Traversable | None, usual: str, content: str) -> Traversable:
        if file is None:
            raise InputError(f"{folder / usual} is missing. It comes with {log.name} and holds {content}.")
        return file

    def given(key: str) -> Traversable | None:
        if (own := getattr(settings, key)) and not (folder / own).is_file():
            raise InputError(f"{key} is {excerpt(own)}, but {folder} holds no such file.")
        return folder / own if own else None

    if name == "behaviors.parquet":
        articles = _named(folder, ["articles"], ["parquet"]) or _named(folders[1], ["articles"], ["parquet"])
        history = needed(_named(folder, ["history"], ["parquet"]), "history.parquet", "the histories")
        return LogFiles(
            "ebnerd", log, needed(articles, "articles.parquet", "the titles"), history, None, synthetic
        )
    if name.startswith("behaviors."):
        news = needed(_named(folder, ["news"], _TEXT), "news.tsv", "the titles")
        return LogFiles("mind", log, news, None, _named(folder, ["entity_embedding"], ["vec"]), synthetic)
    items = given("items_file") or _named(folder, _ITEMS, _TABLES)
    items = needed(items, "items.csv", "the titles; --items_file names another file")
    return LogFiles(
        "plain", log, items, given("history_file") or _named(folder, _HISTORIES, _TABLES), None, synthetic
    )
