"""Lets validation choose how much a model takes from one that simulated users have taught."""

import copy
import logging

import numpy as np

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.impressions import NewsTrainer

WEIGHTS = (0.25, 0.5, 0.75, 1.0)


def blend(trainer: NewsTrainer, taught: NewsTrainer, valid: NewsDataset) -> float:
    """Move the model of ``trainer`` towards that of ``taught``, and return by what share of the way.

    Both began with the same weights, so those between them make a model too (Wortsman et al., "Model soups", 2022).
    It does not move unless validation gains more than a standard error.
    """
    model, log = trainer.model, valid.log
    start, end = copy.deepcopy(model.state_dict()), taught.model.state_dict()
    labels, users = log.labels.take(valid.rows).values, log.user[valid.rows[log.rankable[valid.rows]]]

    def scores_at(weight: float) -> np.ndarray:
        model.load_state_dict(
            {
                name: value.lerp(end[name], weight) if value.is_floating_point() else value
                for name, value in start.items()
            }
        )
        return Ranking(score_impressions(model, valid), labels).metric(valid.settings.valid_metric)

    without = scores_at(0.0)
    gains = {weight: intervals.by_user(scores_at(weight) - without, users) for weight in WEIGHTS}
    best = max(WEIGHTS, key=lambda weight: gains[weight].value)
    chosen = best if gains[best].value > (gains[best].high - gains[best].value) / 1.96 else 0.0
    scores_at(chosen)
    trainer.best_valid_result = trainer.evaluate(valid)
    logging.getLogger(__name__).info("Validation gives the simulated users a weight of %g", chosen)
    return chosen
