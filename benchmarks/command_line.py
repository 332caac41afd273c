"""The benchmarks build their command lines with these functions."""

import argparse
from pathlib import Path


class _HelpFormatter(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
    """Keeps the lines of a script's docstring, and shows each flag's default."""


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose ``--help`` begins with ``description``, which is the script's docstring."""
    return argparse.ArgumentParser(
        description=description, formatter_class=_HelpFormatter, allow_abbrev=False
    )


def add_config_files_flag(parser: argparse.ArgumentParser) -> None:
    """Add ``--config_files``, for a script that trains through one of the package's commands."""
    parser.add_argument("--config_files", default=(), help="YAML files of training settings, between commas")


def add_text_model_flag(parser: argparse.ArgumentParser) -> None:
    """Add ``--text_model``, for a script that builds its settings itself. ``text_model_setting`` reads it."""
    parser.add_argument("--text_model", help="a text encoder in place of the package's default one")


def text_model_setting(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the setting ``text_model`` if the flag was given, and otherwise no setting."""
    if not arguments.text_model:
        return {}
    folder = Path(arguments.text_model)
    # A folder's path is made absolute, because a script may change its working directory.
    return {"text_model": str(folder.resolve()) if folder.is_dir() else arguments.text_model}
