"""Declares the settings that every model has. Their defaults and meanings are in ``properties/overall.yaml``."""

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
"""This value of ``text_model`` makes news vectors from clicks, without reading any text."""
LOG_COLUMNS = ["user", "time", "item", "clicked", "impression", "position", "seconds", "arm"]
ITEM_COLUMNS = ["item", "title", "category", "subcategory", "abstract", "published"]
Check = Literal["users", "lists", "clicks", "history", "attributes", "future", "order"]
"""These are the checks of a log that ``skip_checks`` can turn off."""
EnvId = Literal["MINDSim-v0", "MINDSimLongTerm-v0", "MINDSimVisits-v0"]
_RECOMMENDER_COLUMNS = {
    *LOG_COLUMNS,
    *("request", "title", "category", "age_hours", "times_shown", "slate_size"),
    *("showings_1h", "clicks_1h", "showings_24h", "clicks_24h"),
}
_MIND_CUTOFFS = (5, 10)  # MIND's leaderboard reports nDCG@5 and nDCG@10


def as_list(value: Any) -> Any:
    """Split text at commas and spaces, with or without brackets around it. Any other single value is put in a list."""
    if isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return value if isinstance(value, list | tuple) else [value]


def by_commas(value: Any) -> Any:
    """Return ``value`` as a list. Text is split only at commas, so that an item may hold a space. None gives []."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]").split(",")]
    return as_list(value or [])


def _known_encoding(name: str) -> str:
    """Return ``name`` if Python can read text in that encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError("it should be an encoding such as windows-1252 or utf-16") from None
    return name


def _as_path(value: Any) -> Any:
    """Turn a path-like object into text, so that a loaded run can stand for its folder."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _normalize_no_text(value: Any) -> Any:
    """Accept Python's None, and "none" in any case, as ``NO_TEXT``."""
    return NO_TEXT if str(value).lower() == NO_TEXT else value


def _utc_by_default(moment: datetime) -> datetime:
    """Take a time without a zone as UTC, as the times of a log are."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _known_column(name: str) -> str:
    """Return ``name`` if it is a column of the log or of the table of articles."""
    if name not in LOG_COLUMNS + ITEM_COLUMNS:
        distinct_columns = dict.fromkeys(LOG_COLUMNS + ITEM_COLUMNS)
        raise ValueError(f"its keys are {', '.join(distinct_columns)}")
    return name


def _attribute_names(names: list[str]) -> list[str]:
    """Return ``names`` without repeats, if all can be headings of new columns in a recommender's DataFrames."""
    for name in names:
        if name in _RECOMMENDER_COLUMNS:
            raise ValueError(f"recommenders already get a column {name}, so give yours another heading")
        if not name or not name.isprintable() or ":" in name:
            raise ValueError("it should name columns by their headings, without a colon")
    return list(dict.fromkeys(names))


def as_mapping(value: Any) -> Any:
    """Turn text such as ``user:visitor,item=page`` into a dict, with or without braces around it."""
    if not isinstance(value, str):
        return value or {}
    pairs = [re.split("[:=]", pair, maxsplit=1) for pair in value.strip("{}").split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("it should be pairs such as user:visitor,item:page")
    return {key.strip(): heading.strip() for key, heading in pairs}


MACHINE_SETTINGS = {"cache_dir", "overwrite", "show_progress", "accept_mind_license", "use_gpu", "gpu_id"}
"""These settings say where a command runs and not what it computes, so a run does not store them."""
Listed = BeforeValidator(as_list)
"""This lets a list be typed as ``a,b``, ``[a, b]`` or one bare value."""
Folder = Annotated[Path, BeforeValidator(_as_path), AfterValidator(Path.expanduser)]
File = Annotated[Folder, AfterValidator(Path.absolute)]
Moment = Annotated[datetime, AfterValidator(_utc_by_default)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
# These upper limits are far above any real use. Past them, a command would only hang or run out of memory.
Layers = Annotated[int, Field(gt=0, le=64)]
Width = Annotated[int, Field(gt=0, le=16_384)]
Count = Annotated[int, Field(gt=0, le=10**9)]
Seeds = Annotated[int, Field(gt=0, le=1000)]
Trials = Annotated[int, Field(gt=0, le=10_000)]
RayWorkers = Annotated[int, Field(gt=0, le=10_000)]
# This is a number of generated users to add to a log.
AddedCount = Annotated[int, Field(ge=0, le=2_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
AttributeNames = Annotated[
    list[str], BeforeValidator(by_commas), Field(max_length=16), AfterValidator(_attribute_names)
]


class DataSettings(BaseModel):
    """The settings on which reading a log depends."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    cache_dir: Folder | None
    overwrite: bool
    show_progress: bool
    date_order: Literal["month_first", "day_first"] | None
    accept_mind_license: bool
    columns: Annotated[dict[Annotated[str, AfterValidator(_known_column)], str], BeforeValidator(as_mapping)]
    items_file: str | None
    history_file: str | None
    history_until: Moment | None
    unclicked_news: Annotated[int, Field(gt=0, le=200)]
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None
    click_values: Annotated[list[str], BeforeValidator(by_commas)]
    shown_values: Annotated[list[str], BeforeValidator(by_commas)]
    user_attributes: AttributeNames
    item_attributes: AttributeNames
    missing_items: Literal["refuse", "drop"]
    bad_rows: Literal["refuse", "drop"]
    units: Annotated[
        dict[Literal["time", "seconds"], Literal["s", "ms", "us", "ns"]], BeforeValidator(as_mapping)
    ]
    list_gap: Annotated[float, Field(ge=0, le=1800)]
    skip_checks: Annotated[list[Check], BeforeValidator(by_commas)]
    normalize_log: bool

    @property
    def cache(self) -> Path:
        """This is the folder ``cache_dir``, or by default one in the system's cache for this user."""
        return self.cache_dir or user_cache_path("recbole-mindsim")


class Settings(DataSettings):
    """The settings on which training and scoring depend. ``properties/overall.yaml`` explains each field.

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

    text_model: Annotated[str, BeforeValidator(_normalize_no_text)]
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
        """This is true if a text model makes the news vectors, which then come from neither the user nor clicks."""
        return not self.news_vectors and self.text_model != NO_TEXT

    @property
    def vectors_file(self) -> Path | None:
        """This is the user's file of news vectors, if ``news_vectors`` names one."""
        return self.news_vectors if isinstance(self.news_vectors, Path) else None

    def for_ranking(self) -> Self:
        """Return these settings without the stages of training that only a simulator needs."""
        return self.model_copy(update={"build_simulator": False})

    def ablations(self) -> dict[str, dict[str, Any]]:
        """Return the model's ablations by name, each with the settings that take a part out of the model.

        There are none by default. A model's own settings class overrides this.
        """
        return {}

    def stored(self) -> dict[str, Any]:
        """Return the settings as a run's ``config.yaml`` holds them."""
        return self.model_dump(mode="json", exclude=MACHINE_SETTINGS)

    def without_effect(self) -> dict[str, str]:
        """Return the settings that change nothing under the other settings, with the reason for each.

        ``news_vectors`` supplies ready-made vectors of articles. ``finetune_steps`` counts the batches on which the
        text model is fine-tuned. ``simulated_users`` is the number of generated users that are added to training,
        and ``simulated_clicks`` says how their clicks are made.
        """
        reasons = {}
        if self.news_vectors and self.text_model != NO_TEXT:
            reasons["text_model"] = "news_vectors takes its place"
        if not self.finetune_steps:
            reasons["finetune_learning_rate"] = "finetune_steps is 0"
        if not self.simulated_users:
            reasons["simulated_clicks"] = "simulated_users is 0"
        return reasons

    @property
    def makes_simulator(self) -> bool:
        """This is true if training also fits a simulator. A model's settings may decide that differently."""
        return self.build_simulator

    @property
    def metric_names(self) -> list[str]:
        """These are the metrics that a result reports. MIND's official four are always among them."""
        # "mind_mrr" is the leaderboard's MRR, which averages the reciprocal ranks of all of an impression's clicks.
        cutoffs = sorted({*self.topk, *_MIND_CUTOFFS})
        top_k_metrics = [f"{name}@{k}" for name in ("ndcg", "mrr", "precision") for k in cutoffs]
        return ["auc", "mind_mrr", *top_k_metrics]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Refuse settings that are valid one by one, but contradict one another."""
        if self.valid_metric not in self.metric_names:
            raise ValueError(f"valid_metric must be one of {', '.join(self.metric_names)}")
        # Only some models have ``news_encoder``. With "own", they train their paper's encoder on the articles'
        # words.
        if not self.reads_text and (self.finetune_steps or getattr(self, "news_encoder", None) == "own"):
            raise ValueError("finetune_steps and news_encoder=own need titles and a text_model")
        if shared_names := set(self.user_attributes) & set(self.item_attributes):
            raise ValueError(f"{min(shared_names)} cannot be in both user_attributes and item_attributes")
        if self.valid_start and self.test_start and self.valid_start >= self.test_start:
            raise ValueError("valid_start must be before test_start")
        return self


class HeadSettings(Settings):
    """The settings of a model with attention heads."""

    n_heads: PositiveInt

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        """Refuse an embedding size that cannot be divided equally among the heads."""
        if self.embedding_size % self.n_heads:
            raise ValueError(f"n_heads ({self.n_heads}) must divide embedding_size ({self.embedding_size})")
        return self
