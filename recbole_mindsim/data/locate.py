"""Finds MIND's files in a folder or zip. Zips are read in place, never unpacked."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from pathlib import Path

from recbole_mindsim.data import limits
from recbole_mindsim.errors import InputError

SYNTHETIC_MARK = "synthetic.json"
"""A file of this name beside ``behaviors.tsv`` says that the log was generated."""
_ENDINGS = ("tsv", "csv", "txt")


@dataclass(frozen=True)
class MindFiles:
    behaviors: Traversable
    news: Traversable
    entity_vectors: Traversable | None
    synthetic: bool

    @property
    def files(self) -> list[Traversable]:
        return [file for file in (self.behaviors, self.news, self.entity_vectors) if file]


def find_mind(path: Path) -> list[MindFiles]:
    """The one set of files under ``path``, or those of train and of dev."""
    if path.is_file() and path.stem.lower() == "behaviors":
        path = path.parent
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a folder nor a whole zip file.")
    found = dict(_walk(path, "", depth=3))
    if not found:
        raise InputError(f"{path} holds no behaviors.tsv, and no converted files.")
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
    return [_files_of(folder) for folder in found.values()]


def _walk(entry: Traversable, place: str, depth: int) -> Iterator[tuple[str, Traversable]]:
    folder = _open_zip(entry) if isinstance(entry, Path) and entry.is_file() else entry
    if _named(folder, "behaviors", _ENDINGS):
        yield place, folder
    elif depth:
        children = {child.name: child for child in folder.iterdir() if not child.name.startswith((".", "__"))}
        for name, child in sorted(children.items()):
            is_zip = isinstance(child, Path) and name.lower().endswith(".zip")
            if child.is_dir() or (is_zip and name[:-4] not in children):  # a zip beside its unpacked copy
                yield from _walk(child, f"{place}{name}/", depth - 1)


def _open_zip(path: Path) -> Traversable:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file. Download it again.") from error
    if sum(member.file_size for member in archive.infolist()) > limits.UNPACKED_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {limits.UNPACKED_BYTES >> 30} GiB.")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} has a password. Unpack it first.")
    return zipfile.Path(archive)


def _named(folder: Traversable, stem: str, endings: tuple[str, ...]) -> Traversable | None:
    files = {child.name.lower(): child for child in folder.iterdir() if child.is_file()}
    return next((files[name] for ending in endings if (name := f"{stem}.{ending}") in files), None)


def _files_of(folder: Traversable) -> MindFiles:
    behaviors, news = _named(folder, "behaviors", _ENDINGS), _named(folder, "news", _ENDINGS)
    if behaviors is None or news is None:
        raise InputError(
            f"{folder / 'news.tsv'} is missing. It comes with behaviors.tsv and holds the titles."
        )
    entity_vectors = _named(folder, "entity_embedding", ("vec",))
    return MindFiles(behaviors, news, entity_vectors, (folder / SYNTHETIC_MARK).is_file())
