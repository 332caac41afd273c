"""Scores as ``scores.tsv`` holds them, and as MIND's and EB-NeRD's leaderboards take them."""

import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.tables.lists import join_words, row_blocks, write_lines

PREDICTION = "prediction.txt"


def write_prediction(folder: Path, origin: str, impression_ids: pa.Array, scores: Ragged) -> None:
    """Lines such as ``7 [3,1,2]``, and their zip. Of two equal scores, the earlier candidate ranks first."""
    numbers = pa.array(np.arange(scores.lengths.max()) + 1).cast(pa.string())
    with (folder / PREDICTION).open("wb") as file:
        for rows in row_blocks(len(scores)):
            some = scores.take(rows)
            ranks = np.empty(len(some.values), np.int32)
            ranks[some.order(-some.values)] = positions(some.lengths)
            lists = pc.replace_substring(join_words(some.like(ranks), numbers), " ", ",")
            write_lines(file, [pc.binary_join_element_wise(impression_ids.take(rows), " [", lists, "]", "")])
    with zipfile.ZipFile(folder / "prediction.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(folder / PREDICTION, "predictions.txt" if origin == "ebnerd" else PREDICTION)


def read_scores(path: Path) -> Ragged:
    with path.open(encoding="utf-8") as file:
        lists = [np.array(line.partition("\t")[2].split(), np.float32) for line in file]
    return Ragged.from_lengths(np.concatenate(lists), np.array([len(each) for each in lists]))


def write_scores(path: Path, impression_ids: pa.Array, scores: Ragged) -> None:
    with path.open("wb") as file:
        for rows in row_blocks(len(scores)):
            some = scores.take(rows)
            texts = pa.array(some.values).cast(pa.string())
            write_lines(
                file, [impression_ids.take(rows), join_words(some.like(np.arange(len(texts))), texts)]
            )
