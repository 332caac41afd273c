"""Scores as ``scores.tsv`` holds them, and as MIND's and EB-NeRD's leaderboards take them.

Reading sorts a plain log. Users match scores with their own rows, so scores go back to them in the input's order.

``Ragged.order(keys)`` gives the indices into ``values`` that sort each list by ``keys``, and ``positions(lengths)``
gives each value's index within its list. ``join_words(lists, texts)`` turns each list of indices into ``texts`` into
one string, with spaces between the texts.
"""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.tables.lists import join_words, row_blocks, write_lines

PREDICTION = "prediction.txt"


def in_input_order(log: Log, rows: np.ndarray, scores: Ragged) -> tuple[pa.Array, Ragged]:
    """Return the ids and the ``scores`` of the impressions ``rows``, in the order of the user's table.

    ``scores`` has a list for each of ``rows``. ``log.input_rows`` holds each candidate's row in the user's table, and
    is None if the log has kept that table's order.
    """
    if log.input_rows is None:
        return log.impression_ids.take(rows), scores
    impression_order, candidate_order = _input_order(log.input_rows.take(rows))
    ids = log.impression_ids.take(rows[impression_order])
    return ids, candidate_order.like(scores.values[candidate_order.values])


def input_order_checksum(log: Log, rows: np.ndarray) -> int | None:
    """Return a checksum of the order that the candidates of the impressions ``rows`` had in the user's table.

    It shows whether stored scores still line up with a log that is read again. The result is None if the log has kept
    the table's order.
    """
    if log.input_rows is None:
        return None
    return zlib.crc32(_input_order(log.input_rows.take(rows))[1].values.data)


def _input_order(input_rows: Ragged) -> tuple[np.ndarray, Ragged]:
    """Return the order of the impressions in the user's table, and the order of each one's candidates there.

    ``input_rows`` holds each candidate's row in that table. The first result sorts the impressions by their first rows.
    The second has a list for each impression in that order, with indices into ``input_rows.values``.
    """
    candidate_order = input_rows.like(input_rows.order(input_rows.values))
    first_rows = input_rows.values[candidate_order.values[input_rows.offsets[:-1]]]
    impression_order = np.argsort(first_rows, kind="stable")
    return impression_order, candidate_order.take(impression_order)


def write_scores(path: Path, impression_ids: pa.Array, scores: Ragged) -> None:
    """Write a line for each impression: its id, a tab, and its space-separated scores."""
    with path.open("wb") as file:
        for rows in row_blocks(len(scores)):
            block = scores.take(rows)
            texts = pa.array(block.values).cast(pa.string())
            write_lines(
                file, [impression_ids.take(rows), join_words(block.like(np.arange(len(texts))), texts)]
            )


def read_scores(path: Path, log: Log, rows: np.ndarray) -> Ragged:
    """Read the scores that were written for the impressions ``rows``, and return them in the order of ``log``."""
    with path.open(encoding="utf-8") as file:
        scores = np.concatenate([np.array(line.partition("\t")[2].split(), np.float32) for line in file])
    if log.input_rows is not None:
        candidate_order = _input_order(log.input_rows.take(rows))[1]
        scores = scores[np.argsort(candidate_order.values)]
    return Ragged.from_lengths(scores, log.candidates.lengths[rows])


def write_prediction(folder: Path, origin: str, impression_ids: pa.Array, scores: Ragged) -> None:
    """Write a leaderboard's file, with a line of ranks such as ``7 [3,1,2]`` for each impression, and its zip.

    Of two equal scores, the earlier ranks first. ``origin`` is the log's format, such as "mind" or "ebnerd", which
    decides the file's name within the zip.
    """
    rank_texts = pa.array(np.arange(scores.lengths.max()) + 1).cast(pa.string())
    with (folder / PREDICTION).open("wb") as file:
        for rows in row_blocks(len(scores)):
            block = scores.take(rows)
            ranks = np.empty(len(block.values), np.int32)
            ranks[block.order(-block.values)] = positions(block.lengths)
            lists = pc.replace_substring(join_words(block.like(ranks), rank_texts), " ", ",")
            write_lines(file, [pc.binary_join_element_wise(impression_ids.take(rows), " [", lists, "]", "")])
    with zipfile.ZipFile(folder / "prediction.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / PREDICTION, "predictions.txt" if origin == "ebnerd" else PREDICTION)
