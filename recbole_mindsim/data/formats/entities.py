"""MIND's entities, ``entity_embedding.vec``, and triples of a knowledge graph."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.tables.files import TextFile


def entity_ids(cell: str) -> list[str]:
    """The Wikidata ids in a cell of MIND's entities."""
    return [str(entity["WikidataId"]) for entity in json.loads(cell or "[]")]


class Mention(NamedTuple):
    """An entity in a title or an abstract."""

    entity: str
    kind: str  # a letter, such as P for a person
    spans: list[tuple[int, int]]  # of characters, for each time that it is named


def mentions(cell: str) -> list[Mention]:
    """Only the id is required of an entity. Details that are not in MIND's form are left out."""
    found = []
    for entity in json.loads(cell or "[]"):
        spans = []
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            places = zip(entity["OccurrenceOffsets"], entity["SurfaceForms"], strict=False)
            spans = [(int(start), int(start) + len(words)) for start, words in places]
        found.append(Mention(str(entity["WikidataId"]), str(entity.get("Type", "")), spans))
    return found


def read_triples(path: Path) -> Iterator[list[str]]:
    """Head, relation and tail of each line. A heading, as in RecBole's ``.kg``, names no entity and does no harm."""
    if not path.is_file():
        raise InputError(f"triples is {path}, but there is no such file.")
    with TextFile(path, has_setting=False).open() as text:
        for number, line in enumerate(text, 1):
            if len(cells := re.findall(r'[^\s,;"]+', line)) == 3:
                yield cells
            elif cells:
                raise InputError(
                    f"{path}, line {number}: expected a head, a relation and a tail, as in Q30 P36 Q61."
                )


def read_entity_vectors(files: Iterable[Traversable], skip: int = 0) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for file in files:
        with TextFile(file, has_setting=False).open() as text:
            for number, line in enumerate(text, 1):
                if number <= skip or not (cells := line.split()):
                    continue
                try:
                    with np.errstate(over="ignore"):
                        vector = np.array(cells[1:], np.float32)
                except ValueError:
                    vector = np.array([np.nan])
                size = size or len(vector)
                if not 0 < len(vector) == size or not np.isfinite(vector).all():
                    raise InputError(
                        f"{file}, line {number}: expected an id and as many numbers as on other lines."
                    )
                vectors[cells[0]] = vector
    return vectors
