"""The ids of users, impressions and news."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import excerpt
from recbole_mindsim.data.tables.table import Block, first_true

UNFIT = r'^$|[\s"]'
"""Ids go into space-separated lists and unquoted files."""
UNFIT_WORDS = "an id cannot be empty or hold a space or a quotation mark."


def first_match(column: pa.Array, pattern: str) -> int | None:
    if pa.types.is_dictionary(column.type):
        return first_true(pc.match_substring_regex(column.dictionary, pattern).take(column.indices))
    return first_true(pc.match_substring_regex(column, pattern))


def check_ids(block: Block, column: str, may_be_empty: bool = False) -> None:
    if (row := first_match(block[column], UNFIT.removeprefix("^$|" * may_be_empty))) is not None:
        raise block.error(row, f"{column} is {excerpt(block[column][row].as_py())}; {UNFIT_WORDS}")


def check_uncut(block: Block, column: str) -> None:
    """A spreadsheet takes a long id for a number and keeps only its first digits, so that many become one."""
    row, ids = first_match(block[column], r"^\d([.,]\d+)?E\+\d\d$"), block[column]
    # Python writes a small e, also for a whole id that happens to end in zeros. So then all have to be short.
    distinct = ids.dictionary if pa.types.is_dictionary(ids.type) else ids[:1000]
    if row is None and pc.all(pc.match_substring_regex(distinct, r"^\d([.,]\d{1,5})?e\+\d\d$")).as_py():
        row = 0
    if row is not None:
        problem = f"{column} is {excerpt(block[column][row].as_py())}: a spreadsheet has cut these ids short."
        raise block.error(row, f"{problem} Export the file again, with this column as text.")


def with_users_merged(block: Block) -> Block:
    """``block``, whose column ``user`` is dictionary-encoded, with 8.0 as 8 where it has both."""
    users = block["user"].dictionary
    if len((whole := without_decimal_point(users)).unique()) == len(users):
        return block
    return replace(
        block, columns=block.columns | {"user": whole.take(block["user"].indices).dictionary_encode()}
    )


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
