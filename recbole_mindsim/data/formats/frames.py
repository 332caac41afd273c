"""A plain log from tables in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from recbole_mindsim.core.resolve import UnknownSetting, defaults, resolve
from recbole_mindsim.core.settings import MACHINE_SETTINGS, NO_TEXT, DataSettings, Settings
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain import read_plain
from recbole_mindsim.data.formats.plain_columns import headings_of
from recbole_mindsim.data.formats.vectors import ItemVectors, vectors_in
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns

READING = DataSettings.model_fields.keys() - MACHINE_SETTINGS
"""The settings that say how a log is read."""


@dataclass(frozen=True, eq=False)
class Frames:
    files: LogFiles
    vectors: ItemVectors | None
    settings: dict[str, Any]

    @classmethod
    def of(cls, events: Any, items: Any, history: Any, vectors: Any, settings: dict[str, Any]) -> Self:
        for key in settings.keys() - READING:
            raise UnknownSetting(key, READING)
        items = None if items is None else Frame.of("items", items)
        history = None if history is None else Frame.of("history", history)
        is_synthetic = isinstance(events, pd.DataFrame) and bool(events.attrs.get("synthetic"))
        files = LogFiles("plain", (Frame.of("events", events),), items, history, None, is_synthetic)  # type: ignore[arg-type]
        return cls(files, None if vectors is None else _item_vectors(vectors), settings)

    @property
    def has_titles(self) -> bool:
        names = headings_of(["title"], resolve(Settings, defaults(), self.settings))
        return isinstance(self.files.news, Frame) and bool(
            find_columns(self.files.news.table.column_names, names)
        )

    def read(self, given: Mapping[str, Any] = {}) -> Log:
        """``given`` are a command's settings, of which those of reading go over the frames' own."""
        values = self.settings | {key: given[key] for key in READING & given.keys()}
        source = {key: given[key] for key in ("text_model", "news_vectors") if key in given}
        source = {"news_vectors": "dataset"} if self.vectors and not source else source
        if not (source or self.has_titles):
            source = {"text_model": NO_TEXT}
        reading = Reading(resolve(Settings, defaults(), values | source), self.vectors)
        log = read_plain("DataFrames", {0: self.files}, reading)
        reading.note(repr(log))
        reading.account.tell(reading.settings, self.settings, is_first_read=True)
        return replace(log, vectors=self.vectors, frames=replace(self, settings=values))


def _item_vectors(vectors: Any) -> ItemVectors:
    if isinstance(vectors, Mapping):
        vectors = pd.DataFrame({"id": list(vectors), "vector": [np.asarray(own) for own in vectors.values()]})
    elif isinstance(vectors, pd.DataFrame) and all(dtype.kind == "f" for dtype in vectors.dtypes):
        vectors = vectors.rename_axis("id")
    return vectors_in(Frame.of("vectors", vectors))
