"""Tables whose columns are found by name: delimited text with a header row, or Parquet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recbole_mindsim.data import limits
from recbole_mindsim.data.tables import table
from recbole_mindsim.errors import InputError, excerpt

Names = Mapping[str, Sequence[str]]
"""For each column, the headings that it may have, as ``table.plain_name`` gives them. The first found wins."""


@dataclass(frozen=True)
class NamedTable:
    file: Traversable
    header: list[str]
    layout: table.Layout | None  # of a text file

    @classmethod
    def open(cls, file: Traversable, names: Names) -> "NamedTable":
        if file.name.lower().endswith(".parquet"):
            with _parquet(file) as parquet:
                return cls(file, parquet.schema_arrow.names, None)
        layout = table.find_header(file, names)
        return cls(file, layout.first, replace(layout, quoted=table.is_quoted(file, layout.delimiter)))

    def places(self, names: Names, needed: Sequence[str], hint: Callable[[str], str]) -> dict[str, int]:
        """Where each column of ``names`` is, if anywhere. ``hint`` says what to do about a missing one."""
        places = table.find_columns(self.header, names)
        for name in needed:
            if name not in places:
                found = ", ".join(map(excerpt, self.header[:20]))
                raise InputError(f"{self.file} has no column for {name} among {found}. {hint(name)}")
        return places

    def blocks(self, places: Mapping[str, int]) -> Iterator[table.Block]:
        """Text columns. In Parquet, a column of lists stays one, of text, and records stay records."""
        empty = True
        for block in (
            table.read_blocks(self.file, self.layout, places) if self.layout else self._batches(places)
        ):
            empty = False
            yield block
        if empty:
            raise InputError(f"{self.file} has no rows.")

    def _batches(self, places: Mapping[str, int]) -> Iterator[table.Block]:
        with _parquet(self.file) as parquet:
            first = 1
            for batch in parquet.iter_batches(
                1 << 17, columns=sorted({self.header[at] for at in places.values()})
            ):
                columns = {name: _as_text(batch[self.header[at]]) for name, at in places.items()}
                yield table.Block(str(self.file), columns, first + np.arange(len(batch)), "row")
                first += len(batch)


@contextmanager
def _parquet(file: Traversable) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with file.open("rb") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            limits.check_unpacked(file, sum(group.total_byte_size for group in groups))
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def _as_text(column: pa.Array) -> pa.Array:
    if hasattr(column, "value_lengths") and not pa.types.is_map(column.type):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return pa.LargeListArray.from_arrays(offsets, _as_text(column.flatten()))
    if pa.types.is_nested(column.type):
        return column
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
