"""MIND's entities, and ``entity_embedding.vec``."""

import json
from collections.abc import Iterable
from importlib.resources.abc import Traversable

import numpy as np

from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.errors import InputError


def entity_ids(cell: str) -> list[str]:
    """The Wikidata ids in a cell of MIND's entities."""
    return [str(entity["WikidataId"]) for entity in json.loads(cell or "[]")]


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
