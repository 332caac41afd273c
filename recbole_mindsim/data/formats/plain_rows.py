"""The rows of a plain log's files, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.ids import check_ids, check_uncut, with_users_merged
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.mind import news_blocks
from recbole_mindsim.data.formats.plain_columns import (
    LOG_COLUMNS,
    date_and_clock,
    headings_of,
    how_to_name,
    is_named,
    log_columns,
)
from recbole_mindsim.data.formats.plain_labels import FEW_VALUES, OTHER_EVENT, check_unused, labels_of
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.data.tables.times import read_seconds, read_times

_UNUSED = "unused "


@dataclass(frozen=True, eq=False)
class Rows:
    """A whole table. ``text`` has its cells, dictionary-encoded, and its line numbers."""

    text: Block
    news: np.ndarray
    time: np.ndarray | None
    labels: np.ndarray | None = None
    seconds: np.ndarray | None = None

    def codes(self, column: str) -> np.ndarray:
        return np.asarray(self.text[column].indices)


def item_blocks(file: Traversable, reading: Reading) -> Iterator[Block]:
    settings = reading.settings
    names = headings_of(["item", "title", "category", "subcategory", "abstract"], settings)
    names["item"].append("id")
    source = NamedTable.open(file, names, reading)
    places = find_columns(source.header, names)
    if file.name.lower() == "news.tsv" and "title" not in places:
        yield from news_blocks(file, reading)  # MIND's own, which has no header
        return
    needed = ["item", *["title"] * settings.reads_text, *(name for name in names if is_named(name, settings))]
    source.require(places, needed, how_to_name)
    reading.note(f"{source.file}: {source.describe(places)}")
    places["item_id"] = places.pop("item")
    for block in source.some_blocks(places):
        _check_flat(block, source, places)
        check_uncut(block, "item_id")
        yield block


def read_log_rows(files: dict[Traversable, int], items: Items, reading: Reading) -> Rows:
    """``files`` holds the number of each one's part, which becomes the column ``part``."""
    names, blocks = headings_of(LOG_COLUMNS, reading.settings, strict=True), []
    first: tuple[NamedTable, dict[str, str]] | None = None
    unused: dict[str, pa.Array] = {}
    for file, part in files.items():
        source = NamedTable.open(file, names, reading)
        if first is None or source.header != first[0].header:
            places = log_columns(source, reading)
        else:
            places = {name: source.header.index(heading) for name, heading in first[1].items()}
        if first is None:
            first = source, {name: source.header[at] for name, at in places.items()}
            others = f" and {len(files) - 1:,} more files" * (len(files) > 1)
            reading.note(f"{source.file}{others}: {source.describe(places)}")
        elif odd := (places.keys() ^ first[1].keys()) - {"seconds", "clock"} - {"clicked" * (part == 2)}:
            raise InputError(f"Only one of {first[0].file} and {source.file} has a column for {min(odd)}.")
        for block in _log_blocks(source, places, unused, reading):
            block.columns["part"] = pa.repeat(str(part), len(block))
            blocks.append(_encoded(block))
    assert first
    if not blocks:
        raise InputError(f"{first[0].file} has no rows.")
    for heading, values in unused.items():
        check_unused(first[0].file, heading, values, reading)
    text, labels = _joined(blocks, [*first[1].keys() - {"clock"}, "part"]), None
    if "clicked" in text.columns:
        labels = labels_of(text, first[1]["clicked"], reading)
        if not (kept := labels != OTHER_EVENT).all():
            text, labels = _encoded(text.take(np.flatnonzero(kept))), labels[kept]
    return replace(_rows(text, items, reading), labels=labels, seconds=_seconds(text, reading))


def read_history_rows(file: Traversable, items: Items, reading: Reading) -> Rows:
    names = headings_of(["user", "item", "time"], reading.settings)
    source = NamedTable.open(file, names, reading)
    places = find_columns(source.header, names)
    source.require(places, ["user", "item"], how_to_name)
    reading.note(f"{source.file}: {source.describe(places)}")
    blocks = [_encoded(_check_flat(block, source, places)) for block in source.some_blocks(places)]
    return _rows(_joined(blocks, list(places)), items, reading)


def _log_blocks(
    source: NamedTable, places: dict[str, int], unused: dict[str, pa.Array], reading: Reading
) -> Iterator[Block]:
    """In a log without labels, this also gathers in ``unused`` the first distinct values of each other column."""
    others = {}
    if "clicked" not in places and "clicked" not in reading.settings.columns:
        others = {f"{_UNUSED}{at}": at for at in range(len(source.header)) if at not in places.values()}
    for block in source.blocks(places | others):
        for name, at in others.items():
            column, seen = block.columns.pop(name), unused.get(source.header[at], pa.array([], pa.string()))
            if column.type == pa.string() and len(seen) <= FEW_VALUES:
                unused[source.header[at]] = pa.concat_arrays([seen, column]).unique()[: FEW_VALUES + 1]
        _check_flat(block, source, places)
        if "clock" in places:
            block.columns["time"] = date_and_clock(block["time"], block.columns.pop("clock"))
        yield block


def _check_flat(block: Block, source: NamedTable, places: dict[str, int]) -> Block:
    for name, column in block.columns.items():
        if column.type != pa.string():
            raise InputError(
                f"{source.file}: {source.header[places[name]]} holds lists or records, not a value a row."
            )
    return block


def _encoded(block: Block) -> Block:
    """Each column with a dictionary of just the values that it holds."""
    columns = {name: column.cast(pa.string()).dictionary_encode() for name, column in block.columns.items()}
    return replace(block, columns=columns)


def _joined(blocks: list[Block], names: list[str]) -> Block:
    def column(parts: list[pa.Array]) -> pa.Array:
        return pa.chunked_array([part.dictionary_encode() for part in parts]).combine_chunks()

    files = pa.DictionaryArray.from_arrays(
        np.repeat(np.arange(len(blocks), dtype=np.int32), list(map(len, blocks))),
        [block.file for block in blocks],
    )
    columns = {name: column([block[name] for block in blocks]) for name in names}
    return Block(
        blocks[0].file, columns, np.concatenate([block.lines for block in blocks]), blocks[0].unit, files
    )


def _rows(text: Block, items: Items, reading: Reading) -> Rows:
    for name in ("user", "impression", "item"):
        if name in text.columns:
            check_uncut(text, name)
            if name != "item":
                check_ids(text, name)
    text = with_users_merged(text, reading)
    news = items.numbers(text["item"].dictionary)[text["item"].indices.to_numpy()]
    if not items.drops and (row := first_true(news == 0)) is not None:
        raise items.missing(text, row, text["item"][row].as_py())
    return Rows(text, news, read_times(text, reading) if "time" in text.columns else None)


def _seconds(text: Block, reading: Reading) -> np.ndarray | None:
    """A column that the user did not name only gets a warning when it turns out to hold something else."""
    if "seconds" not in text.columns:
        return None
    try:
        seconds = read_seconds(text)
        if len(timed := seconds[seconds > 0]) and np.median(timed) > 3600:
            raise InputError(
                f"{text.file}: half of the reading times pass {excerpt(np.median(timed))} seconds."
            )
    except InputError as error:
        if is_named("seconds", reading.settings):
            raise
        reading.warn(f"{error} No reading times are kept.")
        return None
    return seconds
