"""Tokens, categories and entities by news number, for the models that train their own news encoder."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.inputs.dataset import NewsDataset

TOKENS = {"title": 30, "abstract": 50}
ENTITIES = 5
ENTITY_SIZE = 100


class NewsFields:
    """Every table has a row for each news number, padded with 0."""

    def __init__(self, data: NewsDataset) -> None:
        self._data, self._news = data, data.log.news
        encoder = data.text_model.load()
        self._tokenizer = encoder.tokenizer
        words = encoder.network.get_input_embeddings().weight.detach()
        words = (words - words.mean(dim=0)) / words.std()
        self.word_vectors = torch.cat([torch.zeros_like(words[:1]), words])

    def tokens(self, column: str) -> Tensor:
        texts = self._news[column].to_pylist()
        ids = self._tokenizer(texts, add_special_tokens=False, truncation=True, max_length=TOKENS[column])[
            "input_ids"
        ]
        return _table(ids, np.fromiter((token + 1 for text in ids for token in text), np.int32))

    def count(self, kind: str) -> int:
        return len(self._data.fitted.vocabularies[kind]) + 1

    def category(self, kind: str) -> Tensor:
        return torch.from_numpy(
            np.pad(self._data.numbers(kind, self._news[kind].combine_chunks()), (1, 0))
        ).long()

    def entities(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each news's entities, numbered within this log; then, for each of those, its number in the
        training vocabulary and MIND's own vector, or zeros where the log has none."""
        lists = [entity_ids(cell)[:ENTITIES] for cell in self._news["title_entities"].to_pylist()]
        encoded = pa.array([entity for each in lists for entity in each], pa.string()).dictionary_encode()
        vectors = np.zeros((len(encoded.dictionary) + 1, ENTITY_SIZE), np.float32)
        for row, entity in enumerate(encoded.dictionary.to_pylist(), 1):
            given = self._data.log.entity_vectors.get(entity, vectors[0])[:ENTITY_SIZE]
            vectors[row, : len(given)] = given
        numbers = np.pad(self._data.numbers("entity", encoded.dictionary), (1, 0))
        return (
            _table(lists, encoded.indices.to_numpy() + 1),
            torch.from_numpy(numbers).long(),
            torch.from_numpy(vectors),
        )


def _table(lists: list[Any], values: np.ndarray) -> Tensor:
    ragged = Ragged.from_lengths(values, np.array([0, *map(len, lists)]))
    return torch.from_numpy(ragged.padded(np.arange(len(ragged))))
