"""Fits the choice model and the response network for clicks, on sub-slates of logged impressions."""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import OF_LIST
from recbole_mindsim.features.subslates import best_subslates
from recbole_mindsim.model.behaviour.choice import ChoiceModel, Decisions
from recbole_mindsim.model.behaviour.response import RESPONSES, ResponseNetwork
from recbole_mindsim.model.trainer.stage import require_finite
from recbole_mindsim.simulator.fitting.network import resampled, trained, untrained
from recbole_mindsim.simulator.logged import decisions_on, standard_scores
from recbole_mindsim.simulator.users.interface import UserModel

_SLATES, _MOST_SLATES, _BATCH = 30_000, 100_000, 400
"""The choice model's first fit takes the first number, and the network up to the second."""
_PENALTIES = 0.15, 0.03
_NOT_IN_CLICKS_ALONE = OF_LIST | {"read by this reader"}


class _Clicking(nn.Module):
    def __init__(self, choice: ChoiceModel, network: ResponseNetwork) -> None:
        super().__init__()
        self.choice, self.network = choice, network

    def response(self, decisions: Decisions) -> Tensor:
        return self.network.forward(decisions.reader, decisions.inputs, decisions.owner)


def fit_clicks(
    user_model: UserModel, data: NewsDataset, rng: np.random.Generator, unused: Collection[str] = ()
) -> tuple[ChoiceModel, ResponseNetwork]:
    """On the training days. The validation days stop the network and, if the user model asks, set the level."""
    train, valid, device = data.part("train"), data.part("valid"), user_model.device
    decisions, readers = _decisions(user_model, train, min(_MOST_SLATES, max(_SLATES, len(train))), rng)
    # Scores may have any scale, and the optimiser needs one near 1.
    scale = spread if (spread := float(decisions.score.std())) > 1e-6 else 1.0
    decisions, choice = (
        replace(decisions, score=decisions.score / scale),
        ChoiceModel(user_model.state_size).to(device),
    )
    usual = torch.stack([choice.log_repeat_penalty, choice.log_repeat_power]).detach()

    def prior() -> Tensor:
        # The first term decides the penalty where a log hardly ever shows a news twice.
        repeats = torch.stack([choice.log_repeat_penalty, choice.log_repeat_power])
        total = 2 * (repeats - usual).square().sum() + 5 * choice.stop_by_state.square().sum()
        return total + 0.1 * sum(
            weight.square().sum() for weight in (*choice.stop_curve.parameters(), choice.popularity_weights)
        )

    _maximise(
        choice, list(choice.parameters()), decisions.take(decisions.number < _SLATES), 0.0, prior, len(train)
    )
    unused = {*unused, *(_NOT_IN_CLICKS_ALONE if data.log.clicks_only else ())}
    model = _Clicking(choice, untrained(decisions.reader, decisions.inputs, unused, rng))
    if len(valid):
        held_out, judges = _decisions(user_model, valid, _SLATES // 3, rng)
        held_out, batches = replace(held_out, score=held_out.score / scale), _batches(decisions)
        del decisions
        weights, cases = (
            resampled(readers.max() + 1, rng)[:, readers].to(device),
            min(len(train), len(readers)),
        )

        def loss(batch: Decisions) -> Tensor:
            chances = choice.log_chances(batch, model.response(batch))
            total = (chances * weights[:, batch.number[batch.slate]]).sum() * cases / len(readers)
            return RESPONSES * prior() / len(batches) - total

        def levelled(own: _Clicking, response: Tensor) -> ChoiceModel:
            return (
                _levelled(own.choice, held_out, response.mean(dim=0), len(valid))
                if user_model.may_overfit
                else own.choice
            )

        def judge(own: _Clicking) -> np.ndarray:
            response = torch.no_grad()(own.response)(held_out)
            chances = torch.no_grad()(levelled(own, response).log_chances)(held_out, response)
            return np.bincount(judges[held_out.slate.cpu()], chances.mean(dim=0).cpu())

        best = trained(model, model.network, batches, cases, loss, judge, _PENALTIES, rng)
        model = _Clicking(levelled(best, best.response(held_out).detach()), best.network)
    require_finite(model.choice, "choice model's", "learning_rate")
    model.requires_grad_(False).choice.sharpness.div_(scale)
    return model.choice, model.network


def _decisions(
    user_model: UserModel, data: NewsDataset, most: int, rng: np.random.Generator
) -> tuple[Decisions, np.ndarray]:
    """With each slate's user, numbered from 0."""
    rows = np.resize(rng.permutation(data.rows), min(most, 8 * len(data)))
    # Slates of any size, most of them near the ten that agents usually show, and some lists whole.
    sizes = np.where(rng.random(len(rows)) < 0.1, 10**6, np.ceil(10 * rng.lognormal(0, 0.8, len(rows))))
    # Policies show better slates than random ones, and worse, so each draw leans towards high or low scores.
    lists, index = np.unique(rows, return_inverse=True)
    scores = standard_scores(user_model, data, lists).take(index)
    keys = rng.normal(0, 2, len(rows))[scores.owners()] * scores.values + rng.gumbel(size=len(scores.values))
    slates = best_subslates(data.log, rows, sizes, keys)
    return decisions_on(user_model, data, slates), np.unique(data.log.user[rows], return_inverse=True)[1]


def _batches(decisions: Decisions) -> list[Decisions]:
    """Cut in sixteen, and each of those again, since ``take`` reads all of them and copies its part."""
    if (count := len(decisions.number)) <= _BATCH:
        return [decisions]
    parts = min(16, 2 ** math.ceil(math.log2(count / _BATCH)))
    part = torch.arange(count, device=decisions.number.device) * parts // count
    return [batch for own in range(parts) for batch in _batches(decisions.take(part == own))]


def _levelled(trained: ChoiceModel, decisions: Decisions, response: Tensor, impressions: int) -> ChoiceModel:
    """With the level of clicks and the weight of the scores that suit ``decisions``."""
    choice = copy.deepcopy(trained)
    free = [choice.sharpness, choice.stop_line.bias]
    before = [weight.detach().clone() for weight in free]

    def near_trained() -> Tensor:
        return (
            25
            * torch.cat([(new - old).view(-1) for new, old in zip(free, before, strict=True)]).square().sum()
        )

    _maximise(choice, free, decisions, response, near_trained, impressions)
    return choice


def _maximise(
    choice: ChoiceModel,
    weights: list[nn.Parameter],
    decisions: Decisions,
    response: Tensor | float,
    prior: Callable[[], Tensor],
    impressions: int,
) -> None:
    """``prior`` weighs against ``impressions``, however many sub-slates each of them gave."""
    slates = len(decisions.number)
    optimizer = torch.optim.LBFGS(weights, max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        total = prior() / min(impressions, slates) - choice.log_chances(decisions, response).sum() / slates
        optimizer.zero_grad()
        total.backward(inputs=weights)
        return total

    optimizer.step(loss)
