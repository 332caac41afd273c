"""A causal transformer run one token at a time for many users, with a key-value cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, layer_norm

from recbole_mindsim.data.ragged import positions
from recbole_mindsim.model.layers.transformer import POSITIONS, CausalTransformer


class CachedTransformer:
    """Users differ tenfold in their number of tokens, so attention reads the cache as lists, unpadded."""

    def __init__(self, transformer: CausalTransformer, users: int) -> None:
        self._transformer = transformer
        self._layers: list[Any] = list(transformer.layers)
        weight = transformer.positions.weight
        # [layer, keys or values, position, user, size]: growing it leaves every token in its place.
        self._cache = weight.new_empty(len(self._layers), 2, 4, users, weight.size(1))

    def feed(self, rows: np.ndarray, tokens: Tensor, places: np.ndarray) -> Tensor:
        """The outputs for ``tokens`` [rows, size], each put at its place after that user's earlier tokens."""
        last, (_, _, room, users, size) = int(places.max()), self._cache.shape
        if last >= room:
            self._cache = torch.cat(
                [self._cache, torch.empty_like(self._cache[:, :, : max(4, room // 2)])], dim=2
            )

        def index(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(tokens.device)

        slots = index(places * users + rows)
        if last:
            lengths = places + 1
            owners = np.repeat(np.arange(len(rows)), lengths)
            reading = (
                index(positions(lengths) * users + rows[owners]),
                index(owners),
                index(np.cumsum(lengths) - lengths),
            )
        tokens = tokens + self._transformer.positions.weight.index_select(
            0, index(np.minimum(places, POSITIONS - 1))
        )
        for layer, cache in zip(self._layers, self._cache.flatten(2, 3), strict=True):
            query, key, mixed = _linear(layer.query_key_value, tokens).split(size, dim=1)
            cache[0].index_copy_(0, slots, key)
            cache[1].index_copy_(0, slots, mixed)
            if last:  # a first token attends to itself alone, and takes its own value
                mixed = _attend(query, cache[0], cache[1], layer.heads, *reading)
            tokens = _norm(layer.attention_norm, _linear(layer.merge, mixed).add_(tokens))
            wide = _linear(layer.widen, tokens)
            torch.ops.aten.gelu_(
                wide.T
            )  # transposed, or oneDNN would compile a kernel for each number of rows
            tokens = _norm(layer.output_norm, _linear(layer.narrow, wide).add_(tokens))
        return tokens


def _attend(
    query: Tensor, keys: Tensor, values: Tensor, heads: int, slots: Tensor, owners: Tensor, starts: Tensor
) -> Tensor:
    width = query.size(1) // heads
    logits = keys.index_select(0, slots).mul_(query.index_select(0, owners)).view(-1, heads, width).sum(dim=2)
    offsets = torch.cat([starts, starts.new_full((1,), len(slots))])
    top = torch.segment_reduce(logits, "max", offsets=offsets, unsafe=True)
    weights = logits.sub_(top.index_select(0, owners)).mul_(width**-0.5).exp_()
    totals = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)
    sums = [
        embedding_bag(
            slots * heads + head, values.view(-1, width), starts, mode="sum", per_sample_weights=weight
        )
        for head, weight in enumerate(weights.T.contiguous())
    ]
    return torch.stack(sums, dim=1).div_(totals[..., None]).flatten(1)


def _linear(layer: Any, tokens: Tensor) -> Tensor:
    return torch.addmm(layer.bias, tokens, layer.weight.T)


def _norm(layer: Any, tokens: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[1:], layer.weight, layer.bias)
