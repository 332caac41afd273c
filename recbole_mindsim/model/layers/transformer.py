"""The causal transformer of the MINDSim paper, from its equation 1 and appendix B.

Dropout acts on the inputs and on each sub-layer's output, not on the attention weights.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

POSITIONS = 64
"""The number of position embeddings. Later tokens share the last, so a sequence may be longer than any in training."""


class Packing:
    """Converts between right-padded sequences and a flat list of their real tokens.

    All layers but attention work on the flat list, and so spend no time on padding. ``present`` [batch, length] is
    false for padding. ``row`` and ``position`` [tokens] give each token's sequence, and its index in that sequence.
    """

    def __init__(self, present: Tensor) -> None:
        self.shape = present.shape
        self.row, self.position = present.nonzero(as_tuple=True)
        self._flat_index = self.row * present.size(1) + self.position

    def pack(self, padded: Tensor) -> Tensor:
        """Turn [batch, length, ...] into [tokens, ...]."""
        return padded.flatten(0, 1).index_select(0, self._flat_index)

    def pad(self, packed: Tensor) -> Tensor:
        """Turn [tokens, ...] into [batch, length, ...], with zeros for padding."""
        padded = packed.new_zeros(self.shape.numel(), *packed.shape[1:])
        return padded.index_copy_(0, self._flat_index, packed).unflatten(0, self.shape)


class TransformerLayer(nn.Module):
    """Causal self-attention and then a feed-forward network, each followed by a residual sum and a layer norm."""

    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(size, 3 * size)
        self.merge = nn.Linear(size, size)  # the attention's output layer
        self.attention_norm = nn.LayerNorm(size)
        self.widen = nn.Linear(size, 4 * size)
        self.narrow = nn.Linear(4 * size, size)
        self.output_norm = nn.LayerNorm(size)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Map the packed ``tokens`` [tokens, size] to the same shape."""
        attended = self.merge(self._attend(tokens, packing))
        tokens = self.attention_norm(tokens + self.dropout(attended))
        transformed = self.narrow(gelu(self.widen(tokens)))
        return self.output_norm(tokens + self.dropout(transformed))

    def _attend(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Return the concatenated outputs of the attention heads, [tokens, size]."""
        padded = packing.pad(self.query_key_value(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = padded.permute(2, 0, 3, 1, 4)  # each is [batch, heads, length, size / heads]
        # Padding comes last, so the causal mask already hides it.
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        return packing.pack(attended.transpose(1, 2)).flatten(1)


class CausalTransformer(nn.Module):
    """A stack of layers on learned position embeddings, in which a token sees only itself and earlier tokens."""

    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Embedding(POSITIONS, size)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(TransformerLayer(size, heads, dropout) for _ in range(layers))
        self.apply(init_small_weights)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Map the packed ``tokens`` [tokens, size] to the same shape."""
        positions = packing.position.clamp(max=POSITIONS - 1)
        tokens = self.dropout(tokens + self.positions(positions))
        for layer in self.layers:
            tokens = layer(tokens, packing)
        return tokens


@torch.no_grad()
def init_small_weights(module: nn.Module) -> None:
    """Give a linear layer or an embedding RecBole's initial weights.

    A residual network then starts near the identity. So a model starts by scoring the cosine to the mean of the
    history, which a small log could not teach it.
    """
    if isinstance(module, nn.Linear | nn.Embedding):
        module.weight.normal_(std=0.02)
    if isinstance(module, nn.Linear) and module.bias is not None:
        module.bias.zero_()
