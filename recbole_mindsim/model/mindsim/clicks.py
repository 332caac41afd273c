"""MINDSim's second stage, the click model (section 3.3 of the paper).

The encoder summarises a user vector and the user's clicks since then as the user's current *interest*. From that
interest, the decoder predicts the clicks of one impression, one *step* for each click. At each step it gives a *query*,
whose dot product with a candidate's vector is the logit of that candidate being clicked next.

A ``Packing`` converts between padded sequences [batch, length, ...] and the flat list [tokens, ...] of their real
elements. Its ``row`` and ``position`` give each token's sequence, and its index in that sequence.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.model.layers.ragged_dots import ragged_dots
from recbole_mindsim.model.layers.transformer import CausalTransformer, Packing

_BEFORE_FIRST_STEP = -1
"""Padding counts as clicked at this step, so that it is never among the candidates that are left."""


class ClickModel(nn.Module):
    """The encoder and the decoder. Leaving one out gives the paper's ablation "NO Encoder" or "NO Decoder"."""

    def __init__(
        self,
        size: int,
        encoder: CausalTransformer | None,
        decoder: CausalTransformer | None,
        user_weight: float,
    ) -> None:
        """A network that is None is left out. ``user_weight`` is the number of clicks that a user vector counts as."""
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.user_weight = user_weight
        # The dot product of equation 4 starts as 3 times a cosine.
        self.log_scale = nn.Parameter(torch.tensor(3 / size).log())

    def interests(self, users: Tensor, clicks: Tensor, present: Tensor) -> Tensor:
        """Return the interest before any click and after each click, [batch, clicks + 1, size].

        ``users`` holds user vectors [batch, size], and ``clicks`` holds the clicked articles' vectors [batch, clicks,
        size]. ``present`` [batch, clicks] is false for padding.

        An interest is the mean of the encoder's states so far (equation 3). The user vector stands for a whole
        history, so it counts as ``user_weight`` clicks in that mean. The encoder is causal, so one pass over a user's
        clicks serves all of their impressions.
        """
        if self.encoder is None:
            return users[:, None].expand(-1, clicks.size(1) + 1, -1)
        packing = Packing(pad(present, (1, 0), value=True))
        tokens = packing.pack(torch.cat([users[:, None], clicks], dim=1))
        states = packing.pad(self.encoder(tokens, packing))
        total_weights = torch.arange(states.size(1), device=states.device) + self.user_weight
        weighted_sums = states.cumsum(dim=1) + (self.user_weight - 1) * states[:, :1]
        return weighted_sums / total_weights[:, None]

    def queries(self, interest: Tensor, clicked: Tensor, packing: Packing) -> Tensor:
        """Return the query of each step of each impression, [tokens, size], in the order of ``packing``.

        The input of step 0 is ``interest`` [batch, size]. The input of a later step is the click before it, from
        ``clicked`` [batch, steps - 1, size].
        """
        if self.decoder is None:
            return interest[packing.row] * self.log_scale.exp()
        inputs = packing.pack(torch.cat([interest[:, None], clicked], dim=1))
        return self.decoder(inputs, packing) * self.log_scale.exp()

    def next_query(self, interest: Tensor, clicked: Tensor) -> Tensor:
        """Return the query [batch, size] of the step after ``clicked`` [batch, clicks, size], which has no padding."""
        all_present = clicked.new_ones(len(clicked), clicked.size(1) + 1, dtype=torch.bool)
        packing = Packing(all_present)
        return packing.pad(self.queries(interest, clicked, packing))[:, -1]

    def loss(
        self, news: nn.Module, interest: Tensor, candidates: Tensor, click_order: Tensor, offsets: Tensor
    ) -> Tensor:
        """Return the cross-entropy of equation 5 with teacher forcing, as a mean over the clicks.

        Each step is a softmax over the candidates that no earlier step has clicked. The order of the clicks is random,
        so any click that is still to come could be the next one. The target is therefore spread evenly over those
        clicks, which has the same expectation as taking the next one, and less noise.

        Args:
            news: Maps article numbers to vectors.
            interest: [batch, size], the user's interest at each impression.
            candidates: [batch, candidates], article numbers that are padded with 0.
            click_order: [batch, clicks], the clicks' columns in ``candidates`` plus one, padded with 0.
            offsets: [batch, candidates], which are added to the logits.
        """
        is_click = click_order > 0
        steps = Packing(is_click)
        clicked = pad(candidates, (1, 0)).gather(1, click_order)
        queries = self.queries(interest, news(clicked[:, :-1]), steps)

        # Lists differ a hundredfold in length, so we work on a flat list of the pairs of a step and a candidate.
        click_steps = _click_steps(candidates, click_order)
        # ``is_left`` [steps, candidates] is true for the candidates that no earlier step has clicked.
        is_left = click_steps.index_select(0, steps.row) >= steps.position.int()[:, None]
        pair_steps, pair_columns = is_left.nonzero().T.contiguous()
        pair_cells = steps.row.index_select(0, pair_steps) * candidates.size(1) + pair_columns

        def for_pairs(values: Tensor) -> Tensor:
            """Turn ``values`` [batch, candidates] into [pairs]."""
            return values.flatten().index_select(0, pair_cells)

        # For each pair, this is the dot product of its step's query and its candidate's vector, plus the offset.
        logits = ragged_dots(queries, news, pair_steps, for_pairs(candidates)) + for_pairs(offsets)
        # Subtracting each step's largest logit keeps the exponentials from overflowing.
        largest = torch.segment_reduce(logits.detach(), "max", lengths=is_left.sum(dim=1))
        logits = logits - largest.index_select(0, pair_steps)
        log_normalisers = torch.zeros_like(largest).index_add(0, pair_steps, logits.exp()).log()

        clicks_to_come = is_click.sum(dim=1)[steps.row] - steps.position
        is_clicked_later = for_pairs(click_steps) < click_order.size(1)
        targets = is_clicked_later / clicks_to_come.index_select(0, pair_steps)
        return (log_normalisers.sum() - logits @ targets) / len(log_normalisers)

    def greedy_ranks(
        self, interest: Tensor, vectors: Tensor, present: Tensor, offsets: Tensor, steps: int
    ) -> Tensor:
        """Rank the candidates by greedy decoding (section 3.1.3), and return their ranks from 1, [batch, candidates].

        ``vectors`` is [batch, candidates, size]. ``present`` is false for their padding, and ``offsets`` are added to
        their logits. Each step picks the best candidate that is left, and feeds it to the decoder as a click. After
        ``steps`` picks, the rest follow in the order of the next step's logits. Candidates with equal logits share a
        rank, so the logged order decides nothing.
        """
        ranks = torch.zeros_like(offsets)
        is_left = present.clone()
        clicked = vectors[:, :0]
        for step in range(steps + 1):
            query = self.next_query(interest, clicked)
            logits = (vectors * query[:, None]).sum(dim=2) + offsets
            logits = logits.masked_fill(~is_left, -torch.inf)
            ranked_count = (present & ~is_left).sum(dim=1, keepdim=True)
            if step == steps or not is_left.any():
                break
            best_logit, best_column = logits.max(dim=1, keepdim=True)
            is_picked = is_left & (logits == best_logit)
            ranks = torch.where(is_picked, ranked_count + 1, ranks)
            is_left = is_left & ~is_picked
            best_vector = vectors.take_along_dim(best_column[..., None], dim=1)
            clicked = torch.cat([clicked, best_vector], dim=1)
        higher_logit_count = torch.searchsorted((-logits).sort(dim=1).values, -logits)
        return torch.where(is_left, ranked_count + higher_logit_count + 1, ranks)


def _click_steps(candidates: Tensor, click_order: Tensor) -> Tensor:
    """Return the step at which each candidate is clicked, [batch, candidates].

    A candidate without a click gets the number of steps, which is later than every step. Padding gets
    ``_BEFORE_FIRST_STEP``. The arguments are as in ``ClickModel.loss``.
    """
    step_count = click_order.size(1)
    steps = torch.arange(step_count, device=click_order.device).expand_as(click_order)
    # ``click_order`` counts from 1, so its padding lands in an extra first column, which is dropped.
    click_steps = torch.where(pad(candidates, (1, 0)) > 0, step_count, _BEFORE_FIRST_STEP)
    return click_steps.scatter_(1, click_order, steps)[:, 1:].int()
