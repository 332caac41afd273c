"""Tables whose columns are found by name: delimited text with a header row, Parquet, JSON Lines or Excel.

A ``Block`` is a run of a table's rows as text columns, with the numbers by which errors name them. Its ``unit`` is
the word for those numbers, "line" or "row". A ``Frame`` is a table in memory that stands in for a file.
``OTHER_SHAPES`` is the advice to reshape a table in pandas.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data import limits
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import json_lines, table
from recbole_mindsim.data.tables.cells import as_text
from recbole_mindsim.data.tables.excel import sheets_of
from recbole_mindsim.data.tables.files import JSON_LINES, TextFile, name_parts
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns, find_header, is_quoted
from recbole_mindsim.data.tables.lists import row_blocks

Headings = Mapping[str, Sequence[str]]
"""For each of our column names, the headings that it may have, as ``plain_name`` gives them. The first wins."""
ColumnIndices = Mapping[str, int]
"""For each of our column names, the index of that column in a table's header."""

_ID_COLUMNS = {"user", "item", "impression", "user_id", "item_id", "impression_id", "history", "candidates"}
_PARQUET_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class NamedTable:
    """An open table of any format. Its header is known, and its rows are read on request."""

    file: str
    header: list[str]
    _read: Callable[[ColumnIndices], Iterator[table.Block]]

    @classmethod
    def open(cls, file: Traversable, headings: Headings, reading: Reading) -> "NamedTable":
        """Open ``file`` by its ending. ``headings`` help to find the header row, or the right sheet."""
        if isinstance(file, Frame):
            return cls(file.name, file.table.column_names, partial(_frame_blocks, file))
        ending = name_parts(file)[1]
        if ending == "parquet":
            with parquet_file(file) as parquet:
                header = parquet.schema_arrow.names
            return cls(str(file), header, partial(_parquet_blocks, file, header))
        if ending == "xlsx":
            return cls._open_best_sheet(file, headings, reading)
        # ``reading.use`` returns the setting, and records that it applies to this log.
        text = TextFile(file, reading.use("encoding"))
        if ending in (*JSON_LINES, "json"):
            keys = json_lines.keys_of(text)
            if not keys:
                raise InputError(f"{file} is empty.")
            return cls(str(file), keys, partial(_json_blocks, text, keys))
        return cls._open_delimited(text, headings)

    @classmethod
    def _open_delimited(cls, text: TextFile, headings: Headings) -> "NamedTable":
        """Open a CSV or TSV file, after detecting its delimiter, its header row and its quoting."""
        layout = find_header(text, headings)
        # ``layout.first`` holds the cells of the header row.
        if re.match(r'\[?\s*\{\s*"', layout.first[0]):
            raise InputError(
                f"{text} holds JSON. Flat JSON Lines are read from a .jsonl file. {table.OTHER_SHAPES}"
            )
        layout = replace(layout, quoted=is_quoted(text, layout.delimiter))
        return cls(str(text), layout.first, partial(table.read_blocks, text, layout))

    @classmethod
    def _open_best_sheet(cls, file: Traversable, headings: Headings, reading: Reading) -> "NamedTable":
        """Open the sheet of a workbook that has most of ``headings``. A tie is refused."""
        sheets = [cls._open_delimited(sheet, headings) for sheet in sheets_of(file)]
        if not sheets:
            raise InputError(f"{file} is empty.")
        matches = [len(find_columns(sheet.header, headings)) for sheet in sheets]
        most = max(matches)
        if most and matches.count(most) > 1:
            raise InputError(f"{file} has several sheets with these columns. Save each as a file of its own.")
        return sheets[matches.index(most)]

    def require(self, columns: ColumnIndices, needed: Sequence[str], advice: Callable[[str], str]) -> None:
        """Refuse the table if ``columns`` lacks one of ``needed``. ``advice`` gives the way out for that name."""
        for name in needed:
            if name not in columns:
                headings = ", ".join(map(excerpt, self.header[:20]))
                raise InputError(f"{self.file} has no column for {name} among {headings}. {advice(name)}")

    def describe(self, columns: ColumnIndices, undecided: Sequence[int] = ()) -> str:
        """Say which heading became which of our columns, and which headings were ignored.

        The columns with the indices ``undecided`` are not mentioned, since a later note says what became of them.
        """
        used = ", ".join(f"{name} from {excerpt(self.header[index])}" for name, index in columns.items())
        not_ignored = {*columns.values(), *undecided}
        ignored = [excerpt(heading) for index, heading in enumerate(self.header) if index not in not_ignored]
        return used + (f"; ignored: {', '.join(ignored[:30])}" if ignored else "")

    def blocks(self, columns: ColumnIndices) -> Iterator[table.Block]:
        """Yield the rows in blocks, with ``columns`` as text. Lists and records keep their shape."""
        return (block for block in self._read(columns) if len(block))

    def required_blocks(self, columns: ColumnIndices) -> Iterator[table.Block]:
        """Yield what ``blocks`` does, but refuse a table without rows."""
        blocks = self.blocks(columns)
        first = next(blocks, None)
        if first is None:
            raise InputError(f"{self.file} has no rows.")
        yield first
        yield from blocks


def _text_column(name: str, values: pa.Array, file: object, heading: str) -> pa.Array:
    """Return the ``values`` of our column ``name`` as text.

    Columns of ids get stricter rules, so that floats which have lost digits are refused. ``file`` and ``heading`` only
    serve to name the column in that error.
    """
    # Passing a location for the error turns the rules for ids on, and None leaves them off.
    return as_text(values, ids_of=f"{file}: {excerpt(heading)}" if name in _ID_COLUMNS else None)


def _json_blocks(text: TextFile, keys: list[str], columns: ColumnIndices) -> Iterator[table.Block]:
    """Yield ``columns`` of a JSON Lines file in blocks of text. The file's ``keys`` serve as its header."""
    return json_lines.read_blocks(text, {name: keys[index] for name, index in columns.items()})


def _frame_blocks(frame: Frame, columns: ColumnIndices) -> Iterator[table.Block]:
    """Yield ``columns`` of a table in memory in blocks of text. Errors name a row by its label in the table's index."""
    header = frame.table.column_names
    for rows in row_blocks(len(frame.labels)):
        batch = frame.table.slice(rows[0], len(rows))
        try:
            texts = {
                name: _text_column(name, batch[index].combine_chunks(), frame, header[index])
                for name, index in columns.items()
            }
        except pa.ArrowException as error:
            raise InputError(f"{frame} has a column that cannot be read as text: {error}") from error
        yield table.Block(frame.name, texts, frame.labels[rows], unit="row")


def _parquet_blocks(file: Traversable, header: list[str], columns: ColumnIndices) -> Iterator[table.Block]:
    """Yield ``columns`` of a Parquet file in blocks of text. Errors count the rows from 1."""
    wanted = sorted({header[index] for index in columns.values()})
    with parquet_file(file) as parquet:
        first_row = 1
        for batch in parquet.iter_batches(_PARQUET_BATCH_ROWS, columns=wanted):
            texts = {
                name: _text_column(name, batch[header[index]], file, header[index])
                for name, index in columns.items()
            }
            yield table.Block(str(file), texts, first_row + np.arange(len(batch)), unit="row")
            first_row += len(batch)


@contextmanager
def parquet_file(file: Traversable) -> Iterator[pyarrow.parquet.ParquetFile]:
    """Open a Parquet file within the limit on its unpacked size. Any failure to read it becomes an ``InputError``."""
    try:
        with file.open("rb") as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            row_groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            limits.check_unpacked(file, sum(group.total_byte_size for group in row_groups))
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error
