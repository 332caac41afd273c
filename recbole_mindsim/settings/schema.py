"""The settings that every model has. Their defaults and meanings are in ``properties/overall.yaml``."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return value if isinstance(value, list | tuple) else [value]


def _in_log_time(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _known_column(name: str) -> str:
    known = ["user", "time", "item", "clicked", "impression", "title", "category", "subcategory", "abstract"]
    if name not in known:
        raise ValueError(f"its keys are {', '.join(known)}")
    return name


def _as_mapping(value: Any) -> Any:
    if not isinstance(value, str):
        return value or {}
    pairs = [re.split("[:=]", pair, maxsplit=1) for pair in value.strip("{}").split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("it should be pairs such as user:visitor,item:page")
    return {key.strip(): heading.strip() for key, heading in pairs}


MACHINE_SETTINGS = {"cache_dir", "overwrite", "show_progress", "accept_mind_license", "use_gpu", "gpu_id"}
"""Settings that say where a command runs and not what it computes, so a run does not store them."""
Listed = BeforeValidator(as_list)
"""Lets a list be typed as ``a,b``, ``[a, b]`` or one bare value."""
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Moment = Annotated[datetime, AfterValidator(_in_log_time)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class DataSettings(BaseModel):
    """What reading a log depends on."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    cache_dir: Folder | None
    overwrite: bool
    show_progress: bool
    date_order: Literal["month_first", "day_first"] | None
    accept_mind_license: bool
    columns: Annotated[dict[Annotated[str, AfterValidator(_known_column)], str], BeforeValidator(_as_mapping)]
    items_file: str | None
    history_file: str | None
    history_until: Moment | None
    unclicked_news: Annotated[int, Field(gt=0, le=200)]

    @property
    def cache(self) -> Path:
        return self.cache_dir or user_cache_path("recbole-mindsim")


class Settings(DataSettings):
    """What training and scoring depend on. A model's own settings extend this class."""

    seed: Seed
    reproducibility: bool
    use_gpu: bool
    gpu_id: Annotated[str, Field(pattern=r"^\d*$")]

    protocol: Literal["time", "paper"]
    valid_start: Moment | None
    test_start: Moment | None
    earlier_clicks: bool
    MAX_ITEM_LIST_LENGTH: Annotated[int, Field(gt=0, le=2000)]

    popularity: bool

    text_model: str
    finetune_steps: NonNegativeInt
    finetune_learning_rate: PositiveFloat
    projection: Literal["clicks", "pca"]
    embedding_size: Annotated[int, Field(gt=0, le=4096)]

    epochs: PositiveInt
    stopping_step: NonNegativeInt
    train_batch_size: PositiveInt
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat

    build_simulator: bool

    simulated_users: NonNegativeInt
    simulator: Folder | None
    simulated_clicks: Literal["sampled", "greedy"]

    topk: Annotated[list[Annotated[int, Field(gt=0, le=1000)]], Listed]
    valid_metric: Annotated[str, AfterValidator(str.lower)]
    eval_batch_size: PositiveInt

    @property
    def makes_simulator(self) -> bool:
        return self.build_simulator

    @property
    def metric_names(self) -> list[str]:
        """The keys of a result. MIND's official four are always among them."""
        cuts = sorted({*self.topk, 5, 10})
        return ["auc", "mind_mrr", *(f"{name}@{k}" for name in ("ndcg", "mrr", "precision") for k in cuts)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.valid_metric not in self.metric_names:
            raise ValueError(f"valid_metric must be one of {', '.join(self.metric_names)}")
        if self.valid_start and self.test_start and self.valid_start >= self.test_start:
            raise ValueError("valid_start must be before test_start")
        return self


class HeadSettings(Settings):
    """For a model with attention heads."""

    n_heads: PositiveInt

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.embedding_size % self.n_heads:
            raise ValueError(f"n_heads ({self.n_heads}) must divide embedding_size ({self.embedding_size})")
        return self
