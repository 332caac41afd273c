"""Trained news encoders, assembled from views of a news: its words, its category and its entities.

Departures of all that use them: by default the frozen table and a linear layer stand in for the encoder; word vectors
start from the text model's token table, not GloVe; the result is layer normalised, to the frozen table's scale; layers
start by passing their input on; and without ``negatives`` the loss is a softmax over the whole impression.
"""

from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from recbole_mindsim.core.settings import Count, Dropout, HeadSettings, Settings
from recbole_mindsim.features.news_fields import ENTITY_SIZE, NewsFields
from recbole_mindsim.model.layers.basic import AttentionPooling, NewsTable, SelfAttention, masked_mean


class NewsModelSettings(Settings):
    news_encoder: Literal["frozen", "own"]
    dropout: Dropout
    negatives: Count | None


class AttentiveSettings(NewsModelSettings, HeadSettings):
    pass


class Words(nn.Module):
    """A text column as word vectors. Several columns may share one ``embedding``."""

    def __init__(
        self, fields: NewsFields, dropout: float, column: str = "title", embedding: nn.Embedding | None = None
    ) -> None:
        super().__init__()
        self.tokens, self.dropout = NewsTable(fields.tokens(column)), nn.Dropout(dropout)
        self.embedding = embedding or nn.Embedding.from_pretrained(
            fields.word_vectors, freeze=False, padding_idx=0
        )
        self.size = self.embedding.embedding_dim

    def forward(self, news: Tensor) -> tuple[Tensor, Tensor]:
        """[news, length, size], and where the words are."""
        tokens = self.tokens(news)
        tokens = tokens[:, : max(1, int((tokens > 0).sum(dim=1).max()))]
        return self.dropout(self.embedding(tokens)), tokens > 0


class Convolution(nn.Module):
    """A CNN over windows of three words, then attention pooling: the text view of NAML, LSTUR and NPA."""

    def __init__(self, words: Words, size: int) -> None:
        super().__init__()
        self.words, self.pool = words, AttentionPooling(size)
        self.convolution = nn.Conv1d(words.size, size, 3, padding=1)

    def contexts(self, news: Tensor) -> tuple[Tensor, Tensor]:
        vectors, present = self.words(news)
        return self.convolution(vectors.mT).relu().mT, present

    def forward(self, news: Tensor) -> Tensor:
        return self.pool(*self.contexts(news))


class Attention(nn.Module):
    """Self-attention, then attention pooling, over words or entities."""

    def __init__(self, source: "Words | Entities", size: int, heads: int, dropout: float = 0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.source = source
        self.attention = SelfAttention(source.size, size, heads)
        self.pool = AttentionPooling(size)

    def forward(self, news: Tensor) -> Tensor:
        vectors, present = self.source(news)
        return self.pool(self.dropout(self.attention(vectors, present)), present)


class BagOfWords(nn.Module):
    def __init__(self, words: Words, size: int) -> None:
        super().__init__()
        self.words, self.dense = words, nn.Linear(words.size, size)

    def forward(self, news: Tensor) -> Tensor:
        return self.dense(masked_mean(*self.words(news))).tanh()


class Entities(nn.Module):
    """MIND's entity vectors where the log has them, plus a learned vector for entities seen in training."""

    size = ENTITY_SIZE

    def __init__(self, fields: NewsFields, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        lists, numbers, vectors = fields.entities()
        self.lists = NewsTable(lists)
        self.numbers = NewsTable(numbers[:, None])
        self.given = NewsTable(vectors)
        self.learned = nn.Embedding.from_pretrained(torch.zeros(fields.count("entity"), self.size), False, 0)

    def forward(self, news: Tensor) -> tuple[Tensor, Tensor]:
        entities = self.lists(news)
        return self.dropout(self.given(entities) + self.learned(self.numbers(entities)[..., 0])), entities > 0


class Category(nn.Module):
    def __init__(self, fields: NewsFields, kind: str, size: int, dropout: float = 0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.numbers = NewsTable(fields.category(kind)[:, None])
        self.embedding = nn.Embedding(fields.count(kind), 100, padding_idx=0)
        self.dense = nn.Linear(100, size)
        self.embedding.weight.data *= 0.3

    def forward(self, news: Tensor) -> Tensor:
        return self.dense(self.dropout(self.embedding(self.numbers(news)[:, 0])))


class Distinct(nn.Module):
    """Calls ``encoder`` once for each distinct news among numbers of any shape. Padding gets zeros."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, news: Tensor) -> Tensor:
        distinct, index = news.unique(return_inverse=True)
        return nn.functional.embedding(index, self.encoder(distinct) * (distinct > 0)[:, None])


class NewsEncoder(nn.Module):
    """News numbers of any shape to vectors, with each distinct news encoded once.

    The views are joined by attention or, without ``attentive``, by a linear map of them side by side.
    """

    def __init__(self, views: list[nn.Module], size: int, attentive: bool = False) -> None:
        super().__init__()
        self.size, self.views = size, nn.ModuleList(views)
        self.pool = AttentionPooling(size) if attentive else None
        self.dense = None if attentive or len(views) == 1 else nn.Linear(len(views) * size, size)
        self._known: tuple[Tensor, Tensor] | None = None

    def train(self, mode: bool = True) -> Self:
        self._known = None
        return super().train(mode)

    def forward(self, news: Tensor) -> Tensor:
        distinct, index = news.unique(return_inverse=True)
        if self.training or torch.is_grad_enabled():
            return nn.functional.embedding(index, self._encode(distinct))
        # While scoring the weights stand still, so a news is encoded once for all batches.
        if self._known is None:
            count = len(next(table for table in self.modules() if isinstance(table, NewsTable)).vectors)
            self._known = (
                torch.zeros(count, self.size, device=news.device),
                news.new_zeros(count, dtype=torch.bool),
            )
        vectors, done = self._known
        for some in distinct[~done[distinct]].split(2048):
            if len(some):
                vectors[some], done[some] = self._encode(some), True
        return vectors[news]

    def _encode(self, news: Tensor) -> Tensor:
        views = torch.stack([view(news) for view in self.views], dim=1)
        if self.pool:
            joined = self.pool(views, torch.ones_like(views[..., 0], dtype=torch.bool))
        else:
            joined = self.dense(views.flatten(1)) if self.dense else views[:, 0]
        return layer_norm(joined, joined.shape[1:]) * (news > 0)[:, None]
