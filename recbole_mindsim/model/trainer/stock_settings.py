"""RecBole's own settings, given for one of our models: each is honoured, or refused before training."""

import logging
import os
from typing import Any

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import as_list
from recbole_mindsim.model.evaluator.metrics import METRICS

_BY_TIME = "We split by time: set valid_start and test_start, or protocol=paper."
_FILTER = "Filter the log before you convert it. protocol=paper keeps the users with two impressions or more."
# For each key: the values that ask for what we do anyway, and our equivalent.
_FIXED: dict[str, tuple[tuple[Any, ...], str]] = {
    "eval_args.split": ((), _BY_TIME),
    "eval_args.order": (("TO",), _BY_TIME),
    "eval_args.group_by": (("none",), _BY_TIME),
    "eval_args.mode": (
        ("labeled", {"valid": "labeled", "test": "labeled"}),
        "We rank the news that each impression showed. full_sort_topk ranks all news.",
    ),
    "benchmark_filename": ((), "Convert a folder with train, valid and test parts."),
    "user_inter_num_interval": (("[0,inf)",), _FILTER),
    "item_inter_num_interval": (("[0,inf)",), _FILTER),
    "val_interval": ((), _FILTER),
    "rm_dup_inter": ((), _FILTER),
    "train_neg_sample_args": (
        (),
        "We train on each impression's non-clicks. CAUM and its baselines take negatives=N.",
    ),
    "transform": ((), "Subclass the model, and change its batches in score."),
}
_METRICS = {name.lower(): metric for metric in METRICS for name in (metric.key, metric.__name__)}
_METRICS["gauc"] = _METRICS["auc"]

logger = logging.getLogger(__name__)


def honoured(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """``config`` as our models run it. ``given`` is the part that the user set."""
    if not isinstance(eval_args := given.get("eval_args") or {}, dict):
        raise InputError(f"eval_args cannot be {excerpt(eval_args)}: it should be a dict.")
    given = given | {f"eval_args.{key}": value for key, value in eval_args.items()}
    for key, (same, instead) in _FIXED.items():
        if given.get(key) not in (None, *same):
            raise InputError(f"{key} cannot be {excerpt(given[key])} for a news model. {instead}")
    for key in ("save_dataset", "save_dataloaders"):
        if config[key]:
            logger.info(
                "%s writes no pickle for a news model. What takes the time is kept in cache_dir anyway.", key
            )
    nowhere = f"{os.devnull}/none"  # RecBole unpickles whatever lies at these two paths
    return config | {
        "metrics": _metrics(config),
        "valid_metric": str(config["valid_metric"]).lower().replace("gauc", "auc"),
        "eval_args": {"mode": "labeled", "order": "TO"},
        "save_dataset": False,
        "save_dataloaders": False,
        "dataset_save_path": nowhere,
        "dataloaders_save_path": nowhere,
    }


def _metrics(config: dict[str, Any]) -> list[str]:
    """Ours for the names that were asked for, and that of ``valid_metric``."""
    names = [*map(str, as_list(config["metrics"])), str(config["valid_metric"]).partition("@")[0]]
    if unknown := [name for name in names if name.lower() not in _METRICS]:
        raise InputError(
            f"A news model has no metric {', '.join(dict.fromkeys(unknown))}. "
            "metrics and valid_metric take AUC, NDCG, MRR, Precision and mind_mrr, each within an impression."
        )
    return list(dict.fromkeys(_METRICS[name.lower()].__name__ for name in names))
