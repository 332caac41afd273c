"""The ids of users, impressions and articles, which are always held as text.

A ``Block`` holds a file's rows as named columns of text, and its ``error`` names a row's line.
"""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import excerpt
from recbole_mindsim.data.tables.table import Block, first_true

INVALID_ID = r'^$|[\s"]'
"""This pattern matches what cannot be an id, since ids go into space-separated lists and unquoted files."""
WHAT_AN_ID_IS = "an id cannot be empty or hold a space or a quotation mark."
_WRITTEN_AS_FLOAT = r"^-?\d+\.0+$|^-?\d(\.\d+)?e\+\d\d$"
_LARGEST_EXACT_FLOAT = 2**53
"""From here on, a float of 64 bits cannot tell neighbouring whole numbers apart."""


def first_match(column: pa.Array, pattern: str) -> int | None:
    """Return the first row of a text column that matches ``pattern``. The column may be dictionary-encoded."""
    if pa.types.is_dictionary(column.type):
        return first_true(pc.match_substring_regex(column.dictionary, pattern).take(column.indices))
    return first_true(pc.match_substring_regex(column, pattern))


def require_valid_ids(block: Block, column: str, may_be_empty: bool = False) -> None:
    """Refuse the first cell of ``column`` that cannot be an id."""
    pattern = INVALID_ID.removeprefix("^$|") if may_be_empty else INVALID_ID
    if (row := first_match(block[column], pattern)) is not None:
        raise block.error(row, f"{column} is {excerpt(block[column][row].as_py())}; {WHAT_AN_ID_IS}")


def require_unrounded_ids(block: Block, column: str) -> None:
    """Refuse ids that a program took for numbers and rounded, which makes many of them one."""
    ids = block[column].dictionary_encode()
    distinct = ids.dictionary
    # Spreadsheets write a rounded number with a capital E, as in 1.23457E+15.
    row = first_match(ids, r"^\d([.,]\d+)?E\+\d\d$")
    # Python and R write a small e, even for an exact id such as 1e+05. So that form counts as rounded only if every id
    # has it, with at most six digits.
    if row is None and pc.all(pc.match_substring_regex(distinct, r"^\d([.,]\d{1,5})?e\+\d\d$")).as_py():
        row = 0
    if row is not None:
        problem = f"{column} is {excerpt(ids[row].as_py())}: a spreadsheet has cut these ids short."
        raise block.error(row, f"{problem} Export the file again, with this column as text.")

    floats = distinct.filter(pc.match_substring_regex(distinct, _WRITTEN_AS_FLOAT))
    too_large = floats.filter(
        pc.greater_equal(pc.abs(floats.cast(pa.float64())), float(_LARGEST_EXACT_FLOAT))
    )
    if len(too_large):
        row = int(np.argmax(pc.is_in(ids, value_set=too_large)))
        problem = f"{column} is {excerpt(ids[row].as_py())}: ids past 2^53 lose their last digits as floats."
        raise block.error(row, f"{problem} Export the file again, with this column as text or as integers.")


def as_whole_numbers(ids: pa.Array) -> pa.Array:
    """Return ``ids`` with each float that holds a whole number written as that number: 8.0 as 8, 1e+05 as 100000.

    pandas writes a column of numbers as floats once it has had a gap.
    """
    is_float = pc.match_substring_regex(ids, _WRITTEN_AS_FLOAT)
    if not pc.any(is_float).as_py():
        return ids
    whole_numbers = [_as_whole_number(text) for text in ids.filter(is_float).to_pylist()]
    return pc.replace_with_mask(ids, is_float, pa.array(whole_numbers, pa.string()))


def _as_whole_number(text: str) -> str:
    """Return a float's text as an integer's, as "8" for "8.0". An exponent form that is not whole stays as it is."""
    if "e" not in text:
        return text.partition(".")[0]
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def with_whole_number_ids(block: Block, column: str, only_if_mixed: bool = False) -> Block:
    """Apply ``as_whole_numbers`` to a dictionary-encoded column of ``block``.

    With ``only_if_mixed``, the column changes only if it has some id in two forms, such as 8 and 8.0.
    """
    ids = block[column]
    whole_ids = as_whole_numbers(ids.dictionary)
    if whole_ids.equals(ids.dictionary) or (only_if_mixed and len(whole_ids.unique()) == len(whole_ids)):
        return block
    return replace(block, columns=block.columns | {column: whole_ids.take(ids.indices).dictionary_encode()})


def indices_in(known: pa.Array, ids: pa.Array) -> np.ndarray:
    """Return the index of each of ``ids`` in ``known``, or -1. Where nothing else fits, 8.0 and 8 are one id."""
    indices = pc.index_in(ids, value_set=known).fill_null(-1).to_numpy().copy()
    unmatched = np.flatnonzero(indices < 0)
    if len(unmatched):
        second_try = pc.index_in(as_whole_numbers(ids.take(unmatched)), value_set=as_whole_numbers(known))
        indices[unmatched] = second_try.fill_null(-1).to_numpy()
    return np.asarray(indices)


def id_order(ids: pa.Array) -> np.ndarray:
    """Return the indices that sort ``ids``. Shorter ids come first, so that N9 comes before N10."""
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return np.asarray(pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]), np.int64)


def id_ranks(ids: pa.DictionaryArray) -> np.ndarray:
    """Return for each row the rank of its id among the distinct ids, in the order of ``id_order``."""
    ranks = np.empty(len(ids.dictionary), np.int32)
    ranks[id_order(ids.dictionary)] = np.arange(len(ranks))
    return np.asarray(ranks[np.asarray(ids.indices)])
