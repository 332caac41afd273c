"""Finds the examples on a page of the manual, runs them, and turns the tutorial into a notebook.

An example is a block of Python or of shell commands. If a block of text follows it directly, that is its output.
"""

import contextlib
import io
import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from recbole_mindsim.cli import main

_EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL)
_PROGRAM = "recbole-mindsim"


@dataclass(frozen=True)
class Example:
    """One example, which takes up ``span`` in its page."""

    language: str
    code: str
    output: str | None
    span: tuple[int, int]

    @property
    def commands(self) -> list[list[str]]:
        """The arguments of each call of our program. A call that needs the reader's own log is left out."""
        if self.language != "sh" or ("--dataset" in self.code and self.output is None):
            return []
        lines = [shlex.split(line, comments=True) for line in self.code.splitlines()]
        return [words[1:] for words in lines if words[:1] == [_PROGRAM]]

    def markdown(self, output: str) -> str:
        """Return the example as it stands on a page, with this ``output``."""
        return f"```{self.language}\n{self.code}```\n\n```text\n{output}```\n"


def examples_of(page: str) -> list[Example]:
    """Return the examples in the Markdown text ``page``, in order."""
    return [Example(match[1], match[2], match[3], match.span()) for match in _EXAMPLE.finditer(page)]


def run_python(code: str, variables: dict[str, Any]) -> str:
    """Run ``code`` with the global ``variables`` of its page, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, variables)
    return printed.getvalue()


def run_command(arguments: list[str]) -> str:
    """Run our program with these ``arguments``, and return what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(arguments)
    return printed.getvalue()


def notebook_of(page: str) -> str:
    """Return the text of a Jupyter notebook that has the prose of ``page``, and its Python examples as cells."""
    cells: list[dict[str, Any]] = []
    prose_start = 0
    for example in examples_of(page):
        cells.append({"cell_type": "markdown", "source": page[prose_start : example.span[0]].strip()})
        outputs = (
            [{"output_type": "stream", "name": "stdout", "text": example.output}] if example.output else []
        )
        cells.append(
            {"cell_type": "code", "source": example.code.strip(), "outputs": outputs, "execution_count": None}
        )
        prose_start = example.span[1]
    cells.append({"cell_type": "markdown", "source": page[prose_start:].strip()})
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
        "cells": [cell | {"metadata": {}} for cell in cells],
    }
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
