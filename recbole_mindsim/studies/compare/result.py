"""The object that ``compare`` returns.

A *figure* is a metric, such as clicks per reader, with three estimates: its mean, its difference from the first
policy's, and its relative gain. A *segment* is all readers, or the new, light or heavy ones. Each entry of
"simulators" holds one simulator's results, and its "run" is that simulator's name.
"""

import html
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import printable
from recbole_mindsim.studies.compare.figures import ReaderColumns
from recbole_mindsim.studies.compare.tables import main_table

_STATISTICS = ("mean", "difference", "gain")
_COLUMN_SUFFIXES = {"value": "", "low": "_low", "high": "_high"}  # for each field of an estimate
_NUMBER_COLUMNS = [statistic + suffix for statistic in _STATISTICS for suffix in _COLUMN_SUFFIXES.values()]


class Comparison(dict[str, Any]):
    """The content of ``compare.json``, and its figures as DataFrames. ``gain`` is relative to the first policy.

    Example:
        >>> result.table.query("figure == 'clicks' and segment == 'all'")[["policy", "gain", "gain_low", "gain_high"]]
    """

    def __init__(self, summary: dict[str, Any], readers: list[ReaderColumns]) -> None:
        super().__init__(summary)
        self._readers = readers  # with an entry for each simulator

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each simulator, policy, segment and figure."""
        rows = []
        for simulator, label, policy in self._policies():
            for segment in simulator["segments"]:
                rows += _figure_rows(simulator["run"], label, segment, policy[segment])
        return _figure_frame(rows, grouping="segment")

    @cached_property
    def by_day(self) -> pd.DataFrame:
        """A row for each simulator, policy, day and figure. It is empty if episodes were played, and not the site."""
        rows = []
        for simulator, label, policy in self._policies():
            for day, figures in enumerate(policy.get("by_day", []), start=1):
                rows += _figure_rows(simulator["run"], label, day, figures)
        return _figure_frame(rows, grouping="day")

    @cached_property
    def readers(self) -> pd.DataFrame:
        """A row for each simulator, policy and reader. On the site, its totals are means over the replications.

        A reader has the same ``reader`` number under every policy. Readers who copy one user have the same ``user``.
        """
        frames = []
        for simulator, columns_by_policy in zip(self["simulators"], self._readers, strict=True):
            for label, columns in columns_by_policy.items():
                reader_numbers = np.arange(len(columns["user"]))
                keys = {"simulator": simulator["run"], "policy": label, "reader": reader_numbers}
                frames.append(pd.DataFrame(keys | columns))
        return pd.concat(frames, ignore_index=True)

    def _policies(self) -> Iterator[tuple[dict[str, Any], str, dict[str, Any]]]:
        """Yield the simulator's summary, the policy's label and the policy's figures, for every pair of the two."""
        for simulator in self["simulators"]:
            for label, policy in simulator["policies"].items():
                yield simulator, label, policy

    def _repr_html_(self) -> str:
        """Return the test's set-up, its verdict and each simulator's main table as HTML, which a notebook shows."""
        paragraphs = [f"<p>{html.escape(line)}</p>" for line in (self["played"], *self["verdict"])]
        tables = [main_table(self, simulator).html() for simulator in self["simulators"]]
        return "".join(paragraphs + tables)

    def __repr__(self) -> str:
        """Return the paragraph on the test's set-up and the sentences of its verdict, each on a line."""
        return "\n".join(printable(line) for line in (self["played"], *self["verdict"]))


def _figure_rows(run: str, label: str, segment_or_day: str | int, figures: dict[str, Any]) -> list[list[Any]]:
    """Return a row of ``_figure_frame`` for each of a policy's ``figures`` in one segment or on one day.

    ``run`` names the simulator, and ``label`` the policy. ``figures`` holds the estimates of each metric by its name.
    """
    rows = []
    for name, figure in figures.items():
        numbers = [figure[statistic][field] for statistic in _STATISTICS for field in _COLUMN_SUFFIXES]
        rows.append([run, label, segment_or_day, name, *numbers])
    return rows


def _figure_frame(rows: list[list[Any]], grouping: str) -> pd.DataFrame:
    """Return ``rows`` as a DataFrame, in which a missing number is NaN. ``grouping`` is "segment" or "day"."""
    frame = pd.DataFrame(rows, columns=["simulator", "policy", grouping, "figure", *_NUMBER_COLUMNS])
    return frame.astype(dict.fromkeys(_NUMBER_COLUMNS, float))
