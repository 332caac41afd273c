"""Defines what is fitted on the training impressions before any model is trained, and is stored with a run.

News vectors have one of three sources. If ``settings.reads_text``, a text model makes them. If
``settings.news_vectors`` is set, the user gave them, in ``settings.vectors_file`` or with DataFrames (``log.vectors``).
Otherwise they are made from clicks. ``ItemVectors`` is a matrix of such vectors with the article id of each row.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import NO_TEXT, Settings
from recbole_mindsim.core.storage import digest
from recbole_mindsim.data.attributes import Coders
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
    """All that a run needs in order to give a later log the same news vectors and the same numbers for its ids."""

    text_fingerprint: str
    """This identifies the source of the vectors, as ``vectors_fingerprint`` describes."""
    projection: Projection  # maps the source's vectors to the embedding size
    vocabularies: dict[str, list[str]]
    """These are the ids seen in training, by kind. An id's number is its index plus one, and 0 is any other id."""
    pooling: Pooling | None = None  # how token vectors become a title's vector; None without text
    tuned_encoder: Path | None = None
    """This is the folder of the text model, if it was fine-tuned."""
    item_vectors: ItemVectors | None = None
    """A run without text keeps its articles' vectors. Of a user's file it keeps only a few, to recognise the file."""
    titles: TitleMemory | None = None
    """If this loaded text model is set, it encodes the titles, and the cache on disk is not used."""
    coders: Coders = field(default_factory=Coders)
    """These turn the attributes of users and articles into numbers."""


def text_model_of(settings: Settings) -> TextModel:
    """Return the text model that a new run starts from."""
    pooling = Pooling(settings.text_pooling) if settings.text_pooling else None
    return TextModel.find(settings.text_model, pooling)


def trained_text_model(fitted: Fitted, settings: Settings) -> TextModel:
    """Return the text model that a run was trained with, after checking that its files are still the same."""
    model = TextModel.find(str(fitted.tuned_encoder or settings.text_model), fitted.pooling)
    if fitted.text_fingerprint != model.fingerprint:
        raise InputError(
            f"text_model {settings.text_model} is not the encoder that the run was trained with. "
            "Pass --text_model with the folder or name of that one."
        )
    return model


def vectors_fingerprint(settings: Settings) -> str:
    """Identify where a new run's news vectors come from.

    The result is a digest of the user's file or of the text model, "dataset" for vectors that came with DataFrames,
    or ``NO_TEXT`` for vectors that are made from clicks.
    """
    if file := settings.vectors_file:
        if not file.is_file():
            raise InputError(f"news_vectors is {file}, but there is no such file.")
        return digest(files=[file])
    if settings.reads_text:
        return text_model_of(settings).fingerprint
    return str(settings.news_vectors or NO_TEXT)


def extended(fitted: Fitted, split: Split, settings: Settings) -> Fitted:
    """Extend what a run fitted, so that its training can continue on ``split`` in the same space of news vectors.

    New ids are numbered after the known ones.
    """
    split_ids = training_vocabularies(split)
    if not fitted.vocabularies["entity"]:  # A model that was trained without entities has no layers for them.
        split_ids["entity"] = []
    vocabularies = {
        kind: known_ids + sorted(set(split_ids[kind]) - set(known_ids))
        for kind, known_ids in fitted.vocabularies.items()
    }
    item_vectors = fitted.item_vectors
    if item_vectors and not settings.vectors_file:
        item_vectors = _with_new_articles(item_vectors, split, settings)
    return replace(fitted, vocabularies=vocabularies, item_vectors=item_vectors)


def _with_new_articles(item_vectors: ItemVectors, split: Split, settings: Settings) -> ItemVectors:
    """Return ``item_vectors`` with unit vectors added for the log's articles that it lacks.

    They are the vectors that came with the log or, without those, the mean vectors of the readers who clicked them.
    """
    ids = split.log.news["item_id"].combine_chunks()
    known_vectors = by_article_number(item_vectors, ids)
    if settings.news_vectors and split.log.vectors:
        log_vectors = by_article_number(split.log.vectors, ids)
    else:
        log_vectors = folded_in(training_clicks(split), known_vectors)
    if log_vectors.shape != known_vectors.shape:
        return item_vectors  # NewsSource will tell the user what is wrong.
    new_articles = np.flatnonzero(log_vectors.any(axis=1) & ~known_vectors.any(axis=1))
    new_vectors = log_vectors[new_articles]
    unit_vectors = new_vectors / np.linalg.norm(new_vectors, axis=1, keepdims=True)
    new_ids = ids.take(new_articles - 1)
    return ItemVectors(
        pa.concat_arrays([item_vectors.ids, new_ids]), np.vstack([item_vectors.matrix, unit_vectors])
    )


def by_article_number(item_vectors: ItemVectors, ids: pa.Array) -> np.ndarray:
    """Return [article number, size] for a log whose articles have these ``ids``. Padding and unknown ids get zeros."""
    return np.pad(item_vectors.of(ids), ((1, 0), (0, 0)))


def training_vocabularies(split: Split) -> dict[str, list[str]]:
    """Return, by kind, the sorted ids of the users, categories, subcategories and entities that training sees."""
    log = split.log
    rows = split.rows("train")
    is_seen = np.zeros(log.news_count, bool)
    is_seen[training_clicks(split).values] = True
    is_seen[log.candidates.take(rows).values] = True
    articles = log.news.filter(is_seen[1:])
    ids_by_kind = {
        "user": log.user_ids.take(np.unique(log.user[rows])).to_pylist(),
        "category": articles["category"].to_pylist(),
        "subcategory": articles["subcategory"].to_pylist(),
        "entity": [entity for cell in articles["title_entities"].to_pylist() for entity in entity_ids(cell)],
    }
    return {kind: sorted(set(ids) - {""}) for kind, ids in ids_by_kind.items()}


def training_clicks(split: Split, with_added: bool = False) -> Ragged:
    """Return a list for every training reader: their history, followed by their training clicks in order of time.

    The simulated users that augmentation added are left out, unless ``with_added`` is true.
    """
    log = split.log
    rows = split.rows("train")
    if not with_added:
        rows = rows[log.real[rows]]
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    readers, reader_of_row = np.unique(log.reader[rows], return_inverse=True)
    histories = log.histories.take(readers)
    clicks = log.clicks.take(rows)
    owners = np.concatenate([histories.owners(), reader_of_row[clicks.owners()]])
    return Ragged.grouped(owners, np.concatenate([histories.values, clicks.values]), len(readers))
