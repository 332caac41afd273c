"""What a run hands on when training goes on with a newer log."""

from datetime import UTC, datetime
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.splits import Split
from recbole_mindsim.runs.run import Run

_OF_ITS_LOG = {
    "valid_start",
    "test_start",
    "history_until",
    "items_file",
    "history_file",
    "simulated_users",
    "simulator",
    "normalize_log",
}
_OF_NEWS_VECTORS = ("embedding_size", "projection", "text_pooling", "finetune_steps")


def inherited_settings(run: Run, given: dict[str, Any]) -> Settings:
    """The run's own, but for those that name a time or a file of its log. The ``given`` go over them."""
    kept = {key: value for key, value in run.folder.settings().items() if key not in _OF_ITS_LOG}
    settings = run.kind.settings(kept | given)
    for key in (*_OF_NEWS_VECTORS, "n_heads"):
        if dict(settings).get(key) != (then := dict(run.settings).get(key)):
            raise InputError(f"{key} cannot change with start_from: {run.path} was trained with {then}.")
    return settings


def require_newer(split: Split, run: Run) -> None:
    first, until = split.log.time[split.part > 0].min(), run.result["training_until"]
    if first <= until:
        then, now = (f"{datetime.fromtimestamp(own, UTC):%Y-%m-%d %H:%M}" for own in (until, first))
        raise InputError(
            f"{run.path} was trained on days until {then}, and the held-out days of {split.log.name} begin at {now}, "
            "so it may have seen them. Pass a newer log, or a later --valid_start."
        )
