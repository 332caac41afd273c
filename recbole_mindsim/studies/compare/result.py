"""The object that ``compare`` returns.

A *figure* is a metric, such as clicks per reader, with three estimates: its mean, its difference from the first
policy's, and its relative gain. A *segment* is all readers, or the new, light or heavy ones. Each entry of
"simulators" holds one simulator's results, and its "run" is that simulator's name.
"""

import html
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import InputError, excerpt, printable
from recbole_mindsim.studies.compare.figures import Played
from recbole_mindsim.studies.compare.tables import main_table

_STATISTICS = ("mean", "difference", "gain")
_COLUMN_SUFFIXES = {"value": "", "low": "_low", "high": "_high"}  # for each field of an estimate
_NUMBER_COLUMNS = [statistic + suffix for statistic in _STATISTICS for suffix in _COLUMN_SUFFIXES.values()]

IdSource = Callable[[], list[str] | None]
"""Returns the logged ids of a site's users, or None. It may have to read the log, so it is called only on demand."""


class Comparison(dict[str, Any]):
    """The content of ``compare.json``, and its figures as DataFrames. ``gain`` is relative to the first policy.

    Example:
        >>> result.table.query("figure == 'clicks' and segment == 'all'")[["policy", "gain", "gain_low", "gain_high"]]
    """

    def __init__(self, summary: dict[str, Any], played: list[Played], id_sources: list[IdSource]) -> None:
        super().__init__(summary)
        # Both have an entry for each simulator, but episodes have no ids.
        self._played = played
        self._id_sources = id_sources

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each simulator, policy, segment and figure."""
        return _segment_frame(self["simulators"])

    def against(self, baseline: str) -> pd.DataFrame:
        """Return ``table`` with the differences and gains over another of the policies.

        Args:
            baseline: That policy's name.

        Returns:
            A row for each simulator, policy, segment and figure.

        Example:
            >>> result.against("popular").query("policy == 'mine' and figure == 'clicks' and segment == 'all'")
        """
        if baseline not in self["policies"]:
            raise InputError(f"{excerpt(baseline)} is not among the policies: {', '.join(self['policies'])}.")
        pairs = zip(self["simulators"], self._played, strict=True)
        return _segment_frame([simulator | played.tallies.summary(baseline) for simulator, played in pairs])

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

        A reader has the same ``reader`` number under every policy. Readers who copy one user have the same ``user``,
        which on the site is the logged id if the log is at hand, and else a number. No file gets those ids.
        """
        frames = []
        for index, (simulator, played) in enumerate(zip(self["simulators"], self._played, strict=True)):
            ids = self._id_sources[index]() if self._id_sources else None
            for label, columns in played.readers.items():
                if ids:
                    columns = columns | {"user": np.array(ids, object)[columns["user"]]}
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


def _segment_frame(simulators: list[dict[str, Any]]) -> pd.DataFrame:
    """Return a row for each of the ``simulators``' policies, segments and figures."""
    rows = []
    for simulator in simulators:
        for label, policy in simulator["policies"].items():
            for segment in simulator["segments"]:
                rows += _figure_rows(simulator["run"], label, segment, policy[segment])
    return _figure_frame(rows, grouping="segment")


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
