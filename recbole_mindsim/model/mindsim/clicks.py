"""MINDSim's second stage (section 3.3): a user vector and the clicks since, to the next clicks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.model.layers.ragged_dots import ragged_dots
from recbole_mindsim.model.layers.transformer import CausalTransformer, Packing


class ClickModel(nn.Module):
    """Without an encoder or a decoder it is the paper's NO Encoder or NO Decoder."""

    def __init__(
        self,
        size: int,
        encoder: CausalTransformer | None,
        decoder: CausalTransformer | None,
        user_weight: float,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.user_weight = encoder, decoder, user_weight
        # Equation 4's dot product starts as a small multiple of a cosine.
        self.log_scale = nn.Parameter(torch.tensor(3 / size).log())

    def interests(self, users: Tensor, clicks: Tensor, present: Tensor) -> Tensor:
        """[batch, clicks + 1, size]: equation 3 after each prefix of ``clicks`` [batch, clicks, size].

        The encoder is causal, so one pass over a user's clicks serves all of their impressions. The user
        vector, which stands for a whole history, counts as ``user_weight`` clicks in the mean.
        """
        if self.encoder is None:
            return users[:, None].expand(-1, clicks.size(1) + 1, -1)
        packing = Packing(pad(present, (1, 0), value=True))
        states = packing.pad(self.encoder(packing.pack(torch.cat([users[:, None], clicks], dim=1)), packing))
        counts = torch.arange(states.size(1), device=states.device) + self.user_weight
        return (states.cumsum(dim=1) + (self.user_weight - 1) * states[:, :1]) / counts[:, None]

    def queries(self, interest: Tensor, clicked: Tensor, packing: Packing) -> Tensor:
        """[tokens, size]: what the candidates are multiplied with at each step of each impression.

        Step 0 starts from ``interest`` [batch, size], and each later one is fed the click before it from
        ``clicked`` [batch, steps - 1, size].
        """
        if self.decoder is None:
            return interest[packing.row] * self.log_scale.exp()
        inputs = packing.pack(torch.cat([interest[:, None], clicked], dim=1))
        return self.decoder(inputs, packing) * self.log_scale.exp()

    def next_query(self, interest: Tensor, clicked: Tensor) -> Tensor:
        """[batch, size]: the query after all of ``clicked``, which has no padding."""
        packing = Packing(clicked.new_ones(len(clicked), clicked.size(1) + 1, dtype=torch.bool))
        return packing.pad(self.queries(interest, clicked, packing))[:, -1]

    def loss(
        self, news: nn.Module, interest: Tensor, candidates: Tensor, order: Tensor, offsets: Tensor
    ) -> Tensor:
        """Equation 5 with teacher forcing, as a mean over clicks.

        ``order`` [batch, clicks] holds each click's column in ``candidates`` plus one, and ``offsets`` are
        added to the logits. The order is random, so any click still to come could be next: their mean is
        the target, which has the same expectation and less noise.
        """
        packing = Packing(order > 0)
        clicked = pad(candidates, (1, 0)).gather(1, order)
        queries = self.queries(interest, news(clicked[:, :-1]), packing)
        never = order.size(1)
        turns = torch.arange(never, device=order.device).expand_as(order)
        turn = torch.where(pad(candidates, (1, 0)) > 0, never, -1).scatter_(1, order, turns)[:, 1:].int()
        # Lists differ a hundredfold in length, so only the real pairs of step and candidate are worked on.
        is_open = turn.index_select(0, packing.row) >= packing.position.int()[:, None]
        step, column = is_open.nonzero().T.contiguous()
        cell = packing.row.index_select(0, step) * candidates.size(1) + column
        numbers, added, turn = (own.flatten().index_select(0, cell) for own in (candidates, offsets, turn))
        logits = ragged_dots(queries, news, step, numbers) + added
        top = torch.segment_reduce(logits.detach(), "max", lengths=is_open.sum(dim=1))
        logits = logits - top.index_select(0, step)
        totals = torch.zeros_like(top).index_add(0, step, logits.exp()).log()
        to_come = (order > 0).sum(dim=1)[packing.row] - packing.position
        return (totals.sum() - logits @ ((turn < never) / to_come.index_select(0, step))) / len(totals)

    def greedy_ranks(
        self, interest: Tensor, vectors: Tensor, present: Tensor, offsets: Tensor, steps: int
    ) -> Tensor:
        """[batch, candidates]: ranks from 1 by section 3.1.3, each step taking the best that is left.

        After ``steps`` steps the rest follow in the order of the last step's scores. Candidates with equal
        scores share a rank, so the logged order decides nothing.
        """
        ranks = torch.zeros_like(offsets)
        left, clicked = present.clone(), vectors[:, :0]
        for step in range(steps + 1):
            logits = (vectors * self.next_query(interest, clicked)[:, None]).sum(dim=2) + offsets
            logits = logits.masked_fill(~left, -torch.inf)
            taken = (present & ~left).sum(dim=1, keepdim=True)
            if step == steps or not left.any():
                break
            best, column = logits.max(dim=1, keepdim=True)
            chosen = left & (logits == best)
            ranks, left = torch.where(chosen, taken + 1, ranks), left & ~chosen
            clicked = torch.cat([clicked, vectors.take_along_dim(column[..., None], dim=1)], dim=1)
        better = torch.searchsorted((-logits).sort(dim=1).values, -logits)
        return torch.where(left, taken + better + 1, ranks)
