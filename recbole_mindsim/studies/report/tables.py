"""This module writes tables as text, Markdown, HTML, LaTeX and CSV.

Cells may hold names that a user chose, so each format escapes what it would read as markup or as a formula.
"""

import csv
import html
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from tabulate import tabulate

from recbole_mindsim.core.errors import printable

UNCALIBRATED = "from clicks alone, so click rates are uncalibrated"

_MARKDOWN_MARKUP = re.compile(
    r"[\\`*|<>&$]"  # a character that can be markup anywhere
    r"|(?<![^\W_])_"  # an underscore with no letter or digit before it
    r"|_(?![^\W_])"  # an underscore with no letter or digit after it
    r"|(?<=\])[(\[:]"  # what would turn the square brackets before it into a link
)
_LATEX_SPECIAL_CHARACTER = re.compile(r"[\\~^<>|&%$#_{}]")
_LATEX_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
"""These special characters need a command. For the others, a backslash before them is enough."""

Mark = Literal["best", "level"]
"""A marked cell is the best of its column, or cannot be told from the best."""
_LATEX_MARKS: dict[Mark, str] = {"best": "textbf", "level": "underline"}
_MARKS_NOTE = (
    "The best value of a ranking metric is bold. Underlined values are not significantly worse, "
    "by a paired test at 0.05 with Holm's correction."
)


@dataclass(frozen=True)
class Table:
    """A table has cells that are already formatted as text, a title above them and an optional note below."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    marks: Mapping[tuple[int, int], Mark] = field(default_factory=dict)  # by row and column, for LaTeX

    def text(self) -> str:
        """Return the table as plain text for a terminal."""
        parts = (self.title, self._format_cells("simple", _one_line), self.note)
        return "\n".join(part for part in parts if part)

    def markdown(self) -> str:
        """Return the table as a section of GitHub's Markdown, with the title as its heading."""
        heading = f"## {_escape_markdown(self.title)}"
        parts = (heading, self._format_cells("github", _escape_markdown), _escape_markdown(self.note))
        return "\n\n".join(part for part in parts if part) + "\n"

    def html(self) -> str:
        """Return the table as a fragment of HTML."""
        title = html.escape(printable(self.title))
        note = html.escape(printable(self.note))
        body = self._format_cells("html", printable)  # In this format, tabulate escapes the cells itself.
        return f"<h4>{title}</h4>{body}<p>{note}</p>"

    def latex(self) -> str:
        """Return the table as a LaTeX ``table`` for the package booktabs. Its caption is the title and the note."""
        rows = [[_escape_latex_cell(cell) for cell in row] for row in self.rows]
        for (row, column), mark in self.marks.items():
            rows[row][column] = rf"\{_LATEX_MARKS[mark]}{{{rows[row][column]}}}"
        caption = f"{self.title}. {self.note} {_MARKS_NOTE if self.marks else ''}"
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            r"\toprule",
            _latex_row([_escape_latex_cell(cell) for cell in self.header]),
            r"\midrule",
            *map(_latex_row, rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _format_cells(self, table_format: str, escape: Callable[[str], str]) -> str:
        """Lay out the header and the rows in one of tabulate's formats, with ``escape`` applied to each cell."""
        header = [escape(cell) for cell in self.header]
        rows = [[escape(cell) for cell in row] for row in self.rows]
        return str(tabulate(rows, header, table_format, disable_numparse=True))


def _one_line(text: str) -> str:
    """Return ``text`` with unprintable characters replaced, and each run of white space reduced to one space."""
    return " ".join(printable(text).split())


def _escape_markdown(text: str) -> str:
    """Return ``text`` on one line, with a backslash before each character that Markdown could read as markup."""
    return _MARKDOWN_MARKUP.sub(r"\\\g<0>", _one_line(text))


def _escape_latex(text: str) -> str:
    """Return ``text`` on one line, with LaTeX's special characters escaped."""

    def escape(match: re.Match[str]) -> str:
        character = match[0]
        if character in _LATEX_COMMANDS:
            return "\\" + _LATEX_COMMANDS[character] + "{}"
        return "\\" + character

    return _LATEX_SPECIAL_CHARACTER.sub(escape, _one_line(text))


def _escape_latex_cell(cell: str) -> str:
    """Return ``cell`` escaped for a LaTeX table.

    A leading ``[`` or ``*`` gets an empty group before it. At the start of a row, LaTeX would otherwise read it as
    an argument of the line break that ends the row above.
    """
    escaped = _escape_latex(cell)
    if escaped.startswith(("[", "*")):
        return "{}" + escaped
    return escaped


def _latex_row(cells: list[str]) -> str:
    """Return one line of a ``tabular``, from cells that are escaped already."""
    return " & ".join(cells) + r" \\"


def write_tables(folder: Path, stem: str, tables: list[Table]) -> None:
    """Write the ``tables`` into ``folder``, as Markdown in ``<stem>.md`` and as LaTeX in ``<stem>.tex``."""
    (folder / f"{stem}.md").write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
    latex_parts = [r"% These tables need \usepackage{booktabs}.", *(table.latex() for table in tables)]
    (folder / f"{stem}.tex").write_text("\n".join(latex_parts), encoding="utf-8")


def write_csv(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file in which a spreadsheet takes no text for a formula. Numbers are written as they are."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for row in (header, *rows):
            writer.writerow([_escape_formula(cell) if isinstance(cell, str) else cell for cell in row])


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write ``frame`` as ``write_csv`` does, with blanks in place of NaN. A frame without rows gets no file."""
    if len(frame):
        cells = frame.astype(object).where(frame.notna(), None)
        write_csv(path, list(frame), cells.to_numpy())


def _escape_formula(cell: str) -> str:
    """Return ``cell`` with an apostrophe before it if it starts as a spreadsheet's formula does: with = + - or @."""
    return re.sub(r"^(?=\s*[=+\-@])", "'", printable(cell))


def log_in_words(name: str) -> str:
    """Return what a sentence calls the log with this name."""
    return "your DataFrames" if name == "DataFrames" else name


def conditions(result: dict[str, Any]) -> str:
    """Return the line that goes with every table: the dataset, its split, and the setting ``earlier_clicks``.

    ``result`` is a run's result or a command's summary. Its "protocol" is the rule by which the log was split, and
    "earlier_clicks" is whether a model saw a user's earlier clicks within the held-out part. The line also says if
    the log held only clicks, or if the articles' text was not used.
    """
    dataset = result["dataset"]
    name = log_in_words(dataset["name"])
    parts = [f"{name} (synthetic data)" if dataset["synthetic"] else name]
    if "protocol" in result:
        parts.append(f"protocol={result['protocol']}")
    parts.append(f"earlier_clicks={str(result['earlier_clicks']).lower()}")
    if dataset.get("clicks_only"):
        parts.append(UNCALIBRATED)
    # Without text, a model knows nothing of an article that is new, so the share of clicks on those is stated too.
    if not dataset.get("text", True):
        remark = "without text"
        unseen_share = dataset.get("clicks_on_unseen_news")
        if unseen_share:
            remark += f" ({unseen_share:.0%} of scored clicks are on news unseen in training)"
        parts.append(remark)
    return ", ".join(parts)
