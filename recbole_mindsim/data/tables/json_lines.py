"""Reads JSON Lines as text columns. Numbers keep the digits that they were written with, since many are ids.

A ``Block`` is a run of rows as named text columns, with their line numbers. ``OTHER_SHAPES`` is the advice to
reshape a table in pandas.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data import limits
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.table import OTHER_SHAPES, Block

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: "")
_MAX_KEYS = 1000
_BLOCK_LINES = 1 << 17


def keys_of(file: TextFile) -> list[str]:
    """Return the keys of all lines. The first line would not do, since a key without a value is often left out."""
    keys: dict[str, Any] = {}
    for line_number, record in _records(file):
        keys |= record
        if len(keys) > _MAX_KEYS:
            raise InputError(
                f"{file}, line {line_number}: more different keys than the limit of {_MAX_KEYS:,}."
            )
    return list(keys)


def read_blocks(file: TextFile, keys: Mapping[str, str]) -> Iterator[Block]:
    """Yield blocks with a column for each entry of ``keys``, which maps our names to the file's keys."""
    records = _records(file)
    while batch := list(itertools.islice(records, _BLOCK_LINES)):
        columns = {name: _column([record.get(key) for _, record in batch]) for name, key in keys.items()}
        yield Block(str(file), columns, np.array([line_number for line_number, _ in batch]))


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the JSON object of each line that is not blank."""
    with file.open() as text:
        characters = 0
        # Reading just past the limit is enough to detect a line that is too long.
        lines = iter(lambda: text.readline(limits.LINE_CHARACTERS + 2), "")
        for line_number, line in enumerate(lines, 1):
            characters += len(line)
            limits.check_line(file, line_number, line)
            # A small gzipped file may unpack to an enormous one, so the total has a limit too.
            limits.check_unpacked(file, characters)
            if not line.strip():
                continue
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"{file}, line {line_number}: each line should be one whole JSON object. {OTHER_SHAPES}"
                )
            yield line_number, record


def _column(values: list[Any]) -> pa.Array:
    """Return ``values`` as a column of text.

    If any of them is a list or an object, the result is a column of null structs instead. Callers see that its type is
    not text, and refuse it with a message that names the column.
    """
    if any(isinstance(value, list | dict) for value in values):
        return pa.nulls(len(values), pa.struct([]))
    texts = ("" if value is None else str(value).strip() for value in values)
    return pa.array([text.encode(errors="replace") for text in texts], pa.string())
