"""Trains a model on a split."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from recbole.utils import init_seed
from torch import Tensor, nn

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.fitted import extended
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.model.trainer.added_users import (
    has_better_vectors,
    learn_from_added,
    with_added_projection,
)
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.registry import trainer_of
from recbole_mindsim.runs.folder import load_weights
from recbole_mindsim.runs.trained import TrainedModel


@dataclass
class Fit(TrainedModel):
    """A trained model that is not saved yet."""

    kind: ModelKind
    trainer: NewsTrainer
    data: NewsDataset
    valid: dict[str, float]
    seconds: float
    simulated_weight: float | None = None  # that validation chose, if there were simulated users
    with_added: Split | None = None  # the split with those users
    simulated_projection: bool = False  # whether the news vectors are fitted on them too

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
    start: TrainedModel | None = None,
    news_vectors: np.ndarray | None = None,
    projects_added: bool | None = None,
) -> Fit:
    """Train from the checkpoints in ``work``, if any, or else from the model ``start``, or afresh.

    With simulated users, one model learns without them, and another from them first. Validation blends the two.
    It also says whether they shape the news vectors, unless ``projects_added`` does.
    The result's data holds only the real users.
    """
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    is_real, is_pooled = split.log.real[split.rows("train")], settings.augmentation == "pooled"
    has_added = is_real.any() and not is_real.all()
    real = split.take(np.flatnonzero(split.log.real)) if has_added else split
    data = NewsDataset(
        config,
        split if is_pooled else real,
        extended(start.fitted, split, settings) if start else None,
        news_vectors,
    )
    may_project = has_added and not (is_pooled or start) and news_vectors is None
    if may_project and (settings.augmentation if projects_added is None else projects_added):
        taught = with_added_projection(config, data, split)
        if projects_added := projects_added or has_better_vectors(taught, data):
            logging.getLogger(__name__).info("The news vectors are fitted on the simulated users too")
            data = taught
    started, valid = time.perf_counter(), data.part("valid")

    def untrained(config: NewsConfig) -> NewsTrainer:
        init_seed(settings.seed, settings.reproducibility)
        model = kind.cls(config, data)
        if start:
            _take_over(model, start.weights)
        return trainer_of(kind.cls)(config, model.to(config["device"]))

    trainer, weight = untrained(config), None
    metrics = trainer.fit(
        data.part("train"), valid, show_progress=settings.show_progress, callback_fn=on_epoch
    )[1]
    if has_added and is_pooled:
        data = NewsDataset(config, real, data.fitted, data.news_vectors)
    elif has_added:
        weight = learn_from_added(
            trainer, untrained, data, NewsDataset(config, split, data.fitted, data.news_vectors)
        )
        metrics = trainer.evaluate(valid) if weight and len(valid) else metrics
    return Fit(
        kind, trainer, data, metrics or {}, time.perf_counter() - started, weight, split, bool(projects_added)
    )


def _take_over(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """A table that has grown gives each new user, category or entity the row of the unknown one that it was."""
    grown = dict(weights)
    for name, own in model.state_dict().items():
        old = weights.get(name, own)
        if own.dim() and own.shape[1:] == old.shape[1:] and len(own) > len(old):
            grown[name] = torch.cat([old, old[:1].expand(len(own) - len(old), *old.shape[1:])])
    load_weights(model, grown)
