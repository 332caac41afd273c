"""Settings as earlier releases stored them."""

from typing import Any

ADDED_SINCE_FORMAT_1: dict[str, Any] = {"build_simulator": False}
"""The settings that format 1 lacks, each with the value that gives what that release did."""


def as_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """``stored`` without those of the newer settings that change nothing."""
    return {key: value for key, value in stored.items() if (key, value) not in ADDED_SINCE_FORMAT_1.items()}
