"""The rows of a plain log's files, as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import ITEM_COLUMNS, LOG_COLUMNS
from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.checks import times_of_good_rows
from recbole_mindsim.data.formats.ids import check_ids, check_uncut, with_users_merged
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.mind import news_blocks
from recbole_mindsim.data.formats.plain_columns import (
    NO_COLUMN,
    date_and_clock,
    headings_of,
    how_to_name,
    is_named,
    log_columns,
)
from recbole_mindsim.data.formats.plain_labels import NAME_THE_CLICKS, OTHER_EVENT, labels_of
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import OTHER_SHAPES, Block, first_true
from recbole_mindsim.data.tables.times import read_seconds, read_times


@dataclass(frozen=True, eq=False)
class Rows:
    """A whole table. ``text`` has its cells, dictionary-encoded, and its line numbers."""

    text: Block
    news: np.ndarray
    time: np.ndarray  # zeros in a history without times
    labels: np.ndarray
    seconds: np.ndarray | None = None
    positions: np.ndarray | None = None

    def codes(self, column: str) -> np.ndarray:
        return np.asarray(self.text[column].indices)


def item_blocks(file: Traversable, reading: Reading) -> Iterator[Block]:
    settings = reading.settings
    names = headings_of(ITEM_COLUMNS, settings)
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
    first = source = NamedTable.open(next(iter(files)), names, reading)
    first_places, unused = log_columns(first, reading)
    others = ", ".join(map(excerpt, unused[:20]))
    if unused and "clicked" not in first_places.keys() | reading.settings.columns.keys():
        raise InputError(
            f"{first.file} has no column for clicked, but {others} may say what was clicked. If so, pass "
            f"--columns=clicked:{unused[0][:60] if len(unused) == 1 else 'HEADING'}, with --click_values=A,B for the "
            f"values that mean a click. If every row is a click, pass --columns=clicked:{NO_COLUMN}."
        )
    more = f" and {len(files) - 1:,} more files" * (len(files) > 1)
    reading.note(f"{first.file}{more}: {first.describe(first_places)}")
    for number, (file, part) in enumerate(files.items()):
        source = NamedTable.open(file, names, reading) if number else first
        places = first_places if source.header == first.header else log_columns(source, reading)[0]
        if (
            odd := (places.keys() ^ first_places.keys())
            - {"seconds", "position", "clock"}
            - {"clicked" * (part == 2)}
        ):
            raise InputError(f"Only one of {first.file} and {source.file} has a column for {min(odd)}.")
        for block in source.blocks(places):
            _check_flat(block, source, places).columns["part"] = pa.repeat(str(part), len(block))
            if "clock" in places:
                block.columns["time"] = date_and_clock(block["time"], block.columns.pop("clock"))
            blocks.append(_encoded(block))
    if not blocks:
        raise InputError(f"{first.file} has no rows.")
    text = _joined(blocks, [*(name for name in first_places if name != "clock"), "part"])
    labels = np.ones(len(text), np.int8)
    if "clicked" in text.columns:
        labels = labels_of(text, first.header[first_places["clicked"]], reading)
        text, labels = _only(labels != OTHER_EVENT, text, labels)
    check_uncut(text, "user")
    hint = f" If one of {others} tells readers apart, pass --columns=user:HEADING." * bool(unused)
    time = times_of_good_rows(text, reading, hint=hint)
    text, labels, time = _only(np.isfinite(time), text, labels, time)
    if (row := first_true(is_blank := labels == UNLABELLED)) is not None and not is_blank.all():
        is_test_part = np.array_equal(is_blank, pc.equal(text["part"].cast(pa.string()), "2"))
        if not (is_test_part or time[is_blank].min() > time[~is_blank].max()):
            raise text.error(row, f"clicked is empty here, and not in other rows. {NAME_THE_CLICKS}")
    seconds = read_seconds(text, reading) if "seconds" in text.columns else None
    positions = _positions(text) if "position" in text.columns and (labels != 1).any() else None
    return replace(_rows(text, time, items), labels=labels, seconds=seconds, positions=positions)


def _positions(text: Block) -> np.ndarray | None:
    """From 0, where the log may count from 1. An empty cell is NaN."""
    cells = text["position"].dictionary.to_pandas().str.strip()
    numbers, index = (
        pd.to_numeric(cells, errors="coerce").to_numpy(float),
        np.asarray(text["position"].indices),
    )
    is_place = (numbers >= 0) & (numbers <= limits.CANDIDATES) & (numbers == numbers.round())
    if (row := first_true((~is_place & (cells != "").to_numpy())[index])) is not None:
        raise text.error(
            row,
            f"the position {excerpt(cells[index[row]])} is no place in a list, counted from 0 or 1. "
            "To do without places, pass --columns=position:none.",
        )
    places = numbers.astype(np.float32)[index]
    return None if np.isnan(places).all() else places - min(1, np.nanmin(places))


def _only(kept: np.ndarray, text: Block, *arrays: np.ndarray) -> Any:
    return (
        (text, *arrays)
        if kept.all()
        else (_encoded(text.take(np.flatnonzero(kept))), *(own[kept] for own in arrays))
    )


def read_history_rows(file: Traversable, items: Items, reading: Reading) -> Rows:
    names = headings_of(["user", "item", "time"], reading.settings)
    source = NamedTable.open(file, names, reading)
    places = find_columns(source.header, names)
    source.require(places, ["user", "item"], how_to_name)
    reading.note(f"{source.file}: {source.describe(places)}")
    blocks = [_encoded(_check_flat(block, source, places)) for block in source.some_blocks(places)]
    text = _joined(blocks, list(places))
    time = read_times(text, reading) if "time" in places else np.zeros(len(text))
    is_bad = np.isnan(time) | np.asarray(pc.equal(text["user"].cast(pa.string()), ""))
    if (row := first_true(is_bad)) is not None and (reading.settings.bad_rows == "refuse" or is_bad.all()):
        raise text.error(row, "no user, or no possible time. --bad_rows=drop leaves it out.")
    text, time = _only(~is_bad, text, time)
    return _rows(text, time, items)


def _check_flat(block: Block, source: NamedTable, places: dict[str, int]) -> Block:
    for name, column in block.columns.items():
        if column.type != pa.string():
            heading = source.header[places[name]]
            raise InputError(
                f"{source.file}: {heading} holds lists or records, not a value a row. {OTHER_SHAPES}"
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


def _rows(text: Block, time: np.ndarray, items: Items) -> Rows:
    for name in ("user", "impression", "item"):
        if name in text.columns:
            check_uncut(text, name)
            if name != "item":
                check_ids(text, name)
    text = with_users_merged(text)
    news = items.numbers(text["item"].dictionary)[text["item"].indices.to_numpy()]
    if not items.drops and (row := first_true(news == 0)) is not None:
        raise items.missing(text, row, text["item"][row].as_py())
    return Rows(text, news, time, np.ones(len(news), np.int8))
