"""Updates that touch only the rows of a batch, for tables with a row for each user."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from recbole_mindsim.model.layers.basic import UserIds


def sparse_updates(model: nn.Module, dense: Optimizer, allowed: bool) -> Optimizer | None:
    """An optimizer for the per-user and other sparse tables of ``model``, which steps whenever ``dense`` does.

    They get no weight decay, which would touch every row. RMSprop has no sparse form, so it gives way to Adam's.
    """
    tables: list[Any] = [
        own for own in model.modules() if isinstance(own, UserIds) or getattr(own, "sparse", False) is True
    ]
    for table in tables:
        table.sparse = allowed
    if not (allowed and tables):
        return None
    kind = type(dense) if isinstance(dense, torch.optim.SGD | torch.optim.Adagrad) else torch.optim.SparseAdam
    sparse = kind([table.weight for table in tables], lr=dense.defaults["lr"])

    def step(*_: object) -> None:
        sparse.step()
        sparse.zero_grad()  # so that ``dense`` skips them

    dense.register_step_pre_hook(step)
    return sparse
