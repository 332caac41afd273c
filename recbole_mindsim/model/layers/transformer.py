"""The causal transformer of the MINDSim paper: equation 1 and appendix B.

Dropout acts on the inputs and on each sub-layer's output, not on the attention weights.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

POSITIONS = 64
"""Later tokens share the last position's vector, so a sequence may be longer than any seen in training."""


class Packing:
    """Where the tokens of right-padded sequences lie. All layers but attention skip the padding."""

    def __init__(self, present: Tensor) -> None:
        self.shape = present.shape
        self.row, self.position = present.nonzero(as_tuple=True)
        self._flat = self.row * present.size(1) + self.position

    def pack(self, padded: Tensor) -> Tensor:
        """[batch, length, ...] to [tokens, ...]."""
        return padded.flatten(0, 1).index_select(0, self._flat)

    def pad(self, packed: Tensor) -> Tensor:
        """[tokens, ...] to [batch, length, ...], with zeros for padding."""
        padded = packed.new_zeros(self.shape.numel(), *packed.shape[1:])
        return padded.index_copy_(0, self._flat, packed).unflatten(0, self.shape)


class Layer(nn.Module):
    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(size, 3 * size)
        self.merge = nn.Linear(size, size)
        self.attention_norm = nn.LayerNorm(size)
        self.widen = nn.Linear(size, 4 * size)
        self.narrow = nn.Linear(4 * size, size)
        self.output_norm = nn.LayerNorm(size)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        padded = packing.pad(self.query_key_value(tokens)).unflatten(2, (3, self.heads, -1))
        # Padding comes last, so the causal mask already hides it.
        query, key, value = padded.permute(2, 0, 3, 1, 4)
        mixed = scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.after_attention(tokens, packing.pack(mixed.transpose(1, 2)).flatten(1))

    def after_attention(self, tokens: Tensor, mixed: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.dropout(self.merge(mixed)))
        return self.output_norm(tokens + self.dropout(self.narrow(gelu(self.widen(tokens)))))


class CausalTransformer(nn.Module):
    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Embedding(POSITIONS, size)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(Layer(size, heads, dropout) for _ in range(layers))
        self.apply(small_weights)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """[tokens, size] to [tokens, size]."""
        tokens = self.dropout(tokens + self.positions(packing.position.clamp(max=POSITIONS - 1)))
        for layer in self.layers:
            tokens = layer(tokens, packing)
        return tokens


@torch.no_grad()
def small_weights(module: nn.Module) -> None:
    """RecBole's initial weights. A residual network then starts near the identity, so a model starts as
    the cosine to the mean of the history, which a small log could not teach it."""
    if isinstance(module, nn.Linear | nn.Embedding):
        module.weight.normal_(std=0.02)
    if isinstance(module, nn.Linear) and module.bias is not None:
        module.bias.zero_()
