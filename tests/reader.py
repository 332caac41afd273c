"""Types the examples of one page of the manual, in order. Only defaults and sample sizes are swapped, for small ones.

python reader.py PAGE LOG PROPERTIES
"""

import re
import shlex
import sys
from pathlib import Path


def examples(page):
    """Python blocks, and those of our commands that need no file of the reader's own."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
        if language == "python":
            yield code
        for line in code.splitlines() if language == "sh" else ():
            line = re.sub(r"--steps=\d+", "--steps=1", line)
            if line.startswith("recbole-mindsim") and not re.search("--dataset|--ray_address", line):
                yield f"from recbole_mindsim.cli import main; main({shlex.split(line, comments=True)[1:]})"


if __name__ == "__main__":
    from recbole_mindsim.settings import bundled

    page, bundled.SAMPLE, bundled.PROPERTIES = map(Path, sys.argv[1:])
    del sys.argv[1:]
    if "fidelity --run" in page.read_text(encoding="utf-8"):
        from recbole_mindsim.checks import clicks, decisions, exploits, likeness, optimiser

        decisions._DRAWS, clicks._SLATES, exploits._USERS, likeness._DRAWN = 2000, 3000, 500, 50
        optimiser._USERS, optimiser._ROUNDS = 48, 1
    if "recbole-mindsim agent" in page.read_text(encoding="utf-8"):
        from recbole_mindsim.agents import training

        training._VALID_USERS = 20
    for example in examples(page):
        print(example, file=sys.stderr)
        exec(example, {})
