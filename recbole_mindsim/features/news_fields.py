"""Makes tables of the articles' tokens, categories and entities, for the models that train a news encoder.

The *training vocabulary* of a kind, such as "category" or "entity", lists the ids that the training impressions had.
``data.numbers`` numbers ids by it from 1, and gives 0 to any other id.
"""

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

MAX_TOKENS = {"title": 30, "abstract": 50}
MAX_TITLE_ENTITIES = 5
ENTITY_SIZE = 100  # This is the size of MIND's entity vectors.


class NewsFields:
    """Makes the tables of one dataset. A table of articles has a row for every article number, and 0 is padding."""

    def __init__(self, data: NewsDataset) -> None:
        self._data = data
        self._news = data.log.news

    @cached_property
    def _encoder(self) -> Encoder:
        return self._data.load_encoder()

    @cached_property
    def word_vectors(self) -> Tensor:
        """The text model's token embeddings [tokens + 1, size], standardised, after a row of zeros for padding."""
        embeddings = self._encoder.network.get_input_embeddings().weight.detach().cpu()
        embeddings = (embeddings - embeddings.mean(dim=0)) / embeddings.std()
        return torch.cat([torch.zeros_like(embeddings[:1]), embeddings])

    def tokens(self, column: str) -> Tensor:
        """Return [article number, tokens]: the rows of ``word_vectors`` that spell the "title" or "abstract"."""
        token_lists = self._tokenized(column)["input_ids"]
        word_rows = np.fromiter((token + 1 for tokens in token_lists for token in tokens), np.int32)
        return padded_table(token_lists, word_rows)

    def token_spans(self, column: str) -> list[list[tuple[int, int]]]:
        """Return, for every article, the start and end in characters of every token in ``column``."""
        return list(self._tokenized(column, return_offsets_mapping=True)["offset_mapping"])

    def _tokenized(self, column: str, **options: bool) -> Any:
        """Return the tokenizer's output for every article's "title" or "abstract". ``options`` go to the tokenizer."""
        texts = self._news[column].to_pylist()
        return self._encoder.tokenizer(
            texts, add_special_tokens=False, truncation=True, max_length=MAX_TOKENS[column], **options
        )

    def count(self, kind: str) -> int:
        """Return the size of an embedding table for the training vocabulary of ``kind``, with a row for unknown ids."""
        return len(self._data.fitted.vocabularies[kind]) + 1

    def category(self, kind: str) -> Tensor:
        """Return the number of every article's "category" or "subcategory", or 0 if training did not see it."""
        numbers = self._data.numbers(kind, self._news[kind].combine_chunks())
        return torch.from_numpy(np.pad(numbers, (1, 0))).long()

    def entities(self) -> tuple[Tensor, Tensor, Tensor]:
        """Number the entities in the titles of this log from 1, and return three tables.

        The first, [article number, entities], lists the entities of every title. The second, [entities + 1], has
        their numbers in the training vocabulary. The third, [entities + 1, size], is from ``entity_vectors``.
        """
        cells = self._news["title_entities"].to_pylist()
        title_entities = [entity_ids(cell)[:MAX_TITLE_ENTITIES] for cell in cells]
        all_entities = [entity for entities in title_entities for entity in entities]
        encoded = pa.array(all_entities, pa.string()).dictionary_encode()
        vectors = entity_vectors(self._data.log, encoded.dictionary.to_pylist())
        training_numbers = np.pad(self._data.numbers("entity", encoded.dictionary), (1, 0))
        return (
            padded_table(title_entities, encoded.indices.to_numpy() + 1),
            torch.from_numpy(training_numbers).long(),
            torch.from_numpy(vectors),
        )


def entity_vectors(log: Log, entities: list[str]) -> np.ndarray:
    """Return MIND's vectors [entities + 1, size] after a row of padding. An entity that has none gets zeros."""
    vectors = np.zeros((len(entities) + 1, ENTITY_SIZE), np.float32)
    for row, entity in enumerate(entities, 1):
        if entity in log.entity_vectors:
            vector = log.entity_vectors[entity][:ENTITY_SIZE]
            vectors[row, : len(vector)] = vector
    return vectors


def padded_table(lists: list[Any], values: np.ndarray) -> Tensor:
    """Cut the flat ``values`` into rows that are as long as ``lists``, and pad them with 0. Row 0 is all padding."""
    ragged = Ragged.from_lengths(values, np.array([0, *map(len, lists)]))
    return torch.from_numpy(ragged.padded(np.arange(len(ragged))))
