"""Trains a model on a split."""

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
from recbole_mindsim.model.trainer.blend import blend
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.registry import trainer_of
from recbole_mindsim.runs.folder import load_weights
from recbole_mindsim.runs.trained import TrainedModel

Weights = dict[str, Tensor]
_STEPS_A_ROUND = 25
"""Between two validations, while a model learns from simulated users. A whole epoch of them could overtrain it."""


@dataclass
class Fit(TrainedModel):
    """A trained model that is not saved yet."""

    kind: ModelKind
    trainer: NewsTrainer
    data: NewsDataset
    valid: dict[str, float]
    seconds: float
    simulated_weight: float | None = None  # that validation chose, if there were simulated users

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
) -> Fit:
    """Train from the checkpoints in ``work``, if any, or else from the model ``start``, or afresh.

    With simulated users, one model learns without them, and another from them first. Validation blends the two.
    """
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    data = NewsDataset(
        config, split, extended(start.fitted, split, settings) if start else None, news_vectors
    )
    train, valid, started = data.part("train"), data.part("valid"), time.perf_counter()

    def trained(part: NewsDataset, weights: Weights | None, stage: str = "") -> NewsTrainer:
        (work / stage).mkdir(parents=True, exist_ok=True)
        own_config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work / stage)) if stage else config
        init_seed(settings.seed, settings.reproducibility)
        model = kind.cls(own_config, data)
        if weights:
            _take_over(model, weights)
        trainer = trainer_of(kind.cls)(own_config, model.to(config["device"]))
        found = trainer.fit(
            part, valid, show_progress=settings.show_progress, callback_fn=None if stage else on_epoch
        )
        trainer.best_valid_result = found[1] or {}
        return trainer

    first, is_real, weight = start.weights if start else None, data.log.real[train.rows], None
    if is_real.all() or not is_real.any() or not len(valid) or settings.augmentation == "pooled":
        trainer = trained(train, first)
    else:
        real = train.only(train.rows[is_real])
        trainer, weight = trained(real, first), 0.0
        if trainer.optimizer:
            size = max(_STEPS_A_ROUND * settings.train_batch_size, len(valid))
            before = trained(train.only(train.rows[~is_real], size), first, "simulated")
            after = trained(real, before.model.state_dict(), "then real")
            weight = blend(trainer, max(before, after, key=lambda each: each.best_valid_score), valid)
    return Fit(kind, trainer, data, trainer.best_valid_result, time.perf_counter() - started, weight)


def _take_over(model: nn.Module, weights: Weights) -> None:
    """A table that has grown gives each new user, category or entity the row of the unknown one that it was."""
    grown = dict(weights)
    for name, own in model.state_dict().items():
        old = weights.get(name, own)
        if own.dim() and own.shape[1:] == old.shape[1:] and len(own) > len(old):
            grown[name] = torch.cat([old, old[:1].expand(len(own) - len(old), *old.shape[1:])])
    load_weights(model, grown)
