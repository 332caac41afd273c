"""Dot products of queries with the vectors of their candidates, where the lists of candidates differ in length."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from recbole_mindsim.model.layers.basic import NewsTable


def ragged_dots(queries: Tensor, vectors: nn.Module, query_rows: Tensor, articles: Tensor) -> Tensor:
    """Return the dot product of ``queries[query_rows[i]]`` and the vector of ``articles[i]``, for every pair ``i``.

    ``queries`` is [queries, size], and ``vectors`` maps article numbers to vectors. ``query_rows`` and ``articles``
    are [pairs], and ``query_rows`` is in ascending order.
    """
    # A ``NewsTable`` is a frozen lookup table, whose matrix [articles, size] is its attribute ``vectors``.
    if type(vectors) is NewsTable and queries.is_cpu and queries.dtype == torch.float32:
        offsets = torch.searchsorted(query_rows, torch.arange(len(queries) + 1))
        return _FrozenTableDots.apply(queries, vectors.vectors, offsets, articles)
    return (queries.index_select(0, query_rows) * vectors(articles)).sum(dim=1)


class _FrozenTableDots(torch.autograd.Function):
    """The fast path, which reads a frozen table in place and so never copies a vector for every pair.

    The articles of query ``i`` are ``articles[offsets[i] : offsets[i + 1]]``. Only the queries get a gradient.
    """

    @staticmethod
    def forward(context: Any, queries: Tensor, table: Tensor, offsets: Tensor, articles: Tensor) -> Tensor:
        """Return the dot products [pairs], by computing ``queries @ table.T`` only at the wanted pairs."""
        context.save_for_backward(table, offsets, articles)
        # Torch warns that sparse CSR tensors are in beta.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # CSR wants the columns of a row sorted, but on a CPU the product takes them in any order.
            pairs = torch.sparse_csr_tensor(
                offsets,
                articles,
                torch.zeros(len(articles)),
                (len(queries), len(table)),
                check_invariants=False,
            )
            return torch.sparse.sampled_addmm(pairs, queries, table.T).values()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        """A query's gradient is the sum of its articles' vectors, weighted by the gradients of their products."""
        table, offsets, articles = context.saved_tensors
        query_gradients = nn.functional.embedding_bag(
            articles, table, offsets[:-1], mode="sum", per_sample_weights=gradient.contiguous()
        )
        return query_gradients, None, None, None
