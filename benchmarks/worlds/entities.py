"""Made-up entities for the synthetic world. They fall into circles, of which no title tells anything."""

import json
from pathlib import Path

import numpy as np

CIRCLES = 8
_SIZE, _NEIGHBOURS = 100, 8


class Entities:
    """An entity's vector is its circle's plus much noise, and triples join it to others of its circle.

    So the mean of its neighbours tells its circle better than its own vector does.
    """

    def __init__(self, count: int, news: int, rng: np.random.Generator) -> None:
        self._count, self._of_news = count, rng.integers(max(count, 1), size=news)
        self.circle_of_news = self._of_news % CIRCLES
        vectors = rng.normal(size=(CIRCLES, _SIZE))[np.arange(count) % CIRCLES] + 2 * rng.normal(
            size=(count, _SIZE)
        )
        self.vectors = {
            f"Q{number}": own for number, own in enumerate((0.02 * vectors).astype(np.float32).round(4))
        }

    def cells(self) -> list[str]:
        """For each news, in MIND's form. The title's first word stands for the entity."""
        named = {"Type": "P", "OccurrenceOffsets": [0], "SurfaceForms": ["X"]}
        return [
            json.dumps([{"WikidataId": f"Q{own}", **named}]) if self._count else ""
            for own in self._of_news[1:]
        ]

    def write(self, folder: Path) -> None:
        """``entity_embedding.vec``, as MIND has it, and ``triples.tsv``."""
        lines = ("\t".join([name, *map(str, vector)]) + "\n" for name, vector in self.vectors.items())
        (folder / "entity_embedding.vec").write_text("".join(lines), encoding="utf-8")
        pairs = (
            (own, own + CIRCLES * step)
            for own in range(self._count)
            for step in range(1, _NEIGHBOURS // 2 + 1)
        )
        lines = (f"Q{head}\tP1\tQ{tail}\n" for head, tail in pairs if tail < self._count)
        (folder / "triples.tsv").write_text("".join(lines), encoding="utf-8")
