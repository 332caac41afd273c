"""Run the examples of some pages, and write what they print into those pages. Then remake the tutorial's notebook.

    python docs/tools/refresh_outputs.py [PAGE ...]

The examples run at their full size, in a temporary folder that has a copy of the simulator from ``make run``.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from manual_examples import examples_of, notebook_of, run_command, run_python

TUTORIAL = Path(__file__).resolve().parents[1] / "tutorial.md"


def with_new_outputs(page: str) -> str:
    """Return the Markdown text ``page``, with the output that each of its examples now gives."""
    variables: dict[str, Any] = {"__name__": "__main__"}
    parts = []
    prose_start = 0
    for example in examples_of(page):
        if example.language == "python":
            output = run_python(example.code, variables)
        elif example.output is not None:
            output = "".join(map(run_command, example.commands))
        if example.output is not None:
            lines = [line.rstrip() + "\n" for line in output.splitlines()]
            parts += [page[prose_start : example.span[0]], example.markdown("".join(lines))]
            prose_start = example.span[1]
    return "".join([*parts, page[prose_start:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path)
    parser.add_argument("--simulator", type=Path, default="saved/mindsim")
    arguments = parser.parse_args()
    del sys.argv[1:]  # RecBole would read them as its own settings.

    for path in arguments.pages:
        page = path.read_text(encoding="utf-8")
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(arguments.simulator, Path(folder, "saved", "mindsim"))
            with contextlib.chdir(folder):
                page = with_new_outputs(page)
        path.write_text(page, encoding="utf-8")
    notebook = notebook_of(TUTORIAL.read_text(encoding="utf-8"))
    TUTORIAL.with_suffix(".ipynb").write_text(notebook, encoding="utf-8")


if __name__ == "__main__":
    main()
