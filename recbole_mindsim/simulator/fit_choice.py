"""Fits the choice model, on random sub-slates of training impressions."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.inputs.subslates import draw_subslates
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.simulator.logged import decisions_on
from recbole_mindsim.users.interface import UserModel

_SLATES = 30_000


def fit_choice(user_model: UserModel, data: NewsDataset, rng: np.random.Generator) -> ChoiceModel:
    rows = np.resize(rng.permutation(data.rows), min(_SLATES, 20 * len(data)))
    # Slates of any size, most of them near the ten that agents usually show, and some lists whole.
    sizes = np.where(rng.random(len(rows)) < 0.1, 10**6, np.ceil(10 * rng.lognormal(0, 0.8, len(rows))))
    decisions = decisions_on(user_model, data, draw_subslates(data.log, rows, sizes, rng))
    # Scores may have any scale, and the optimiser needs one near 1.
    scale = spread if (spread := float(decisions.score.std())) > 1e-6 else 1.0
    decisions = replace(decisions, score=decisions.score / scale)
    choice, impressions = ChoiceModel(user_model.state_size).to(user_model.device), min(len(rows), len(data))
    start = choice.log_repeat_penalty.detach().clone()
    optimizer = torch.optim.LBFGS(choice.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        # The priors weigh against impressions, however many sub-slates each gave. The one on the penalty
        # decides it where a log hardly ever shows a news twice.
        prior = 2 * (choice.log_repeat_penalty - start) ** 2 + 5 * choice.stop_by_state.square().sum()
        prior = prior + 0.1 * sum(weight.square().sum() for weight in choice.stop_curve.parameters())
        prior = prior + 0.1 * choice.popularity_weights.square().sum()
        total: Tensor = prior / impressions - choice.log_chances(decisions).sum() / len(rows)
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    choice.requires_grad_(False).sharpness.div_(scale)
    return choice
