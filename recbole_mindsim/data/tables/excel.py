"""An Excel sheet as the text that it would be saved as, so that a line's number is its row's."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from importlib.resources.abc import Traversable
from typing import Any, TextIO

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data import limits
from recbole_mindsim.data.tables.files import TextFile


@dataclass(frozen=True)
class Sheet(TextFile):
    title: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}, sheet {self.title}"

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        yield io.StringIO(self.text, newline=None)


def sheets_of(file: Traversable) -> list[Sheet]:
    """Those that hold anything. A formula counts as the value that was saved with it or, without one, as its text."""
    import openpyxl

    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            limits.check_unpacked(
                file, sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            )
            typed, values = (
                openpyxl.load_workbook(stream, read_only=True, data_only=only) for only in (False, True)
            )
            sheets = [
                Sheet(file, None, own.title, _as_csv(own, values[own.title])) for own in typed.worksheets
            ]
    except InputError:
        raise
    except Exception as error:  # those of the zip, of its XML and of openpyxl share no base class
        raise InputError(f"{file} cannot be read as an Excel workbook ({type(error).__name__}).") from error
    return [sheet for sheet in sheets if sheet.text.strip('",\n')]


def _cells(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs save wrong ones
    return [[_as_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]


def _as_csv(typed: Any, values: Any) -> str:
    rows = _cells(typed)
    if any(cell.startswith("=") for row in rows for cell in row):
        rows = [
            [a or b for a, b in zip(*pair, strict=True)] for pair in zip(_cells(values), rows, strict=True)
        ]
    width, text = max(map(len, rows), default=0), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, int | float) and abs(cell) >= 1e15:  # Excel keeps 15 digits, and this form says so
        return f"{cell:.14E}"
    return "" if cell is None else str(cell).replace("\r\n", "\n")
