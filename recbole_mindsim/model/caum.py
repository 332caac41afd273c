"""CAUM (Qi et al., "News Recommendation with Candidate-aware User Modeling", SIGIR 2022), from its slides.

The slides leave out that m_i is a linear map of [s_i; l_i], and that the score is the dot product of u and the
candidate. Departures: padding is masked; the score is scaled by 8 / size; a head's W_r is the product of two thin
maps, as in ordinary multi-head attention; the authors' ``inner_dropout`` and ``entity_attention`` are in the preset
and not the defaults; and those that ``news_encoders`` names. A module that is switched off stays, and no longer
sees the candidate.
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
from recbole_mindsim.model.layers.basic import masked_softmax
from recbole_mindsim.model.layers.news_encoders import (
    Attention,
    AttentiveSettings,
    Category,
    Entities,
    NewsEncoder,
    Words,
)
from recbole_mindsim.model.layers.transformer import small_weights
from recbole_mindsim.model.two_tower import TwoTower


class CAUMSettings(AttentiveSettings):
    pooling_sizes: Annotated[tuple[Width, Width], Listed]
    inner_dropout: Dropout
    entity_attention: Annotated[tuple[Layers, Annotated[int, Field(gt=0, le=256)]], Listed] | None
    candidate_self_attention: bool
    candidate_cnn: bool
    candidate_pooling: bool


class CAUM(TwoTower):
    settings: CAUMSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.matcher = CandidateAwareMatcher(self.settings)
        self.dropout = nn.Dropout(self.settings.inner_dropout)

    def own_encoder(self, fields: NewsFields) -> nn.Module:
        settings, inner = self.settings, self.settings.inner_dropout
        title = Attention(Words(fields, settings.dropout), self.size, settings.n_heads, inner)
        heads, each = settings.entity_attention or (settings.n_heads, self.size // settings.n_heads)
        entities: nn.Module = Attention(Entities(fields, inner), heads * each, heads, inner)
        if settings.entity_attention:
            entities = nn.Sequential(entities, nn.Linear(heads * each, self.size))
        return NewsEncoder([title, entities, Category(fields, "category", self.size, inner)], self.size)

    def score(self, batch: Batch) -> Tensor:
        clicks, candidates = (self.dropout(self.news(news)) for news in (batch.history, batch.candidates))
        return self.matcher(clicks, batch.history > 0, candidates)


class CandidateAwareMatcher(nn.Module):
    """Scores [batch, candidates] from ``clicks`` [batch, length, size] and ``news`` [batch, candidates, size]."""

    def __init__(self, settings: CAUMSettings) -> None:
        super().__init__()
        size, (wide, narrow) = settings.embedding_size, settings.pooling_sizes
        self.heads, self.scale = settings.n_heads, 8 / size
        self.aware = settings.candidate_self_attention, settings.candidate_cnn, settings.candidate_pooling
        self.click_query, self.news_query, self.key, self.value = (
            nn.Linear(size, size, bias=False) for _ in range(4)
        )
        self.cnn = nn.Linear(4 * size, size)  # W_c, of three clicks and the candidate
        self.merge = nn.Linear(2 * size, size)
        self.pool_in = nn.Linear(2 * size, wide)
        self.pool_out = nn.Sequential(nn.Tanh(), nn.Linear(wide, narrow), nn.Tanh(), nn.Linear(narrow, 1))
        for layer in (self.click_query, self.news_query, self.key, self.value, self.cnn, self.merge):
            small_weights(layer)
        # Both paths start by passing the clicks on, and the candidate's query by seeking clicks like it.
        eye = torch.eye(size)
        for weight in (
            self.news_query.weight,
            self.key.weight,
            self.value.weight,
            self.cnn.weight[:, size : 2 * size],
        ):
            weight.data += eye
        self.merge.weight.data += torch.cat([eye, eye], dim=1) / 3

    def forward(self, clicks: Tensor, present: Tensor, news: Tensor) -> Tensor:
        """``per_candidate``, with the history's share worked out once and consecutive linear maps folded."""
        size, clicks = news.size(2), clicks * present[..., None]
        of_local, of_global = self.merge.weight.split(size, dim=1)
        of_click, of_news = self.pool_in.weight.split(size, dim=1)
        # m_i = by_click_i + by_news + of_global @ l_i
        by_click = linear(
            linear(_windows(clicks), self.cnn.weight[:, :-size], self.cnn.bias), of_local, self.merge.bias
        )
        by_news = linear(linear(news * self.aware[1], self.cnn.weight[:, -size:]), of_local)
        contexts = self._contexts(clicks, present, news)

        hidden = linear(contexts, of_click @ of_global)
        hidden += linear(by_click, of_click, self.pool_in.bias)[:, None]
        hidden += (linear(by_news, of_click) + linear(news * self.aware[2], of_news))[:, :, None]
        weights = masked_softmax(self.pool_out(hidden)[..., 0], present[:, None])

        user = weights @ by_click + linear((weights[:, :, None] @ contexts)[:, :, 0], of_global)
        user = user + by_news * weights.sum(dim=2, keepdim=True)
        return (user * news).sum(dim=2) * self.scale

    def _contexts(self, clicks: Tensor, present: Tensor, news: Tensor) -> Tensor:
        """l [batch, candidates, length, size].

        A logit is a history term plus a candidate term, so its exponential is their product, and the
        weighted sums of all candidates are one matrix product with the history's share.
        """
        keys, values = self._heads(self.key(clicks)), self._heads(self.value(clicks))
        keys = keys.mT * keys.size(-1) ** -0.5

        # An empty history attends to its padding, whose values are zero.
        allowed = (present | ~present[:, :1])[:, None, None]

        def factor(queries: Tensor) -> Tensor:
            logits = self._heads(queries) @ keys
            logits = logits.masked_fill(~allowed, torch.finfo(logits.dtype).min)
            # The floor keeps the product of two factors from underflowing.
            return (logits - logits.amax(dim=3, keepdim=True).detach()).clamp(min=-35).exp() * allowed

        among_clicks = factor(self.click_query(clicks))  # [batch, heads, i, j]
        to_news = factor(
            self.news_query(news * self.aware[0])
        ).mT.contiguous()  # [batch, heads, j, candidates]
        sums = among_clicks @ (to_news[..., None] * values[:, :, :, None]).flatten(3)
        contexts = sums.unflatten(3, (news.size(1), -1)) / (among_clicks @ to_news)[..., None]
        return contexts.permute(0, 3, 2, 1, 4).flatten(3)

    def per_candidate(self, clicks: Tensor, present: Tensor, news: Tensor) -> Tensor:
        """The slides' equations as they stand, for one candidate at a time: the plain form of ``forward``."""
        scores, clicks = [], clicks * present[..., None]
        for candidate in news.unbind(dim=1):
            to_attention, to_cnn, to_pooling = (
                candidate[:, None].expand_as(clicks) * aware for aware in self.aware
            )
            queries = self._heads(self.click_query(clicks) + self.news_query(to_attention[:, :1]))
            logits = queries @ self._heads(self.key(clicks)).mT * queries.size(-1) ** -0.5
            gamma = masked_softmax(logits, present[:, None, None])
            long_term = (gamma @ self._heads(self.value(clicks))).transpose(1, 2).flatten(2)
            short_term = self.cnn(torch.cat([_windows(clicks), to_cnn], dim=2))
            merged = self.merge(torch.cat([short_term, long_term], dim=2))
            alpha = masked_softmax(
                self.pool_out(self.pool_in(torch.cat([merged, to_pooling], dim=2)))[..., 0], present
            )
            scores.append(((alpha[..., None] * merged).sum(dim=1) * candidate).sum(dim=1) * self.scale)
        return torch.stack(scores, dim=1)

    def _heads(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self.heads, -1)).transpose(1, 2)


def _windows(clicks: Tensor) -> Tensor:
    """Each click between its two neighbours."""
    padded = pad(clicks, (0, 0, 1, 1))
    return torch.cat([padded[:, :-2], clicks, padded[:, 2:]], dim=2)
