"""Tokens, categories and entities by news number, for the models that train their own news encoder."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.text.encoder import Encoder

TOKENS = {"title": 30, "abstract": 50}
ENTITIES = 5
ENTITY_SIZE = 100


class NewsFields:
    """Every table has a row for each news number, padded with 0."""

    def __init__(self, data: NewsDataset) -> None:
        self._data, self._news = data, data.log.news

    @cached_property
    def _encoder(self) -> Encoder:
        return self._data.load_encoder()

    @cached_property
    def word_vectors(self) -> Tensor:
        words = self._encoder.network.get_input_embeddings().weight.detach().cpu()
        words = (words - words.mean(dim=0)) / words.std()
        return torch.cat([torch.zeros_like(words[:1]), words])

    def tokens(self, column: str) -> Tensor:
        ids = self._tokenized(column)["input_ids"]
        return table_of(ids, np.fromiter((token + 1 for text in ids for token in text), np.int32))

    def token_spans(self, column: str) -> list[list[tuple[int, int]]]:
        """The characters of each token."""
        return list(self._tokenized(column, return_offsets_mapping=True)["offset_mapping"])

    def _tokenized(self, column: str, **options: bool) -> Any:
        texts, most = self._news[column].to_pylist(), TOKENS[column]
        return self._encoder.tokenizer(
            texts, add_special_tokens=False, truncation=True, max_length=most, **options
        )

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
        vectors = entity_vectors(self._data.log, encoded.dictionary.to_pylist())
        numbers = np.pad(self._data.numbers("entity", encoded.dictionary), (1, 0))
        return (
            table_of(lists, encoded.indices.to_numpy() + 1),
            torch.from_numpy(numbers).long(),
            torch.from_numpy(vectors),
        )


def entity_vectors(log: Log, entities: list[str]) -> np.ndarray:
    """[entities + 1, size]: MIND's own vectors after a row of padding, with zeros where the log has none."""
    vectors = np.zeros((len(entities) + 1, ENTITY_SIZE), np.float32)
    for row, entity in enumerate(entities, 1):
        given = log.entity_vectors.get(entity, vectors[0])[:ENTITY_SIZE]
        vectors[row, : len(given)] = given
    return vectors


def table_of(lists: list[Any], values: np.ndarray) -> Tensor:
    """``values`` in rows as long as ``lists``, after a row of padding."""
    ragged = Ragged.from_lengths(values, np.array([0, *map(len, lists)]))
    return torch.from_numpy(ragged.padded(np.arange(len(ragged))))
