"""The one exception for problems that the user can fix."""

import os
import pkgutil
import re
import sysconfig
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the way out.

    Example:
        >>> recbole_mindsim.train("FM", epoch=1)
        InputError: Unknown setting "epoch". Did you mean "epochs"?
    """


def cause_of(error: Exception) -> str:
    """Any error in words, for a list of what failed."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), by_lower, n=1)
    return f' Did you mean "{by_lower[near[0]]}"?' if near else ""


def printable(text: str) -> str:
    """``text`` on one line, without the control characters that a terminal would obey."""
    return _CONTROL.sub(" ", text)


def excerpt(value: object) -> str:
    """A user's value, quoted and cut to fit in a one-line message."""
    text = "".join(char if char.isprintable() else " " for char in str(value)[:61])
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def place_of(error: BaseException) -> str:
    """As " (file, line N)": the last place in the first file that we called, which is the user's own."""
    ours = (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("stdlib") + os.sep + "importlib",
        pkgutil.__file__,
        "<frozen",
    )
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)
    ]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""


def count_of(number: float, thing: str) -> str:
    return f"{number:,g} {thing}{'s' * (number != 1)}"
