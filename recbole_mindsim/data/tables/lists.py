"""Converts between flat arrays and text cells that hold space-separated lists, and writes such cells."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.ragged import Ragged

_BLOCK_ROWS = 1 << 15
"""Rows are turned into text this many at a time, so that a whole log is never in memory as text."""


def split_words(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the words of all ``cells`` as one array, and the offsets at which every cell's words begin.

    The cells must have no leading or trailing spaces.
    """
    # An empty cell would split into one empty word, whereas a null gives none.
    cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, cells.type), cells)
    lists = pc.ascii_split_whitespace(cells)
    return lists.flatten(), lists.offsets.to_numpy().astype(np.int64)


def join_words(lists: Ragged, vocabulary: pa.Array) -> pa.Array:
    """Return one text cell for every list, whose values are indices into ``vocabulary``."""
    words = vocabulary.take(lists.values)
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets.astype(np.int32), words), " ")


def news_vocabulary(news: pa.Table) -> pa.Array:
    """Return the id of every article by its number. Number 0 is padding, and has an empty id."""
    return pa.concat_arrays([pa.array([""]), news["item_id"].combine_chunks()])


def row_blocks(count: int) -> Iterator[np.ndarray]:
    """Yield the row numbers from 0 to ``count`` - 1 in blocks."""
    for start in range(0, count, _BLOCK_ROWS):
        yield np.arange(start, min(start + _BLOCK_ROWS, count))


def write_lines(file: BinaryIO, columns: list[pa.Array]) -> None:
    """Append ``columns`` as tab-separated lines, without quoting."""
    if len(columns[0]):
        lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), "\t")
        all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
        text = pc.binary_join(all_lines, "\n")[0]
        file.write(text.as_buffer())
        file.write(b"\n")
