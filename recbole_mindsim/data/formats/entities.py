"""Reads MIND's entities, their vectors in ``entity_embedding.vec``, and the triples of a knowledge graph.

Files are opened with ``has_setting=False``, which says that the setting ``encoding`` does not apply to them. They
have to be UTF-8.
"""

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
    """Return the Wikidata ids in ``cell``, which holds MIND's JSON list of the entities in a title or abstract."""
    return [str(entity["WikidataId"]) for entity in json.loads(cell or "[]")]


class Mention(NamedTuple):
    """An entity that is named in a title or an abstract."""

    entity: str  # its Wikidata id
    kind: str  # a letter, such as P for a person
    spans: list[tuple[int, int]]  # the start and end, in characters, of every occurrence


def mentions(cell: str) -> list[Mention]:
    """Parse ``cell``, which holds MIND's JSON list of the entities in a title or abstract.

    Only the id is required of an entity. Details that are not in MIND's form are left out.
    """
    parsed = []
    for entity in json.loads(cell or "[]"):
        spans = []
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            occurrences = zip(entity["OccurrenceOffsets"], entity["SurfaceForms"], strict=False)
            spans = [(int(start), int(start) + len(words)) for start, words in occurrences]
        parsed.append(Mention(str(entity["WikidataId"]), str(entity.get("Type", "")), spans))
    return parsed


def read_triples(path: Path) -> Iterator[list[str]]:
    """Yield the head, the relation and the tail on every line of a file.

    A header line, as in RecBole's ``.kg`` files, is yielded too. It names no entity, so it does no harm.
    """
    if not path.is_file():
        raise InputError(f"triples is {path}, but there is no such file.")
    with TextFile(path, has_setting=False).open() as text:
        for number, line in enumerate(text, 1):
            cells = re.findall(r'[^\s,;"]+', line)
            if len(cells) == 3:
                yield cells
            elif cells:
                raise InputError(
                    f"{path}, line {number}: expected a head, a relation and a tail, as in Q30 P36 Q61."
                )


def read_entity_vectors(files: Iterable[Traversable], skip: int = 0) -> dict[str, np.ndarray]:
    """Return the vectors in ``files`` by entity id. The first ``skip`` lines of a file are its header."""
    vectors: dict[str, np.ndarray] = {}
    expected_size = 0
    for file in files:
        with TextFile(file, has_setting=False).open() as text:
            for number, line in enumerate(text, 1):
                cells = line.split()
                if number <= skip or not cells:
                    continue
                vector = _parse_vector(cells[1:])
                if vector is None or (expected_size and len(vector) != expected_size):
                    raise InputError(
                        f"{file}, line {number}: expected an id and as many numbers as on other lines."
                    )
                expected_size = len(vector)
                vectors[cells[0]] = vector
    return vectors


def _parse_vector(cells: list[str]) -> np.ndarray | None:
    """Return the numbers in ``cells``, or None unless there is at least one and all are finite."""
    try:
        with np.errstate(over="ignore"):
            vector = np.array(cells, np.float32)
    except ValueError:
        return None
    return vector if len(vector) and np.isfinite(vector).all() else None
