"""What simulated users teach: the map to news vectors, and a copy of a model. Validation judges both."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.fitted import training_clicks
from recbole_mindsim.features.text.projection import fit_projection
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer

WEIGHTS = (0.25, 0.5, 0.75, 1.0)
_JUDGES, _JUDGED, _RIVALS = 3000, 20_000, 5
_STEPS_A_ROUND = 25
"""Between two validations, while a model learns from simulated users. A whole epoch of them could overtrain it."""


def with_added_projection(config: NewsConfig, real: NewsDataset, larger: Split) -> NewsDataset:
    """With news vectors that are fitted on what the added users of ``larger`` read too."""
    settings, clicks = real.settings, training_clicks(larger, with_added=True)
    projection = fit_projection(real.text_vectors, clicks, settings.embedding_size, settings.projection)
    return NewsDataset(config, real.split, replace(real.fitted, projection=projection))


def has_better_vectors(data: NewsDataset, other: NewsDataset) -> bool:
    """Histories are long enough to settle a small gain, but a simulator may know them. Clicks have to agree."""
    return _suits_histories(data, other) and _click_auc(data) > _click_auc(other)


def _click_auc(data: NewsDataset) -> float:
    """On the validation days, of the likeness to the reader's history."""
    log, rows = data.log, data.split.rows("valid")
    rows = rows[:: len(rows) // _JUDGED + 1]
    lists, tastes = log.candidates.take(rows), log.histories.take(log.reader[rows]).means(data.news_vectors)
    scores = np.vecdot(tastes[lists.owners()], data.news_vectors[lists.values])
    return float(Ranking(lists.like(scores), log.labels.take(rows).values).auc().mean())


def _suits_histories(data: NewsDataset, other: NewsDataset) -> bool:
    """Whether in ``data`` the rest of a validation reader's history picks out each of its news clearly better."""
    rng, log = np.random.default_rng(0), data.log
    readers = rng.permutation(np.unique(log.reader[data.split.rows("valid")]))[:_JUDGES]
    read = log.histories.take(readers[log.histories.lengths[readers] > 1], data.settings.MAX_ITEM_LIST_LENGTH)
    if len(read) < 2:
        return False
    rivals = [rng.permutation(read.values) for _ in range(_RIVALS)]

    def wins(vectors: np.ndarray) -> np.ndarray:
        rest = (read.means(vectors) * read.lengths[:, None])[read.owners()] - vectors[read.values]
        own, *others = (np.vecdot(rest, vectors[news]) for news in (read.values, *rivals))
        return np.asarray(np.mean(own > np.array(others), axis=0))

    return is_clear(wins(data.news_vectors) - wins(other.news_vectors), read.owners(), read.values)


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
    """Whether the ``gains`` would hold for other users, and also for other news.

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
