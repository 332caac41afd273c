"""Layers that several models share. ``present`` is true where a sequence holds no padding."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


def masked_softmax(logits: Tensor, present: Tensor) -> Tensor:
    """Over the last axis. An empty sequence gets weights of zero."""
    return logits.masked_fill(~present, torch.finfo(logits.dtype).min).softmax(dim=-1) * present


def masked_mean(states: Tensor, present: Tensor) -> Tensor:
    return (states * present[..., None]).sum(dim=-2) / present.sum(dim=-1, keepdim=True).clamp(min=1)


def last_state(states: Tensor, present: Tensor) -> Tensor:
    """[batch, size]: the state at each sequence's end, or zeros for an empty one."""
    lengths = present.sum(dim=1)
    return states[torch.arange(len(states)), lengths - 1] * (lengths > 0)[:, None]


def match(user: Tensor, candidates: Tensor) -> Tensor:
    """[batch, candidates]: dot products, scaled for vectors with a mean square of 1."""
    return (candidates @ user[..., None])[..., 0] * (8 / user.size(-1))


@torch.no_grad()
def identity(size: int) -> nn.Linear:
    """A linear layer that starts by passing its input on, so a model starts from the text's own likeness."""
    layer = nn.Linear(size, size)
    layer.weight.copy_(torch.eye(size))
    layer.bias.zero_()
    return layer


@torch.no_grad()
def averaging_gru(size: int) -> nn.GRU:
    """A GRU that starts as a slow moving average of its inputs."""
    gru = nn.GRU(size, size, batch_first=True)
    for weight in gru.parameters():
        weight.normal_(std=0.02)
    gru.get_parameter("weight_ih_l0")[2 * size :] += torch.eye(size)
    gru.get_parameter("bias_ih_l0")[size : 2 * size] += 3  # the update gate keeps 95% of the state
    return gru


class AttentionPooling(nn.Module):
    """Additive attention, with a learned query or a given one."""

    def __init__(self, size: int, hidden: int = 200) -> None:
        super().__init__()
        self.keys = nn.Linear(size, hidden)
        self.query = nn.Parameter(torch.randn(hidden) * 0.02)

    def forward(self, states: Tensor, present: Tensor, query: Tensor | None = None) -> Tensor:
        logits = (self.keys(states).tanh() * (self.query if query is None else query)).sum(dim=-1)
        return (masked_softmax(logits, present)[..., None, :] @ states)[..., 0, :]


class SelfAttention(nn.Module):
    """Multi-head self-attention with the heads side by side, and no output layer, as NRMS has it."""

    def __init__(self, inputs: int, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key = nn.Linear(inputs, size), nn.Linear(inputs, size)
        self.value = identity(size) if inputs == size else nn.Linear(inputs, size)

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        query, key, value = (
            layer(states).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        return (
            scaled_dot_product_attention(query, key, value, present[:, None, None]).transpose(1, 2).flatten(2)
        )


class UserIds(nn.Embedding):
    """A vector for each training user. Training hides the id half the time, so that row 0 learns to serve
    users who were never seen. Our trainer makes its updates sparse."""

    def __init__(self, users: int, size: int) -> None:
        super().__init__(users, size)
        nn.init.zeros_(self.weight)

    def forward(self, user: Tensor) -> Tensor:
        if self.training:
            user = user * (torch.rand(user.shape, device=user.device) >= 0.5)
        return super().forward(user)


class PairNetwork(nn.Module):
    """A number for each pair of vectors: ``match`` plus an MLP on both, which starts at zero.

    The papers have the MLP alone. A small log cannot teach it a dot product.
    """

    def __init__(self, size: int, hidden: int = 32) -> None:
        super().__init__()
        self.of_first, self.of_second = nn.Linear(size, hidden), nn.Linear(size, hidden, bias=False)
        self.head = nn.Parameter(torch.zeros(hidden))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Both are [..., size], and broadcast."""
        dots = torch.einsum("...d,...d->...", first, second) * (8 / first.size(-1))
        return dots + (self.of_first(first) + self.of_second(second)).relu() @ self.head


class CandidateAttention(nn.Module):
    """[batch, candidates, size]: for each candidate, a mean of ``states`` weighted by a network of the pair."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.pairs = PairNetwork(size, 16)

    def forward(self, states: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        logits = (
            self.pairs(states[:, None], candidates[:, :, None]) / 4
        )  # soft at first, so many clicks count
        return masked_softmax(logits, present[:, None]) @ states


class NewsTable(nn.Module):
    """Frozen vectors by news number. They belong to the dataset, so they are not saved with the weights."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)

    def forward(self, news: Tensor) -> Tensor:
        return nn.functional.embedding(news, self.vectors)
