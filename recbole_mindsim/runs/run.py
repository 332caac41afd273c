"""A trained model, loaded from its run folder."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.vectors import read_vectors
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.sources import fingerprint, read_log
from recbole_mindsim.data.splits import Split, split_log
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.inputs.fitted import Fitted
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.lookup import ModelKind, find_model
from recbole_mindsim.runs.folder import (
    FORMAT,
    ITEM_VECTORS,
    PROJECTION,
    TUNED_ENCODER,
    VOCABULARIES,
    RunFolder,
)
from recbole_mindsim.runs.recommend import Recommender
from recbole_mindsim.settings.bundled import FIRST_SAMPLE, FIRST_SAMPLE_FINGERPRINT
from recbole_mindsim.settings.resolve import checked, known_model
from recbole_mindsim.settings.schema import Folder, Settings
from recbole_mindsim.storage import read_versioned
from recbole_mindsim.text.pooling import Pooling
from recbole_mindsim.text.projection import Projection
from recbole_mindsim.trainer.config import NewsConfig

Title = Annotated[str, Field(max_length=limits.LINE_CHARACTERS)]


@dataclass(frozen=True)
class Run:
    """A run folder. ``path``, ``result``, ``settings``, ``score`` and ``recommend`` are public."""

    folder: RunFolder
    kind: ModelKind
    settings: Settings
    given: frozenset[str] = frozenset()  # the settings that went over the stored ones

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def result(self) -> dict[str, Any]:
        """The content of ``result.json``."""
        return self.folder.result

    def score(self, dataset: str | Path | None = None) -> list[np.ndarray]:
        """The scores of each test impression of ``dataset``, by default the one that the run was trained on.

        A log that cannot be split, such as a short or unlabelled one, is scored whole.
        """
        log, run = self.read(Path(dataset) if dataset else self.dataset), self
        try:
            split = self._split(log, is_own=not dataset)
        except InputError as error:
            if not dataset or self.given & {"valid_start", "test_start"}:
                raise
            logging.getLogger(__name__).warning(
                "%s is scored whole, since it does not split. %s", dataset, error
            )
            split, run = Split.whole(log, "test"), self if log.labelled.all() else self.blind()
        model, data = run.restore(split)
        scores = score_impressions(model, data.part("test"), self.settings.show_progress)
        return np.split(scores.values, scores.offsets[1:-1])

    @checked
    def recommend(
        self,
        history: Annotated[list[Title], Field(max_length=limits.HISTORY)],
        candidates: Annotated[list[Title], Field(max_length=limits.CANDIDATES)],
        k: PositiveInt = 10,
    ) -> list[tuple[str, float]]:
        """The ``k`` best of the titles ``candidates`` with their scores, for a new user who has read ``history``.

        ``history`` is oldest first. Of two equal scores the earlier candidate comes first, as in ``predict``.
        """
        if not self.settings.reads_text:
            raise InputError(
                f"{self.path} was trained without a text model, so it cannot read titles. Use predict."
            )
        if not (candidates := list(dict.fromkeys(candidates))):
            return []
        scores = self._recommender.scores(history, candidates)
        return [(candidates[best], float(scores[best])) for best in np.argsort(-scores, kind="stable")[:k]]

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self.folder, self.kind.cls, self.blind().settings, self.fitted())

    def blind(self) -> "Run":
        """This run, seeing no label of the days that it scores."""
        return replace(self, settings=self.settings.model_copy(update={"earlier_clicks": False}))

    @property
    def dataset(self) -> Path | None:
        """Where the run's log was, or None for the bundled sample."""
        recorded = self.result["dataset"]["path"]
        if not recorded and self.result["dataset"]["fingerprint"] == FIRST_SAMPLE_FINGERPRINT:
            return FIRST_SAMPLE
        return Path(recorded) if recorded else None

    def read(self, dataset: Path | None, test_set: bool = False) -> Log:
        """A stored setting that does not apply to ``dataset`` was meant for the run's own log, and is no error."""
        return read_log(dataset, self.settings, given=self.given, test_set=test_set)

    def split(self, dataset: Path | None) -> Split:
        return self._split(self.read(dataset or self.dataset), is_own=not dataset)

    def _split(self, log: Log, is_own: bool) -> Split:
        return split_log(log, self.settings, self.result.get("cuts") if is_own else None)

    def own_split(self, dataset: Path | None) -> Split:
        """``split``, provided that the log is the one that the run was trained on."""
        split = self._split(self.read(dataset or self.dataset), is_own=True)
        if fingerprint(split.log) != self.result["dataset"]["fingerprint"]:
            raise InputError(
                f"{dataset or self.dataset} is not the log that {self.path} was trained on "
                f"({self.result['dataset']['name']}), or it has changed since."
            )
        return split

    def fitted(self) -> Fitted:
        projection = Projection(
            **{name: value.numpy() for name, value in self.folder.tensors(PROJECTION).items()}
        )
        vocabularies = read_versioned(self.folder.file(VOCABULARIES), FORMAT)
        del vocabularies["format"]
        tuned = (
            self.folder.file(f"{TUNED_ENCODER}/config.json").parent if self.settings.finetune_steps else None
        )
        has_vectors = ITEM_VECTORS in self.result.get("files", ()) or (self.path / ITEM_VECTORS).is_file()
        vectors = read_vectors(self.folder.file(ITEM_VECTORS)) if has_vectors else None
        pooling = Pooling(**self.result.get("pooling") or {})
        return Fitted(self.result["text_fingerprint"], projection, vocabularies, pooling, tuned, vectors)

    def restore(
        self, split: Split, news_vectors: np.ndarray | None = None
    ) -> tuple[NewsRecommender, NewsDataset]:
        """The trained model, with the news and users of ``split``. Known ``news_vectors`` spare the text model."""
        config = NewsConfig(self.kind.cls, self.settings)
        data = NewsDataset(config, split, self.fitted(), news_vectors)
        model = self.kind.cls(config, data)
        self.folder.restore(model)
        return model.to(config["device"]).eval(), data


@checked
def load(run: Folder, model: str | type | None = None, **settings: Any) -> Run:
    """Open a run folder. ``settings`` go over the stored ones, such as ``decoding="greedy"``.

    A run folder never makes us import anything, so a run of your own model needs its class as ``model``.
    """
    folder = RunFolder.open(run)
    name = folder.result["model"]
    if folder.result["own_model"] and model is None:
        raise InputError(
            f"{run} is a run of your own model {name}. Name its class again: --model=module:{name}."
        )
    kind = find_model(model or known_model(str(name)))
    if kind.name != name:
        raise InputError(f"{run} is a run of {name}, not of {kind.name}.")
    stored = folder.check().settings()
    resolved = kind.settings(stored | settings)
    if "n_heads" in stored and dict(resolved)["n_heads"] != stored["n_heads"]:
        raise InputError(
            f"n_heads cannot change: the weights of {run} were trained with {stored['n_heads']}."
        )
    return Run(folder, kind, resolved, frozenset(settings))
