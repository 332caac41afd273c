"""Reads MIND's raw format."""

import re
from collections.abc import Iterator
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.builder import LogBuilder, owner
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.mind_news import read_entity_vectors, read_news
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.times import DATE, parse_times
from recbole_mindsim.errors import excerpt

_NAMES = {
    "impression_id": ["impressionid", "impid", "id"],
    "user_id": ["userid", "user", "uid"],
    "time": ["time", "timestamp"],
    "history": ["history", "clickhistory", "clickednews"],
    "candidates": ["impressions", "impression", "candidates"],
}


def read_mind(name: str, parts: list[LogFiles], date_order: str | None) -> Log:
    """The log in one set of files, or in those of train and of dev."""
    news = read_news(part.news for part in parts)
    builder = LogBuilder(news, " or ".join(str(part.news) for part in parts))
    times = []
    for part in parts:
        texts, lines = [], []
        for block in _blocks(part.log):
            builder.add(block, *_candidates(block, builder))
            texts.append(block["time"])
            lines.append(block.lines)
        whole = table.Block(str(part.log), {"time": pa.concat_arrays(texts)}, np.concatenate(lines))
        times.append(parse_times(whole, date_order))
    return builder.finish(
        name=name,
        synthetic=any(part.synthetic for part in parts),
        time=np.concatenate(times),
        in_dev=np.arange(sum(map(len, times))) >= len(times[0]),
        entity_vectors=read_entity_vectors(part.entity_vectors for part in parts if part.entity_vectors),
    )


def _blocks(file: Traversable) -> Iterator[table.Block]:
    layout = table.sniff(file, 4, _NAMES)
    columns = table.find_columns(layout.header, _NAMES)
    if not _NAMES.keys() - {"impression_id"} <= columns.keys():
        # The time anchors the rest: MIND's early files have no ids, and pandas may add an index.
        width = len(layout.first)
        dates = [at for at in range(1, width - 2) if DATE.match(layout.first[at])]
        time = dates[0] if dates else min(2, width - 3)
        columns = {name: at for at, name in enumerate(_NAMES, time - 2) if at >= 0}
    count = 0
    for block in table.read_blocks(file, layout, columns):
        if "impression_id" not in columns:
            block.columns["impression_id"] = pa.array(np.arange(len(block)) + count + 1).cast(pa.string())
        count += len(block)
        yield block


def _candidates(block: table.Block, builder: LogBuilder) -> tuple[Ragged, np.ndarray]:
    """Words such as ``N4021-1``, or ``N4021`` in an unlabelled file. Each distinct word is parsed once."""
    words, offsets = split_words(block["candidates"])
    encoded = words.dictionary_encode()
    distinct, index = encoded.dictionary, encoded.indices.to_numpy()
    clicked, ignored = (np.asarray(pc.ends_with(distinct, ending)) for ending in ("-1", "-0"))
    before_label = builder.numbers(pc.utf8_slice_codeunits(distinct, 0, -2)) * (clicked | ignored)
    news = np.where(before_label, before_label, builder.numbers(distinct))
    labels = np.where(before_label, clicked, UNLABELLED).astype(np.int8)
    if not news.all():
        place = int(np.argmin(news[index]))
        row, word = owner(offsets, place), words[place].as_py()
        news_id, _, label = word.rpartition("-")
        if builder.numbers(pa.array([news_id]))[0]:
            raise block.error(
                row, f"candidate {excerpt(word)} has label {label[:20] or 'nothing'}; labels are 0 or 1."
            )
        raise builder.unknown_news(block, row, re.sub(r"-[01]$", "", word))
    return Ragged(news[index], offsets), labels[index]
