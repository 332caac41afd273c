"""Which kinds of file hold a table, and the text of those that hold text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources.abc import Traversable
from typing import TextIO

from recbole_mindsim.core.errors import InputError

DELIMITED = ("tsv", "csv", "txt")
JSON_LINES = ("jsonl", "ndjson")


def name_parts(file: Traversable) -> tuple[str, str]:
    """The stem and the ending in lower case, without a last ``.gz``."""
    stem, _, ending = file.name.lower().removesuffix(".gz").rpartition(".")
    return stem, ending


@dataclass(frozen=True)
class TextFile:
    file: Traversable
    encoding: str | None = None
    has_setting: bool = field(default=True, kw_only=True)  # whether --encoding applies to it

    def __str__(self) -> str:
        return str(self.file)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        encoding = self.encoding or "utf-8"
        try:
            with self.file.open("rb") as raw:
                stream = gzip.open(raw) if self.file.name.lower().endswith(".gz") else raw  # noqa: SIM115
                yield io.TextIOWrapper(
                    stream, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
                )
        except UnicodeError as error:
            advice = "Name its encoding, as in --encoding=windows-1252 or --encoding=utf-16."
            raise InputError(
                f"{self} is not {encoding.upper()} text. {advice if self.has_setting else 'Save it as UTF-8.'}"
            ) from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self} cannot be unpacked ({error}). Download or pack it again.") from error
