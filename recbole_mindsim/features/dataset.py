"""Presents a split log and its news vectors as the dataset that RecBole's loaders, trainers and models expect.

``fitted`` holds what was fitted before any model: the projection of the text vectors to the embedding size, and the
vocabularies of training ids. With the setting ``earlier_clicks``, a validation or test impression may know all clicks
before it. Without, it knows none from the start of its part onwards.
"""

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
    """A dataset of impressions, which are held as flat arrays and padded one batch at a time.

    RecBole's ``Dataset`` pads every list to the longest at load time, which takes many gigabytes for MINDlarge.
    ``build`` gives the training, validation and test parts. They share all arrays, and differ only in ``rows``:
    the indices of their impressions in the log.
    """

    def __init__(
        self,
        config: Config,
        split: Split | None = None,
        fitted: Fitted | None = None,
        news_vectors: np.ndarray | None = None,
    ) -> None:
        """Without a ``split``, as when RecBole builds the dataset, this reads and splits the log in ``config``.

        Given a saved run's ``fitted`` parts and ``news_vectors``, it loads the text model only if a model needs it.
        """
        settings = settings_of(config, Settings)
        if split is None:
            if settings.simulated_users:
                raise InputError(
                    "Under run_recbole, train on the files that recbole_mindsim.add_users writes, "
                    "without simulated_users."
                )
            split = split_log(read_log(Path(config["data_path"]), settings), settings)
        self.settings = settings
        self.split = split
        self.log = split.log
        self.uid_field = config["USER_ID_FIELD"]
        self.iid_field = config["ITEM_ID_FIELD"]

        self._source = NewsSource(split, settings, fitted)
        self.fitted = self._source.fitted
        self.is_restored = fitted is not None
        self.news_vectors = self._source.news_vectors if news_vectors is None else news_vectors
        self.user_numbers = self.numbers("user", self.log.user_ids)

        # An impression's horizon is the time before which it may know the labels of other impressions.
        horizons = label_horizons(split, settings.earlier_clicks)
        self.horizons = horizons
        self.past = Past(self.log, horizons, is_test=split.part == PARTS.index("test"))
        self.traffic = Traffic(self.log, labels_hidden=not settings.earlier_clicks)
        self.signals = Signals(
            self.log,
            horizons,
            self.traffic,
            self.news_vectors,
            settings.MAX_ITEM_LIST_LENGTH,
            coders=self.fitted.coders,
        )
        # ``context`` gives a ranker signals such as earlier showings, but a log of clicks alone has sampled candidates.
        if settings.context and self.log.clicks_only:
            raise InputError(
                f"context needs the lists that were really shown, and {self.log.name} holds clicks alone."
            )
        self._signal_names = config.model_class.signal_names(settings)
        # The graph joins articles to their latest readers. A model that sets ``reads_graph`` gets those in its batches.
        self._graph = ClickGraph(self.log, self.news_vectors) if config.model_class.reads_graph else None
        self._graph_horizons = horizons
        if not settings.earlier_clicks:
            # The labels of the held-out days are hidden, so training too sees only the clicks of earlier days.
            day_starts = self.log.time // DAY * DAY
            self._graph_horizons = np.minimum(horizons, day_starts)
        self.rows = np.arange(len(self.log))
        self._epoch_size: int | None = None

    def load_encoder(self) -> Encoder:
        """Return the loaded text model, with its tokenizer, that this dataset's titles are encoded with."""
        return self._source.encoder()

    @property
    def text_vectors(self) -> np.ndarray:
        """The news vectors before the projection."""
        return self._source.raw_vectors

    def description(self, scored_rows: np.ndarray) -> dict[str, Any]:
        """Return the facts about the data that are stored with the result of scoring ``scored_rows``.

        Without text, they include the share of those impressions' clicks that fell on articles with no vector.
        """
        if self.settings.reads_text:
            return self.log.description | {"text": True}
        clicks = self.log.clicks.take(scored_rows).values
        has_vector = self.news_vectors[clicks].any(axis=1)
        share_without_vector = float(np.mean(~has_vector)) if len(clicks) else None
        return self.log.description | {"text": False, "clicks_on_unseen_news": share_without_vector}

    def numbers(self, kind: str, ids: pa.Array) -> np.ndarray:
        """Return the numbers of ``ids`` in the training vocabulary of ``kind``, such as "user". Unknown ids get 0."""
        vocabulary = pa.array(self.fitted.vocabularies[kind], pa.string())
        return np.asarray(pc.index_in(ids, value_set=vocabulary).fill_null(-1)) + 1

    def num(self, field: str) -> int:
        """Return the size of an embedding table for RecBole's item or user field."""
        return self.log.news_count if field == self.iid_field else len(self.fitted.vocabularies["user"]) + 1

    def part(self, name: str) -> Self:
        """Return the dataset of the part "train", "valid" or "test"."""
        return self.only(self.split.rows(name))

    def only(self, rows: np.ndarray, epoch_size: int | None = None) -> Self:
        """Return a dataset of the impressions ``rows``. With ``epoch_size``, an epoch draws only that many of them."""
        data = copy.copy(self)
        data.rows = rows
        data._epoch_size = epoch_size
        return data

    def of_epoch(self, rng: np.random.Generator) -> Self:
        """Return the dataset for one epoch: a random subset if ``only`` set an epoch size, and else this one."""
        if not self._epoch_size:
            return self
        drawn_rows = rng.permutation(self.rows)[: self._epoch_size]
        return self.only(np.sort(drawn_rows))

    def with_reading(self, reading: np.ndarray) -> Self:
        """Return a copy whose readers' traces include reading times.

        ``reading`` [impressions, 3] splits log(reading time) into what the text predicts, what other readers' times
        add, and this reader's deviation. It comes from ``Clicks.by_impression`` in ``simulator/reader/fit_reading.py``.
        """
        data = copy.copy(self)
        data.signals = self.signals.with_reading(reading)
        return data

    def with_traffic_of(self, is_counted: np.ndarray) -> Self:
        """Return a copy in which only the impressions that ``is_counted`` marks add to an article's traffic."""
        data = copy.copy(self)
        data.traffic = Traffic(self.log, labels_hidden=not self.settings.earlier_clicks, counted=is_counted)
        data.signals = copy.copy(self.signals)
        data.signals.traffic = data.traffic
        return data

    def build(self) -> list[Self]:
        """Return the training, validation and test parts, as RecBole's ``Dataset.build`` does."""
        return [self.part(name) for name in PARTS]

    @property
    def inter_num(self) -> int:
        """The number of impressions, under RecBole's name for it."""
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
        """Make a batch of the log's impressions ``rows``.

        ``candidates`` [rows, candidates] replaces the logged ones. The batch has ``labels`` only if they are given.
        """
        log = self.log
        max_length = self.settings.MAX_ITEM_LIST_LENGTH
        if candidates is None:
            candidates = log.candidates.padded(rows)
        history = self.past.history(rows, max_length)
        # ``prior_history`` has the clicks from before the log, and ``log_clicks`` the earlier ones within it.
        # ``history`` has the latest of both together.
        fields = {
            "user": self.user_numbers[log.user[rows]],
            "prior_history": log.histories.padded(log.reader[rows], max_length),
            "log_clicks": self.past.log_clicks(rows),
            "history": history,
            "candidates": candidates,
        }
        if self._graph:
            horizons = self._graph_horizons[rows]
            fields["history_readers"] = self._graph.readers_of(history, horizons)
            fields["candidates_readers"] = self._graph.readers_of(candidates, horizons)
        fields |= self.signal_fields(rows, candidates)
        if labels is not None:
            fields["labels"] = labels.astype(np.float32)
        return Batch.of(**fields)

    def signal_fields(self, rows: np.ndarray, candidates: np.ndarray) -> dict[str, np.ndarray]:
        """Return a batch's fields ``signals`` and ``labels_hidden``, or no fields if the model reads no signals."""
        if not self._signal_names:
            return {}
        return {
            "signals": self.signals.of_lists(rows, candidates, self._signal_names),
            "labels_hidden": np.full(len(rows), not self.settings.earlier_clicks),
        }
