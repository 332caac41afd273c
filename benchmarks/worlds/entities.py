"""The synthetic world's articles can be about made-up entities.

The entities fall into clusters, and each reader follows one cluster. A title tells nothing about the cluster.
"""

import json
from pathlib import Path

import numpy as np

ENTITY_CLUSTERS = 8
_VECTOR_SIZE = 100
_VECTOR_SCALE = 0.02
_NOISE_DEVIATION = 2
_NEIGHBOURS = 8  # of an entity in the knowledge graph: half have lower numbers, and half higher ones


class Entities:
    """The entities of a world, their vectors, and the entity that each article is about.

    Entity ``n`` is in cluster ``n % ENTITY_CLUSTERS``. Its vector is its cluster's centre plus much noise, and triples
    join it to others of its cluster. So the mean of its neighbours tells its cluster better than its own vector does.
    """

    def __init__(self, entity_count: int, article_count: int, rng: np.random.Generator) -> None:
        """Draw an entity for each article, and a vector for each entity. ``article_count`` includes padding, at 0."""
        self._entity_count = entity_count
        self._entity_of_article = rng.integers(max(entity_count, 1), size=article_count)
        self.cluster_of_article = self._entity_of_article % ENTITY_CLUSTERS

        centres = rng.normal(size=(ENTITY_CLUSTERS, _VECTOR_SIZE))
        noise = _NOISE_DEVIATION * rng.normal(size=(entity_count, _VECTOR_SIZE))
        noisy_centres = centres[np.arange(entity_count) % ENTITY_CLUSTERS] + noise
        vectors = (_VECTOR_SCALE * noisy_centres).astype(np.float32).round(4)
        self.vectors = {f"Q{entity}": vector for entity, vector in enumerate(vectors)}

    def title_entities_column(self) -> list[str]:
        """Return MIND's column ``title_entities``: JSON for each article, or "" in a world without entities.

        The title's first word stands for the entity.
        """
        entities = self._entity_of_article[1:]
        if not self._entity_count:
            return [""] * len(entities)
        mention = {"Type": "P", "OccurrenceOffsets": [0], "SurfaceForms": ["X"]}
        return [json.dumps([{"WikidataId": f"Q{entity}", **mention}]) for entity in entities]

    def write(self, folder: Path) -> None:
        """Write the vectors to ``entity_embedding.vec``, as MIND has it, and the graph to ``triples.tsv``."""
        vector_lines = []
        for name, vector in self.vectors.items():
            vector_lines.append("\t".join([name, *map(str, vector)]) + "\n")
        (folder / "entity_embedding.vec").write_text("".join(vector_lines), encoding="utf-8")

        triple_lines = []
        for head in range(self._entity_count):
            for distance in range(1, _NEIGHBOURS // 2 + 1):
                tail = head + ENTITY_CLUSTERS * distance
                if tail < self._entity_count:
                    triple_lines.append(f"Q{head}\tP1\tQ{tail}\n")
        (folder / "triples.tsv").write_text("".join(triple_lines), encoding="utf-8")
