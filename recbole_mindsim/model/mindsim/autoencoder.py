"""MINDSim's first stage, an auto-encoder of histories (section 3.2.1 of the paper).

A ``Packing`` converts between padded sequences [batch, length, ...] and the flat list [tokens, ...] of their real
elements. Its ``row`` and ``position`` give each token's sequence, and its index in that sequence.
"""

import torch
from torch import Tensor, nn

from recbole_mindsim.model.layers.transformer import CausalTransformer, Packing


class HistoryAutoEncoder(nn.Module):
    """Encodes a history as one user vector, from which the decoder predicts the same history click by click."""

    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.encoder = CausalTransformer(size, layers, heads, dropout)
        self.decoder = CausalTransformer(size, layers, heads, dropout)
        self.scale = 4 / size  # so that the dot product of equation 4 starts as 4 times a cosine

    def users(self, history: Tensor, present: Tensor) -> Tensor:
        """Encode the news vectors ``history`` [batch, length, size] as user vectors [batch, size].

        A user vector is the tanh of the encoder's mean state (equation 3). An empty history gives zeros. ``present``
        [batch, length] is false for padding.
        """
        packing = Packing(present)
        states = packing.pad(self.encoder(packing.pack(history), packing))
        lengths = present.sum(dim=1, keepdim=True)
        return torch.tanh(states.sum(dim=1) / lengths.clamp(min=1))

    def queries(self, users: Tensor, history: Tensor, packing: Packing) -> Tensor:
        """Return the decoder's query for each click, [tokens, size], from the user vector and the earlier clicks.

        The dot product of a query and an article's vector is the logit of that article being the click. ``users``
        is [batch, size], ``history`` holds news vectors [batch, length, size], and ``packing`` marks its real clicks.
        """
        inputs = torch.cat([users[:, None], history[:, :-1]], dim=1)
        return self.decoder(packing.pack(inputs), packing) * self.scale

    def loss(self, news: nn.Module, history: Tensor, negatives: Tensor) -> Tensor:
        """Return the mean cross-entropy of reconstructing each click of ``history`` (equation 5).

        A click competes with the later clicks of its history, and with those of ``negatives`` that the user has not
        read. ``history`` [batch, length] and ``negatives`` [negatives] are article numbers, which ``news`` maps to
        vectors.
        """
        present = history > 0
        vectors = news(history)
        packing = Packing(present)
        queries = self.queries(self.users(vectors, present), vectors, packing)

        history_logits = packing.pack(packing.pad(queries) @ vectors.transpose(1, 2))  # [tokens, length]
        is_earlier = torch.arange(history.size(1), device=history.device) < packing.position[:, None]
        history_logits = history_logits.masked_fill(is_earlier | ~present[packing.row], -torch.inf)

        is_read = (history[:, :, None] == negatives).any(dim=1)
        negative_logits = (queries @ news(negatives).T).masked_fill(is_read[packing.row], -torch.inf)

        # The history's columns come first, so the right column for a click is its position in the history.
        logits = torch.cat([history_logits, negative_logits], dim=1)
        return nn.functional.cross_entropy(logits, packing.position)
