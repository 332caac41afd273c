"""A plain log from tables in memory.

A *plain log* has a row for each article shown or for each click. Each table is wrapped as a ``Frame``, which the
code that reads files accepts in place of a file. ``LogFiles`` holds the events in ``logs`` and the table of articles
in ``news``. ``resolve`` checks settings, and fills in the others from ``defaults``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from recbole_mindsim.core.resolve import UnknownSetting, defaults, resolve
from recbole_mindsim.core.settings import MACHINE_SETTINGS, NO_TEXT, DataSettings, Settings
from recbole_mindsim.data.formats.headings import headings_of
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain import read_plain
from recbole_mindsim.data.formats.vectors import vectors_in
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns

# ``MACHINE_SETTINGS`` say where a command runs, such as its cache folder, and not what it computes.
READING = DataSettings.model_fields.keys() - MACHINE_SETTINGS
"""These settings say how a log is read."""


@dataclass(frozen=True, eq=False)
class Frames:
    """The user's tables and settings of reading. They are kept, since a command may have to read them differently."""

    files: LogFiles
    vectors: ItemVectors | None
    settings: dict[str, Any]

    @classmethod
    def of(cls, events: Any, items: Any, history: Any, vectors: Any, settings: dict[str, Any]) -> Self:
        """Convert the arguments of ``Log.from_frames``."""
        if unknown := settings.keys() - READING:
            raise UnknownSetting(min(unknown), READING)
        items = None if items is None else Frame.of("items", items)
        history = None if history is None else Frame.of("history", history)
        is_synthetic = isinstance(events, pd.DataFrame) and bool(events.attrs.get("synthetic"))
        # The tables take the place of files. The None says that there are no entity vectors.
        files = LogFiles("plain", (Frame.of("events", events),), items, history, None, is_synthetic)  # type: ignore[arg-type]
        return cls(files, None if vectors is None else _item_vectors(vectors), settings)

    @property
    def has_titles(self) -> bool:
        """Whether there is a table of items with a column of titles."""
        if not isinstance(self.files.news, Frame):
            return False
        # These are the usual headings of a column of titles, or the one that the user named in ``columns``.
        headings = headings_of(["title"], resolve(Settings, defaults(), self.settings))
        return bool(find_columns(self.files.news.table.column_names, headings))

    def read(self, command_settings: Mapping[str, Any] = {}) -> "FramesLog":
        """Read the tables into a log. Any reading settings in ``command_settings`` override those held here.

        If ``command_settings`` names neither ``text_model`` nor ``news_vectors``, the articles are represented by the
        vectors that were passed, or else by their titles, or else without text.
        """
        values = self.settings | {key: command_settings[key] for key in READING & command_settings.keys()}
        vector_source = {
            key: command_settings[key] for key in ("text_model", "news_vectors") if key in command_settings
        }
        if not vector_source and self.vectors:
            # This value selects the vectors that came with the tables.
            vector_source = {"news_vectors": "dataset"}
        elif not vector_source and not self.has_titles:
            vector_source = {"text_model": NO_TEXT}
        reading = Reading(resolve(Settings, defaults(), values | vector_source), self.vectors)
        # The key 0 makes the tables the log's only part, as for a log that comes in one file.
        log = replace(read_plain("DataFrames", {0: self.files}, reading), vectors=self.vectors)
        reading.note(repr(log))
        # This logs the notes on how the tables were understood, and reports each given setting that had no effect.
        reading.account.report(reading.settings, self.settings, is_first_read=True)
        content = {log_field.name: getattr(log, log_field.name) for log_field in fields(log)}
        return FramesLog(**content, frames=replace(self, settings=values))


@dataclass(frozen=True, eq=False, repr=False)
class FramesLog(Log):
    """A click log that was read from DataFrames. Users know this class as ``recbole_mindsim.Log``.

    Example:
        >>> log = Log.from_frames(events, items)
    """

    frames: Frames = field(kw_only=True)

    @classmethod
    def from_frames(
        cls,
        events: Any,
        items: Any = None,
        history: Any = None,
        vectors: Any = None,
        columns: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> "FramesLog":
        """Read a plain log from pandas tables, or any that Arrow can take. It is checked as files are.

        Args:
            events: A row for each article shown: ``user``, ``time``, ``item`` and ``clicked``, and optionally
                ``impression``, ``position`` and ``seconds``.
            items: ``item`` and ``title``, and optionally ``category``, ``subcategory``, ``abstract`` and
                ``published``, which is the time of publication.
            history: Clicks from before the log: ``user`` and ``item``, and optionally ``time``.
            vectors: Vectors of the articles in place of their titles: a dict by id, or a table of ids and numbers.
            columns: Your headings for those names, such as ``{"user": "visitor"}``.
            **settings: Other settings of reading, such as ``click_values`` or ``history_until``.

        Returns:
            The log, which every ``dataset=`` takes.

        Example:
            >>> log = Log.from_frames(events, items, columns={"user": "visitor"})
            >>> run = recbole_mindsim.train("MINDSim", dataset=log)
        """
        return Frames.of(events, items, history, vectors, settings | {"columns": columns or {}}).read()


def _item_vectors(vectors: Any) -> ItemVectors:
    """Convert a dict by id, a table of numbers indexed by id, or a table with a column of ids."""
    if isinstance(vectors, Mapping):
        arrays = [np.asarray(vector) for vector in vectors.values()]
        vectors = pd.DataFrame({"id": list(vectors), "vector": arrays})
    elif isinstance(vectors, pd.DataFrame) and all(dtype.kind == "f" for dtype in vectors.dtypes):
        vectors = vectors.rename_axis("id")
    return vectors_in(Frame.of("vectors", vectors))
