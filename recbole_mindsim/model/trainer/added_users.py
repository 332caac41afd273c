"""Lets simulated users teach a copy of a model, and validation choose how much the model takes from it."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer

WEIGHTS = (0.25, 0.5, 0.75, 1.0)
_STEPS_A_ROUND = 25
"""Between two validations, while a model learns from simulated users. A whole epoch of them could overtrain it."""


def learn_from_added(
    trainer: NewsTrainer,
    untrained: Callable[[NewsConfig], NewsTrainer],
    real: NewsDataset,
    larger: NewsDataset,
) -> float:
    """Move the model of ``trainer``, which knows only ``real``, towards a taught one. Returns the share of the way.

    Both began with the same weights, so those between them make a model too (Wortsman et al., "Model soups", 2022).
    """
    model, valid, choice = trainer.model, real.part("valid"), real.settings.augmentation
    added = np.flatnonzero(~larger.log.real & larger.log.rankable)
    if not (trainer.optimizer and len(added) and choice) or (choice == "validated" and not len(valid)):
        return 0.0
    start = copy.deepcopy(model.state_dict())
    size = max(_STEPS_A_ROUND * real.settings.train_batch_size, len(valid))
    end = _taught(trainer, untrained, larger.only(added, size), real)

    def move(weight: float) -> None:
        model.load_state_dict({name: _between(value, end[name], weight) for name, value in start.items()})

    def validate(weight: float) -> np.ndarray:
        move(weight)
        return Ranking(score_impressions(model, valid), valid.log.labels.take(valid.rows).values).metric(
            valid.settings.valid_metric
        )

    if isinstance(choice, str):
        without, rows = validate(0.0), valid.rows[valid.log.rankable[valid.rows]]
        gains = {weight: validate(weight) - without for weight in WEIGHTS}
        best = max(WEIGHTS, key=lambda weight: gains[weight].mean())
        clicked = valid.log.clicks.padded(rows)[:, 0]
        choice = best if is_clear(gains[best], valid.log.user[rows], clicked) else 0.0
        logging.getLogger(__name__).info("Validation gives the simulated users a weight of %g", choice)
    move(choice)
    return choice


def is_clear(gains: np.ndarray, users: np.ndarray, clicked: np.ndarray) -> bool:
    """Whether the impressions' ``gains`` would hold for other users, and also for other news.

    A day's clicks go to a few articles. A model that happens to favour those gains with all users, but not next week.
    """
    return all(intervals.by_user(gains, groups).low > 0 for groups in (users, clicked))


def _taught(
    first: NewsTrainer, untrained: Callable[[NewsConfig], NewsTrainer], added: NewsDataset, real: NewsDataset
) -> dict[str, Tensor]:
    """The weights after ``added`` and then ``real``, or after ``added`` alone if validation prefers those.

    What clicks do not train, such as MINDSim's first stage and its GAN, is that of ``first``.
    """
    settings = real.settings.for_ranking()
    settings = settings.model_copy(update=dict.fromkeys({"history_epochs"} & dict(settings).keys(), 0))
    trained = {name for name, weight in first.model.named_parameters() if weight.requires_grad}
    weights = {name: value for name, value in first.model.state_dict().items() if name not in trained}
    stages = []
    for name, data in (("simulated", added), ("then-real", real.part("train"))):
        (folder := Path(first.checkpoint_dir) / name).mkdir(parents=True, exist_ok=True)
        stages.append(
            trainer := untrained(NewsConfig(type(first.model), settings, checkpoint_dir=str(folder)))
        )
        trainer.model.load_state_dict(weights, strict=False)
        trainer.fit(data, real.part("valid"), show_progress=settings.show_progress)
        weights = trainer.model.state_dict()
    return dict(max(reversed(stages), key=lambda stage: stage.best_valid_score).model.state_dict())


def _between(start: Tensor, end: Tensor, weight: float) -> Tensor:
    """Bounds may be infinite, and counters are whole numbers."""
    return torch.where(start == end, start, start.lerp(end, weight)) if start.is_floating_point() else start
