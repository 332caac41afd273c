"""The debiased Sinkhorn divergence (Feydy et al., 2019), computed in blocks.

It equals that of geomloss's ``SamplesLoss``, which the tests check. That class holds four whole cost matrices, and
took four times as long for two samples of 3,000 vectors.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BLUR = 0.05
DIAMETER = 2.0  # of unit vectors
_CELLS_PER_BLOCK = 1 << 18  # which fit the processor's cache


class _Measure(NamedTuple):
    """Distinct points [points, size], and the share of a sample that each has."""

    points: Tensor
    weights: Tensor


def sinkhorn(first: np.ndarray, second: np.ndarray) -> float:
    """Return the divergence between two samples of unit vectors, with half the squared distance as the cost."""
    a = _measure(first)
    b = _measure(second)
    a_to_b, b_to_a = _potentials(a, b)
    a_to_itself, _ = _potentials(a, a)
    b_to_itself, _ = _potentials(b, b)
    return float(a.weights @ (a_to_b - a_to_itself) + b.weights @ (b_to_a - b_to_itself))


def _measure(sample: np.ndarray) -> _Measure:
    """Merge a sample's equal vectors. A popular article is clicked many times, and each copy would cost a row."""
    points, counts = np.unique(sample, axis=0, return_counts=True)
    return _Measure(
        torch.tensor(points, dtype=torch.float32), torch.tensor(counts / len(sample), dtype=torch.float32)
    )


def _potentials(a: _Measure, b: _Measure) -> tuple[Tensor, Tensor]:
    """Return the dual potentials of the transport between two measures, on the points of ``a`` and on those of ``b``.

    The blur is halved at each iteration, from the diameter down. Both potentials are updated at once, and each update
    is averaged with the last, so that the result is symmetric in the two measures.
    """

    def updated(temperature: float, on_a: Tensor, on_b: Tensor) -> tuple[Tensor, Tensor]:
        """Return both potentials after one Sinkhorn update at this ``temperature``, which is the squared blur."""
        new_on_a = _soft_minimum(temperature, a.points, b, on_b)
        return new_on_a, new_on_a if a is b else _soft_minimum(temperature, b.points, a, on_a)

    halved_blurs = np.exp(np.arange(np.log(DIAMETER), np.log(BLUR), np.log(0.5)))
    on_a, on_b = updated(DIAMETER**2, torch.zeros_like(a.weights), torch.zeros_like(b.weights))
    for blur in (DIAMETER, *halved_blurs, BLUR):
        new_on_a, new_on_b = updated(blur**2, on_a, on_b)
        on_a = (on_a + new_on_a) / 2
        on_b = (on_b + new_on_b) / 2
    return updated(BLUR**2, on_a, on_b)


def _soft_minimum(temperature: float, points: Tensor, target: _Measure, target_potential: Tensor) -> Tensor:
    """Return, for each of ``points``, the soft minimum over the target's points of the cost less their potential."""
    # Half the squared distance is half of each squared length, less the dot product.
    biases = target.weights.log() + (target_potential - target.points.square().sum(dim=1) / 2) / temperature
    log_sums = []
    for block in points.split(max(1, _CELLS_PER_BLOCK // len(target.points))):
        logits = torch.addmm(biases, block, target.points.T, alpha=1 / temperature)
        highest = logits.amax(dim=1, keepdim=True)
        # The floor spares the processor denormal numbers, which add nothing and are many times slower.
        log_sums.append(logits.sub_(highest).clamp_(min=-50).exp_().sum(dim=1).log_() + highest[:, 0])
    return points.square().sum(dim=1) / 2 - temperature * torch.cat(log_sums)
