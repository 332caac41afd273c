"""Layers that several models share.

Sequences are padded on the right. A mask named ``present`` is true at their real elements and false at the padding.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

COSINE_SCALE = 8
"""Scores are this multiple of a cosine, whose range of -1 to 1 is too narrow for the logits of a softmax.

News vectors have a mean square of 1, so the cosine of two is their dot product divided by their size.
"""
_HIDDEN_ID_SHARE = 0.5
"""The share of user ids that ``UserIds`` hides in training."""


def masked_softmax(logits: Tensor, present: Tensor) -> Tensor:
    """Return the softmax over the last axis, without the padding. An empty sequence gets weights of zero."""
    return logits.masked_fill(~present, torch.finfo(logits.dtype).min).softmax(dim=-1) * present


def masked_mean(states: Tensor, present: Tensor) -> Tensor:
    """Return the mean [..., size] of ``states`` [..., length, size], or zeros for an empty sequence."""
    totals = (states * present[..., None]).sum(dim=-2)
    lengths = present.sum(dim=-1, keepdim=True)
    return totals / lengths.clamp(min=1)


def last_state(states: Tensor, present: Tensor) -> Tensor:
    """Return the last real state [batch, size] of ``states`` [batch, length, size], or zeros for an empty sequence."""
    lengths = present.sum(dim=1)
    return states[torch.arange(len(states)), lengths - 1] * (lengths > 0)[:, None]


def match(user: Tensor, candidates: Tensor) -> Tensor:
    """Score ``candidates`` [batch, candidates, size] by their scaled dot product with ``user`` [batch, size]."""
    dot_products = (candidates @ user[..., None])[..., 0]
    return dot_products * (COSINE_SCALE / user.size(-1))


def split_heads(states: Tensor, heads: int) -> Tensor:
    """Reshape ``states`` [batch, length, size] to [batch, heads, length, size / heads]."""
    return states.unflatten(2, (heads, -1)).transpose(1, 2)


def join_heads(states: Tensor) -> Tensor:
    """Reshape ``states`` [batch, heads, length, size / heads] to [batch, length, size]."""
    return states.transpose(1, 2).flatten(2)


@torch.no_grad()
def identity_linear(size: int) -> nn.Linear:
    """Return a linear layer that starts as the identity, so that a model starts from the similarity of the texts."""
    layer = nn.Linear(size, size)
    layer.weight.copy_(torch.eye(size))
    layer.bias.zero_()
    return layer


@torch.no_grad()
def averaging_gru(size: int) -> nn.GRU:
    """Return a GRU that starts as a slow moving average of its inputs."""
    gru = nn.GRU(size, size, batch_first=True)
    for weight in gru.parameters():
        weight.normal_(std=0.02)
    # Torch stacks the rows of the reset gate, the update gate and the new state, in that order.
    update_gate = slice(size, 2 * size)
    new_state = slice(2 * size, None)
    gru.get_parameter("weight_ih_l0")[new_state] += torch.eye(size)
    gru.get_parameter("bias_ih_l0")[update_gate] += 3  # sigmoid(3) keeps 95% of the state at each step
    return gru


class AttentionPooling(nn.Module):
    """Pools a sequence into one vector by additive attention."""

    def __init__(self, size: int, query_size: int = 200) -> None:
        """``size`` is that of the states, and ``query_size`` that of the attention's hidden layer and its query."""
        super().__init__()
        self.keys = nn.Linear(size, query_size)
        self.query = nn.Parameter(torch.randn(query_size) * 0.02)

    def forward(self, states: Tensor, present: Tensor, query: Tensor | None = None) -> Tensor:
        """Return the weighted mean [..., size] of ``states`` [..., length, size].

        A ``query`` [..., 1, query_size] takes the place of the learned one.
        """
        if query is None:
            query = self.query
        logits = (self.keys(states).tanh() * query).sum(dim=-1)
        weights = masked_softmax(logits, present)
        return (weights[..., None, :] @ states)[..., 0, :]


class SelfAttention(nn.Module):
    """Multi-head self-attention as NRMS has it: the heads are concatenated, and there is no output layer."""

    def __init__(self, input_size: int, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(input_size, size)
        self.key = nn.Linear(input_size, size)
        self.value = identity_linear(size) if input_size == size else nn.Linear(input_size, size)

    def forward(self, states: Tensor, present: Tensor) -> Tensor:
        """Map ``states`` [batch, length, input_size] to [batch, length, size]."""
        query = split_heads(self.query(states), self.heads)
        key = split_heads(self.key(states), self.heads)
        value = split_heads(self.value(states), self.heads)
        return join_heads(scaled_dot_product_attention(query, key, value, present[:, None, None]))


class UserIds(nn.Embedding):
    """An embedding table with a row for each training user, and row 0 for users who were never seen.

    Training replaces half of the ids by 0, so that row 0 is trained too. Our trainer updates the table sparsely.
    """

    def __init__(self, user_count: int, size: int) -> None:
        super().__init__(user_count, size)
        nn.init.zeros_(self.weight)

    def forward(self, user: Tensor) -> Tensor:
        """Return the embeddings [batch, size] of the user numbers ``user``. In training, half of them get row 0."""
        if self.training:
            is_hidden = torch.rand(user.shape, device=user.device) < _HIDDEN_ID_SHARE
            user = user.masked_fill(is_hidden, 0)
        return super().forward(user)


class PairNetwork(nn.Module):
    """Scores a pair of vectors by their scaled dot product, plus an MLP on both whose output starts at zero.

    The papers have the MLP alone, but a small log cannot teach an MLP the dot product.
    """

    def __init__(self, size: int, hidden_size: int = 32) -> None:
        super().__init__()
        # The MLP's first layer is split in two, so that the vectors are mapped before they are broadcast into pairs.
        self.of_first = nn.Linear(size, hidden_size)
        self.of_second = nn.Linear(size, hidden_size, bias=False)
        self.head = nn.Parameter(torch.zeros(hidden_size))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the scores [...] of ``first`` and ``second``, which are [..., size] and are broadcast together."""
        dot_products = torch.einsum("...d,...d->...", first, second) * (COSINE_SCALE / first.size(-1))
        hidden = (self.of_first(first) + self.of_second(second)).relu()
        return dot_products + hidden @ self.head


class CandidateAttention(nn.Module):
    """Pools a history once for each candidate, with weights from a ``PairNetwork`` of the click and the candidate."""

    _TEMPERATURE = 4  # keeps the attention soft at first, so that many clicks count

    def __init__(self, size: int) -> None:
        super().__init__()
        self.pairs = PairNetwork(size, hidden_size=16)

    def forward(self, history: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        """Pool ``history`` [batch, length, size] into the shape of ``candidates``, [batch, candidates, size]."""
        logits = self.pairs(history[:, None], candidates[:, :, None]) / self._TEMPERATURE
        return masked_softmax(logits, present[:, None]) @ history


class NewsTable(nn.Module):
    """A frozen lookup table, usually of news vectors by article number.

    Its rows belong to the dataset, so they are not saved with the weights.
    """

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        """Return the table's rows [..., row size] for row ``numbers`` of any shape."""
        return nn.functional.embedding(numbers, self.vectors)
