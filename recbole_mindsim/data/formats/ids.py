"""The ids of users, impressions and news."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.errors import excerpt

UNFIT = r'^$|[\s"]'
"""Ids go into space-separated lists and unquoted files."""
UNFIT_WORDS = "an id cannot be empty or hold a space or a quotation mark."


def first_match(column: pa.Array, pattern: str) -> int | None:
    if pa.types.is_dictionary(column.type):
        return first_true(pc.match_substring_regex(column.dictionary, pattern).take(column.indices))
    return first_true(pc.match_substring_regex(column, pattern))


def check_ids(block: Block, column: str) -> None:
    if (row := first_match(block[column], UNFIT)) is not None:
        raise block.error(row, f"{column} is {excerpt(block[column][row].as_py())}; {UNFIT_WORDS}")


def check_uncut(block: Block, column: str, reading: Reading) -> None:
    """A spreadsheet takes a long id for a number and keeps only its first digits, so that many become one."""
    if (row := first_match(block[column], r"^\d([.,]\d+)?E\+\d\d$")) is not None:
        problem = f"{column} is {excerpt(block[column][row].as_py())}: a spreadsheet has cut these ids short."
        reading.refuse(block.error(row, f"{problem} Export the file again, with this column as text."))


def without_decimal_point(ids: pa.Array) -> pa.Array:
    """pandas writes the id 8 as 8.0 once its column has had a gap."""
    return pc.replace_substring_regex(ids, r"^(\d+)\.0+$", r"\1")


def places_in(known: pa.Array, ids: pa.Array) -> np.ndarray:
    """The place of each of ``ids`` in ``known``, or -1. Where nothing else fits, 8.0 stands for 8."""
    places = pc.index_in(ids, value_set=known).fill_null(-1).to_numpy().copy()
    if len(lost := np.flatnonzero(places < 0)):
        again = pc.index_in(without_decimal_point(ids.take(lost)), value_set=without_decimal_point(known))
        places[lost] = again.fill_null(-1).to_numpy()
    return np.asarray(places)
