"""Defines the one exception for problems that the user can fix, and helps to word its messages."""

import os
import pkgutil
import re
import sysconfig
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_EXCERPT_CHARACTERS = 60


class InputError(ValueError):
    """The input is bad. The message is one line that names the place, the cause and the way out.

    Example:
        >>> recbole_mindsim.train("FM", epoch=1)
        InputError: Unknown setting "epoch". Did you mean "epochs"?
    """


def cause_of(error: Exception) -> str:
    """Describe any error for a list of failures. An unexpected error is prefixed with its type."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known word nearest to ``word``, or an empty string if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[matches[0]]}"?' if matches else ""


def printable(text: str) -> str:
    """Return ``text`` on one line, without the control characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def printable_lines(text: str) -> str:
    """Blank out control characters, but keep line breaks. Names and titles in users' files may hold escape codes."""
    return "\n".join(map(printable, text.split("\n")))


def excerpt(value: object) -> str:
    """Return a user's value in quotes, shortened to fit in a one-line message."""
    beginning = str(value)[: _EXCERPT_CHARACTERS + 1]
    text = "".join(char if char.isprintable() else " " for char in beginning)
    if len(text) > _EXCERPT_CHARACTERS:
        text = text[: _EXCERPT_CHARACTERS - len("...")] + "..."
    return f'"{text}"'


def place_of(error: BaseException) -> str:
    """Return where the user's code raised ``error``, as " (file, line N)", or an empty string if it did not.

    The user's file is the first one in the traceback that belongs neither to this package nor to Python's import
    machinery. The line is the last one that ran in that file.
    """
    internal_paths = (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("stdlib") + os.sep + "importlib",
        pkgutil.__file__,
        "<frozen",
    )
    frames = traceback.extract_tb(error.__traceback__)
    outside_frames = [frame for frame in frames if not frame.filename.startswith(internal_paths)]
    if not outside_frames:
        return ""
    user_file = outside_frames[0].filename
    user_frames = [frame for frame in outside_frames if frame.filename == user_file]
    return f" ({user_file}, line {user_frames[-1].lineno})"


def count_of(number: float, noun: str) -> str:
    """Return the number with its noun, as in "1 day" or "7 days"."""
    plural_ending = "" if number == 1 else "s"
    return f"{number:,g} {noun}{plural_ending}"
