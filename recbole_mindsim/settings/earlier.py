"""Settings as earlier releases stored them."""

from typing import Any

ADDED_SINCE_FORMAT_1: dict[str, Any] = {
    "build_simulator": False,
    "context": False,
    "encoding": None,
    "click_values": [],
    "missing_items": "refuse",
    "news_vectors": None,
    "data_rules": 1,
    "inner_dropout": 0.0,
    "entity_attention": None,
}
"""The settings that format 1 lacks, each with the value that gives what that release did."""
_IN_EVERY_RUN = {"reproducibility", "unclicked_news", "finetune_learning_rate", "simulated_clicks", "topk"}


def as_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """``stored`` without those of the newer settings that change nothing."""
    return {key: value for key, value in stored.items() if (key, value) not in ADDED_SINCE_FORMAT_1.items()}


def with_its_rules(config: dict[str, Any]) -> dict[str, Any]:
    """A config file that holds every setting but ``data_rules`` was written by a run of format 1."""
    return {"data_rules": 1} | config if config.keys() >= _IN_EVERY_RUN else config
