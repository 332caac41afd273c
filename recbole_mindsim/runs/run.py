"""A trained model, loaded from its run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.data.sources import fingerprint, read_log
from recbole_mindsim.data.splits import Split, split_log
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.inputs.fitted import Fitted
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.lookup import ModelKind, find_model
from recbole_mindsim.runs.folder import FORMAT, PROJECTION, TUNED_ENCODER, VOCABULARIES, RunFolder
from recbole_mindsim.settings.resolve import checked, known_model
from recbole_mindsim.settings.schema import Folder, Settings
from recbole_mindsim.storage import read_versioned
from recbole_mindsim.text.projection import Projection
from recbole_mindsim.trainer.config import NewsConfig


@dataclass(frozen=True)
class Run:
    """A run folder. ``path``, ``result``, ``settings`` and ``score`` are public."""

    folder: RunFolder
    kind: ModelKind
    settings: Settings

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def result(self) -> dict[str, Any]:
        """The content of ``result.json``."""
        return self.folder.result

    def score(self, dataset: str | Path | None = None) -> list[np.ndarray]:
        """The scores of each test impression of ``dataset``, by default the one that the run was trained on."""
        model, data = self.restore(self.split(Path(dataset) if dataset else None))
        scores = score_impressions(model, data.part("test"), self.settings.show_progress)
        return np.split(scores.values, scores.offsets[1:-1])

    @property
    def dataset(self) -> Path | None:
        """Where the run's log was, or None for the bundled sample."""
        recorded = self.result["dataset"]["path"]
        return Path(recorded) if recorded else None

    def split(self, dataset: Path | None) -> Split:
        return split_log(read_log(dataset or self.dataset, self.settings), self.settings)

    def own_split(self, dataset: Path | None) -> Split:
        """``split``, provided that the log is the one that the run was trained on."""
        split = self.split(dataset)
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
        return Fitted(self.result["text_fingerprint"], projection, vocabularies, tuned)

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
    return Run(folder, kind, kind.settings(folder.settings() | settings))
