"""Makes tables of a log's entities and of their neighbours in a knowledge graph, for DKN and KRED.

A ``Mention`` is one entity that a text names, with its Wikidata id (``entity``), its ``kind``, and the character
``spans`` of its occurrences. ``mentions`` parses them from a cell of MIND's JSON. ``padded_table(lists, values)`` cuts
flat values into rows as long as ``lists``, after a row 0 of padding.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.formats.entities import Mention, mentions, read_triples
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import ENTITY_SIZE, entity_vectors, padded_table

MAX_ARTICLE_ENTITIES = 20
NEIGHBOURS = 20
"""An entity keeps at most this many neighbours."""
FREQUENCIES = 20
"""How often an article names an entity is capped at one less than this, so that it can index an embedding table."""
KINDS = 128
"""An entity's kind, such as P for a person, is hashed to one of this many numbers."""
_IN_TITLE = 1
_IN_ABSTRACT = 2


class _MentionRow(NamedTuple):
    """The four numbers that ``Knowledge.mentions`` holds for one entity of one article."""

    entity: int
    frequency: int
    location: int  # _IN_TITLE if the title names it, and else _IN_ABSTRACT
    kind: int


class Knowledge:
    """The tables of one log's entities. These are numbered within the log from 1, and 0 is padding everywhere.

    Attributes:
        mentions: [article number, entities, 4], with the columns of ``_MentionRow``.
        neighbours: [entity number, neighbours], the entities that a triple joins to this one.
        given: [entity number, size], MIND's vectors scaled to a mean square of 1, or zeros where it has none.
        numbers: [entity number], the number in the training vocabulary, or 0.
    """

    def __init__(self, data: NewsDataset, with_abstracts: bool, triples: Path | None) -> None:
        """Build the tables from the entities of the titles and, if ``with_abstracts``, of the abstracts too.

        ``triples`` is the file of the knowledge graph. Without it, no entity has neighbours.
        """
        articles = data.log.news
        self._entity_numbers: dict[str, int] = {}
        self._title_mentions = [mentions(cell) for cell in articles["title_entities"].to_pylist()]
        self.mentions = self._mention_table(articles["abstract_entities"].to_pylist(), with_abstracts)
        self.neighbours = self._neighbour_table(triples, data.log.entity_vectors)

        entities = list(self._entity_numbers)
        self.given = normalize(torch.from_numpy(entity_vectors(data.log, entities))) * ENTITY_SIZE**0.5
        training_numbers = data.numbers("entity", pa.array(entities, pa.string()))
        self.numbers = torch.from_numpy(np.pad(training_numbers, (1, 0))).long()

    def _number_of(self, entity: str) -> int:
        """Return the number of ``entity``. A new entity gets the next free one."""
        return self._entity_numbers.setdefault(entity, len(self._entity_numbers) + 1)

    def _mention_table(self, abstract_cells: list[str], with_abstracts: bool) -> Tensor:
        """Number the entities that the articles name, and return the table ``mentions``."""
        rows_by_article = [
            self._mention_rows(in_title, mentions(abstract_cell) if with_abstracts else [])
            for in_title, abstract_cell in zip(self._title_mentions, abstract_cells, strict=True)
        ]
        all_rows = [row for rows in rows_by_article for row in rows]
        columns = np.array(all_rows, np.int32).reshape(-1, len(_MentionRow._fields)).T
        return torch.stack([padded_table(rows_by_article, column) for column in columns], dim=2)

    def _mention_rows(self, in_title: list[Mention], in_abstract: list[Mention]) -> list[_MentionRow]:
        """Return a row for every distinct entity of one article, beginning with those in its title."""
        frequencies = Counter[str]()
        first_mentions: dict[str, tuple[int, Mention]] = {}
        for location, text_mentions in ((_IN_TITLE, in_title), (_IN_ABSTRACT, in_abstract)):
            for mention in text_mentions:
                frequencies[mention.entity] += max(len(mention.spans), 1)
                first_mentions.setdefault(mention.entity, (location, mention))
        return [
            _MentionRow(
                entity=self._number_of(mention.entity),
                frequency=min(frequencies[mention.entity], FREQUENCIES - 1),
                location=location,
                kind=zlib.crc32(mention.kind.encode()) % KINDS,
            )
            for location, mention in list(first_mentions.values())[:MAX_ARTICLE_ENTITIES]
        ]

    def _neighbour_table(self, triples: Path | None, with_vectors: Container[str]) -> Tensor:
        """Number the neighbours of the entities that articles name, and return the table ``neighbours``."""
        mentioned = list(self._entity_numbers)
        graph = _read_neighbours(triples, set(mentioned), with_vectors) if triples and mentioned else {}
        lists = [[self._number_of(neighbour) for neighbour in graph.get(entity, ())] for entity in mentioned]
        # The entities that occur only as neighbours get no neighbours themselves.
        lists += [[]] * (len(self._entity_numbers) - len(mentioned))
        all_neighbours = [neighbour for neighbours in lists for neighbour in neighbours]
        return padded_table(lists, np.array(all_neighbours, np.int32))

    def by_token(self, spans: list[list[tuple[int, int]]]) -> Tensor:
        """Return [article number, tokens]: the entity that a token of the title is part of, or 0.

        ``spans`` gives, for every title, the start and end of its tokens in characters.
        """
        entities = [
            self._entity_at(start, title_mentions)
            for token_spans, title_mentions in zip(spans, self._title_mentions, strict=True)
            for start, _ in token_spans
        ]
        return padded_table(spans, np.array(entities, np.int32))

    def _entity_at(self, character: int, title_mentions: list[Mention]) -> int:
        """Return the number of the first entity whose name covers this ``character`` of a title, or 0."""
        for mention in title_mentions:
            if any(start <= character < end for start, end in mention.spans):
                return self._entity_numbers.get(mention.entity, 0)
        return 0


def _read_neighbours(
    triples: Path, mentioned: set[str], with_vectors: Container[str]
) -> dict[str, list[str]]:
    """Return, for the ``mentioned`` entities, the first ``NEIGHBOURS`` that a triple joins them to in either direction.

    A neighbour counts only if it is mentioned too, or is among the entities ``with_vectors``.
    """
    graph = defaultdict[str, list[str]](list)
    is_empty = True
    for head, _, tail in read_triples(triples):
        is_empty = False
        for entity, neighbour in ((head, tail), (tail, head)):
            if entity in mentioned and (neighbour in with_vectors or neighbour in mentioned):
                neighbours = graph[entity]
                if len(neighbours) < NEIGHBOURS and neighbour not in neighbours:
                    neighbours.append(neighbour)
    if is_empty:
        raise InputError(f"{triples} holds no triples.")
    if not graph:
        raise InputError(
            f"No triple of {triples} joins two of this log's entities. A line is a head, a relation and a tail."
        )
    return graph
