"""Reads an Excel sheet as the CSV text that it would be saved as, so that line numbers are its row numbers."""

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

_SMALLEST_INEXACT_NUMBER = 1e15
"""Excel keeps 15 significant digits, so a number from this size up may have lost its last ones."""


@dataclass(frozen=True)
class Sheet(TextFile):
    """One sheet of a workbook, which opens like a CSV file."""

    title: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}, sheet {self.title}"

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Provide the sheet's CSV text as a stream. The workbook is not read again."""
        yield io.StringIO(self.text, newline=None)


def sheets_of(file: Traversable) -> list[Sheet]:
    """Return the sheets of a workbook that are not empty.

    A formula counts as the value that was saved with it or, if none was saved, as its text.
    """
    import openpyxl

    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            unpacked_bytes = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            limits.check_unpacked(file, unpacked_bytes)
            with_formulas = openpyxl.load_workbook(stream, read_only=True, data_only=False)
            with_values = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = [
                Sheet(file, title=worksheet.title, text=_as_csv(worksheet, with_values[worksheet.title]))
                for worksheet in with_formulas.worksheets
            ]
    except InputError:
        raise
    except Exception as error:  # The errors of the zip, of its XML and of openpyxl share no base class.
        raise InputError(f"{file} cannot be read as an Excel workbook ({type(error).__name__}).") from error
    return [sheet for sheet in sheets if sheet.text.strip('",\n')]


def _text_rows(worksheet: Any) -> list[list[str]]:
    """Return the cells of an openpyxl worksheet as text, row by row."""
    worksheet.reset_dimensions()  # Certain programs save wrong dimensions.
    return [[_as_text(cell) for cell in row] for row in worksheet.iter_rows(values_only=True)]


def _as_csv(with_formulas: Any, with_values: Any) -> str:
    """Return a worksheet as CSV text. It is given twice: with its formulas, and with their saved values."""
    rows = _text_rows(with_formulas)
    if any(cell.startswith("=") for row in rows for cell in row):
        rows = [
            [value or formula for value, formula in zip(value_row, formula_row, strict=True)]
            for value_row, formula_row in zip(_text_rows(with_values), rows, strict=True)
        ]
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> str:
    """Return a cell's value as text. A time at midnight becomes a date alone."""
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, int | float) and abs(cell) >= _SMALLEST_INEXACT_NUMBER:
        return f"{cell:.14E}"  # Scientific notation shows that the number was rounded.
    return "" if cell is None else str(cell).replace("\r\n", "\n")
