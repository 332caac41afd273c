"""JSON Lines, as text columns. Numbers keep the digits that they were written with, since many are ids."""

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
_MOST_KEYS = 1000


def keys_of(file: TextFile) -> list[str]:
    """Of all lines, since a key that has no value is often left out."""
    keys: dict[str, Any] = {}
    for number, record in _records(file):
        keys |= record
        if len(keys) > _MOST_KEYS:
            raise InputError(f"{file}, line {number}: more different keys than the limit of {_MOST_KEYS:,}.")
    return list(keys)


def read_blocks(file: TextFile, keys: Mapping[str, str]) -> Iterator[Block]:
    """A column for each of ``keys``, which maps our names to the file's."""
    records = _records(file)
    while some := list(itertools.islice(records, 1 << 17)):
        columns = {name: _column([record.get(key) for _, record in some]) for name, key in keys.items()}
        yield Block(str(file), columns, np.array([number for number, _ in some]))


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    with file.open() as text:
        size = 0
        for number, line in enumerate(iter(lambda: text.readline(limits.LINE_CHARACTERS + 2), ""), 1):
            limits.check_line(file, number, line)
            limits.check_unpacked(file, size := size + len(line))
            if line.strip():
                try:
                    record = _DECODER.decode(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise InputError(
                        f"{file}, line {number}: each line should be one whole JSON object. {OTHER_SHAPES}"
                    )
                yield number, record


def _column(values: list[Any]) -> pa.Array:
    if any(isinstance(value, list | dict) for value in values):
        return pa.nulls(len(values), pa.struct([]))  # stands for records, which no column of ours holds
    texts = ("" if value is None else str(value).strip() for value in values)
    return pa.array([text.encode(errors="replace") for text in texts], pa.string())
