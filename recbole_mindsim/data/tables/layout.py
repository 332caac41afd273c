"""How a delimited file is laid out: its delimiter, its quoting, its header and what stands above that.

DuckDB's sniffer finds as much in sound files, but in a broken one it takes the rows above the fault for a title,
or two stray quotation marks for one cell, and says nothing.
"""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data import limits
from recbole_mindsim.data.tables.files import TextFile

_QUOTING_SAMPLE = 1 << 25  # characters


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. ``first`` holds the cells of its first record, which follows ``skip`` lines."""

    delimiter: str
    skip: int
    header: list[str] | None
    first: list[str]
    quoted: bool = True


def plain_name(cell: str) -> str:
    """A column's name without letter case, punctuation or RecBole's ``:type``."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", cell.lower())


def _first_rows(file: TextFile) -> dict[str, list[list[str]]]:
    """The cells of the first lines, by each delimiter that the file may have."""
    with file.open() as text:
        head = list(itertools.islice(iter(lambda: text.readline(limits.LINE_CHARACTERS + 2), ""), 50))
    for number, line in enumerate(head, 1):
        limits.check_line(file, number, line)
    return {mark: [_cells(line, mark) for line in head] for mark in "\t;,|"}


def find_header(file: TextFile, names: Mapping[str, Sequence[str]]) -> Layout:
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


def sniff(file: TextFile, min_width: int, names: Mapping[str, Sequence[str]]) -> Layout:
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


def is_quoted(file: TextFile, delimiter: str) -> bool:
    """MIND never quotes, so a title may begin with a quotation mark. A spreadsheet quotes whole cells.

    A tab-separated file is a spreadsheet's if it has no other quotation marks, and either every quoted cell has a
    reason to be, or an id is quoted.
    """
    if delimiter != "\t":
        return True
    with file.open() as stream:
        text = stream.read(_QUOTING_SAMPLE) + stream.readline(_QUOTING_SAMPLE)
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


def _cells(line: str, delimiter: str) -> list[str]:
    # Only the ends of a long line show its layout, and csv refuses very long cells.
    line = re.sub(rf'[^"{delimiter}]{{2000,}}', lambda cell: cell[0][:2000], line.rstrip("\n"))
    cells = line.split("\t") if delimiter == "\t" else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]
