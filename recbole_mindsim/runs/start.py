"""Gives the settings and the checks for ``start_from``, which continues a run's training on a newer log."""

from datetime import UTC, datetime
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.runs.run import Run

_LOG_SPECIFIC_SETTINGS = {
    "valid_start",
    "test_start",
    "history_until",
    "items_file",
    "history_file",
    "simulated_users",
    "simulator",
    "normalize_log",
}
"""These belong to the earlier run's log, for example by naming a time or a file of it, and are not inherited."""
_FIXED_SETTINGS = ("embedding_size", "projection", "text_pooling", "finetune_steps", "n_heads")
"""These define the space of news vectors, or how attention divides it, so the earlier weights depend on them."""


def inherited_settings(run: Run, given: dict[str, Any]) -> Settings:
    """Return the settings of ``run`` that apply to a newer log, overridden by those that the user has ``given``."""
    stored = run.folder.settings()
    inherited = {key: value for key, value in stored.items() if key not in _LOG_SPECIFIC_SETTINGS}
    settings = run.kind.settings(inherited | given)
    for key in _FIXED_SETTINGS:
        trained_value = dict(run.settings).get(key)
        if dict(settings).get(key) != trained_value:
            raise InputError(
                f"{key} cannot change with start_from: {run.path} was trained with {trained_value}."
            )
    return settings


def require_newer(split: Split, run: Run) -> None:
    """Refuse a split whose validation or test days begin before the training days of ``run`` have ended."""
    # ``split.part`` holds each impression's index in ``PARTS``, which is "train", "valid", "test".
    is_held_out = split.part > PARTS.index("train")
    held_out_start = split.log.time[is_held_out].min()
    # This is the time of the run's last training impression, in seconds since 1970.
    training_end = run.result["training_until"]
    if held_out_start <= training_end:
        raise InputError(
            f"{run.path} was trained on days until {_format_time(training_end)}, "
            f"and the held-out days of {split.log.name} begin at {_format_time(held_out_start)}, "
            "so it may have seen them. Pass a newer log, or a later --valid_start."
        )


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M}"
