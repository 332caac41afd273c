"""Trained news encoders, which ``news_encoder=own`` selects.

A *view* turns one side of an article, such as its title, its category or its entities, into a vector. A
``NewsEncoder`` joins several views. Articles are given by number, and 0 is padding.

All models that use these encoders depart from their papers in these ways:

- By default the frozen news vectors and a linear layer stand in for the encoder.
- Word vectors start from the text model's token table, not from GloVe.
- The result is layer normalised, which gives it the scale of the frozen vectors.
- Layers start as the identity.
- Without the setting ``negatives``, the loss is a softmax over the whole impression.

``NewsFields`` holds the articles' tokens, categories and entities as tables with a row for each article number. Its
``count(kind)`` is the number of rows that an embedding of that kind of id needs. A ``NewsTable`` is a frozen lookup
table.
"""

from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from recbole_mindsim.core.settings import Count, Dropout, HeadSettings, Settings
from recbole_mindsim.features.news_fields import ENTITY_SIZE, NewsFields
from recbole_mindsim.model.layers.basic import AttentionPooling, NewsTable, SelfAttention, masked_mean

_CATEGORY_SIZE = 100
_ARTICLES_AT_ONCE = 2048
"""Scoring encodes at most this many articles in one call, which bounds its memory."""


class NewsModelSettings(Settings):
    news_encoder: Literal["frozen", "own"]
    dropout: Dropout
    negatives: Count | None  # the non-clicks drawn for each click in training; None takes them all


class AttentiveSettings(NewsModelSettings, HeadSettings):
    pass


class WordVectors(nn.Module):
    """Looks up the word vectors of one text column.

    Several columns may share one ``embedding``. Without one, a new table starts from ``fields.word_vectors``.
    """

    def __init__(
        self, fields: NewsFields, dropout: float, column: str = "title", embedding: nn.Embedding | None = None
    ) -> None:
        super().__init__()
        self.tokens = NewsTable(fields.tokens(column))
        self.dropout = nn.Dropout(dropout)
        if embedding is None:
            embedding = nn.Embedding.from_pretrained(fields.word_vectors, freeze=False, padding_idx=0)
        self.embedding = embedding
        self.size = embedding.embedding_dim

    def forward(self, articles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the word vectors [articles, words, size], and a mask that is false for padding."""
        tokens = self.tokens(articles)
        longest = int((tokens > 0).sum(dim=1).max())
        tokens = tokens[:, : max(1, longest)]
        return self.dropout(self.embedding(tokens)), tokens > 0


class TitleEntityVectors(nn.Module):
    """Looks up the vectors of a title's entities.

    An entity's vector is MIND's, if the log has one, plus a learned vector, if the entity was seen in training.
    """

    size = ENTITY_SIZE

    def __init__(self, fields: NewsFields, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        # The first is indexed by article number, and the other two by an entity's number within this log.
        title_entities, vocabulary_numbers, pretrained = fields.entities()
        self.title_entities = NewsTable(title_entities)
        self.vocabulary_numbers = NewsTable(vocabulary_numbers[:, None])
        self.pretrained = NewsTable(pretrained)
        initial = torch.zeros(fields.count("entity"), self.size)
        self.learned = nn.Embedding.from_pretrained(initial, freeze=False, padding_idx=0)

    def forward(self, articles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the entity vectors [articles, entities, size], and a mask that is false for padding."""
        entities = self.title_entities(articles)
        vectors = self.pretrained(entities) + self.learned(self.vocabulary_numbers(entities)[..., 0])
        return self.dropout(vectors), entities > 0


class ConvolutionView(nn.Module):
    """A CNN over windows of three words, then attention pooling. It is the text view of NAML, LSTUR and NPA."""

    def __init__(self, words: WordVectors, size: int) -> None:
        super().__init__()
        self.words = words
        self.pool = AttentionPooling(size)
        self.convolution = nn.Conv1d(words.size, size, kernel_size=3, padding=1)

    def word_contexts(self, articles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CNN's output [articles, words, size], and a mask that is false for padding."""
        vectors, present = self.words(articles)
        return self.convolution(vectors.mT).relu().mT, present

    def forward(self, articles: Tensor) -> Tensor:
        return self.pool(*self.word_contexts(articles))


class SelfAttentionView(nn.Module):
    """Self-attention over an article's words or entities, then attention pooling."""

    def __init__(
        self, source: WordVectors | TitleEntityVectors, size: int, heads: int, dropout: float = 0
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.source = source
        self.attention = SelfAttention(source.size, size, heads)
        self.pool = AttentionPooling(size)

    def forward(self, articles: Tensor) -> Tensor:
        vectors, present = self.source(articles)
        return self.pool(self.dropout(self.attention(vectors, present)), present)


class BagOfWordsView(nn.Module):
    """One dense layer on the mean of an article's word vectors."""

    def __init__(self, words: WordVectors, size: int) -> None:
        super().__init__()
        self.words = words
        self.dense = nn.Linear(words.size, size)

    def forward(self, articles: Tensor) -> Tensor:
        return self.dense(masked_mean(*self.words(articles))).tanh()


class CategoryView(nn.Module):
    """One dense layer on a learned embedding of an article's ``column``, which is its category or subcategory."""

    def __init__(self, fields: NewsFields, column: str, size: int, dropout: float = 0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.categories = NewsTable(fields.category(column)[:, None])
        self.embedding = nn.Embedding(fields.count(column), _CATEGORY_SIZE, padding_idx=0)
        self.dense = nn.Linear(_CATEGORY_SIZE, size)
        self.embedding.weight.data *= 0.3  # the initial standard deviation, in place of torch's 1

    def forward(self, articles: Tensor) -> Tensor:
        categories = self.categories(articles)[:, 0]
        return self.dense(self.dropout(self.embedding(categories)))


class OncePerArticle(nn.Module):
    """Wraps an ``encoder`` so that it encodes each distinct article of a batch only once."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, articles: Tensor) -> Tensor:
        """Return the vectors [..., size] of article numbers of any shape, with zeros for padding."""
        distinct, inverse = articles.unique(return_inverse=True)
        vectors = self.encoder(distinct) * (distinct > 0)[:, None]
        return nn.functional.embedding(inverse, vectors)


class NewsEncoder(nn.Module):
    """Joins several views of an article into one vector, and encodes each distinct article only once.

    With ``attentive``, attention pools the views. Otherwise a linear layer maps their concatenation.
    """

    def __init__(self, views: list[nn.Module], size: int, attentive: bool = False) -> None:
        super().__init__()
        self.size = size
        self.views = nn.ModuleList(views)
        self.pool = AttentionPooling(size) if attentive else None
        self.dense = None if attentive or len(views) == 1 else nn.Linear(len(views) * size, size)
        # During scoring, this holds the two tensors that ``_empty_cache`` describes. It is None until then.
        self._cache: tuple[Tensor, Tensor] | None = None

    def train(self, mode: bool = True) -> Self:
        """Switch the mode, and drop the cached vectors, because the weights may have changed. ``eval`` calls this."""
        self._cache = None
        return super().train(mode)

    def forward(self, articles: Tensor) -> Tensor:
        """Return the vectors [..., size] of article numbers of any shape, with zeros for padding."""
        distinct, inverse = articles.unique(return_inverse=True)
        if self.training or torch.is_grad_enabled():
            return nn.functional.embedding(inverse, self._encode(distinct))
        # The weights do not change during scoring, so an article is encoded once for all batches.
        if self._cache is None:
            self._cache = self._empty_cache(articles.device)
        vectors, is_cached = self._cache
        missing = distinct[~is_cached[distinct]]
        for chunk in missing.split(_ARTICLES_AT_ONCE):
            if len(chunk):
                vectors[chunk] = self._encode(chunk)
                is_cached[chunk] = True
        return vectors[articles]

    def _empty_cache(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return a row of zeros for every article, and a mask that says which rows are filled in."""
        # The first lookup table of any view has a row for every article.
        first_table = next(module for module in self.modules() if isinstance(module, NewsTable))
        article_count = len(first_table.vectors)
        vectors = torch.zeros(article_count, self.size, device=device)
        is_cached = torch.zeros(article_count, dtype=torch.bool, device=device)
        return vectors, is_cached

    def _encode(self, articles: Tensor) -> Tensor:
        """Return the vectors [articles, size] of a flat list of articles."""
        views = torch.stack([view(articles) for view in self.views], dim=1)
        if self.pool:
            all_present = torch.ones_like(views[..., 0], dtype=torch.bool)
            joined = self.pool(views, all_present)
        elif self.dense:
            joined = self.dense(views.flatten(1))
        else:
            joined = views[:, 0]
        return layer_norm(joined, joined.shape[1:]) * (articles > 0)[:, None]
