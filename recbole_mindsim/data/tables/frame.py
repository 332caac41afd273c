"""A table in memory, which stands where a reader of logs expects a file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_mindsim.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Frame:
    """The user's table in Arrow's form, with the names that error messages call it and its rows by."""

    name: str
    table: pa.Table
    labels: np.ndarray  # each row's entry in pandas' index, or its number from 0

    @classmethod
    def of(cls, name: str, frame: Any) -> Self:
        """Convert a pandas DataFrame, whose named index levels become columns, or any table that Arrow can take."""
        if not isinstance(frame, pd.DataFrame):
            try:
                table = pa.table(frame)
            except (TypeError, ValueError, pa.ArrowException) as error:
                raise InputError(
                    f"{name} should be a pandas DataFrame, or a table that Arrow can take."
                ) from error
            return cls(name, table, np.arange(len(table)))
        levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        columns = [(level, frame.index.get_level_values(level)) for level in levels] + list(frame.items())
        table = pa.table(
            [_as_arrow(column) for _, column in columns], [str(heading) for heading, _ in columns]
        )
        return cls(name, table, frame.index.to_numpy())

    def __str__(self) -> str:
        return self.name


def _as_arrow(column: pd.Series | pd.Index) -> pa.Array:
    """Return a pandas column as an Arrow array, or as text if Arrow has no single type for its values."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # it mixes kinds of value, which a file would hold as text
        return pa.array(np.where(pd.isna(column), "", column.astype(str)), pa.string())
