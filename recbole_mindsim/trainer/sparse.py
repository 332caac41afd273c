"""Updates that touch only the rows of a batch, for tables with a row for each user."""

import torch
from torch import nn
from torch.optim import Optimizer


def sparse_updates(model: nn.Module, dense: Optimizer, allowed: bool) -> Optimizer | None:
    """An optimizer for the sparse tables of ``model``, which steps whenever ``dense`` does.

    They get no weight decay, which would touch every row. RMSprop has no sparse form, so it gives way to Adam's.
    """
    tables = [own for own in model.modules() if isinstance(own, nn.Embedding) and own.sparse]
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
