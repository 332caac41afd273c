"""Text cells that hold space-separated lists, to and from flat arrays."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.ragged import Ragged


def split_words(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All words of trimmed ``cells``, and the offsets of each cell's."""
    cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, cells.type), cells)
    lists = pc.ascii_split_whitespace(cells)
    return lists.flatten(), lists.offsets.to_numpy().astype(np.int64)


def join_words(lists: Ragged, vocabulary: pa.Array) -> pa.Array:
    """Each list as one cell, of the words of ``vocabulary`` that its values number."""
    words = vocabulary.take(lists.values)
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets.astype(np.int32), words), " ")


def news_vocabulary(news: pa.Table) -> pa.Array:
    """The id of each news number."""
    return pa.concat_arrays([pa.array([""]), news["item_id"].combine_chunks()])


def row_blocks(count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, 1 << 15):
        yield np.arange(start, min(start + (1 << 15), count))


def write_lines(file: BinaryIO, columns: list[pa.Array]) -> None:
    """Append ``columns`` as tab-separated lines, without quoting."""
    if len(columns[0]):
        lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), "\t")
        file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
        file.write(b"\n")
