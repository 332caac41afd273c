"""Writes generated logs in MIND's raw format.

``SYNTHETIC_MARK`` is the name of the file whose presence marks a log as generated. ``news_vocabulary`` gives each
article's id by its number, and ``join_words`` looks a list's values up in such a vocabulary to make one
space-separated cell. ``NEWS_COLUMNS`` are the columns of ``news.tsv``.
"""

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
    """Write ``log`` into ``folder``, marked as synthetic. ``origin`` is the record of how it was made."""
    _write_behaviors(log, folder / "behaviors.tsv")
    _write_articles(log, folder / "news.tsv")
    write_json(folder / SYNTHETIC_MARK, {"format": 1, **origin})


def _write_behaviors(log: Log, path: Path) -> None:
    """Write a line for every impression: its id, the user, the time, the history and the candidates."""
    article_ids = news_vocabulary(log.news)
    # A candidate is written as "N1", "N1-0" or "N1-1" for the label -1 (unlabelled), 0 or 1. The vocabulary has a
    # section with all articles for every label.
    candidate_vocabulary = pa.concat_arrays(
        [pc.binary_join_element_wise(article_ids, suffix, "") for suffix in ("", "-0", "-1")]
    )
    times = pa.array(mind_times(log.time), pa.string())
    with path.open("wb") as file:
        for rows in row_blocks(len(log)):
            candidates = log.candidates.take(rows)
            labels = log.labels.take(rows).values.astype(np.int32)
            section_starts = (labels + 1) * len(article_ids)
            columns = [
                log.impression_ids.take(rows),
                log.user_ids.take(log.user[rows]),
                times.take(rows),
                join_words(log.histories.take(log.reader[rows]), article_ids),
                join_words(candidates.like(candidates.values + section_starts), candidate_vocabulary),
            ]
            write_lines(file, columns)


def _write_articles(log: Log, path: Path) -> None:
    """Write a line for every article. MIND has no quoting, so control characters such as tabs become spaces."""
    with path.open("wb") as file:
        columns = [log.news[name].combine_chunks() for name in NEWS_COLUMNS]
        write_lines(file, [pc.replace_substring_regex(column, r"\p{Cc}", " ") for column in columns])
