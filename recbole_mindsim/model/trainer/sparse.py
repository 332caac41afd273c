"""Sparse updates of embedding tables with a row for each user, so that a step touches only the rows of its batch."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from recbole_mindsim.model.layers.basic import UserIds


def sparse_updates(model: nn.Module, dense_optimizer: Optimizer, allowed: bool) -> Optimizer | None:
    """Return a second optimizer for the model's sparse tables, which steps whenever ``dense_optimizer`` does.

    The sparse tables are all ``UserIds``, and any other table that the model declares as sparse. They get no weight
    decay, which would touch every row. They use SGD or Adagrad if ``dense_optimizer`` does, and sparse Adam otherwise,
    because RMSprop has no sparse form.

    The result is None if there are no such tables, or if sparse updates are not ``allowed``. In the latter case the
    tables are made dense.
    """
    tables: list[Any] = [module for module in model.modules() if _is_sparse_table(module)]
    for table in tables:
        table.sparse = allowed
    if not (allowed and tables):
        return None
    takes_sparse_gradients = isinstance(dense_optimizer, torch.optim.SGD | torch.optim.Adagrad)
    optimizer_class: Any = type(dense_optimizer) if takes_sparse_gradients else torch.optim.SparseAdam
    sparse_optimizer = optimizer_class([table.weight for table in tables], lr=dense_optimizer.defaults["lr"])

    def step_sparse_tables(*_: object) -> None:
        """Update the sparse tables. This runs just before each step of the dense optimizer."""
        sparse_optimizer.step()
        sparse_optimizer.zero_grad()  # the dense optimizer holds these weights too, and skips those without a gradient

    dense_optimizer.register_step_pre_hook(step_sparse_tables)
    return sparse_optimizer


def _is_sparse_table(module: nn.Module) -> bool:
    """Return whether ``module`` is a ``UserIds``, or an embedding that was made with ``sparse=True``."""
    return isinstance(module, UserIds) or getattr(module, "sparse", False) is True
