"""Makes a log's news vectors from its titles, from vectors that the user gives, or from its training clicks.

If ``settings.reads_text``, a text model encodes the titles. If ``settings.news_vectors`` is set, the user gave vectors,
in ``settings.vectors_file`` or with DataFrames (``log.vectors``). The *projection* maps any of these to the embedding
size. In a ``Fitted``, ``item_vectors`` are the vectors that a run without text kept, ``titles`` is a text model that is
already loaded, and ``text_fingerprint`` identifies the source. That is ``NO_TEXT`` for vectors made from clicks.
"""

from functools import cached_property

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import NO_TEXT, Settings
from recbole_mindsim.data.attributes import Coders
from recbole_mindsim.data.formats.vectors import given_vectors
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.fitted import (
    Fitted,
    by_article_number,
    text_model_of,
    trained_text_model,
    training_clicks,
    training_vocabularies,
    vectors_fingerprint,
)
from recbole_mindsim.features.text.cache import text_vectors
from recbole_mindsim.features.text.co_clicks import co_click_vectors
from recbole_mindsim.features.text.encoder import Encoder, TextModel
from recbole_mindsim.features.text.finetune import finetuned
from recbole_mindsim.features.text.projection import fit_projection

_SAMPLED_VECTORS = 64
"""A run keeps about this many of the vectors in a user's file, by which it later recognises the file."""
_SAME_VECTOR_TOLERANCE = 0.01
_MIN_NORM = 1e-30


class NewsSource:
    """The news vectors of one log, and the steps that lead to them. A step is computed on first use.

    Without ``restored``, the projection and the vocabularies are fitted on ``split``. With it, those of an earlier
    run are used, so the vectors are the ones that this run would have had.
    """

    def __init__(self, split: Split, settings: Settings, restored: Fitted | None) -> None:
        self._split = split
        self._settings = settings
        self._restored = restored
        self._ids = split.log.news["item_id"].combine_chunks()

    @cached_property
    def fitted(self) -> Fitted:
        """What the earlier run fitted or, without one, what is now fitted on the training impressions."""
        if self._restored:
            return self._restored
        settings = self._settings
        clicks = training_clicks(self._split)
        projection = fit_projection(self.raw_vectors, clicks, settings.embedding_size, settings.projection)
        vocabularies = training_vocabularies(self._split)
        coders = Coders.fit(self._split.log, self._split.rows("train"))
        if settings.reads_text:
            model = self.text_model
            tuned_encoder = model.folder if settings.finetune_steps else None
            return Fitted(
                model.fingerprint, projection, vocabularies, model.pooling, tuned_encoder, coders=coders
            )
        kept_articles = np.flatnonzero(self.raw_vectors.any(axis=1))
        if settings.vectors_file:
            step = max(1, len(kept_articles) // _SAMPLED_VECTORS)
            kept_articles = kept_articles[::step]
        item_vectors = ItemVectors(self._ids.take(kept_articles - 1), self.raw_vectors[kept_articles])
        return Fitted(
            vectors_fingerprint(settings), projection, vocabularies, item_vectors=item_vectors, coders=coders
        )

    @cached_property
    def news_vectors(self) -> np.ndarray:
        """The projected vectors [article number, embedding size].

        An article of which nothing is known gets zeros, and so is close to no other.
        """
        projected = self.fitted.projection(self.raw_vectors)
        is_known = self.raw_vectors.any(axis=1, keepdims=True)
        return projected * is_known

    @cached_property
    def raw_vectors(self) -> np.ndarray:
        """The unit vectors [article number, size] before the projection, with zeros for padding."""
        settings = self._settings
        restored = self._restored
        log = self._split.log
        if restored:
            self._check_same_kind(restored)
        if restored and restored.titles:
            return restored.titles.vectors(log.news["title"].to_pylist())
        if settings.reads_text:
            return text_vectors(log, self.text_model, settings)
        if given := given_vectors(settings, log.vectors):
            vectors = _unit_rows(by_article_number(given, self._ids))
            if not vectors.any():
                raise InputError(f"{settings.news_vectors} has only vectors of zeros for this log's news.")
            self._check_same_vectors(vectors)
            return vectors
        if restored and restored.item_vectors:
            return by_article_number(restored.item_vectors, self._ids)
        if settings.news_vectors:
            raise InputError("news_vectors=dataset is for a log that Log.from_frames was given vectors for.")
        clicks = training_clicks(self._split)
        return _unit_rows(co_click_vectors(clicks, log.news_count, settings.embedding_size))

    @cached_property
    def text_model(self) -> TextModel:
        """The earlier run's text model or, without one, the model in the settings, fine-tuned if they say so."""
        if self._restored:
            return trained_text_model(self._restored, self._settings)
        model = text_model_of(self._settings)
        if self._settings.finetune_steps:
            return finetuned(model, self._split.log, training_clicks(self._split), self._settings)
        return model

    def encoder(self) -> Encoder:
        """Return the loaded text model. The earlier run's is reused if it is loaded already."""
        if self._restored and self._restored.titles:
            return self._restored.titles.encoder
        return self.text_model.load()

    def _check_same_kind(self, restored: Fitted) -> None:
        """Refuse settings that take the vectors from another kind of source than the earlier run did."""
        settings = self._settings
        run_used_text = not restored.item_vectors
        run_used_clicks = restored.text_fingerprint == NO_TEXT
        uses_clicks = not (settings.reads_text or settings.news_vectors)
        if settings.reads_text != run_used_text or uses_clicks != run_used_clicks:
            raise InputError(
                "The run was trained with another kind of news vectors. Leave out text_model and news_vectors."
            )

    def _check_same_vectors(self, vectors: np.ndarray) -> None:
        """Refuse ``vectors`` that differ from the earlier run's for any article that it kept. More may be added."""
        if not (self._restored and self._restored.item_vectors):
            return
        run_vectors = self._restored.item_vectors.of(self._ids)
        given = vectors[1:]
        is_kept = run_vectors.any(axis=1)
        same_size = run_vectors.shape == given.shape
        if not (same_size and np.allclose(run_vectors[is_kept], given[is_kept], atol=_SAME_VECTOR_TOLERANCE)):
            raise InputError(
                f"{self._settings.news_vectors} holds other vectors than the run was trained with."
            )


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale every row to length 1. A row of zeros stays zero."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, _MIN_NORM), np.float32)
