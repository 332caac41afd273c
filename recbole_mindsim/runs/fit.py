"""Trains a model on a split."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recbole.utils import init_seed

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.registry import trainer_of
from recbole_mindsim.runs.trained import TrainedModel


@dataclass
class Fit(TrainedModel):
    """A trained model that is not saved yet."""

    kind: ModelKind
    trainer: NewsTrainer
    data: NewsDataset
    valid: dict[str, float]
    seconds: float

    def __post_init__(self) -> None:
        self.settings, self.fitted = self.data.settings, self.data.fitted
        self.weights = self.trainer.model.state_dict()


def fit_model(
    kind: ModelKind,
    settings: Settings,
    split: Split,
    work: Path,
    on_epoch: Callable[[int, float], None] | None = None,
    first_stage: Path | None = None,
) -> Fit:
    """Train from the checkpoints in ``work``, if any."""
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    data = NewsDataset(config, split)
    init_seed(settings.seed, settings.reproducibility)
    trainer = trainer_of(kind.cls)(config, kind.cls(config, data).to(config["device"]))
    started = time.perf_counter()
    _, valid = trainer.fit(
        data.part("train"), data.part("valid"), show_progress=settings.show_progress, callback_fn=on_epoch
    )
    return Fit(kind, trainer, data, valid or {}, time.perf_counter() - started)
