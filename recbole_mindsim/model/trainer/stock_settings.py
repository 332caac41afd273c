"""Handles RecBole's settings where a user gives them for one of our models.

Each setting is either honoured, or refused before training with advice on what to use instead.

Among RecBole's ``eval_args``, the mode "labeled" evaluates on the given labels without sampling, and the order "TO" is
that of time.
"""

import logging
import os
from typing import Any

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import as_list
from recbole_mindsim.model.evaluator.metrics import METRICS

_SPLIT_ADVICE = "We split by time: set valid_start and test_start, or protocol=paper."
_FILTER_ADVICE = (
    "Filter the log before you convert it. protocol=paper keeps the users with two impressions or more."
)
# These settings of RecBole cannot be changed. Each has the values that are accepted because they ask for what we do
# anyway, and the advice that any other value gets.
_FIXED_SETTINGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "eval_args.split": ((), _SPLIT_ADVICE),
    "eval_args.order": (("TO",), _SPLIT_ADVICE),
    "eval_args.group_by": (("none",), _SPLIT_ADVICE),
    "eval_args.mode": (
        ("labeled", {"valid": "labeled", "test": "labeled"}),
        "We rank the news that each impression showed. full_sort_topk ranks all news.",
    ),
    "benchmark_filename": ((), "Convert a folder with train, valid and test parts."),
    "user_inter_num_interval": (("[0,inf)",), _FILTER_ADVICE),
    "item_inter_num_interval": (("[0,inf)",), _FILTER_ADVICE),
    "val_interval": ((), _FILTER_ADVICE),
    "rm_dup_inter": ((), _FILTER_ADVICE),
    "train_neg_sample_args": (
        (),
        "We train on each impression's non-clicks. CAUM and its baselines take negatives=N.",
    ),
    "transform": ((), "Subclass the model, and change its batches in score."),
}
# A user may name a metric by its short key or by its class, in any letter case.
_METRICS_BY_NAME = {name.lower(): metric for metric in METRICS for name in (metric.key, metric.__name__)}
# RecBole's GAUC is an AUC within groups. Ours is always within an impression, so it answers to both names.
_METRICS_BY_NAME["gauc"] = _METRICS_BY_NAME["auc"]

logger = logging.getLogger(__name__)


def adapt_recbole_settings(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return RecBole's final settings ``config`` as our models run them. ``given`` is the part that the user set."""
    _refuse_changes_to_fixed_settings(given)
    for key in ("save_dataset", "save_dataloaders"):
        if config[key]:
            logger.info(
                "%s writes no pickle for a news model. What takes the time is kept in cache_dir anyway.", key
            )
    # RecBole unpickles whatever lies at the two save paths, so they get a path at which no file can exist.
    impossible_path = f"{os.devnull}/none"
    return config | {
        "metrics": _metric_class_names(config),
        "valid_metric": str(config["valid_metric"]).lower().replace("gauc", "auc"),
        "eval_args": {"mode": "labeled", "order": "TO"},
        "save_dataset": False,
        "save_dataloaders": False,
        "dataset_save_path": impossible_path,
        "dataloaders_save_path": impossible_path,
    }


def _refuse_changes_to_fixed_settings(given: dict[str, Any]) -> None:
    """Raise an error with advice if the user's settings ``given`` ask for something that our models do not do."""
    eval_args = given.get("eval_args") or {}
    if not isinstance(eval_args, dict):
        raise InputError(f"eval_args cannot be {excerpt(eval_args)}: it should be a dict.")
    given = given | {f"eval_args.{key}": value for key, value in eval_args.items()}
    for key, (accepted_values, advice) in _FIXED_SETTINGS.items():
        if given.get(key) not in (None, *accepted_values):
            raise InputError(f"{key} cannot be {excerpt(given[key])} for a news model. {advice}")


def _metric_class_names(config: dict[str, Any]) -> list[str]:
    """Return the names of our classes for the metrics in the settings ``metrics`` and ``valid_metric``, once each."""
    valid_metric, _, _ = str(config["valid_metric"]).partition("@")
    names = [*map(str, as_list(config["metrics"])), valid_metric]
    unknown = [name for name in names if name.lower() not in _METRICS_BY_NAME]
    if unknown:
        raise InputError(
            f"A news model has no metric {', '.join(dict.fromkeys(unknown))}. "
            "metrics and valid_metric take AUC, NDCG, MRR, Precision and mind_mrr, each within an impression."
        )
    return list(dict.fromkeys(_METRICS_BY_NAME[name.lower()].__name__ for name in names))
