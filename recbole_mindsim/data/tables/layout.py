"""Detects the layout of a delimited file: its delimiter, its quoting, its header and any lines above the header.

DuckDB's sniffer detects the same in sound files. In a broken file, however, it silently takes the rows above the
fault for a title, or everything between two stray quotation marks for one cell.
"""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data import limits
from recbole_mindsim.data.tables.files import TextFile

_DELIMITERS = "\t;,|"
_LAYOUT_SAMPLE_LINES = 50
_QUOTING_SAMPLE_CHARACTERS = 1 << 25
_SAMPLED_CELL_CHARACTERS = 2000
"""A longer cell is cut, because only its ends matter to the layout and the csv module refuses very long cells."""
_MIN_NAMES_IN_HEADER = 2
"""A row with this many known column names is a header. A single one could be a value."""
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
"""This matches a whole tab-separated cell in quotation marks, and captures what is between them."""


@dataclass(frozen=True)
class Layout:
    """The layout of a delimited file."""

    delimiter: str
    skip: int  # the number of lines before the first record
    header: list[str] | None
    first: list[str]  # the cells of the first record or of the header, which give the number of columns
    quoted: bool = True  # whether quotation marks enclose cells, or are ordinary characters


def plain_name(cell: str) -> str:
    """Return a column's name in lower case, without punctuation or RecBole's ``:type`` suffix."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", cell.lower())


def _first_rows_by_delimiter(file: TextFile) -> dict[str, list[list[str]]]:
    """Split the first lines of ``file`` into cells, once for every delimiter that it may have."""
    with file.open() as text:
        # Reading just past the limit is enough to detect a line that is too long.
        all_lines = iter(lambda: text.readline(limits.LINE_CHARACTERS + 2), "")
        lines = list(itertools.islice(all_lines, _LAYOUT_SAMPLE_LINES))
    for number, line in enumerate(lines, 1):
        limits.check_line(file, number, line)
    return {delimiter: [_split_line(line, delimiter) for line in lines] for delimiter in _DELIMITERS}


def find_header(file: TextFile, names: Mapping[str, Sequence[str]]) -> Layout:
    """Return the layout of a file that must have a header. ``names`` gives the spellings of every known column.

    The header is the row with the most known columns. Among equals, it is the first with the most filled cells.
    """

    def known_and_filled_cells(layout: Layout) -> tuple[int, int]:
        filled = [cell for cell in layout.first if cell]
        return len(find_columns(layout.first, names)), len(filled)

    layouts = [
        Layout(delimiter, skip=line_number, header=row, first=row)
        for delimiter, rows in _first_rows_by_delimiter(file).items()
        for line_number, row in enumerate(rows, 1)
        if any(row)
    ]
    if not layouts:
        raise InputError(f"{file} is empty.")
    return max(layouts, key=known_and_filled_cells)


def sniff(file: TextFile, min_width: int, names: Mapping[str, Sequence[str]]) -> Layout:
    """Return the layout of a file that may lack a header, and whose records have at least ``min_width`` cells.

    The layout skips what people put above the records: titles, comments and a header. ``names`` gives the
    spellings of every known column, which mark a row as a header.
    """
    rows_by_delimiter = _first_rows_by_delimiter(file)

    def count_wide_rows(delimiter: str) -> int:
        return sum(len(row) >= min_width for row in rows_by_delimiter[delimiter])

    delimiter = max(rows_by_delimiter, key=count_wide_rows)
    known_names = {spelling for spellings in names.values() for spelling in spellings}
    header = None
    for index, row in enumerate(rows_by_delimiter[delimiter]):
        filled = [cell for cell in row if cell]
        if _is_header(filled, known_names, min_width):
            header = row
        elif len(filled) > 1:  # A title fills only one cell.
            if len(row) >= min_width:
                return Layout(delimiter, skip=index, header=header, first=row)
            is_comment = row[0].startswith("#")
            if not is_comment:
                raise InputError(
                    f"{file}, line {index + 1}: found {len(row)} columns, expected {min_width} or more."
                )
    raise InputError(
        f"{file} has no rows of {min_width} or more columns separated by tabs, commas or semicolons."
    )


def _is_header(cells: list[str], known_names: set[str], min_width: int) -> bool:
    """Return whether ``cells`` name known columns, or count 0, 1, 2, ... as pandas' default header does."""
    if sum(plain_name(cell) in known_names for cell in cells) >= _MIN_NAMES_IN_HEADER:
        return True
    return len(cells) >= min_width and cells == [str(index) for index in range(len(cells))]


def is_quoted(file: TextFile, delimiter: str) -> bool:
    """Return whether quotation marks in ``file`` enclose cells. Only in a tab-separated file might they not.

    MIND never quotes, so a title may begin with a quotation mark, whereas a spreadsheet quotes whole cells. A
    tab-separated file is taken for a spreadsheet's if all its quotation marks belong to quoted cells, and either
    all those cells need the quotes or an id is quoted.
    """
    if delimiter != "\t":
        return True
    with file.open() as stream:
        text = stream.read(_QUOTING_SAMPLE_CHARACTERS) + stream.readline(_QUOTING_SAMPLE_CHARACTERS)
    quoted_cells = _QUOTED_CELL.findall(text)
    if not quoted_cells or '"' in _QUOTED_CELL.sub("", text):
        return False
    # What looks like a cell with both a tab and a line break lies between two stray marks in different rows.
    if any("\t" in cell and "\n" in cell for cell in quoted_cells):
        return False
    if all(re.search(r'[",;\n]', cell) for cell in quoted_cells):
        return True
    quoted_id = re.search(r'(?m)^"\S*"\t', text)
    return quoted_id is not None


def find_columns(header: list[str] | None, names: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the position in ``header`` of every column of ``names`` that it has.

    ``names`` gives the spellings of every column. If the header has several of them, the one listed first counts.
    """
    cells = [plain_name(cell) for cell in header or []]
    positions = {}
    for name, spellings in names.items():
        present = [spelling for spelling in spellings if spelling in cells]
        if present:
            positions[name] = cells.index(present[0])
    return positions


def _split_line(line: str, delimiter: str) -> list[str]:
    """Split a line into cells, without the spaces and quotation marks around them. Long cells are cut."""
    long_text = rf'[^"{delimiter}]{{{_SAMPLED_CELL_CHARACTERS},}}'
    line = re.sub(long_text, lambda match: match[0][:_SAMPLED_CELL_CHARACTERS], line.rstrip("\n"))
    cells = line.split("\t") if delimiter == "\t" else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]
