"""Fits the choice model, on sub-slates of logged impressions."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.subslates import best_subslates
from recbole_mindsim.model.behaviour.choice import ChoiceModel, Decisions
from recbole_mindsim.model.trainer.stage import require_finite
from recbole_mindsim.simulator.fitting.effects import fit_effects
from recbole_mindsim.simulator.logged import decisions_on, standard_scores
from recbole_mindsim.simulator.users.interface import UserModel

_SLATES = 30_000


def fit_choice(user_model: UserModel, data: NewsDataset, rng: np.random.Generator) -> ChoiceModel:
    """All weights on the training days and then, if the user model asks, two of them on the validation days."""
    train, valid = data.part("train"), data.part("valid")
    decisions = _decisions(user_model, train, _SLATES, rng)
    # Scores may have any scale, and the optimiser needs one near 1.
    scale = spread if (spread := float(decisions.score.std())) > 1e-6 else 1.0
    choice = ChoiceModel(user_model.state_size).to(user_model.device)
    fit_effects(choice, user_model, train, rng)
    repeats: list[Tensor] = [choice.log_repeat_penalty, choice.log_repeat_power]
    usual = torch.stack(repeats).detach()

    def prior() -> Tensor:
        # The first term decides the penalty where a log hardly ever shows a news twice.
        total = 2 * (torch.stack(repeats) - usual).square().sum() + 5 * choice.stop_by_state.square().sum()
        small = (*choice.stop_curve.parameters(), choice.popularity_weights)
        return total + 0.1 * sum(weight.square().sum() for weight in small)

    _maximise(choice, list(choice.parameters()), decisions, scale, prior, len(train))
    if len(valid) and user_model.may_overfit:
        free = [choice.sharpness, choice.stop_line.bias]
        trained = [weight.detach().clone() for weight in free]

        def near_trained() -> Tensor:
            return (
                25
                * torch.cat([(new - old).view(-1) for new, old in zip(free, trained, strict=True)])
                .square()
                .sum()
            )

        _maximise(
            choice, free, _decisions(user_model, valid, _SLATES // 3, rng), scale, near_trained, len(valid)
        )
    require_finite(choice, "choice model's", "learning_rate")
    choice.requires_grad_(False).sharpness.div_(scale)
    return choice


def _decisions(user_model: UserModel, data: NewsDataset, most: int, rng: np.random.Generator) -> Decisions:
    rows = np.resize(rng.permutation(data.rows), min(most, 8 * len(data)))
    # Slates of any size, most of them near the ten that agents usually show, and some lists whole.
    sizes = np.where(rng.random(len(rows)) < 0.1, 10**6, np.ceil(10 * rng.lognormal(0, 0.8, len(rows))))
    # Policies show better slates than random ones, and worse, so each draw leans towards high or low scores.
    lists, index = np.unique(rows, return_inverse=True)
    scores = standard_scores(user_model, data, lists).take(index)
    keys = rng.normal(0, 2, len(rows))[scores.owners()] * scores.values + rng.gumbel(size=len(scores.values))
    return decisions_on(user_model, data, best_subslates(data.log, rows, sizes, keys))


def _maximise(
    choice: ChoiceModel,
    weights: list[torch.nn.Parameter],
    decisions: Decisions,
    scale: float,
    prior: Callable[[], Tensor],
    impressions: int,
) -> None:
    """``prior`` weighs against ``impressions``, however many sub-slates each of them gave."""
    decisions, slates = replace(decisions, score=decisions.score / scale), int(decisions.slate.max()) + 1
    optimizer = torch.optim.LBFGS(weights, max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        total = prior() / min(impressions, slates) - choice.log_chances(decisions).sum() / slates
        optimizer.zero_grad()
        total.backward(inputs=weights)
        return total

    optimizer.step(loss)
