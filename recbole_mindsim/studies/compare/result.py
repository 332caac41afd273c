"""What ``compare`` returns."""

import html
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import printable
from recbole_mindsim.studies.compare.tables import main_table

_KINDS, _ENDS = ("mean", "difference", "gain"), {"value": "", "low": "_low", "high": "_high"}
_NUMBERS = [kind + suffix for kind in _KINDS for suffix in _ENDS.values()]


class Comparison(dict[str, Any]):
    """The content of ``compare.json``, and its figures as DataFrames. ``gain`` is relative to the first policy.

    Example:
        >>> result.table.query("figure == 'clicks' and segment == 'all'")[["policy", "gain", "gain_low", "gain_high"]]
    """

    def __init__(self, summary: dict[str, Any], readers: list[dict[str, dict[str, np.ndarray]]]) -> None:
        super().__init__(summary)
        self._readers = readers

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each simulator, policy, segment and figure."""
        return self._frame(
            "segment",
            (
                (own, {name: found[name] for name in own["segments"]}, label)
                for own, label, found in self._policies()
            ),
        )

    @cached_property
    def by_day(self) -> pd.DataFrame:
        """A row for each simulator, policy, day and figure. Episodes have none."""
        return self._frame(
            "day",
            (
                (own, dict(enumerate(found.get("by_day", []), 1)), label)
                for own, label, found in self._policies()
            ),
        )

    @cached_property
    def readers(self) -> pd.DataFrame:
        """A row for each simulator, policy and reader. ``reader`` pairs them, and ``user`` is the same for copies."""
        parts = (
            pd.DataFrame(
                {"simulator": simulator["run"], "policy": label, "reader": np.arange(len(own["user"]))} | own
            )
            for simulator, by_policy in zip(self["simulators"], self._readers, strict=True)
            for label, own in by_policy.items()
        )
        return pd.concat(parts, ignore_index=True)

    def _policies(self) -> Iterator[tuple[dict[str, Any], str, dict[str, Any]]]:
        return ((own, label, found) for own in self["simulators"] for label, found in own["policies"].items())

    def _frame(self, key: str, parts: Iterator[tuple[dict[str, Any], dict[Any, Any], str]]) -> pd.DataFrame:
        rows = [
            [simulator["run"], label, part, name, *(found[kind][end] for kind in _KINDS for end in _ENDS)]
            for simulator, by_part, label in parts
            for part, figures in by_part.items()
            for name, found in figures.items()
        ]
        return pd.DataFrame(rows, columns=["simulator", "policy", key, "figure", *_NUMBERS]).astype(
            dict.fromkeys(_NUMBERS, float)
        )

    def _repr_html_(self) -> str:
        words = "".join(f"<p>{html.escape(line)}</p>" for line in (self["played"], *self["verdict"]))
        return words + "".join(main_table(self, own).html() for own in self["simulators"])

    def __repr__(self) -> str:
        return "\n".join(printable(line) for line in (self["played"], *self["verdict"]))
