"""A log's entities and their neighbours in a knowledge graph, as tables for DKN and KRED."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.formats.entities import Mention, mentions, read_triples
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import ENTITY_SIZE, entity_vectors, table_of

MENTIONS, NEIGHBOURS, FREQUENCIES, KINDS = 20, 20, 20, 128


class Knowledge:
    """Entities are numbered within this log, from 1. Every table is padded with 0."""

    def __init__(self, data: NewsDataset, with_abstracts: bool, triples: Path | None) -> None:
        news = data.log.news
        self._number: dict[str, int] = defaultdict(lambda: len(self._number) + 1)
        self._in_titles = [mentions(cell) for cell in news["title_entities"].to_pylist()]
        abstracts = news["abstract_entities"].to_pylist()
        facts = [
            self._facts(title, mentions(abstract) if with_abstracts else [])
            for title, abstract in zip(self._in_titles, abstracts, strict=True)
        ]
        columns = np.array([fact for own in facts for fact in own], np.int32).reshape(-1, 4).T
        self.mentions = torch.stack([table_of(facts, column) for column in columns], dim=2)
        """[news, mentions, 4]: the entity; how often it is named; 1 for the title, 2 for the abstract; its kind."""

        around = (
            _neighbours(triples, set(self._number), data.log.entity_vectors)
            if triples and self._number
            else {}
        )
        lists = [[self._number[other] for other in around.get(name, ())] for name in list(self._number)]
        lists += [[]] * (len(self._number) - len(lists))
        self.neighbours = table_of(lists, np.array([other for own in lists for other in own], np.int32))
        """[entities, neighbours]"""

        names = list(self._number)
        self.given = normalize(torch.from_numpy(entity_vectors(data.log, names))) * ENTITY_SIZE**0.5
        """[entities, size]: MIND's vectors at a mean square of 1, or zeros."""
        trained = data.numbers("entity", pa.array(names, pa.string()))
        self.numbers = torch.from_numpy(np.pad(trained, (1, 0))).long()
        """[entities]: the number in the training vocabulary, or 0."""

    def _facts(self, title: list[Mention], abstract: list[Mention]) -> list[tuple[int, ...]]:
        """One news's rows of ``mentions``."""
        counts, first = Counter[str](), dict[str, tuple[int, int]]()
        for place, named in enumerate((title, abstract), 1):
            for each in named:
                counts[each.entity] += max(len(each.spans), 1)
                first.setdefault(each.entity, (place, zlib.crc32(each.kind.encode()) % KINDS))
        return [
            (self._number[name], min(counts[name], FREQUENCIES - 1), *first[name])
            for name in list(first)[:MENTIONS]
        ]

    def by_token(self, spans: list[list[tuple[int, int]]]) -> Tensor:
        """[news, tokens]: the entity that each token of a title is a part of, given the tokens' characters."""

        def entity_at(start: int, named: list[Mention]) -> int:
            hits = (each for each in named if any(low <= start < high for low, high in each.spans))
            return next((self._number.get(each.entity, 0) for each in hits), 0)

        pairs = zip(spans, self._in_titles, strict=True)
        return table_of(
            spans, np.array([entity_at(start, named) for own, named in pairs for start, _ in own], np.int32)
        )


def _neighbours(triples: Path, named: set[str], with_vectors: Container[str]) -> dict[str, dict[str, None]]:
    """For each of ``named``, the first entities that a triple joins to it, in either direction."""
    around, is_empty = defaultdict[str, dict[str, None]](dict), True
    for head, _, tail in read_triples(triples):
        is_empty = False
        for own, other in ((head, tail), (tail, head)):
            if own in named and (other in with_vectors or other in named) and len(around[own]) < NEIGHBOURS:
                around[own][other] = None
    if is_empty:
        raise InputError(f"{triples} holds no triples.")
    if not around:
        raise InputError(
            f"No triple of {triples} joins two of this log's entities. A line is a head, a relation and a tail."
        )
    return around
