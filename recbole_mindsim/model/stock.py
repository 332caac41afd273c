"""Runs RecBole's unchanged ("stock") sequential models on news, with news vectors in place of their item tables.

Departures from RecBole's models:

- A trained linear layer follows the news vectors, and its output is scaled by the square root of 3 / size.
- The loss is a softmax over the impression, without any regulariser that the model has.
- An empty history becomes one blank click, whose vector is zero.
- User ids are hidden at random in training, so that the model can serve users whom it has not seen.
"""

import functools
from collections import defaultdict
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar

import torch
from pydantic import NonNegativeFloat, create_model
from recbole.config import Config
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import PLUG_INS, model_properties
from recbole_mindsim.core.settings import Layers, Listed, Settings, Width
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import UserIds, identity_linear

# The rows of a BatchTable are padding, the blank click, and then the articles of the batch.
_BLANK_CLICK_ROW = 1
_FIRST_ARTICLE_ROW = 2

_PLACEHOLDER_ITEM_COUNT = 2
"""The stock model builds its item tables with this many rows. They are replaced at once, so they may be tiny."""


class BatchTable(nn.Module):
    """Stands in for a stock model's table of all items, and holds only the articles of the current batch."""

    weight: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear = identity_linear(size)
        self.scale = (3 / size) ** 0.5  # so that the dot product of two rows starts as 3 times their cosine

    def fill(self, vectors: Tensor) -> None:
        """Set ``weight`` from the batch's news ``vectors`` [articles, size], after the two rows of zeros."""
        self.weight = pad(self.linear(vectors) * self.scale, (0, 0, _FIRST_ARTICLE_ROW, 0))

    def forward(self, items: Tensor) -> Tensor:
        """Return the vectors [..., size] of ``items``, which are rows of this table and not article numbers."""
        return nn.functional.embedding(items, self.weight)


class StockModel(NewsRecommender):
    """Wraps the RecBole model that a subclass is named after: ``NewsCaser`` wraps ``Caser``.

    A subclass lists the attributes in which that model keeps its embeddings of items and of users.
    """

    item_tables: ClassVar[tuple[str, ...]] = ("item_embedding",)
    user_tables: ClassVar[tuple[str, ...]] = ()
    loss_type = "CE"  # we use our own loss, but the stock model's constructor refuses an unknown type

    @classmethod
    @functools.cache
    def schema(cls) -> type[Settings]:
        """Build the model's class of settings, with a required field for each key that only its YAML file has."""
        properties = model_properties(cls._stock_name())
        # The keys ``PLUG_INS`` name classes, such as the model's own, and are not settings.
        extra_keys = properties.keys() - {*PLUG_INS, *Settings.model_fields}
        fields: dict[str, Any] = {key: (_setting_type(key, properties[key]), ...) for key in extra_keys}
        return create_model(f"{cls.__name__}Settings", __base__=Settings, __module__=__name__, **fields)

    @classmethod
    def _stock_name(cls) -> str:
        """Return RecBole's name for the model, also if ``cls`` is a user's subclass of one of the classes below."""
        direct_subclass = next(base for base in cls.__mro__ if StockModel in base.__bases__)
        return direct_subclass.__name__.removeprefix("News")

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        user_count = dataset.num(self.USER_ID)
        self.stock = self._build_stock_model(config, user_count)
        for name in self.item_tables:
            setattr(self.stock, name, BatchTable(self.settings.embedding_size))
        for name in self.user_tables:
            # ``UserIds`` is an embedding table whose row 0 stands for unknown users, and for ids hidden in training.
            setattr(self.stock, name, UserIds(user_count, getattr(self.stock, name).embedding_dim))

    def _build_stock_model(self, config: Config, user_count: int) -> Any:
        """Construct RecBole's model from stand-ins for its ``Config`` and its ``Dataset``."""
        name = self._stock_name()
        fallbacks = {
            "hidden_size": self.settings.embedding_size,
            "loss_type": self.loss_type,
            "reg_weight": 0.0,
            "reg_loss_ratio": 0.0,
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-12,
            "initializer_range": 0.02,
        }
        # Like RecBole's Config, this gives None for a key that it lacks.
        stock_config = defaultdict(type(None), fallbacks | config.final_config_dict)
        stock_dataset = SimpleNamespace(
            num=lambda field: user_count if field == self.USER_ID else _PLACEHOLDER_ITEM_COUNT,
            user_num=user_count,
            item_num=_PLACEHOLDER_ITEM_COUNT,
            field2seqlen={self.ITEM_SEQ: self.max_seq_length},
        )
        # This import turns on torch's anomaly detection for the whole process, which halves its training speed.
        # Leaving the block restores the earlier state.
        with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
            stock_class = resolve_name(f"recbole.model.sequential_recommender.{name.lower()}:{name}")
        try:
            return stock_class(stock_config, stock_dataset)
        except (ValueError, AssertionError, NotImplementedError, IndexError) as error:
            raise InputError(f"RecBole's {name} refuses these settings: {error}") from error

    def score(self, batch: Batch) -> Tensor:
        """Let the stock model score all articles of the batch for each user, and pick out the user's candidates."""
        history = pad(batch.history, (0, self.max_seq_length - batch.history.size(1)))
        articles, inverse = torch.cat([history, batch.candidates], dim=1).unique(return_inverse=True)
        table_rows = inverse + _FIRST_ARTICLE_ROW
        click_rows, candidate_rows = table_rows.split([history.size(1), batch.candidates.size(1)], dim=1)
        click_rows = click_rows.masked_fill(history == 0, 0)
        click_rows[:, 0].clamp_(min=_BLANK_CLICK_ROW)  # this changes only the empty histories

        tables = [getattr(self.stock, name) for name in self.item_tables]
        for table in tables:
            table.fill(self.news(articles))
        scores = self.stock.full_sort_predict(self._interaction(click_rows, batch.user))
        for table in tables:
            del table.weight  # it holds the articles of this batch only
        return scores.view(len(click_rows), -1).gather(1, candidate_rows)

    def _interaction(self, click_rows: Tensor, users: Tensor) -> Interaction:
        """Return the fields that RecBole's sequential models read.

        ``click_rows`` [batch, length] holds the histories as rows of the ``BatchTable``, and is padded on the right
        with 0. ``users`` [batch] holds the users' numbers.
        """
        lengths = (click_rows > 0).sum(dim=1)
        width = click_rows.size(1)
        rotated_columns = (torch.arange(width, device=click_rows.device) + lengths[:, None]) % width
        fields = {
            self.ITEM_SEQ: click_rows,
            self.ITEM_SEQ_LEN: lengths,
            self.USER_ID: users,
            "inverse_item_seq": click_rows.gather(1, rotated_columns),  # SHAN wants the padding on the left
        }
        return Interaction(fields)


def __getattr__(name: str) -> type[Settings]:
    """Let pickle find a class of settings such as ``NewsCaserSettings``, which ``schema`` builds on first use."""
    model = globals().get(name.removesuffix("Settings"))
    if not (isinstance(model, type) and issubclass(model, StockModel)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return model.schema()


def _setting_type(key: str, default: Any) -> Any:
    """Return the type that pydantic checks a setting against, inferred from its name and its default value."""
    # ``Listed`` also accepts a list typed as "a,b". ``Layers`` and ``Width`` are positive integers, up to 64 and
    # 16,384.
    if isinstance(default, list):
        return Annotated[list[_setting_type(key, default[0])], Listed]  # type: ignore[misc]
    is_depth = key.endswith("layers") or key in ("block_num", "step")
    checked_types = {int: Layers if is_depth else Width, float: NonNegativeFloat, str: str}
    return checked_types[type(default)]


class NewsCaser(StockModel):
    user_tables = ("user_embedding",)


class NewsCORE(StockModel):
    pass


class NewsFOSSIL(StockModel):
    user_tables = ("user_lambda",)


class NewsFPMC(StockModel):
    item_tables = ("IU_emb", "LI_emb", "IL_emb")
    user_tables = ("UI_emb",)
    loss_type = "BPR"


class NewsGCSAN(StockModel):
    pass


class NewsGRU4Rec(StockModel):
    pass


class NewsHGN(StockModel):
    item_tables = ("item_embedding", "item_embedding_for_prediction")
    user_tables = ("user_embedding",)


class NewsHRM(StockModel):
    user_tables = ("user_embedding",)


class NewsLightSANs(StockModel):
    pass


class NewsNARM(StockModel):
    pass


class NewsNextItNet(StockModel):
    pass


class NewsNPE(StockModel):
    item_tables = ("item_embedding", "embedding_seq_item")
    user_tables = ("user_embedding",)


class NewsSHAN(StockModel):
    user_tables = ("user_embedding",)


class NewsSINE(StockModel):
    pass


class NewsSRGNN(StockModel):
    pass


class NewsSTAMP(StockModel):
    pass
