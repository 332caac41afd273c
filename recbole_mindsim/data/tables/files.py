"""Names the endings of text files that hold a table, and opens such files."""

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
    """Return the stem and the ending of a file's name in lower case. A final ``.gz`` is ignored."""
    stem, _, ending = file.name.lower().removesuffix(".gz").rpartition(".")
    return stem, ending


@dataclass(frozen=True)
class TextFile:
    """A text file, which may be gzipped. Without an ``encoding`` it is read as UTF-8."""

    file: Traversable
    encoding: str | None = None
    has_setting: bool = field(default=True, kw_only=True)  # whether the setting --encoding applies to it

    def __str__(self) -> str:
        return str(self.file)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the file. An error in decoding or unpacking it within the block becomes an ``InputError``."""
        encoding = self.encoding or "utf-8"
        codec = (
            "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        )  # It skips a byte order mark.
        try:
            with self.file.open("rb") as raw:
                stream = gzip.open(raw) if self.file.name.lower().endswith(".gz") else raw  # noqa: SIM115
                yield io.TextIOWrapper(stream, codec)
        except UnicodeError as error:
            if self.has_setting:
                advice = "Name its encoding, as in --encoding=windows-1252 or --encoding=utf-16."
            else:
                advice = "Save it as UTF-8."
            raise InputError(f"{self} is not {encoding.upper()} text. {advice}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self} cannot be unpacked ({error}). Download or pack it again.") from error
