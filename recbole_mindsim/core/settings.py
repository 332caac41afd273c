"""The settings that every model has. Their defaults and meanings are in ``properties/overall.yaml``."""

import io
import os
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

NO_TEXT = "none"
LOG_COLUMNS = ["user", "time", "item", "clicked", "impression", "position", "seconds"]
ITEM_COLUMNS = ["item", "title", "category", "subcategory", "abstract"]
Check = Literal["users", "lists", "clicks", "history", "future", "order"]
EnvId = Literal["MINDSim-v0", "MINDSimLongTerm-v0", "MINDSimVisits-v0"]


def as_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return value if isinstance(value, list | tuple) else [value]


def by_commas(value: Any) -> Any:
    """As ``as_list``, for words that may hold a space."""
    return (
        [word.strip() for word in value.strip("[]").split(",")]
        if isinstance(value, str)
        else as_list(value or [])
    )


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError("it should be an encoding such as windows-1252 or utf-16") from None
    return name


def _as_path(value: Any) -> Any:
    """A loaded run stands for its folder."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _none_in_any_form(value: Any) -> Any:
    return NO_TEXT if str(value).lower() == NO_TEXT else value


def _in_log_time(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _known_column(name: str) -> str:
    if name not in LOG_COLUMNS + ITEM_COLUMNS:
        raise ValueError(f"its keys are {', '.join(LOG_COLUMNS + ITEM_COLUMNS[1:])}")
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
Folder = Annotated[Path, BeforeValidator(_as_path), AfterValidator(Path.expanduser)]
File = Annotated[Folder, AfterValidator(Path.absolute)]
Moment = Annotated[datetime, AfterValidator(_in_log_time)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
# Limits far above any real use, past which a command would only hang or run out of memory
Layers = Annotated[int, Field(gt=0, le=64)]
Width = Annotated[int, Field(gt=0, le=16_384)]
Count = Annotated[int, Field(gt=0, le=10**9)]
Seeds = Annotated[int, Field(gt=0, le=1000)]
Trials = Annotated[int, Field(gt=0, le=10_000)]
RayWorkers = Annotated[int, Field(gt=0, le=10_000)]
AddedCount = Annotated[int, Field(ge=0, le=2_000_000)]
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
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None
    click_values: Annotated[list[str], BeforeValidator(by_commas)]
    shown_values: Annotated[list[str], BeforeValidator(by_commas)]
    missing_items: Literal["refuse", "drop"]
    bad_rows: Literal["refuse", "drop"]
    units: Annotated[
        dict[Literal["time", "seconds"], Literal["s", "ms", "us", "ns"]], BeforeValidator(_as_mapping)
    ]
    list_gap: Annotated[float, Field(ge=0, le=1800)]
    skip_checks: Annotated[list[Check], BeforeValidator(by_commas)]
    normalize_log: bool

    @property
    def cache(self) -> Path:
        return self.cache_dir or user_cache_path("recbole-mindsim")


class Settings(DataSettings):
    """What training and scoring depend on. ``properties/overall.yaml`` explains each field.

    A model's own settings extend this class, and its fields become flags.

    Example:
        >>> class MySettings(Settings):
        ...     decay: float = 0.5
    """

    seed: Seed
    reproducibility: bool
    use_gpu: bool
    gpu_id: Annotated[str, Field(pattern=r"^\d*$")]

    protocol: Literal["time", "paper"]
    valid_start: Moment | None
    test_start: Moment | None
    day_start: Annotated[int, Field(ge=0, lt=24)] | None
    earlier_clicks: bool
    MAX_ITEM_LIST_LENGTH: Annotated[int, Field(gt=0, le=2000)]

    popularity: bool
    context: bool
    context_width: Annotated[int, Field(ge=0, le=1024)]

    text_model: Annotated[str, BeforeValidator(_none_in_any_form)]
    text_pooling: Literal["mean", "cls"] | None
    news_vectors: Annotated[Literal["dataset"] | File, Field(union_mode="left_to_right")] | None
    finetune_steps: NonNegativeInt
    finetune_learning_rate: PositiveFloat
    projection: Literal["clicks", "pca"]
    embedding_size: Annotated[int, Field(gt=0, le=4096)]

    epochs: PositiveInt
    stopping_step: NonNegativeInt | None
    train_batch_size: Count
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat

    build_simulator: bool

    simulated_users: AddedCount
    simulator: Folder | None
    simulated_clicks: Literal["sampled", "greedy", "taste"] | None
    augmentation: Literal["validated", "pooled"] | Annotated[float, Field(ge=0, le=1)]

    topk: Annotated[list[Annotated[int, Field(gt=0, le=1000)]], Listed]
    valid_metric: Annotated[str, AfterValidator(str.lower)]
    eval_batch_size: Count

    @property
    def reads_text(self) -> bool:
        return not self.news_vectors and self.text_model != NO_TEXT

    @property
    def vectors_file(self) -> Path | None:
        return self.news_vectors if isinstance(self.news_vectors, Path) else None

    def for_ranking(self) -> Self:
        """Without the stages of training that only a simulator needs."""
        return self.model_copy(update={"build_simulator": False})

    def ablations(self) -> dict[str, dict[str, Any]]:
        """By name, the changes of settings that take a part out of the model."""
        return {}

    def stored(self) -> dict[str, Any]:
        """As a run's ``config.yaml`` holds them."""
        return self.model_dump(mode="json", exclude=MACHINE_SETTINGS)

    def without_effect(self) -> dict[str, str]:
        """The settings that the others leave with nothing to do, each with the reason."""
        found = {}
        if self.news_vectors and self.text_model != NO_TEXT:
            found["text_model"] = "news_vectors takes its place"
        if not self.finetune_steps:
            found["finetune_learning_rate"] = "finetune_steps is 0"
        if not self.simulated_users:
            found["simulated_clicks"] = "simulated_users is 0"
        return found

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
        if not self.reads_text and (self.finetune_steps or getattr(self, "news_encoder", None) == "own"):
            raise ValueError("finetune_steps and news_encoder=own need titles and a text_model")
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
