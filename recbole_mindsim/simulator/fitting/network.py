"""Trains a response network from zero, for as long as data that it has not seen gains by it."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE
from recbole_mindsim.model.behaviour.response import RESPONSES, ResponseNetwork

_ROUNDS, _PATIENCE, _MOST_STEPS = 25, 3, 120
_LEARNING_RATE = 0.005
_CLEAR = 2
"""A network stays at zero unless it gains so many standard errors."""

Model = TypeVar("Model", bound=nn.Module)


def resampled(readers: int, rng: np.random.Generator) -> Tensor:
    """[responses, readers]: how often each reader counts for each response."""
    return torch.tensor(rng.poisson(1, (RESPONSES, readers)), dtype=torch.float32)


def untrained(
    reader: Tensor, candidates: Tensor | None, unused: Collection[str], rng: np.random.Generator
) -> ResponseNetwork:
    """With the bounds and the scales of these inputs."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        network = ResponseNetwork(RESPONSES)
    network.gain.zero_()
    for first, inputs in ((0, candidates), (len(OF_CANDIDATE), reader)):
        for at, column in enumerate([] if inputs is None else inputs.T.cpu().numpy(), first):
            if INPUTS[at] not in unused and len(column := column[np.isfinite(column)]):
                low, high, spread = float(column.min()), float(column.max()), float(column.std(dtype=float))
                network.low[at], network.high[at], network.centre[at] = (
                    low,
                    high,
                    float(column.mean(dtype=float)),
                )
                # An input that seldom moves would be blown up by its deviation alone.
                network.gain[at] = 1 / max(spread, (high - low) / 20) if high - low > 1e-4 else 0
    return network.to(reader.device)


@contextmanager
def _in_small_steps() -> Iterator[None]:
    """They gain nothing from threads. Unused weights decay into denormal numbers, which are many times slower."""
    torch.set_flush_denormal(True)
    try:
        with limited_to(1):
            yield
    finally:
        torch.set_flush_denormal(False)


@_in_small_steps()
def trained(
    model: Model,
    network: ResponseNetwork,
    batches: Sequence[Any],
    cases: int,
    loss: Callable[[Any], Tensor],
    judge: Callable[[Model], np.ndarray],
    penalties: tuple[float, float],
    rng: np.random.Generator,
) -> Model:
    """A copy of ``model``, of which ``network`` is a part, at its best by ``judge``.

    ``loss`` is summed over a batch's share of the ``cases``. ``judge`` gives a log-likelihood for each held-out reader.
    The ``penalties`` are on each input's weights and on the later layers', in standard errors of a mean over the cases.
    """
    first, start = copy.deepcopy(model), judge(model)
    best, gains, misses = first, 0 * start, 0
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
    steps = min(_MOST_STEPS, max(20, cases // 100))
    average: Any = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(1 - 2 / steps))
    order = iter(
        np.concatenate([rng.permutation(len(batches)) for _ in range(_ROUNDS * steps // len(batches) + 1)])
    )
    for _ in range(_ROUNDS):
        for _ in range(steps):
            penalty = penalties[0] * (network.first.square().sum(dim=2) + 1e-8).sqrt().sum()
            penalty += penalties[1] / 2 * (network.second.square().sum() + network.last.square().sum())
            optimizer.zero_grad()
            (loss(batches[next(order)]) * len(batches) / cases + penalty / cases**0.5).backward()
            optimizer.step()
            average.update_parameters(model)
        now, misses = judge(average.module) - start, misses + 1
        if now.sum() > gains.sum():
            misses = 0 if now.sum() > 1.003 * gains.sum() + 3 else misses
            best, gains = copy.deepcopy(average.module), now
        if misses == _PATIENCE:
            break
        optimizer.param_groups[0]["lr"] *= 0.5 if misses else 1
    return best if gains.sum() > _CLEAR * gains.std() * len(gains) ** 0.5 else first
