"""RecBole's own sequential models on news: their item tables are swapped for the news vectors.

Departures: a trained linear layer follows the vectors, which are scaled by the root of 3 / size; the loss is a
softmax over the impression, with no regulariser of the model's own; an empty history is one blank click; and user
ids are hidden at random in training, so that unseen users are served.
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
from recbole_mindsim.model.layers.basic import UserIds, identity


class BatchTable(nn.Module):
    """Stands in for an item table, and holds the news of one batch."""

    weight: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.linear, self.scale = identity(size), (3 / size) ** 0.5

    def fill(self, vectors: Tensor) -> None:
        """Row 0 is padding, and row 1 the blank click."""
        self.weight = pad(self.linear(vectors) * self.scale, (0, 0, 2, 0))

    def forward(self, items: Tensor) -> Tensor:
        return nn.functional.embedding(items, self.weight)


class StockModel(NewsRecommender):
    """A subclass is named ``News`` and RecBole's name. Its settings are the keys of its YAML file."""

    tables: ClassVar[tuple[str, ...]] = ("item_embedding",)
    user_tables: ClassVar[tuple[str, ...]] = ()
    loss_type = "CE"  # unused, but the stock model wants one that it knows

    @classmethod
    @functools.cache
    def schema(cls) -> type[Settings]:
        own = model_properties(cls._stock_name())
        fields: dict[str, Any] = {
            key: (_kind(key, own[key]), ...) for key in own.keys() - {*PLUG_INS, *Settings.model_fields}
        }
        return create_model(f"{cls.__name__}Settings", __base__=Settings, __module__=__name__, **fields)

    @classmethod
    def _stock_name(cls) -> str:
        return next(base for base in cls.__mro__ if StockModel in base.__bases__).__name__.removeprefix(
            "News"
        )

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        name, size, users = self._stock_name(), self.settings.embedding_size, dataset.num(self.USER_ID)
        fixed = {"hidden_size": size, "loss_type": self.loss_type, "reg_weight": 0.0, "reg_loss_ratio": 0.0}
        fixed |= {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "initializer_range": 0.02}
        stock_config = defaultdict(type(None), fixed | config.final_config_dict)
        counts = SimpleNamespace(
            num=lambda field: users if field == self.USER_ID else 2, user_num=users, item_num=2
        )
        counts.field2seqlen = {self.ITEM_SEQ: self.max_seq_length}
        # This import turns on torch's anomaly detection for the whole process, which halves its training speed.
        with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
            stock = resolve_name(f"recbole.model.sequential_recommender.{name.lower()}:{name}")
        try:
            self.stock = stock(stock_config, counts)
        except (ValueError, AssertionError, NotImplementedError, IndexError) as error:
            raise InputError(f"RecBole's {name} refuses these settings: {error}") from error
        for table in self.tables:
            setattr(self.stock, table, BatchTable(size))
        for table in self.user_tables:
            setattr(self.stock, table, UserIds(users, getattr(self.stock, table).embedding_dim))

    def score(self, batch: Batch) -> Tensor:
        history = pad(batch.history, (0, self.max_seq_length - batch.history.size(1)))
        distinct, index = torch.cat([history, batch.candidates], dim=1).unique(return_inverse=True)
        clicks, candidates = (index + 2).split([history.size(1), batch.candidates.size(1)], dim=1)
        clicks = clicks * (history > 0)
        clicks[:, 0].clamp_(min=1)
        lengths = (clicks > 0).sum(dim=1)
        # SHAN wants the padding on the left.
        columns = (torch.arange(clicks.size(1), device=clicks.device) + lengths[:, None]) % clicks.size(1)
        fields = {self.ITEM_SEQ: clicks, self.ITEM_SEQ_LEN: lengths, self.USER_ID: batch.user}
        tables = [getattr(self.stock, table) for table in self.tables]
        for table in tables:
            table.fill(self.news(distinct))
        scores = self.stock.full_sort_predict(
            Interaction(fields | {"inverse_item_seq": clicks.gather(1, columns)})
        )
        for table in tables:
            del table.weight
        return scores.view(len(clicks), -1).gather(1, candidates)


def __getattr__(name: str) -> type[Settings]:
    """Lets pickle find a model's class of settings, which is made on first use."""
    model = globals().get(name.removesuffix("Settings"))
    if not (isinstance(model, type) and issubclass(model, StockModel)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return model.schema()


def _kind(key: str, default: Any) -> Any:
    if isinstance(default, list):
        return Annotated[list[_kind(key, default[0])], Listed]  # type: ignore[misc]
    is_depth = key.endswith("layers") or key in ("block_num", "step")
    return {int: Layers if is_depth else Width, float: NonNegativeFloat, str: str}[type(default)]


class NewsCaser(StockModel):
    user_tables = ("user_embedding",)


class NewsCORE(StockModel):
    pass


class NewsFOSSIL(StockModel):
    user_tables = ("user_lambda",)


class NewsFPMC(StockModel):
    tables = ("IU_emb", "LI_emb", "IL_emb")
    user_tables = ("UI_emb",)
    loss_type = "BPR"


class NewsGCSAN(StockModel):
    pass


class NewsGRU4Rec(StockModel):
    pass


class NewsHGN(StockModel):
    tables = ("item_embedding", "item_embedding_for_prediction")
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
    tables = ("item_embedding", "embedding_seq_item")
    user_tables = ("user_embedding",)


class NewsSHAN(StockModel):
    user_tables = ("user_embedding",)


class NewsSINE(StockModel):
    pass


class NewsSRGNN(StockModel):
    pass


class NewsSTAMP(StockModel):
    pass
