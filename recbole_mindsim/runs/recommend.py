"""A run's scores for titles, and for a user whom it never saw."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from recbole_mindsim.data.log import NEWS_COLUMNS, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.inputs.fitted import Fitted
from recbole_mindsim.inputs.news_source import NewsSource
from recbole_mindsim.runs.folder import WEIGHTS, RunFolder
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.text.encoder import Encoder
from recbole_mindsim.trainer.config import NewsConfig


class Recommender:
    """Each call is ``predict`` on a log of one impression. The text model and each title's vector are kept."""

    def __init__(self, folder: RunFolder, model: type, settings: Settings, fitted: Fitted) -> None:
        self._folder, self._weights, self._fitted = folder, folder.tensors(WEIGHTS), fitted
        self._config, self._vectors = NewsConfig(model, settings), dict[str, np.ndarray]()
        self._encoder = NewsSource(_one_impression([], [""]), settings, fitted).encoder()

    def scores(self, history: list[str], candidates: list[str]) -> np.ndarray:
        """``candidates`` are distinct."""
        split, config = _one_impression(history, candidates), self._config
        titles = split.log.news["title"].to_pylist()
        if new := [title for title in titles if title not in self._vectors]:
            self._encoder.check_script(titles)
            for rows, vectors in self._encoder.encode(new, config["device"]):
                self._vectors |= {new[row]: vector for row, vector in zip(rows, vectors, strict=True)}
        vectors = np.pad([self._vectors[title] for title in titles], ((1, 0), (0, 0)))
        data = NewsDataset(
            config,
            split,
            self._fitted,
            source=_Encoded(split, config.settings, self._fitted, vectors, self._encoder),
        )
        with torch.random.fork_rng(devices=[]):  # a model holds its log's news, so it is built for each call
            model = config.model_class(config, data)
        self._folder.restore(model, self._weights)
        return score_impressions(model.to(config["device"]), data).values


class _Encoded(NewsSource):
    def __init__(
        self, split: Split, settings: Settings, fitted: Fitted, vectors: np.ndarray, encoder: Encoder
    ) -> None:
        super().__init__(split, settings, fitted)
        self.raw_vectors, self._encoder = vectors, encoder

    def encoder(self) -> Encoder:
        return self._encoder


def _one_impression(history: list[str], candidates: list[str]) -> Split:
    number = {title: place for place, title in enumerate(dict.fromkeys(history + candidates), 1)}
    cells = {
        name: list(number) if name in ("item_id", "title") else [""] * len(number) for name in NEWS_COLUMNS
    }
    read, shown = (
        Ragged.from_lengths(np.array([number[title] for title in own], np.int32), np.array([len(own)]))
        for own in (history, candidates)
    )
    labels = np.full(len(candidates), UNLABELLED)
    log = Log.generated("recommend", pa.table(cells), read, np.zeros(1), np.zeros(1), shown, labels)
    return Split.whole(replace(log, user_ids=pa.array([""])), "test")  # no training user has this id
