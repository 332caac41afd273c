"""The debiased Sinkhorn divergence, by geomloss's solver but without its four whole cost matrices."""

import numpy as np
import torch
from geomloss._legacy.sinkhorn_divergence import scaling_parameters, sinkhorn_cost, sinkhorn_loop
from torch import Tensor

BLUR = 0.05
DIAMETER = 2.0  # of unit vectors
_CELLS = 1 << 18  # which fit the processor's cache


def sinkhorn(first: np.ndarray, second: np.ndarray) -> float:
    """Between two samples of unit vectors, with half the squared distance as the cost."""
    (a, x), (b, y) = _measure(first), _measure(second)
    _, eps, schedule, rho = scaling_parameters(x, y, 2, BLUR, None, DIAMETER, 0.5)
    with torch.no_grad():  # which also undoes the solver's switching gradients on
        potentials = sinkhorn_loop(_softmin, a.log(), b.log(), (x, x), (y, y), (x, y), (y, x), schedule, rho)
        return float(sinkhorn_cost(eps, rho, a, b, *potentials))


def _measure(sample: np.ndarray) -> tuple[Tensor, Tensor]:
    """Popular news is clicked many times, and each copy would cost a row and a column."""
    points, counts = np.unique(sample, axis=0, return_counts=True)
    return torch.tensor(counts / len(sample), dtype=torch.float32), torch.tensor(points, dtype=torch.float32)


def _softmin(eps: float, clouds: tuple[Tensor, Tensor], potential: Tensor) -> Tensor:
    x, y = clouds
    bias, totals = potential - y.square().sum(dim=1) / (2 * eps), torch.empty(len(x))
    step = max(1, _CELLS // len(y))
    for block, total in zip(x.split(step), totals.split(step), strict=True):
        logits = torch.addmm(bias, block, y.T, alpha=1 / eps)
        top = logits.amax(dim=1, keepdim=True)
        # The floor spares the processor denormal numbers, which add nothing and are many times slower.
        total.copy_(logits.sub_(top).clamp_(min=-50).exp_().sum(dim=1).log_() + top[:, 0])
    return x.square().sum(dim=1) / 2 - eps * totals
