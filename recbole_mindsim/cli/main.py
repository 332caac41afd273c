"""Parses the command line, runs the command, and prints its result or a one-line error."""

import inspect
import logging
import os
import sys
from pathlib import Path
from pkgutil import resolve_name

from recbole_mindsim.cli.usage import COMMANDS, help_text
from recbole_mindsim.core.errors import InputError, excerpt, printable, printable_lines, suggestion
from recbole_mindsim.core.resolve import UnknownSetting

_SPELLINGS_OF_NONE = ("~", "None", "null")
_INTERRUPTED_STATUS = 130  # Shells report this exit status after Ctrl-C.


def main(arguments: list[str] | None = None) -> None:
    """Run the command in ``arguments``, which by default are those of the process."""
    # Threads that spin while they wait make a command several times slower beside any other busy process.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except (InputError, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
    except MemoryError:
        sys.exit("error: there is not enough memory for these sizes.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED_STATUS)


def parse(arguments: list[str]) -> tuple[str | None, dict[str, str | None]]:
    """Return the command, or None if none is named, and the flags.

    A flag is written as ``--key=value`` or ``--key value``. A bare ``--key`` means true. Values stay text, except
    that ``~``, ``None`` and ``null`` become None.
    """
    words = ["--help" if word == "-h" else word for word in arguments]
    command = words.pop(0) if words and not words[0].startswith("-") else None
    if command is not None and command not in COMMANDS:
        hint = suggestion(command, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
        raise InputError(f"Unknown command {excerpt(command)}.{hint}")
    flags: dict[str, str | None] = {}
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            raise InputError(f"{excerpt(word)} is not of the form --key=value.")
        key, equals, value = word[2:].partition("=")
        if not equals:
            value_follows = words and not words[0].startswith("--")
            value = words.pop(0) if value_follows else "true"
        if not value:
            raise InputError(f"--{key} has no value.")
        flags[key.replace("-", "_")] = None if value in _SPELLINGS_OF_NONE else value
    return command, flags


class _TerminalFormatter(logging.Formatter):
    """Formats log records without control characters."""

    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def _log_to_terminal() -> None:
    """Send the package's log messages, from the level INFO up, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter())
    logger = logging.getLogger("recbole_mindsim")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)


def _run(arguments: list[str]) -> None:
    """Call the package's function that is named like the command, and print its result."""
    command, flags = parse(arguments)
    if "help" in flags:
        print(help_text(command, flags.get("model")))
        return
    command = command or "train"
    _log_to_terminal()
    sys.path.append(str(Path.cwd()))  # This lets --model=module:Class name a file in the current directory.
    function = resolve_name(f"recbole_mindsim:{command}")
    try:
        result = function(**flags)
    except UnknownSetting as error:
        # The user may have misspelt one of the command's arguments, and not a setting.
        # The error holds the unknown name as ``key``, and suggests the nearest of the ``known`` names.
        raise UnknownSetting(error.key, [*error.known, *inspect.signature(function).parameters]) from None
    format_result = resolve_name(f"recbole_mindsim.studies.report.console:{command}")
    print(printable_lines(format_result(result)))
    # A command that trains many runs goes on when one fails, and lists the errors by run under "failures".
    if isinstance(result, dict) and result.get("failures"):
        raise InputError(f"{len(result['failures'])} runs failed; the others are kept.")
