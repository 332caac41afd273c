"""Delimited text files, read in blocks of text columns that remember their line numbers."""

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


@dataclass(frozen=True)
class Block:
    """Some rows of a file."""

    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    unit: str = "line"
    files: pa.Array | None = None  # for each row, where they come from several

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        """A column; one that the file lacks is empty."""
        return self.columns[name] if name in self.columns else pa.repeat("", len(self))

    def error(self, row: int, problem: str) -> InputError:
        file = self.file if self.files is None else self.files[row].as_py()
        return InputError(f"{file}, {self.unit} {self.lines[row]}: {problem}")

    def take(self, rows: np.ndarray) -> "Block":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        files = None if self.files is None else self.files.take(rows)
        return Block(self.file, columns, self.lines[rows], self.unit, files)


def first_true(flags: pa.Array | np.ndarray) -> int | None:
    found = np.flatnonzero(np.asarray(flags))
    return int(found[0]) if len(found) else None


def read_blocks(file: TextFile, layout: Layout, columns: Mapping[str, int]) -> Iterator[Block]:
    """The records of ``file``, without blank lines, comments and repeats of the header."""
    with file.open() as text:
        for _ in range(layout.skip):
            text.readline()
        line, size = layout.skip + 1, 0
        while chunk := text.read(BLOCK_CHARACTERS):
            chunk += text.readline(limits.LINE_CHARACTERS + 2)
            if layout.quoted and chunk.count('"') % 2:
                chunk += _rest_of_quoted_cell(text)
            data = chunk.encode() + (b"" if chunk.endswith("\n") else b"\n")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            if np.diff(ends, prepend=-1).max() > limits.LINE_CHARACTERS:
                for number, each in enumerate(chunk.split("\n"), line):
                    limits.check_line(file, number, each)
            limits.check_unpacked(file, size := size + len(data))
            block = _parse(str(file), data, layout, columns, line, len(ends))
            line += len(ends)
            if len(block):
                yield block


def _rest_of_quoted_cell(text: TextIO) -> str:
    rest = ""
    while len(rest) < limits.LINE_CHARACTERS and (line := text.readline(limits.LINE_CHARACTERS)):
        rest += line
        if line.count('"') % 2:
            break
    return rest


def _parse(
    file: str, data: bytes, layout: Layout, columns: Mapping[str, int], line: int, count: int
) -> Block:
    odd_rows: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows.append(row)
        return "skip"

    every = [str(n) for n in range(len(layout.first))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=every, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.quoted else False,
            newlines_in_values=layout.quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(every, pa.string()), check_utf8=False),
    )
    spans = np.ones(len(table) + len(odd_rows), np.int64)
    regular = np.delete(np.arange(len(spans)), [row.number - 1 for row in odd_rows])
    if len(spans) < count:  # quoted cells hold line breaks
        spans[regular] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    lines = line + np.cumsum(spans) - spans
    for row in odd_rows:
        if row.text.strip(f' \t"{layout.delimiter}') and not row.text.startswith("#"):
            raise InputError(
                f"{file}, line {lines[row.number - 1]}: found {row.actual_columns} columns, "
                f"but the first row has {row.expected_columns}."
            )
    cells = {name: pc.utf8_trim_whitespace(table[at].combine_chunks()) for name, at in columns.items()}
    blank = np.all([np.asarray(pc.equal(column, "")) for column in cells.values()], axis=0)
    if layout.header and len(layout.header) == len(every):
        blank |= np.all(
            [np.asarray(pc.equal(cells[n], layout.header[at])) for n, at in columns.items()], axis=0
        )
    if blank.any():
        cells = {name: column.filter(~blank) for name, column in cells.items()}
    return Block(file, cells, lines[regular][~blank])
