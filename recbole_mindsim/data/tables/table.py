"""Delimited text files, read in blocks of text columns that remember their line numbers."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_mindsim.data import limits
from recbole_mindsim.errors import InputError

BLOCK_CHARACTERS = 1 << 25


@dataclass(frozen=True)
class Block:
    """Some rows of a file."""

    file: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.Array:
        """A column; one that the file lacks is empty."""
        return self.columns[name] if name in self.columns else pa.repeat("", len(self))

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.file}, {self.unit} {self.lines[row]}: {problem}")


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. ``first`` holds the cells of its first record, which follows ``skip`` lines."""

    delimiter: str
    skip: int
    header: list[str] | None
    first: list[str]
    quoted: bool = True


def first_true(flags: pa.Array | np.ndarray) -> int | None:
    found = np.flatnonzero(np.asarray(flags))
    return int(found[0]) if len(found) else None


def plain_name(cell: str) -> str:
    """A column's name without letter case or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


@contextmanager
def open_text(file: Traversable) -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(file.open("rb"), encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it again with the encoding UTF-8.") from error


def _first_rows(file: Traversable) -> dict[str, list[list[str]]]:
    """The cells of the first lines, by each delimiter that the file may have."""
    with open_text(file) as text:
        head = list(itertools.islice(iter(lambda: text.readline(limits.LINE_CHARACTERS + 2), ""), 50))
    _check_lengths(file, head, 1)
    return {mark: [_cells(line, mark) for line in head] for mark in "\t;,|"}


def find_header(file: Traversable, names: Mapping[str, Sequence[str]]) -> Layout:
    """The layout below the row that has most of ``names``, or else below the first of the widest."""
    layouts = [
        Layout(mark, number + 1, row, row)
        for mark, rows in _first_rows(file).items()
        for number, row in enumerate(rows)
        if any(row)
    ]
    if not layouts:
        raise InputError(f"{file} is empty.")
    return max(layouts, key=lambda each: (len(find_columns(each.first, names)), sum(map(bool, each.first))))


def sniff(file: Traversable, min_width: int, names: Mapping[str, Sequence[str]]) -> Layout:
    """Find the delimiter, and pass over what people put above the records: titles, comments, a header.

    ``names`` gives the spellings of each column that mark a row as a header.
    """
    parses = _first_rows(file)
    delimiter = max(parses, key=lambda mark: sum(len(row) >= min_width for row in parses[mark]))
    spellings = {spelling for known in names.values() for spelling in known}
    header = None
    for number, row in enumerate(parses[delimiter]):
        filled = [cell for cell in row if cell]
        is_header = sum(plain_name(cell) in spellings for cell in filled) >= 2
        if is_header or (len(filled) >= min_width and filled == [str(n) for n in range(len(filled))]):
            header = row
        elif len(filled) > 1 and not (row[0].startswith("#") and len(row) < min_width):
            if len(row) < min_width:
                raise InputError(
                    f"{file}, line {number + 1}: found {len(row)} columns, expected {min_width} or more."
                )
            return Layout(delimiter, number, header, row)
    raise InputError(
        f"{file} has no rows of {min_width} or more columns separated by tabs, commas or semicolons."
    )


def is_quoted(file: Traversable, delimiter: str) -> bool:
    """MIND never quotes, so a title may begin with a quotation mark. A spreadsheet quotes whole cells.

    A tab-separated file is a spreadsheet's if it has no other quotation marks, and either every quoted cell has a
    reason to be, or an id is quoted.
    """
    if delimiter != "\t":
        return True
    with open_text(file) as stream:
        text = stream.read(BLOCK_CHARACTERS) + stream.readline(BLOCK_CHARACTERS)
    quoted_cell = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
    cells = quoted_cell.findall(text)
    if not cells or '"' in quoted_cell.sub("", text):
        return False
    if any("\t" in cell and "\n" in cell for cell in cells):  # two stray marks, rows apart
        return False
    return all(re.search(r'[",;\n]', cell) for cell in cells) or re.search(r'(?m)^"\S*"\t', text) is not None


def find_columns(header: list[str] | None, names: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The position of each column of ``names`` that the header has, by its first spelling there."""
    cells = [plain_name(cell) for cell in header or []]
    found = {name: [cells.index(s) for s in spellings if s in cells] for name, spellings in names.items()}
    return {name: places[0] for name, places in found.items() if places}


def read_blocks(file: Traversable, layout: Layout, columns: Mapping[str, int]) -> Iterator[Block]:
    """The records of ``file``, without blank lines, comments and repeats of the header."""
    with open_text(file) as text:
        for _ in range(layout.skip):
            text.readline()
        line = layout.skip + 1
        while chunk := text.read(BLOCK_CHARACTERS):
            chunk += text.readline(limits.LINE_CHARACTERS + 2)
            if layout.quoted and chunk.count('"') % 2:
                chunk += _rest_of_quoted_cell(text)
            data = chunk.encode() + (b"" if chunk.endswith("\n") else b"\n")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            if np.diff(ends, prepend=-1).max() > limits.LINE_CHARACTERS:
                _check_lengths(file, chunk.split("\n"), line)
            block = _parse(str(file), data, layout, columns, line, len(ends))
            line += len(ends)
            if len(block):
                yield block


def _cells(line: str, delimiter: str) -> list[str]:
    # Only the ends of a long line show its layout, and csv refuses very long cells.
    line = re.sub(rf'[^"{delimiter}]{{2000,}}', lambda cell: cell[0][:2000], line.rstrip("\n"))
    cells = line.split("\t") if delimiter == "\t" else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]


def _check_lengths(file: Traversable, lines: list[str], first_line: int) -> None:
    for number, line in enumerate(lines, first_line):
        if len(line.rstrip("\n")) > limits.LINE_CHARACTERS:
            raise InputError(
                f"{file}, line {number}: longer than the limit of {limits.LINE_CHARACTERS:,} characters."
            )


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
