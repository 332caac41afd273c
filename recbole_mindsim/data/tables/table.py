"""Reads delimited files in blocks of text columns, which remember their line numbers for error messages.

A ``Layout`` describes such a file. ``skip`` counts the lines before its first record, ``header`` holds its headings
or None, ``first`` is a row that gives the number of columns, and ``quoted`` says whether quotation marks enclose
cells.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data import limits
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.layout import Layout

BLOCK_CHARACTERS = 1 << 25
OTHER_SHAPES = "Load it with pandas, give it a row for each news shown, and pass it to Log.from_frames."
"""This advice ends the message about a table whose shape cannot be read."""


@dataclass(frozen=True)
class Block:
    """A block of a table's rows, held as named columns."""

    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray  # the line number of every row
    unit: str = "line"  # what a message calls those numbers
    files: pa.Array | None = None  # the file of every row, if the rows come from several

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        """Return a column, or empty strings if the file lacks it."""
        return self.columns[name] if name in self.columns else pa.repeat("", len(self))

    def error(self, row: int, problem: str) -> InputError:
        """Return an error that states ``problem`` after the file and line of ``row``."""
        file = self.file if self.files is None else self.files[row].as_py()
        return InputError(f"{file}, {self.unit} {self.lines[row]}: {problem}")

    def take(self, rows: np.ndarray) -> "Block":
        """Return a block of only these ``rows``."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        files = None if self.files is None else self.files.take(rows)
        return Block(self.file, columns, self.lines[rows], self.unit, files)


def first_true(flags: pa.Array | np.ndarray) -> int | None:
    """Return the index of the first true flag, or None if there is none."""
    indices = np.flatnonzero(np.asarray(flags))
    return int(indices[0]) if len(indices) else None


def read_blocks(file: TextFile, layout: Layout, columns: Mapping[str, int]) -> Iterator[Block]:
    """Yield the records of ``file``, without blank lines, comments and repeats of the header.

    ``columns`` gives the name and the position of every column to keep.
    """
    with file.open() as text:
        for _ in range(layout.skip):
            text.readline()
        first_line = layout.skip + 1
        bytes_read = 0
        while chunk := _read_chunk(text, layout):
            data = chunk.encode() + (b"" if chunk.endswith("\n") else b"\n")
            line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            # A line has at least as many bytes as characters, so the slow exact check is rarely needed.
            if np.diff(line_ends, prepend=-1).max() > limits.LINE_CHARACTERS:
                for number, line in enumerate(chunk.split("\n"), first_line):
                    limits.check_line(file, number, line)
            bytes_read += len(data)
            limits.check_unpacked(file, bytes_read)
            block = _parse_block(str(file), data, layout, columns, first_line, len(line_ends))
            first_line += len(line_ends)
            if len(block):
                yield block


def _read_chunk(text: TextIO, layout: Layout) -> str:
    """Read about ``BLOCK_CHARACTERS`` characters, up to the end of a record. At the file's end, return ""."""
    chunk = text.read(BLOCK_CHARACTERS)
    if not chunk:
        return ""
    # Reading just past the limit is enough to detect a line that is too long.
    chunk += text.readline(limits.LINE_CHARACTERS + 2)
    if layout.quoted and chunk.count('"') % 2:
        chunk += _rest_of_quoted_cell(text)
    return chunk


def _rest_of_quoted_cell(text: TextIO) -> str:
    """Read lines until one closes the open quotation mark, or until they exceed the limit on a line's length."""
    rest = ""
    while len(rest) < limits.LINE_CHARACTERS and (line := text.readline(limits.LINE_CHARACTERS)):
        rest += line
        if line.count('"') % 2:
            break
    return rest


def _parse_block(
    file: str, data: bytes, layout: Layout, columns: Mapping[str, int], first_line: int, line_count: int
) -> Block:
    """Parse ``data``, which holds ``line_count`` lines of ``file`` from the line number ``first_line`` on."""
    table, invalid_rows = _read_csv(data, layout)

    # Work out on which line every row begins, whether it is valid or not.
    row_count = len(table) + len(invalid_rows)
    valid_rows = np.delete(np.arange(row_count), [row.number - 1 for row in invalid_rows])
    lines_per_row = np.ones(row_count, np.int64)
    if row_count < line_count:  # Quoted cells hold line breaks.
        line_breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        lines_per_row[valid_rows] += line_breaks
    line_numbers = first_line + np.cumsum(lines_per_row) - lines_per_row

    for row in invalid_rows:
        is_blank = not row.text.strip(f' \t"{layout.delimiter}')
        is_comment = row.text.startswith("#")
        if not (is_blank or is_comment):
            raise InputError(
                f"{file}, line {line_numbers[row.number - 1]}: found {row.actual_columns} columns, "
                f"but the first row has {row.expected_columns}."
            )
    cells = {
        name: pc.utf8_trim_whitespace(table[position].combine_chunks()) for name, position in columns.items()
    }
    is_skipped = _is_blank_or_header(cells, layout, columns)
    if is_skipped.any():
        cells = {name: column.filter(~is_skipped) for name, column in cells.items()}
    return Block(file, cells, line_numbers[valid_rows][~is_skipped])


def _read_csv(data: bytes, layout: Layout) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    """Return a table of text with the rows that have the layout's number of columns, and a list of the others."""
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    column_names = [str(position) for position in range(len(layout.first))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=column_names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.quoted else False,
            newlines_in_values=layout.quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_names, pa.string()), check_utf8=False),
    )
    return table, invalid_rows


def _is_blank_or_header(cells: dict[str, pa.Array], layout: Layout, columns: Mapping[str, int]) -> np.ndarray:
    """Return, for every row, whether its ``cells`` are all empty or repeat the header."""
    is_blank = np.all([np.asarray(pc.equal(column, "")) for column in cells.values()], axis=0)
    if not layout.header or len(layout.header) != len(layout.first):
        return is_blank
    equals_heading = [
        np.asarray(pc.equal(cells[name], layout.header[position])) for name, position in columns.items()
    ]
    return is_blank | np.all(equals_heading, axis=0)
