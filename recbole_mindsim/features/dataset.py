"""A split log with its news vectors, as RecBole's loaders, trainers and models expect a dataset."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from recbole.config import Config

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.recbole_config import settings_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.splits import PARTS, Split, split_log
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.click_graph import ClickGraph
from recbole_mindsim.features.fitted import Fitted
from recbole_mindsim.features.news_source import NewsSource
from recbole_mindsim.features.past import Past, label_horizons
from recbole_mindsim.features.signals import Signals
from recbole_mindsim.features.text.encoder import Encoder
from recbole_mindsim.features.tokens import Tokens
from recbole_mindsim.features.traffic import Traffic


class NewsDataset(Tokens):
    """Impressions as flat arrays, padded one batch at a time.

    RecBole's own ``Dataset`` pads every list to the longest at load time, which takes many gigabytes
    for MINDlarge. ``build`` gives the three parts, which share all arrays and differ in ``rows``.
    """

    def __init__(
        self,
        config: Config,
        split: Split | None = None,
        fitted: Fitted | None = None,
        news_vectors: np.ndarray | None = None,
    ) -> None:
        """With a run's ``fitted`` parts and its ``news_vectors``, the text model loads only if a model asks."""
        self.settings = settings = settings_of(config, Settings)
        if split is None and settings.simulated_users:
            raise InputError(
                "Under run_recbole, train on the files that recbole_mindsim.add_users writes, without simulated_users."
            )
        self.split = split = split or split_log(read_log(Path(config["data_path"]), settings), settings)
        self.log = split.log
        self.uid_field, self.iid_field = config["USER_ID_FIELD"], config["ITEM_ID_FIELD"]

        self._source = NewsSource(split, settings, fitted)
        self.fitted, self.is_restored = self._source.fitted, fitted is not None
        self.news_vectors = self._source.news_vectors if news_vectors is None else news_vectors
        self.user_numbers = self.numbers("user", self.log.user_ids)

        horizons = label_horizons(split, settings.earlier_clicks)
        self.past = Past(self.log, horizons, split.part == PARTS.index("test"))
        self.traffic = Traffic(self.log, not settings.earlier_clicks)
        self.signals = Signals(
            self.log, horizons, self.traffic, self.news_vectors, settings.MAX_ITEM_LIST_LENGTH
        )
        if settings.context and self.log.clicks_only:
            raise InputError(
                f"context needs the lists that were really shown, and {self.log.name} holds clicks alone."
            )
        self._signal_names = config.model_class.signal_names(settings)
        self._graph = ClickGraph(self.log, self.news_vectors) if config.model_class.reads_graph else None
        # Where the held-out days' labels are hidden, training too sees only the clicks of earlier days.
        self._edges_until = (
            horizons if settings.earlier_clicks else np.minimum(horizons, self.log.time // DAY * DAY)
        )
        self.rows = np.arange(len(self.log))
        self._epoch_size: int | None = None

    def load_encoder(self) -> Encoder:
        return self._source.encoder()

    @property
    def text_vectors(self) -> np.ndarray:
        """The news vectors before the projection."""
        return self._source.raw_vectors

    def description(self, scored: np.ndarray) -> dict[str, Any]:
        """What a result says of its data, of which the impressions ``scored`` were scored."""
        if self.settings.reads_text:
            return self.log.description | {"text": True}
        clicks = self.log.clicks.take(scored).values
        share = float(np.mean(~self.news_vectors[clicks].any(axis=1))) if len(clicks) else None
        return self.log.description | {"text": False, "clicks_on_unseen_news": share}

    def numbers(self, kind: str, ids: pa.Array) -> np.ndarray:
        known = pa.array(self.fitted.vocabularies[kind], pa.string())
        return np.asarray(pc.index_in(ids, value_set=known).fill_null(-1)) + 1

    def num(self, field: str) -> int:
        """The size of an embedding table for RecBole's item or user field."""
        return self.log.news_count if field == self.iid_field else len(self.fitted.vocabularies["user"]) + 1

    def part(self, name: str) -> Self:
        return self.only(self.split.rows(name))

    def only(self, rows: np.ndarray, epoch_size: int | None = None) -> Self:
        """With these impressions, of which an epoch draws ``epoch_size``."""
        data = copy.copy(self)
        data.rows, data._epoch_size = rows, epoch_size
        return data

    def of_epoch(self, rng: np.random.Generator) -> Self:
        return (
            self.only(np.sort(rng.permutation(self.rows)[: self._epoch_size])) if self._epoch_size else self
        )

    def with_reading(self, reading: np.ndarray) -> Self:
        """Whose readers' traces hold the ``reading`` of each impression."""
        data = copy.copy(self)
        data.signals = self.signals.with_reading(reading)
        return data

    def build(self) -> list[Self]:
        return [self.part(name) for name in PARTS]

    @property
    def inter_num(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Batch:
        return self.batch(self.rows[np.asarray(index)])

    def __str__(self) -> str:
        return f"{self.log.name}: {len(self):,} impressions, {len(self.log.news):,} news"

    def batch(
        self, rows: np.ndarray, candidates: np.ndarray | None = None, labels: np.ndarray | None = None
    ) -> Batch:
        """The impressions ``rows`` of the log, with their logged candidates or with these."""
        log, last = self.log, self.settings.MAX_ITEM_LIST_LENGTH
        candidates = log.candidates.padded(rows) if candidates is None else candidates
        lists = {"history": self.past.history(rows, last), "candidates": candidates}
        if self._graph:
            until = self._edges_until[rows]
            lists |= {f"{name}_readers": self._graph.readers_of(news, until) for name, news in lists.items()}
        return Batch.of(
            user=self.user_numbers[log.user[rows]],
            prior_history=log.histories.padded(log.reader[rows], last),
            log_clicks=self.past.log_clicks(rows),
            **lists,
            **self.signal_fields(rows, candidates),
            **({} if labels is None else {"labels": labels.astype(np.float32)}),
        )

    def signal_fields(self, rows: np.ndarray, candidates: np.ndarray) -> dict[str, np.ndarray]:
        """Those of a batch, if the model reads signals."""
        if not self._signal_names:
            return {}
        return {
            "signals": self.signals.of_lists(rows, candidates, self._signal_names),
            "labels_hidden": np.full(len(rows), not self.settings.earlier_clicks),
        }
