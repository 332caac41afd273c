"""CAUM (Qi et al., "News Recommendation with Candidate-aware User Modeling", SIGIR 2022), written from its slides.

CAUM builds a user vector u for each candidate, in three modules that all see the candidate. For click i of the
history, self-attention gives a long-term context l_i, and a CNN over the neighbouring clicks gives a short-term
context s_i. The two are merged into m_i, and attention pooling over all m_i gives u. The slides leave out that m_i is
a linear map of [s_i; l_i], and that the score is the dot product of u and the candidate.

A module that a setting switches off stays in the model, and no longer sees the candidate.

Departures from the paper, besides those in ``layers/news_encoders.py``:

- Padding is masked.
- The score is scaled by 8 / size.
- An attention head's matrix W_r is the product of two thin maps, as in ordinary multi-head attention.
- The authors' ``inner_dropout`` and ``entity_attention`` are in the preset ``caum-paper``, and not the defaults.
"""

from typing import Annotated

import torch
from pydantic import Field
from recbole.config import Config
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from recbole_mindsim.core.settings import Dropout, Layers, Listed, Width
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.news_fields import NewsFields
from recbole_mindsim.model.layers.basic import COSINE_SCALE, join_heads, masked_softmax, split_heads
from recbole_mindsim.model.layers.news_encoders import (
    AttentiveSettings,
    CategoryView,
    NewsEncoder,
    SelfAttentionView,
    TitleEntityVectors,
    WordVectors,
)
from recbole_mindsim.model.layers.transformer import init_small_weights
from recbole_mindsim.model.two_tower import TwoTower

_LOWEST_LOGIT = -35
"""The floor of a shifted attention logit. It keeps the product of two exponentials from underflowing in float32."""


class CAUMSettings(AttentiveSettings):
    pooling_sizes: Annotated[tuple[Width, Width], Listed]  # the hidden layers of the pooling's MLP
    # This acts on the matcher's inputs and, in the trained news encoder, on entities, categories and self-attention.
    inner_dropout: Dropout
    entity_attention: Annotated[tuple[Layers, Annotated[int, Field(gt=0, le=256)]], Listed] | None
    # Each of these three says whether that module sees the candidate.
    candidate_self_attention: bool
    candidate_cnn: bool
    candidate_pooling: bool


class CAUM(TwoTower):
    """Encodes the clicks and the candidates, and scores them with a ``CandidateAwareMatcher``."""

    settings: CAUMSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.matcher = CandidateAwareMatcher(self.settings)
        self.dropout = nn.Dropout(self.settings.inner_dropout)

    def build_news_encoder(self, fields: NewsFields) -> nn.Module:
        """Return the paper's encoder, which reads the title's words, its entities and the category."""
        settings = self.settings
        words = WordVectors(fields, settings.dropout)
        title = SelfAttentionView(words, self.size, settings.n_heads, settings.inner_dropout)
        entities = self._entity_view(fields)
        category = CategoryView(fields, "category", self.size, settings.inner_dropout)
        return NewsEncoder([title, entities, category], self.size)

    def _entity_view(self, fields: NewsFields) -> nn.Module:
        """Return the view that encodes a title's entities by self-attention.

        The setting ``entity_attention`` is the number of heads and the size of each. If it is None, the heads are like
        those for the title's words.
        """
        settings = self.settings
        heads, head_size = settings.entity_attention or (settings.n_heads, self.size // settings.n_heads)
        entities = TitleEntityVectors(fields, settings.inner_dropout)
        view = SelfAttentionView(entities, heads * head_size, heads, settings.inner_dropout)
        if settings.entity_attention:
            return nn.Sequential(view, nn.Linear(heads * head_size, self.size))
        return view

    def score(self, batch: Batch) -> Tensor:
        clicks = self.dropout(self.news(batch.history))
        candidates = self.dropout(self.news(batch.candidates))
        return self.matcher(clicks, batch.history > 0, candidates)


class CandidateAwareMatcher(nn.Module):
    """CAUM's three modules and its score. ``per_candidate`` is the plain form, and ``forward`` the fast one.

    Both take the vectors ``clicks`` [batch, length, size] and ``candidates`` [batch, candidates, size], and a mask
    ``present`` [batch, length] that is false for the history's padding. Both return scores [batch, candidates].
    """

    def __init__(self, settings: CAUMSettings) -> None:
        super().__init__()
        size = settings.embedding_size
        first_hidden_size, second_hidden_size = settings.pooling_sizes
        self.heads = settings.n_heads
        self.scale = COSINE_SCALE / size  # so that a dot product of news vectors is 8 times their cosine
        self.attention_sees_candidate = settings.candidate_self_attention
        self.cnn_sees_candidate = settings.candidate_cnn
        self.pooling_sees_candidate = settings.candidate_pooling
        self.click_query = nn.Linear(size, size, bias=False)
        self.news_query = nn.Linear(size, size, bias=False)  # the candidate's part of the query
        self.key = nn.Linear(size, size, bias=False)
        self.value = nn.Linear(size, size, bias=False)
        self.cnn = nn.Linear(4 * size, size)  # W_c, on three consecutive clicks and the candidate
        self.merge = nn.Linear(2 * size, size)  # on [s_i; l_i]
        # These two are the MLP that gives the pooling's logit for [m_i; candidate].
        self.pool_in = nn.Linear(2 * size, first_hidden_size)
        self.pool_out = nn.Sequential(
            nn.Tanh(),
            nn.Linear(first_hidden_size, second_hidden_size),
            nn.Tanh(),
            nn.Linear(second_hidden_size, 1),
        )
        self._init_weights(size)

    def _init_weights(self, size: int) -> None:
        """Initialise the weights near the identity.

        The attention's values and the CNN then start by passing the clicks' vectors on unchanged, and a candidate
        starts by attending to the clicks that are similar to it.
        """
        for layer in (self.click_query, self.news_query, self.key, self.value, self.cnn, self.merge):
            init_small_weights(layer)
        identity = torch.eye(size)
        middle_click_weight = self.cnn.weight[:, size : 2 * size]
        for weight in (self.news_query.weight, self.key.weight, self.value.weight, middle_click_weight):
            weight.data += identity
        self.merge.weight.data += torch.cat([identity, identity], dim=1) / 3

    def per_candidate(self, clicks: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        """Score one candidate at a time, following the equations of the paper's slides literally."""
        clicks = clicks * present[..., None]
        scores = []
        for candidate in candidates.unbind(dim=1):
            repeated = candidate[:, None].expand_as(clicks)
            attention_input = _zeros_unless(self.attention_sees_candidate, repeated)
            cnn_input = _zeros_unless(self.cnn_sees_candidate, repeated)
            pooling_input = _zeros_unless(self.pooling_sees_candidate, repeated)

            queries = split_heads(
                self.click_query(clicks) + self.news_query(attention_input[:, :1]), self.heads
            )
            keys = split_heads(self.key(clicks), self.heads)
            attention_logits = queries @ keys.mT * queries.size(-1) ** -0.5
            gamma = masked_softmax(attention_logits, present[:, None, None])
            long_term = join_heads(gamma @ split_heads(self.value(clicks), self.heads))

            short_term = self.cnn(torch.cat([_click_windows(clicks), cnn_input], dim=2))
            merged = self.merge(torch.cat([short_term, long_term], dim=2))

            pooling_logits = self.pool_out(self.pool_in(torch.cat([merged, pooling_input], dim=2)))[..., 0]
            alpha = masked_softmax(pooling_logits, present)
            user = (alpha[..., None] * merged).sum(dim=1)
            scores.append((user * candidate).sum(dim=1) * self.scale)
        return torch.stack(scores, dim=1)

    def forward(self, clicks: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        """Score all candidates at once, with the same result as ``per_candidate``.

        The CNN and the merge are linear, so m_i = click_term_i + candidate_term + long_term_weight @ l_i. The first
        term is computed once for each click, and the second once for each candidate. The linear maps that follow are
        applied to the three terms apart, so m_i itself is never built for every pair of click and candidate.
        """
        size = candidates.size(2)
        clicks = clicks * present[..., None]
        short_term_weight, long_term_weight = self.merge.weight.split(size, dim=1)
        pool_merged_weight, pool_candidate_weight = self.pool_in.weight.split(size, dim=1)

        convolved_clicks = linear(_click_windows(clicks), self.cnn.weight[:, :-size], self.cnn.bias)
        click_term = linear(convolved_clicks, short_term_weight, self.merge.bias)
        cnn_input = _zeros_unless(self.cnn_sees_candidate, candidates)
        candidate_term = linear(linear(cnn_input, self.cnn.weight[:, -size:]), short_term_weight)
        long_term = self._long_term_contexts(clicks, present, candidates)

        # This is pool_in on [m_i; candidate], with the shape [batch, candidates, length, hidden size].
        hidden = linear(long_term, pool_merged_weight @ long_term_weight)
        hidden += linear(click_term, pool_merged_weight, self.pool_in.bias)[:, None]
        pooling_input = _zeros_unless(self.pooling_sees_candidate, candidates)
        from_candidate = linear(candidate_term, pool_merged_weight) + linear(
            pooling_input, pool_candidate_weight
        )
        hidden += from_candidate[:, :, None]
        alpha = masked_softmax(self.pool_out(hidden)[..., 0], present[:, None])

        # This is u, the sum of alpha_i m_i. The alphas add up to 1, or to 0 for an empty history.
        user = alpha @ click_term
        pooled_long_term = (alpha[:, :, None] @ long_term)[:, :, 0]
        user = user + linear(pooled_long_term, long_term_weight)
        user = user + candidate_term * alpha.sum(dim=2, keepdim=True)
        return (user * candidates).sum(dim=2) * self.scale

    def _long_term_contexts(self, clicks: Tensor, present: Tensor, candidates: Tensor) -> Tensor:
        """Return l_i for every candidate and click, [batch, candidates, length, size].

        The logit with which click i attends to click j is a term of (i, j) plus a term of (candidate, j). Its
        exponential is therefore the product of two factors, and one matrix product over j gives the weighted sums for
        all candidates.
        """
        keys = split_heads(self.key(clicks), self.heads)
        values = split_heads(self.value(clicks), self.heads)
        scaled_keys = keys.mT * keys.size(-1) ** -0.5

        # An empty history attends to its padding, whose values are zero.
        is_empty = ~present[:, :1]
        allowed = (present | is_empty)[:, None, None]

        def exponentiated_logits(queries: Tensor) -> Tensor:
            """Return exp(logit), up to a factor for each query, as [batch, heads, queries, length]. Padding gets 0."""
            logits = split_heads(queries, self.heads) @ scaled_keys
            logits = logits.masked_fill(~allowed, torch.finfo(logits.dtype).min)
            shifted = logits - logits.amax(dim=3, keepdim=True).detach()
            return shifted.clamp(min=_LOWEST_LOGIT).exp() * allowed

        click_factor = exponentiated_logits(self.click_query(clicks))  # [batch, heads, i, j]
        candidate_queries = self.news_query(_zeros_unless(self.attention_sees_candidate, candidates))
        candidate_factor = exponentiated_logits(
            candidate_queries
        ).mT.contiguous()  # [batch, heads, j, candidates]

        weighted_sums = click_factor @ (candidate_factor[..., None] * values[:, :, :, None]).flatten(3)
        weighted_sums = weighted_sums.unflatten(3, (candidates.size(1), -1))
        total_weights = click_factor @ candidate_factor
        contexts = weighted_sums / total_weights[..., None]  # [batch, heads, i, candidates, size / heads]
        return contexts.permute(0, 3, 2, 1, 4).flatten(3)


def _zeros_unless(is_visible: bool, candidates: Tensor) -> Tensor:
    """Return the vectors ``candidates``, or zeros for a module that does not see them."""
    return candidates if is_visible else torch.zeros_like(candidates)


def _click_windows(clicks: Tensor) -> Tensor:
    """Concatenate each of ``clicks`` [batch, length, size] with its two neighbours, into [batch, length, 3 * size]."""
    padded = pad(clicks, (0, 0, 1, 1))
    return torch.cat([padded[:, :-2], clicks, padded[:, 2:]], dim=2)
