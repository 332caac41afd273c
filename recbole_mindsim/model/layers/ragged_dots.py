"""Products of queries with the vectors of their own lists of news, without gathering those vectors."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from recbole_mindsim.model.layers.basic import NewsTable


def ragged_dots(queries: Tensor, vectors: nn.Module, owner: Tensor, news: Tensor) -> Tensor:
    """For each of ``news``, its vector times the query of its ``owner``. The owners are in rising order."""
    if type(vectors) is NewsTable and queries.is_cpu and queries.dtype == torch.float32:
        starts = torch.searchsorted(owner, torch.arange(len(queries) + 1))
        return _FrozenDots.apply(queries, vectors.vectors, starts, news)
    return (queries.index_select(0, owner) * vectors(news)).sum(dim=1)


class _FrozenDots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, table: Tensor, starts: Tensor, news: Tensor) -> Tensor:
        context.save_for_backward(table, starts, news)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that this layout is in beta
            # The CPU's product takes a row's columns in any order.
            wanted = torch.sparse_csr_tensor(
                starts, news, torch.zeros(len(news)), (len(queries), len(table)), check_invariants=False
            )
            return torch.sparse.sampled_addmm(wanted, queries, table.T).values()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        table, starts, news = context.saved_tensors
        sums = nn.functional.embedding_bag(
            news, table, starts[:-1], mode="sum", per_sample_weights=gradient.contiguous()
        )
        return sums, None, None, None
