"""Tables whose columns are found by name: delimited text with a header row, Parquet, JSON Lines or Excel."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import json_lines, table
from recbole_mindsim.data.tables.excel import sheets_of
from recbole_mindsim.data.tables.files import JSON_LINES, TextFile, name_parts
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns, find_header, is_quoted
from recbole_mindsim.data.tables.lists import row_blocks

Names = Mapping[str, Sequence[str]]
"""For each column, the headings that it may have, as ``plain_name`` gives them. The first found wins."""


@dataclass(frozen=True)
class NamedTable:
    file: str
    header: list[str]
    _read: Callable[[Mapping[str, int]], Iterator[table.Block]]

    @classmethod
    def open(cls, file: Traversable, names: Names, reading: Reading) -> "NamedTable":
        if isinstance(file, Frame):
            return cls(file.name, file.table.column_names, partial(_frame_blocks, file))
        ending = name_parts(file)[1]
        if ending == "parquet":
            with parquet_file(file) as parquet:
                header = parquet.schema_arrow.names
            return cls(str(file), header, partial(_batches, file, header))
        if ending == "xlsx":
            return cls._best_sheet(file, names, reading)
        text = TextFile(file, reading.use("encoding"))
        if ending in (*JSON_LINES, "json"):
            if not (keys := json_lines.keys_of(text)):
                raise InputError(f"{file} is empty.")
            return cls(
                str(file),
                keys,
                lambda places: json_lines.read_blocks(text, {n: keys[at] for n, at in places.items()}),
            )
        return cls._delimited(text, names)

    @classmethod
    def _delimited(cls, text: TextFile, names: Names) -> "NamedTable":
        layout = find_header(text, names)
        if re.match(r'\[?\s*\{\s*"', layout.first[0]):
            raise InputError(
                f"{text} holds JSON. Flat JSON Lines are read from a .jsonl file. {table.OTHER_SHAPES}"
            )
        layout = replace(layout, quoted=is_quoted(text, layout.delimiter))
        return cls(str(text), layout.first, partial(table.read_blocks, text, layout))

    @classmethod
    def _best_sheet(cls, file: Traversable, names: Names, reading: Reading) -> "NamedTable":
        sheets = [cls._delimited(sheet, names) for sheet in sheets_of(file)]
        if not sheets:
            raise InputError(f"{file} is empty.")
        found = [len(find_columns(sheet.header, names)) for sheet in sheets]
        if found.count(max(found)) > 1 and max(found):
            raise InputError(f"{file} has several sheets with these columns. Save each as a file of its own.")
        return sheets[found.index(max(found))]

    def require(self, places: Mapping[str, int], needed: Sequence[str], hint: Callable[[str], str]) -> None:
        """``hint`` says what to do about a column that is ``needed`` and has no place."""
        for name in needed:
            if name not in places:
                found = ", ".join(map(excerpt, self.header[:20]))
                raise InputError(f"{self.file} has no column for {name} among {found}. {hint(name)}")

    def describe(self, places: Mapping[str, int]) -> str:
        """Which column became what, and which were ignored."""
        used = ", ".join(f"{name} from {excerpt(self.header[at])}" for name, at in places.items())
        others = [excerpt(heading) for at, heading in enumerate(self.header) if at not in places.values()]
        return used + (f"; ignored: {', '.join(others[:30])}" if others else "")

    def blocks(self, places: Mapping[str, int]) -> Iterator[table.Block]:
        """Text columns. In Parquet, a column of lists stays one, of text, and records stay records."""
        return (block for block in self._read(places) if len(block))

    def some_blocks(self, places: Mapping[str, int]) -> Iterator[table.Block]:
        """``blocks``, of a table that has to have a row."""
        blocks = self.blocks(places)
        if (first := next(blocks, None)) is None:
            raise InputError(f"{self.file} has no rows.")
        yield first
        yield from blocks


def _frame_blocks(frame: Frame, places: Mapping[str, int]) -> Iterator[table.Block]:
    for rows in row_blocks(len(frame.labels)):
        some = frame.table.slice(rows[0], len(rows))
        columns = {name: as_text(some[at].combine_chunks()) for name, at in places.items()}
        yield table.Block(frame.name, columns, frame.labels[rows], "row")


def _batches(file: Traversable, header: list[str], places: Mapping[str, int]) -> Iterator[table.Block]:
    with parquet_file(file) as parquet:
        first = 1
        for batch in parquet.iter_batches(1 << 17, columns=sorted({header[at] for at in places.values()})):
            columns = {name: as_text(batch[header[at]]) for name, at in places.items()}
            yield table.Block(str(file), columns, first + np.arange(len(batch)), "row")
            first += len(batch)


@contextmanager
def parquet_file(file: Traversable) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with file.open("rb") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            limits.check_unpacked(file, sum(group.total_byte_size for group in groups))
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def as_text(column: pa.Array) -> pa.Array:
    if hasattr(column, "value_lengths") and not pa.types.is_map(column.type):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return pa.LargeListArray.from_arrays(offsets, as_text(column.flatten()))
    if pa.types.is_nested(column.type):
        return column
    if pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.duration("ms"), safe=False).cast(pa.int64()), 1000.0)
    text = column.cast(pa.string())
    text.validate(full=True)
    return pc.utf8_trim_whitespace(text.fill_null(""))
