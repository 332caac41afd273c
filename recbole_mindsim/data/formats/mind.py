"""Reads MIND's raw format."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.builder import LogBuilder, owner
from recbole_mindsim.data.formats.checks import check_log
from recbole_mindsim.data.formats.entities import read_entity_vectors
from recbole_mindsim.data.formats.ids import check_uncut
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.plain_columns import headings_of
from recbole_mindsim.data.log import NEWS_COLUMNS, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.layout import Layout, find_columns, is_quoted, plain_name, sniff
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.times import DATE

_NAMES = {
    "impression_id": ["impressionid", "impid", "id"],
    "user_id": ["userid", "user", "uid"],
    "time": ["time", "timestamp"],
    "history": ["history", "clickhistory", "clickednews"],
    "candidates": ["impressions", "impression", "candidates"],
}


def read_mind(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """``parts`` holds the files by the number of their part."""
    news = {str(files.news): files.news for files in parts.values() if files.news}
    builder = LogBuilder(
        Items((b for file in news.values() for b in news_blocks(file, reading)), reading), reading
    )
    times = []
    for files in parts.values():
        block = None
        for block in _blocks(files, reading):
            check_uncut(block, "user_id")
            builder.add(block, *_candidates(block, builder.items))
        if block is None:
            raise InputError(f"{files.logs[0]} has no rows.")
        times.append(builder.times_of_file(is_mind=True))
    log = builder.finish(
        name=name,
        synthetic=any(files.synthetic for files in parts.values()),
        time=np.concatenate(times),
        part=np.repeat(list(parts), list(map(len, times))),
        entity_vectors=read_entity_vectors(
            files.entity_vectors for files in parts.values() if files.entity_vectors
        ),
    )
    return check_log(log, reading)


def has_labels(files: LogFiles, reading: Reading) -> bool:
    _, layout, columns = _open(files, reading)
    return re.search(r"-[01](\s|$)", layout.first[columns["candidates"]]) is not None


def _open(files: LogFiles, reading: Reading) -> tuple[TextFile, Layout, dict[str, int]]:
    file = TextFile(files.logs[0], reading.use("encoding"))
    layout = sniff(file, 4, _NAMES)
    columns, width = find_columns(layout.header, _NAMES), len(layout.first)
    if not _NAMES.keys() - {"impression_id"} <= columns.keys() or max(columns.values()) >= width:
        # The time anchors the rest: MIND's early files have no ids, and pandas may add an index.
        dates = [at for at in range(1, width - 2) if DATE.match(layout.first[at])]
        time = dates[0] if dates else min(2, width - 3)
        columns = {name: at for at, name in enumerate(_NAMES, time - 2) if at >= 0}
    return file, layout, columns


def _blocks(files: LogFiles, reading: Reading) -> Iterator[table.Block]:
    (file, layout, columns), count = _open(files, reading), 0
    ignored = [str(at + 1) for at in range(len(layout.first)) if at not in columns.values()]
    used = ", ".join(f"{name} from column {at + 1}" for name, at in columns.items())
    reading.note(f"{file}: {used}" + (f"; ignored: column {', '.join(ignored[:30])}" if ignored else ""))
    for block in table.read_blocks(file, layout, columns):
        if "impression_id" not in columns:
            block.columns["impression_id"] = pa.array(np.arange(len(block)) + count + 1).cast(pa.string())
        count += len(block)
        yield block


def _candidates(block: table.Block, items: Items) -> tuple[Ragged, np.ndarray]:
    """Words such as ``N4021-1``, or ``N4021`` in an unlabelled file. Each distinct word is parsed once."""
    words, offsets = split_words(block["candidates"])
    encoded = words.dictionary_encode()
    distinct, index = encoded.dictionary, encoded.indices.to_numpy()
    clicked, ignored = (np.asarray(pc.ends_with(distinct, ending)) for ending in ("-1", "-0"))
    before_label = pc.utf8_slice_codeunits(distinct, 0, -2)
    news = items.known(before_label) * (clicked | ignored)
    labelled = news > 0
    if len(rest := np.flatnonzero(~labelled)):
        is_id = items.known(distinct.take(rest)) > 0  # an id may itself end in -1
        labelled[rest] = (clicked | ignored)[rest] & ~is_id
        odd = rest[~labelled[rest] & ~is_id]
        stems = pc.replace_substring_regex(distinct.take(odd), "-[^-]*$", "")
        if (place := table.first_true(np.isin(index, odd[items.known(stems) > 0]))) is not None:
            word = words[place].as_py()
            problem = f"candidate {excerpt(word)} has label {word.rpartition('-')[2][:20] or 'nothing'}"
            raise block.error(owner(offsets, place), f"{problem}; labels are 0 or 1.")
        ids = pc.if_else(labelled, before_label, distinct)
        news[rest] = items.numbers(ids.take(rest))
        if not items.drops and (place := table.first_true(news[index] == 0)) is not None:
            raise items.missing(block, owner(offsets, place), ids[index[place]].as_py())
    return Ragged(news[index], offsets), np.where(labelled, clicked, UNLABELLED).astype(np.int8)[index]


def news_blocks(file: Traversable, reading: Reading) -> Iterator[table.Block]:
    names = {name: [plain_name(name)] for name in NEWS_COLUMNS} | {
        "item_id": ["newsid", "itemid", "nid", "id"]
    }
    own = headings_of(["item", "title", "category", "subcategory", "abstract"], reading.settings)
    names |= {"item_id": names["item_id"] + own.pop("item")} | own
    source = NamedTable.open(file, names, reading)
    if {"item_id", "title"} <= (places := find_columns(source.header, names)).keys():
        reading.use("columns")
        reading.note(f"{source.file}: {source.describe(places)}")
        blocks = source.some_blocks(places)
    else:
        blocks = _by_position(TextFile(file, reading.settings.encoding), names, reading)
    for block in blocks:
        check_uncut(block, "item_id")
        yield block


def _by_position(file: TextFile, names: dict[str, list[str]], reading: Reading) -> Iterator[table.Block]:
    layout = sniff(file, 4, names)
    has_index = layout.first[0].isdigit() and len(layout.first) > len(NEWS_COLUMNS)
    columns = dict(zip(NEWS_COLUMNS, range(has_index, len(layout.first)), strict=False))
    example = excerpt(layout.first[columns["title"]])
    reading.note(f"{file}: MIND's columns by their place, with titles such as {example}")
    return table.read_blocks(file, replace(layout, quoted=is_quoted(file, layout.delimiter)), columns)
