"""Writes generated logs in MIND's raw format."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.formats.locate import SYNTHETIC_MARK
from recbole_mindsim.data.log import NEWS_COLUMNS, Log
from recbole_mindsim.data.tables.lists import join_words, news_vocabulary, row_blocks, write_lines
from recbole_mindsim.data.tables.times import mind_times


def write_mind(log: Log, folder: Path, origin: dict[str, Any]) -> None:
    """Write ``log``, marked as synthetic with ``origin`` as the record of how it was made."""
    ids = news_vocabulary(log.news)
    words = pa.concat_arrays([pc.binary_join_element_wise(ids, label, "") for label in ("", "-0", "-1")])
    times = pa.array(mind_times(log.time), pa.string())
    with (folder / "behaviors.tsv").open("wb") as file:
        for rows in row_blocks(len(log)):
            candidates, labels = log.candidates.take(rows), log.labels.take(rows).values.astype(np.int32)
            columns = [
                log.impression_ids.take(rows),
                log.user_ids.take(log.user[rows]),
                times.take(rows),
                join_words(log.histories.take(log.reader[rows]), ids),
                join_words(candidates.like(candidates.values + (labels + 1) * len(ids)), words),
            ]
            write_lines(file, columns)
    with (folder / "news.tsv").open("wb") as file:
        cells = [log.news[name].combine_chunks() for name in NEWS_COLUMNS]
        write_lines(file, [pc.replace_substring_regex(column, r"\p{Cc}", " ") for column in cells])
    write_json(folder / SYNTHETIC_MARK, {"format": 1, **origin})
