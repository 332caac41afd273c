"""Where a log's news vectors come from: its titles, the user's own file, or training clicks."""

from functools import cached_property

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import NO_TEXT, Settings
from recbole_mindsim.data.formats.vectors import given_vectors
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.fitted import (
    Fitted,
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

_SAMPLE = 64


class NewsSource:
    """With what a ``run`` fitted it repeats that run's vectors. Each part is worked out on first use."""

    def __init__(self, split: Split, settings: Settings, run: Fitted | None) -> None:
        self._split, self._settings, self._run = split, settings, run
        self._ids = split.log.news["item_id"].combine_chunks()

    @cached_property
    def fitted(self) -> Fitted:
        if self._run:
            return self._run
        settings, clicks = self._settings, training_clicks(self._split)
        projection = fit_projection(self.raw_vectors, clicks, settings.embedding_size, settings.projection)
        vocabularies = training_vocabularies(self._split)
        if settings.reads_text:
            model = self.text_model
            tuned = model.folder if settings.finetune_steps else None
            return Fitted(model.fingerprint, projection, vocabularies, model.pooling, tuned)
        kept = np.flatnonzero(self.raw_vectors.any(axis=1))
        kept = kept[:: max(1, len(kept) // _SAMPLE)] if settings.vectors_file else kept
        own = ItemVectors(self._ids.take(kept - 1), self.raw_vectors[kept])
        return Fitted(vectors_fingerprint(settings), projection, vocabularies, item_vectors=own)

    @cached_property
    def news_vectors(self) -> np.ndarray:
        """[news number, embedding size]. News of which nothing is known gets zeros, and so is near no other."""
        return self.fitted.projection(self.raw_vectors) * self.raw_vectors.any(axis=1, keepdims=True)

    @cached_property
    def raw_vectors(self) -> np.ndarray:
        """[news number, size]: unit vectors before the projection, with zeros for padding."""
        settings, run = self._settings, self._run
        if run and (
            settings.reads_text == bool(run.item_vectors)
            or self._from_clicks != (run.text_fingerprint == NO_TEXT)
        ):
            raise InputError(
                "The run was trained with another kind of news vectors. Leave out text_model and news_vectors."
            )
        if run and run.titles:
            return run.titles.vectors(self._split.log.news["title"].to_pylist())
        if settings.reads_text:
            return text_vectors(self._split.log, self.text_model, settings)
        if given := given_vectors(settings, self._split.log.vectors):
            vectors = _unit_rows(np.pad(given.of(self._ids), ((1, 0), (0, 0))))
            if not vectors.any():
                raise InputError(f"{settings.news_vectors} has only vectors of zeros for this log's news.")
            self._check_same_vectors(vectors)
            return vectors
        if run and run.item_vectors:
            return np.pad(run.item_vectors.of(self._ids), ((1, 0), (0, 0)))
        if settings.news_vectors:
            raise InputError("news_vectors=dataset is for a log that Log.from_frames was given vectors for.")
        clicks = training_clicks(self._split)
        return _unit_rows(co_click_vectors(clicks, self._split.log.news_count, settings.embedding_size))

    @cached_property
    def text_model(self) -> TextModel:
        if self._run:
            return trained_text_model(self._run, self._settings)
        model = text_model_of(self._settings)
        if self._settings.finetune_steps:
            return finetuned(model, self._split.log, training_clicks(self._split), self._settings)
        return model

    def encoder(self) -> Encoder:
        return self._run.titles.encoder if self._run and self._run.titles else self.text_model.load()

    @property
    def _from_clicks(self) -> bool:
        return not (self._settings.reads_text or self._settings.news_vectors)

    def _check_same_vectors(self, vectors: np.ndarray) -> None:
        """A later file may have more news, but has to agree with the run's on those that both have."""
        if self._run and self._run.item_vectors:
            then = self._run.item_vectors.of(self._ids)
            shared = then.any(axis=1)
            if then.shape != vectors[1:].shape or not np.allclose(
                then[shared], vectors[1:][shared], atol=0.01
            ):
                raise InputError(
                    f"{self._settings.news_vectors} holds other vectors than the run was trained with."
                )


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30), np.float32)
