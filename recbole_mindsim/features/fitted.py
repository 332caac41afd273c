"""What is fitted on the training impressions before any model is, and kept with a run."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import NO_TEXT, Settings
from recbole_mindsim.core.storage import digest
from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.text.cache import TitleMemory
from recbole_mindsim.features.text.co_clicks import folded_in
from recbole_mindsim.features.text.encoder import TextModel
from recbole_mindsim.features.text.pooling import Pooling
from recbole_mindsim.features.text.projection import Projection


@dataclass(frozen=True, eq=False)
class Fitted:
    text_fingerprint: str
    projection: Projection
    vocabularies: dict[str, list[str]]
    """The ids seen in training, by kind. An id's number is its place plus one, and 0 is any other id."""
    pooling: Pooling | None = None
    tuned_encoder: Path | None = None
    """The folder of the text model, if it was fine-tuned."""
    item_vectors: ItemVectors | None = None
    """Without text: all of them or, where they are in a file of the user's, a few to know that file by."""
    titles: TitleMemory | None = None
    """A loaded text model, which takes the place of the cache."""


def text_model_of(settings: Settings) -> TextModel:
    """The one that a new run starts from."""
    return TextModel.find(
        settings.text_model, Pooling(settings.text_pooling) if settings.text_pooling else None
    )


def trained_text_model(fitted: Fitted, settings: Settings) -> TextModel:
    """The one that a run was trained with."""
    model = TextModel.find(str(fitted.tuned_encoder or settings.text_model), fitted.pooling)
    if fitted.text_fingerprint != model.fingerprint:
        raise InputError(
            f"text_model {settings.text_model} is not the encoder that the run was trained with. "
            "Pass --text_model with the folder or name of that one."
        )
    return model


def vectors_fingerprint(settings: Settings) -> str:
    """Of where a new run's news vectors come from."""
    if file := settings.vectors_file:
        if not file.is_file():
            raise InputError(f"news_vectors is {file}, but there is no such file.")
        return digest(files=[file])
    return (
        text_model_of(settings).fingerprint if settings.reads_text else str(settings.news_vectors or NO_TEXT)
    )


def extended(fitted: Fitted, split: Split, settings: Settings) -> Fitted:
    """For more training on ``split``, in the same space of news vectors. New ids are numbered after the known ones."""
    new, vectors = training_vocabularies(split), fitted.item_vectors
    if not fitted.vocabularies["entity"]:  # such a model has no layers for them
        new["entity"] = []
    vocabularies = {
        kind: old + sorted(set(new[kind]) - set(old)) for kind, old in fitted.vocabularies.items()
    }
    if vectors and not settings.vectors_file:
        ids = split.log.news["item_id"].combine_chunks()
        table = np.pad(vectors.of(ids), ((1, 0), (0, 0)))
        if settings.news_vectors and split.log.vectors:
            added = np.pad(split.log.vectors.of(ids), ((1, 0), (0, 0)))
        else:
            added = folded_in(training_clicks(split), table)
        rows = np.flatnonzero(added.any(axis=1) & ~table.any(axis=1))
        if added.shape == table.shape:  # if not, the news source says what is wrong
            units = added[rows] / np.linalg.norm(added[rows], axis=1, keepdims=True)
            vectors = ItemVectors(
                pa.concat_arrays([vectors.ids, ids.take(rows - 1)]), np.vstack([vectors.matrix, units])
            )
    return replace(fitted, vocabularies=vocabularies, item_vectors=vectors)


def training_vocabularies(split: Split) -> dict[str, list[str]]:
    log, rows = split.log, split.rows("train")
    seen = np.zeros(log.news_count, bool)
    seen[training_clicks(split).values] = seen[log.candidates.take(rows).values] = True
    news = log.news.filter(seen[1:])
    ids = {
        "user": log.user_ids.take(np.unique(log.user[rows])).to_pylist(),
        "category": news["category"].to_pylist(),
        "subcategory": news["subcategory"].to_pylist(),
        "entity": [entity for cell in news["title_entities"].to_pylist() for entity in entity_ids(cell)],
    }
    return {kind: sorted(set(own) - {""}) for kind, own in ids.items()}


def training_clicks(split: Split, with_added: bool = False) -> Ragged:
    """For each real training reader, or ``with_added`` for all: their history, then their training clicks."""
    log, rows = split.log, split.rows("train")
    rows = rows[log.real[rows] | with_added]
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
    histories, clicks = log.histories.take(readers), log.clicks.take(rows)
    owners = np.concatenate([histories.owners(), reader_of_row[clicks.owners()]])
    return Ragged.grouped(owners, np.concatenate([histories.values, clicks.values]), len(readers))
