"""The command line."""

import inspect
import logging
import os
import sys
from pathlib import Path
from pkgutil import resolve_name

from recbole_mindsim.cli.usage import COMMANDS, help_text
from recbole_mindsim.core.errors import InputError, excerpt, printable, suggestion
from recbole_mindsim.core.resolve import UnknownSetting

_NOTHING = ("~", "None", "null")


def main(arguments: list[str] | None = None) -> None:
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
        sys.exit(130)


def parse(arguments: list[str]) -> tuple[str | None, dict[str, str | None]]:
    """The command, and flags written as ``--key=value`` or ``--key value``. A bare ``--key`` is true."""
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
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
        if not value:
            raise InputError(f"--{key} has no value.")
        flags[key.replace("-", "_")] = None if value in _NOTHING else value
    return command, flags


def _for_terminal(text: str) -> str:
    """Names and titles come from users' files, and may hold escape codes."""
    return "\n".join(map(printable, text.split("\n")))


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _for_terminal(super().format(record))


def _run(arguments: list[str]) -> None:
    command, flags = parse(arguments)
    if "help" in flags:
        print(help_text(command, flags.get("model")))
        return
    command = command or "train"
    logger = logging.getLogger("recbole_mindsim")
    logger.handlers = [logging.StreamHandler()]
    logger.handlers[0].setFormatter(_TerminalFormatter())
    logger.setLevel(logging.INFO)
    sys.path.append(str(Path.cwd()))  # for --model=module:Class
    function = resolve_name(f"recbole_mindsim:{command}")
    try:
        result = function(**flags)
    except UnknownSetting as error:
        raise UnknownSetting(error.key, [*error.known, *inspect.signature(function).parameters]) from None
    print(_for_terminal(resolve_name(f"recbole_mindsim.cli.console:{command}")(result)))
    if isinstance(result, dict) and result.get("failures"):
        raise InputError(f"{len(result['failures'])} runs failed; the others are kept.")
