"""What is fitted on the training impressions before any model is, and kept with a run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.formats.vectors import ItemVectors
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.schema import NO_TEXT, Settings
from recbole_mindsim.storage import digest
from recbole_mindsim.text.encoder import TextModel
from recbole_mindsim.text.pooling import Pooling
from recbole_mindsim.text.projection import Projection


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
    """Without text: all that were fitted on clicks, or a few of the user's own, to know their file by."""


def text_model_of(settings: Settings) -> TextModel:
    """The one that a new run starts from."""
    return TextModel.find(settings.text_model, Pooling() if settings.data_rules == 1 else None)


def vectors_fingerprint(settings: Settings) -> str:
    """Of where a new run's news vectors come from."""
    if settings.news_vectors and not settings.news_vectors.is_file():
        raise InputError(f"news_vectors is {settings.news_vectors}, but there is no such file.")
    if settings.news_vectors:
        return digest(files=[settings.news_vectors])
    return text_model_of(settings).fingerprint if settings.reads_text else NO_TEXT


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


def training_clicks(split: Split) -> Ragged:
    """For each real reader with a training impression: their history, then their training clicks."""
    log, rows = split.log, split.rows("train")
    rows = rows[log.real[rows]]
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
    histories, clicks = log.histories.take(readers), log.clicks.take(rows)
    owners = np.concatenate([histories.owners(), reader_of_row[clicks.owners()]])
    return Ragged.grouped(owners, np.concatenate([histories.values, clicks.values]), len(readers))
