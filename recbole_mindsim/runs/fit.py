"""Trains a model on a split, and returns it in memory. ``runs/save.py`` writes it to a run folder."""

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
    valid: dict[str, float]  # the validation metrics, by name
    seconds: float  # how long training took
    simulated_weight: float | None = None  # the weight of the model that learned from simulated users, if any
    split_with_added: Split | None = None  # the split that also has the simulated users, which ``data`` lacks
    simulated_projection: bool = False  # whether the news vectors are fitted on the simulated users too

    def __post_init__(self) -> None:
        """Fill in the attributes that ``TrainedModel`` needs, from the dataset and the trainer."""
        self.settings = self.data.settings
        self.fitted = self.data.fitted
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
    """Train a model of the given ``kind`` on ``split``.

    The split may hold simulated users who were added to the real ones. One model then learns from the real users alone,
    and a second from the simulated users first. The result is an average of the two, with a weight that validation
    chooses. With ``augmentation: pooled``, a single model learns from all users at once. Either way, the result's
    ``data`` holds only the real users.

    Args:
        kind: The model's class and name.
        settings: The settings to train with.
        split: The log and its parts.
        work: The folder for checkpoints. If it holds any, training resumes from them.
        on_epoch: It is called with each epoch's number and validation score.
        first_stage: A folder in which the trials of a search share the first stage of training.
        start: A trained model whose weights and space of news vectors are the starting point.
        news_vectors: The vectors [articles, size], if they are known already.
        projects_added: Whether the projection from text to news vectors is fitted on the added users too. With None,
            validation decides.
    """
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(work), first_stage_dir=first_stage)
    # ``log.real`` is true for the impressions of real users, and false for those of added, simulated users.
    is_real = split.log.real[split.rows("train")]
    has_added_users = is_real.any() and not is_real.all()
    is_pooled = settings.augmentation == "pooled"
    real_split = split.take(np.flatnonzero(split.log.real)) if has_added_users else split
    # With ``start``, its projection and vocabularies are kept, and new ids are added. None has them fitted afresh.
    fitted = extended(start.fitted, split, settings) if start else None
    data = NewsDataset(config, split if is_pooled else real_split, fitted, news_vectors)

    can_refit_projection = has_added_users and not is_pooled and not start and news_vectors is None
    # ``augmentation: 0`` means that the added users are to have no effect.
    wants_refit = bool(settings.augmentation) if projects_added is None else projects_added
    if can_refit_projection and wants_refit:
        reprojected_data = with_added_projection(config, data, split)
        projects_added = projects_added or has_better_vectors(reprojected_data, data)
        if projects_added:
            logging.getLogger(__name__).info("The news vectors are fitted on the simulated users too")
            data = reprojected_data

    def new_trainer(config: NewsConfig) -> NewsTrainer:
        """Return a trainer with a new model, whose initial weights are the same at every call."""
        init_seed(settings.seed, settings.reproducibility)
        model = kind.cls(config, data)
        if start:
            _load_into_grown_tables(model, start.weights)
        return trainer_of(kind.cls)(config, model.to(config["device"]))

    started = time.perf_counter()
    valid_data = data.part("valid")
    trainer = new_trainer(config)
    _, metrics = trainer.fit(
        data.part("train"), valid_data, show_progress=settings.show_progress, callback_fn=on_epoch
    )

    simulated_weight = None
    if has_added_users and is_pooled:
        data = NewsDataset(config, real_split, data.fitted, data.news_vectors)
    elif has_added_users:
        data_with_added = NewsDataset(config, split, data.fitted, data.news_vectors)
        # This trains the second model, averages it into ``trainer.model``, and returns its weight in the average.
        simulated_weight = learn_from_added(trainer, new_trainer, data, data_with_added)
        if simulated_weight and len(valid_data):
            metrics = trainer.evaluate(valid_data)
    return Fit(
        kind,
        trainer,
        data,
        valid=metrics or {},
        seconds=time.perf_counter() - started,
        simulated_weight=simulated_weight,
        split_with_added=split,
        simulated_projection=bool(projects_added),
    )


def _load_into_grown_tables(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """Load the ``weights`` of an earlier model into ``model``, whose embedding tables may have more rows.

    Each new user, category or entity starts with a copy of row 0, which stood for it while it was unknown.
    """
    grown_weights = dict(weights)
    for name, new in model.state_dict().items():
        old = weights.get(name, new)
        has_grown = new.dim() > 0 and new.shape[1:] == old.shape[1:] and len(new) > len(old)
        if has_grown:
            added_rows = old[:1].expand(len(new) - len(old), *old.shape[1:])
            grown_weights[name] = torch.cat([old, added_rows])
    load_weights(model, grown_weights)
