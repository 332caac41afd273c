"""Learns from simulated users who were added to a log, as far as the validation set shows that this helps.

They can help in two ways. The projection from text vectors to news vectors can be fitted on their clicks too
(``with_added_projection`` and ``has_better_vectors``). And a second copy of the model can be trained on them, and then
averaged with the copy that knows only real users (``learn_from_added``).

A dataset's ``text_vectors`` are the articles' vectors before the projection, and its ``news_vectors`` those after it.
``log.reader`` gives each impression's reader, who has a list in ``log.histories``. ``Ragged.means(table)`` averages,
for each list, the rows of ``table`` that it names.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.fitted import training_clicks
from recbole_mindsim.features.text.projection import fit_projection
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer

logger = logging.getLogger(__name__)

WEIGHTS = (0.25, 0.5, 0.75, 1.0)
"""The weights in the average that validation tries for the copy that learned from simulated users."""
_STEPS_PER_VALIDATION = 25
"""On simulated users, a model is validated after this many steps, because a whole epoch could overtrain it."""

# Two sets of news vectors are compared on at most this many validation readers and impressions.
_MAX_READERS = 3000
_MAX_IMPRESSIONS = 20_000
_NEGATIVES = 5
"""Each article of a history is compared with this many random articles from all histories."""

StateDict = dict[str, Tensor]


def with_added_projection(config: NewsConfig, real: NewsDataset, larger: Split) -> NewsDataset:
    """Return the dataset ``real`` with news vectors fitted on ``larger``, the split that has the added users too."""
    settings = real.settings
    clicks = training_clicks(larger, with_added=True)
    projection = fit_projection(real.text_vectors, clicks, settings.embedding_size, settings.projection)
    return NewsDataset(config, real.split, replace(real.fitted, projection=projection))


def has_better_vectors(data: NewsDataset, other: NewsDataset) -> bool:
    """Return whether the news vectors of ``data`` predict validation readers' clicks better than ``other``'s.

    The two datasets have the same split, and differ only in their news vectors. The readers' histories have enough
    clicks to show a small gain, but a simulator may have been trained on them. So the AUC on the validation
    impressions has to be higher too.
    """
    return _predicts_histories_better(data, other) and _click_auc(data) > _click_auc(other)


def _click_auc(data: NewsDataset) -> float:
    """Return the validation AUC of scoring each candidate by its dot product with the mean of the reader's history."""
    log = data.log
    rows = data.split.rows("valid")
    stride = len(rows) // _MAX_IMPRESSIONS + 1
    rows = rows[::stride]
    candidates = log.candidates.take(rows)
    history_means = log.histories.take(log.reader[rows]).means(data.news_vectors)
    scores = np.vecdot(history_means[candidates.owners()], data.news_vectors[candidates.values])
    ranking = Ranking(candidates.like(scores), log.labels.take(rows).values)
    return float(ranking.auc().mean())


def _predicts_histories_better(data: NewsDataset, other: NewsDataset) -> bool:
    """Return whether the news vectors of ``data`` predict histories significantly better than those of ``other``.

    The measure is the leave-one-out AUC on the histories of a sample of validation readers. The two datasets have the
    same split. With fewer than two histories to compare on, the result is False.
    """
    rng = np.random.default_rng(0)
    log = data.log
    readers = np.unique(log.reader[data.split.rows("valid")])
    readers = rng.permutation(readers)[:_MAX_READERS]
    readers = readers[log.histories.lengths[readers] > 1]
    histories = log.histories.take(readers, data.settings.MAX_ITEM_LIST_LENGTH)
    if len(histories) < 2:
        return False
    negatives = [rng.permutation(histories.values) for _ in range(_NEGATIVES)]
    auc = _leave_one_out_auc(data.news_vectors, histories, negatives)
    other_auc = _leave_one_out_auc(other.news_vectors, histories, negatives)
    return is_significant_gain(auc - other_auc, histories.owners(), histories.values)


def _leave_one_out_auc(vectors: np.ndarray, histories: Ragged, negatives: list[np.ndarray]) -> np.ndarray:
    """Return, for each article of ``histories``, the share of its negatives that score lower than it.

    An article's score is its dot product with the sum of the rest of the history. Each array of ``negatives`` has one
    article for each of ``histories.values``.
    """
    history_sums = histories.means(vectors) * histories.lengths[:, None]
    rest_of_history = history_sums[histories.owners()] - vectors[histories.values]
    scores = np.vecdot(rest_of_history, vectors[histories.values])
    negative_scores = np.array([np.vecdot(rest_of_history, vectors[articles]) for articles in negatives])
    return np.asarray(np.mean(scores > negative_scores, axis=0))


def is_significant_gain(gains: np.ndarray, users: np.ndarray, clicked: np.ndarray) -> bool:
    """Return whether the mean gain is significant: its 95% interval is above zero, over users and over articles.

    ``gains`` holds paired differences in a metric, and ``users`` and ``clicked`` give the user and the article number
    of each. The interval over articles is needed because a day's clicks go to a few articles. A model that happens to
    favour those articles looks better for all users on that day, but is no better in the next week.
    """
    # ``by_user`` estimates the mean with each of ``groups`` as one independent unit. ``low`` is its lower end.
    return all(intervals.by_user(gains, groups).low > 0 for groups in (users, clicked))


def learn_from_added(
    trainer: NewsTrainer,
    untrained: Callable[[NewsConfig], NewsTrainer],
    real: NewsDataset,
    larger: NewsDataset,
) -> float:
    """Average the model of ``trainer`` in place with a copy that learns from the added users. Return the copy's weight.

    Both begin with the same parameters, so an average of their parameters is a working model too (Wortsman et al.,
    "Model soups", 2022). The setting ``augmentation`` is the weight, or ``validated`` to let validation choose it.

    Args:
        trainer: It has trained its model on ``real``.
        untrained: Returns a trainer with a new model, which has the initial parameters that the first one had.
        real: The dataset of the real users.
        larger: The dataset of the real and the added users.
    """
    model = trainer.model
    valid = real.part("valid")
    augmentation = real.settings.augmentation
    # These are the added users' impressions that have both a click and a non-click.
    added_rows = np.flatnonzero(~larger.log.real & larger.log.rankable)
    # A model without trainable weights has no optimizer, and ``augmentation: 0`` gives the copy no weight.
    if trainer.optimizer is None or not len(added_rows) or not augmentation:
        return 0.0
    if augmentation == "validated" and not len(valid):
        return 0.0

    real_state = copy.deepcopy(model.state_dict())
    # An epoch is never smaller than the validation set that follows it.
    epoch_size = max(_STEPS_PER_VALIDATION * real.settings.train_batch_size, len(valid))
    augmented_state = _train_augmented_copy(trainer, untrained, larger.only(added_rows, epoch_size), real)
    if isinstance(augmentation, str):
        weight = _validated_weight(model, real_state, augmented_state, valid)
        logger.info("Validation gives the simulated users a weight of %g", weight)
    else:
        weight = augmentation
    model.load_state_dict(_average(real_state, augmented_state, weight))
    return weight


def _train_augmented_copy(
    real_trainer: NewsTrainer,
    untrained: Callable[[NewsConfig], NewsTrainer],
    added: NewsDataset,
    real: NewsDataset,
) -> StateDict:
    """Train a new model on ``added`` and then on ``real``, and return its state after the stage that validates better.

    The parts that clicks do not train, such as MINDSim's auto-encoder and its GAN, are copied from ``real_trainer``.
    ``added`` holds the simulated users' impressions, and ``untrained`` is as in ``learn_from_added``.
    """
    real_model = real_trainer.model
    # ``for_ranking`` drops the stages that only a simulator needs, and ``history_epochs: 0`` drops MINDSim's
    # auto-encoder.
    settings = real.settings.for_ranking()
    if "history_epochs" in dict(settings):
        settings = settings.model_copy(update={"history_epochs": 0})
    trainable = {name for name, parameter in real_model.named_parameters() if parameter.requires_grad}
    state = {name: value for name, value in real_model.state_dict().items() if name not in trainable}
    trainers = []
    for stage, data in (("simulated", added), ("then-real", real.part("train"))):
        folder = Path(real_trainer.checkpoint_dir) / stage
        folder.mkdir(parents=True, exist_ok=True)
        trainer = untrained(NewsConfig(type(real_model), settings, checkpoint_dir=str(folder)))
        trainer.model.load_state_dict(state, strict=False)
        trainer.fit(data, real.part("valid"), show_progress=settings.show_progress)
        state = trainer.model.state_dict()
        trainers.append(trainer)
    # The order is reversed so that the later stage wins a tie.
    best_trainer = max(reversed(trainers), key=lambda trainer: trainer.best_valid_score)
    return dict(best_trainer.model.state_dict())


def _validated_weight(
    model: NewsRecommender, real_state: StateDict, augmented_state: StateDict, valid: NewsDataset
) -> float:
    """Return the best of ``WEIGHTS`` for ``augmented_state`` on ``valid``, or 0 if its gain is not significant.

    The gain is that of the averaged model over ``real_state``. This overwrites the state of ``model``.
    """
    log = valid.log

    def metric_by_impression(weight: float) -> np.ndarray:
        """Return each impression's validation metric, for the average that gives ``augmented_state`` this weight."""
        model.load_state_dict(_average(real_state, augmented_state, weight))
        ranking = Ranking(score_impressions(model, valid), log.labels.take(valid.rows).values)
        return ranking.metric(valid.settings.valid_metric)

    baseline = metric_by_impression(0.0)
    gains = {weight: metric_by_impression(weight) - baseline for weight in WEIGHTS}
    best_weight = max(WEIGHTS, key=lambda weight: gains[weight].mean())
    rows = valid.rows[log.rankable[valid.rows]]  # the impressions that a Ranking keeps
    first_clicks = log.clicks.padded(rows)[:, 0]
    return best_weight if is_significant_gain(gains[best_weight], log.user[rows], first_clicks) else 0.0


def _average(start: StateDict, end: StateDict, weight: float) -> StateDict:
    """Return the state that lies the share ``weight`` of the way from ``start`` to ``end``."""
    return {name: _interpolate(value, end[name], weight) for name, value in start.items()}


def _interpolate(start: Tensor, end: Tensor, weight: float) -> Tensor:
    """Return ``(1 - weight) * start + weight * end``, or ``start`` for a tensor that does not hold floats."""
    if not start.is_floating_point():  # such as a counter, which has to stay a whole number
        return start
    # Equal values are kept as they are, because interpolating between two infinite bounds would give NaN.
    return torch.where(start == end, start, start.lerp(end, weight))
