"""MINDSim's first stage (section 3.2.1): a history to a user vector, and back."""

import torch
from torch import Tensor, nn

from recbole_mindsim.model.layers.transformer import CausalTransformer, Packing


class HistoryAutoEncoder(nn.Module):
    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.encoder = CausalTransformer(size, layers, heads, dropout)
        self.decoder = CausalTransformer(size, layers, heads, dropout)
        self.scale = 4 / size  # of equation 4's dot product, which starts as 4 times a cosine

    def users(self, history: Tensor, present: Tensor) -> Tensor:
        """Equation 3 and the tanh, for ``history`` [batch, length, size]. An empty history gives zeros."""
        packing = Packing(present)
        states = packing.pad(self.encoder(packing.pack(history), packing))
        return torch.tanh(states.sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1))

    def queries(self, users: Tensor, history: Tensor, packing: Packing) -> Tensor:
        """[tokens, size]: the decoder's query for each click, given the user and the clicks before it."""
        inputs = torch.cat([users[:, None], history[:, :-1]], dim=1)
        return self.decoder(packing.pack(inputs), packing) * self.scale

    def loss(self, news: nn.Module, history: Tensor, negatives: Tensor) -> Tensor:
        """Equation 5: each click of ``history`` against the clicks still to come and ``negatives``."""
        present, vectors = history > 0, news(history)
        packing = Packing(present)
        queries = self.queries(self.users(vectors, present), vectors, packing)
        own = packing.pack(packing.pad(queries) @ vectors.transpose(1, 2))
        columns = torch.arange(history.size(1), device=history.device)
        own = own.masked_fill((columns < packing.position[:, None]) | ~present[packing.row], -torch.inf)
        is_read = (history[:, :, None] == negatives).any(dim=1)
        others = (queries @ news(negatives).T).masked_fill(is_read[packing.row], -torch.inf)
        return nn.functional.cross_entropy(torch.cat([own, others], dim=1), packing.position)
