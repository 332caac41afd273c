"""Tables as text, Markdown, LaTeX and CSV. A name that a user chose stays text in each."""

import csv
import html
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from recbole_mindsim.core.errors import printable

UNCALIBRATED = "from clicks alone, so click rates are uncalibrated"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def text(self) -> str:
        return "\n".join(part for part in (self.title, self._body("simple", _one_line), self.note) if part)

    def markdown(self) -> str:
        parts = (f"## {_markdown(self.title)}", self._body("github", _markdown), _markdown(self.note))
        return "\n\n".join(part for part in parts if part) + "\n"

    def html(self) -> str:
        title, note = (html.escape(printable(own)) for own in (self.title, self.note))
        return f"<h4>{title}</h4>{self._body('html', printable)}<p>{note}</p>"

    def latex(self) -> str:
        # The empty group keeps a row that starts with [ from being read as an argument of the \\ before it.
        body = self._body("latex_raw", lambda cell: re.sub(r"^(?=[\[*])", "{}", _latex(cell)))
        caption = _latex(f"{self.title}. {self.note}".strip())
        return f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{body}\n\\end{{table}}\n"

    def _body(self, style: str, escape: Callable[[str], str]) -> str:
        rows = [[escape(cell) for cell in row] for row in self.rows]
        return str(tabulate(rows, [escape(cell) for cell in self.header], style, disable_numparse=True))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>&$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    words = {
        "\\": "textbackslash",
        "~": "textasciitilde",
        "^": "textasciicircum",
        "<": "textless",
        ">": "textgreater",
        "|": "textbar",
    }
    return re.sub(
        r"[\\~^<>|&%$#_{}]",
        lambda m: f"\\{words[m[0]]}{{}}" if m[0] in words else f"\\{m[0]}",
        _one_line(text),
    )


def write_tables(folder: Path, stem: str, tables: list[Table]) -> None:
    (folder / f"{stem}.md").write_text("\n".join(table.markdown() for table in tables), encoding="utf-8")
    (folder / f"{stem}.tex").write_text("\n".join(table.latex() for table in tables), encoding="utf-8")


def write_csv(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in (header, *rows)
        )


def _as_text(cell: str) -> str:
    return re.sub(r"^(?=\s*[=+\-@])", "'", printable(cell))


def conditions(result: dict[str, Any]) -> str:
    """The line that stands with every table: which data, which split, and which labels were visible."""
    dataset, protocol = result["dataset"], f"protocol={result['protocol']}, " if "protocol" in result else ""
    return (
        f"{dataset['name']}{' (synthetic data)' if dataset['synthetic'] else ''}, "
        f"{protocol}earlier_clicks={str(result['earlier_clicks']).lower()}"
        + (f", {UNCALIBRATED}" if dataset.get("clicks_only") else "")
        + _without_text(dataset)
    )


def _without_text(dataset: dict[str, Any]) -> str:
    if dataset.get("text", True):
        return ""
    share = dataset.get("clicks_on_unseen_news")
    return ", without text" + (
        f" ({share:.0%} of scored clicks are on news unseen in training)" if share else ""
    )
