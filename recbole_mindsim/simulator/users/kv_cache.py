"""Runs a causal transformer one token at a time for many users, with a key-value cache."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, layer_norm

from recbole_mindsim.data.ragged import positions
from recbole_mindsim.model.layers.transformer import POSITIONS, CausalTransformer

# These index the second axis of the cache.
_KEYS = 0
_VALUES = 1

_SMALLEST_GROWTH = 4
"""The cache starts with this many positions, and grows by at least as many at a time."""


class _Context(NamedTuple):
    """The cached tokens that each new token attends to, as lists that are laid end to end."""

    slots: Tensor  # [cached tokens]: where each lies in the cache, as position * users + user
    owners: Tensor  # [cached tokens]: the new token that attends to it
    starts: Tensor  # [new tokens]: where each one's list begins


class CachedTransformer:
    """Wraps a ``CausalTransformer``, and keeps the keys and values of every user's earlier tokens.

    Users differ tenfold in their number of tokens, so attention reads the cache as lists without padding.
    """

    def __init__(self, transformer: CausalTransformer, users: int) -> None:
        self._transformer = transformer
        self._layers: list[Any] = list(transformer.layers)
        self._user_count = users
        weight = transformer.positions.weight
        # The axes are [layer, keys or values, position, user, size]. The position comes before the user, so that
        # adding positions changes no token's slot.
        self._cache = weight.new_empty(len(self._layers), 2, _SMALLEST_GROWTH, users, weight.size(1))

    def feed(self, rows: np.ndarray, tokens: Tensor, token_positions: np.ndarray) -> Tensor:
        """Give each of the users ``rows`` one of ``tokens`` [rows, size], and return the outputs in the same shape.

        ``token_positions`` [rows] says where each token stands in its user's sequence, from 0. The tokens before it
        must have been fed already. Position 0 begins a new sequence.
        """
        device = tokens.device
        last_position = int(token_positions.max())
        self._grow_to_hold(last_position)
        slots = _index(token_positions * self._user_count + rows, device)
        # A first token attends to itself alone, so attention can be skipped if there are only first tokens.
        context = self._context(rows, token_positions, device) if last_position > 0 else None

        embedded_positions = _index(np.minimum(token_positions, POSITIONS - 1), device)
        tokens = tokens + self._transformer.positions.weight.index_select(0, embedded_positions)
        for layer, cache in zip(self._layers, self._cache.flatten(2, 3), strict=True):
            keys = cache[_KEYS]  # [slots, size]
            values = cache[_VALUES]
            query, key, value = _linear(layer.query_key_value, tokens).split(tokens.size(1), dim=1)
            keys.index_copy_(0, slots, key)
            values.index_copy_(0, slots, value)
            attended = value if context is None else _attend(query, keys, values, layer.heads, context)
            tokens = _norm(layer.attention_norm, _linear(layer.merge, attended).add_(tokens))
            wide = _linear(layer.widen, tokens)
            # Without the transpose, oneDNN would compile a kernel for each number of rows.
            torch.ops.aten.gelu_(wide.T)
            tokens = _norm(layer.output_norm, _linear(layer.narrow, wide).add_(tokens))
        return tokens

    def _grow_to_hold(self, position: int) -> None:
        """Grow the cache by half if ``position`` is past its end. Once is enough, since tokens come one at a time."""
        capacity = self._cache.size(2)
        if position >= capacity:
            growth = max(_SMALLEST_GROWTH, capacity // 2)
            self._cache = torch.cat([self._cache, torch.empty_like(self._cache[:, :, :growth])], dim=2)

    def _context(self, rows: np.ndarray, token_positions: np.ndarray, device: torch.device) -> _Context:
        """List what each new token attends to, which is its user's earlier tokens and itself."""
        lengths = token_positions + 1
        owners = np.repeat(np.arange(len(rows)), lengths)
        slots = positions(lengths) * self._user_count + rows[owners]
        starts = np.cumsum(lengths) - lengths
        return _Context(_index(slots, device), _index(owners, device), _index(starts, device))


def _attend(query: Tensor, keys: Tensor, values: Tensor, heads: int, context: _Context) -> Tensor:
    """Return the multi-head attention of each ``query`` [rows, size] over its list in ``context``, as [rows, size].

    ``keys`` and ``values`` are one layer's whole cache, [slots, size].
    """
    slots, owners, starts = context
    head_size = query.size(1) // heads
    products = keys.index_select(0, slots).mul_(query.index_select(0, owners))
    logits = products.view(-1, heads, head_size).sum(dim=2)  # [cached tokens, heads]
    del products  # this is the largest tensor here

    # These are the terms of a softmax within each list. The division by their totals comes last.
    offsets = torch.cat([starts, starts.new_full((1,), len(slots))])
    largest_logits = torch.segment_reduce(logits, "max", offsets=offsets, unsafe=True)
    logits.sub_(largest_logits.index_select(0, owners))
    weights = logits.mul_(head_size**-0.5).exp_()
    totals = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)

    # ``embedding_bag`` sums weighted rows without first copying them out of the cache.
    head_values = values.view(-1, head_size)  # [slots * heads, head size]
    weighted_sums = [
        embedding_bag(slots * heads + head, head_values, starts, mode="sum", per_sample_weights=head_weights)
        for head, head_weights in enumerate(weights.T.contiguous())
    ]
    return torch.stack(weighted_sums, dim=1).div_(totals[..., None]).flatten(1)


def _index(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)


def _linear(layer: Any, tokens: Tensor) -> Tensor:
    """Apply an ``nn.Linear`` without the overhead of calling a module."""
    return torch.addmm(layer.bias, tokens, layer.weight.T)


def _norm(layer: Any, tokens: Tensor) -> Tensor:
    """Apply an ``nn.LayerNorm`` without the overhead of calling a module."""
    return layer_norm(tokens, tokens.shape[1:], layer.weight, layer.bias)
