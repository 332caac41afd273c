"""Reads the rows of a plain log's files into arrays.

A *plain log* is a user's own table, with a row for each click or *showing* of an article in a list. A row's label is
1 for a click, 0 for a showing, ``UNLABELLED`` if it is not given, and ``OTHER_EVENT`` for anything else, such as a
scroll. Its *part* is 0 for a train file, 1 for validation, and 2 (``TEST_PART``) for test.

``NamedTable`` is an open table with a header. A ``Block`` is a run of its rows as text columns, whose ``error``
names a row's line. ``LOG_COLUMNS`` and ``ITEM_COLUMNS`` are our names for the columns of the events and of the
articles. ``headings_of`` gives the headings to look for under each name, and with ``strict`` a heading that the user
named is the only one. A dict ``columns`` maps our names to indices in the header. ``OTHER_SHAPES``,
``NAME_THE_CLICKS`` and ``IF_NO_SHOWINGS`` are sentences of advice for error messages.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources.abc import Traversable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import ITEM_COLUMNS, LOG_COLUMNS
from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.attribute_columns import find_attributes
from recbole_mindsim.data.formats.checks import IF_NO_SHOWINGS, times_of_good_rows
from recbole_mindsim.data.formats.headings import NO_COLUMN, headings_of, how_to_name, is_named
from recbole_mindsim.data.formats.ids import (
    require_unrounded_ids,
    require_valid_ids,
    with_whole_number_ids,
)
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.mind import news_blocks
from recbole_mindsim.data.formats.plain_columns import log_columns
from recbole_mindsim.data.formats.plain_labels import (
    NAME_THE_CLICKS,
    OTHER_EVENT,
    TEST_PART,
    is_in_test_part,
    read_labels,
)
from recbole_mindsim.data.formats.plain_times import join_date_and_clock
from recbole_mindsim.data.formats.published import PublicationTimes
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import OTHER_SHAPES, Block, first_true
from recbole_mindsim.data.tables.times import read_seconds, read_times

_SAMPLED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Rows:
    """A whole table of events or of earlier clicks. Each array has an entry for each row."""

    text: Block  # the cells, dictionary-encoded, and their line numbers
    news: np.ndarray  # the article's number, or 0 for a missing article that is to be dropped
    time: np.ndarray  # zeros in a history without times
    labels: np.ndarray
    seconds: np.ndarray | None = None
    positions: np.ndarray | None = None  # as the log counts them; NaN for a blank cell

    def codes(self, column: str) -> np.ndarray:
        """Return each row's index into the distinct values of ``column``."""
        return np.asarray(self.text[column].indices)

    def where(self, is_kept: np.ndarray) -> "Rows":
        """Return the table with only the rows for which ``is_kept`` is true."""
        return Rows(
            _rows_where(self.text, is_kept),
            self.news[is_kept],
            self.time[is_kept],
            self.labels[is_kept],
            None if self.seconds is None else self.seconds[is_kept],
            None if self.positions is None else self.positions[is_kept],
        )


def item_blocks(file: Traversable, reading: Reading, publication: PublicationTimes) -> Iterator[Block]:
    """Yield the rows of a table of items, with the columns of ``NEWS_COLUMNS`` that it has.

    The times of publication are left to ``publication``, which reads them later.
    """
    settings = reading.settings
    headings = headings_of([name for name in ITEM_COLUMNS if name != "published"], settings)
    headings["item"].append("id")
    source = NamedTable.open(file, headings, reading)
    columns = find_columns(source.header, headings)
    if file.name.lower() == "news.tsv" and "title" not in columns:
        if settings.item_attributes:
            raise InputError(f"{source.file} has no header, so it has no item_attributes.")
        yield from news_blocks(file, reading, publication)  # it is MIND's file, which has no header
        return
    needed = ["item", "title"] if settings.reads_text else ["item"]
    needed += [name for name in headings if is_named(name, settings)]
    source.require(columns, needed, how_to_name)
    undecided = publication.find_in(source, columns, id_name="item")
    columns |= find_attributes("item_attributes", source.file, source.header, columns, reading)
    reading.note(f"{source.file}: {source.describe(columns, undecided)}")
    columns["item_id"] = columns.pop("item")
    for block in source.required_blocks(columns):
        _require_flat(block, source, columns)
        require_unrounded_ids(block, "item_id")
        yield block


def read_log_rows(files: dict[Traversable, int], items: Items, reading: Reading) -> Rows:
    """Return the clicks and showings of all ``files``. Each maps to its part, which becomes the column ``part``."""
    headings = headings_of(LOG_COLUMNS, reading.settings, strict=True)
    source = NamedTable.open(next(iter(files)), headings, reading)
    columns, unknown_headings = log_columns(source, reading)
    unknown = ", ".join(map(excerpt, unknown_headings[:20]))
    if unknown and "clicked" not in columns and "clicked" not in reading.settings.columns:
        heading = unknown_headings[0][:60] if len(unknown_headings) == 1 else "HEADING"
        raise InputError(
            f"{source.file} has no column for clicked, but {unknown} may say what was clicked. If so, pass "
            f"--columns=clicked:{heading}, with --click_values=A,B for the values that mean a click. "
            f"If every row is a click, pass --columns=clicked:{NO_COLUMN}."
        )
    more_files = f" and {len(files) - 1:,} more files" if len(files) > 1 else ""
    reading.note(f"{source.file}{more_files}: {source.describe(columns)}")
    text = _read_cells(files, source, columns, reading)

    labels = np.ones(len(text), np.int8)
    if "clicked" in text.columns:
        labels = read_labels(text, source.header[columns["clicked"]], reading)
        text = _rows_where(text, labels != OTHER_EVENT)
        labels = labels[labels != OTHER_EVENT]
    _require_one_item_a_row(text, labels, source, unknown_headings, reading)
    if "impression" in text.columns:
        _refuse_lists_as_impression_ids(text, source.header[columns["impression"]], items)

    require_unrounded_ids(text, "user")
    hint = f" If one of {unknown} tells readers apart, pass --columns=user:HEADING." if unknown else ""
    # A row without a user or a possible time is refused or, under --bad_rows=drop, gets the time NaN.
    time = times_of_good_rows(text, reading, hint=hint)
    is_good = np.isfinite(time)
    text = _rows_where(text, is_good)
    labels = labels[is_good]
    time = time[is_good]
    _require_blank_labels_last(text, labels, time)

    has_positions = "position" in text.columns and (labels != 1).any()
    return replace(
        _rows_with_checked_ids(text, time, items, reading),
        labels=labels,
        seconds=read_seconds(text, reading) if "seconds" in text.columns else None,
        positions=_read_positions(text) if has_positions else None,
    )


def read_history_rows(file: Traversable, items: Items, reading: Reading) -> Rows:
    """Return the rows of a table of earlier clicks."""
    headings = headings_of(["user", "item", "time"], reading.settings)
    source = NamedTable.open(file, headings, reading)
    columns = find_columns(source.header, headings)
    source.require(columns, ["user", "item"], how_to_name)
    reading.note(f"{source.file}: {source.describe(columns)}")
    blocks = []
    for block in source.required_blocks(columns):
        _require_flat(block, source, columns)
        blocks.append(_dictionary_encoded(block))
    text = _concatenate(blocks, list(columns))
    time = read_times(text, reading) if "time" in columns else np.zeros(len(text))
    is_bad = np.isnan(time) | _is_blank(text["user"])
    if (row := first_true(is_bad)) is not None and (reading.settings.bad_rows == "refuse" or is_bad.all()):
        raise text.error(row, "no user, or no possible time. --bad_rows=drop leaves it out.")
    return _rows_with_checked_ids(_rows_where(text, ~is_bad), time[~is_bad], items, reading)


def _read_cells(
    files: dict[Traversable, int], first: NamedTable, first_columns: dict[str, int], reading: Reading
) -> Block:
    """Return the cells of all ``files`` as one block. ``first`` is the first of them, which is open already."""
    headings = headings_of(LOG_COLUMNS, reading.settings, strict=True)
    blocks = []
    for number, (file, part) in enumerate(files.items()):
        source = NamedTable.open(file, headings, reading) if number else first
        columns = first_columns if source.header == first.header else log_columns(source, reading)[0]
        may_differ = {"seconds", "position", "clock", "arm"} | ({"clicked"} if part == TEST_PART else set())
        if in_one_only := (columns.keys() ^ first_columns.keys()) - may_differ:
            raise InputError(
                f"Only one of {first.file} and {source.file} has a column for {min(in_one_only)}."
            )
        for block in source.blocks(columns):
            _require_flat(block, source, columns)
            block.columns["part"] = pa.repeat(str(part), len(block))
            # "clock" is the time of day, where the log keeps it apart from the date.
            if "clock" in columns:
                block.columns["time"] = join_date_and_clock(block["time"], block.columns.pop("clock"))
            blocks.append(_dictionary_encoded(block))
    if not blocks:
        raise InputError(f"{first.file} has no rows.")
    names = [name for name in first_columns if name not in ("clock", "arm")]
    # The files from before an A/B test need not have the column of its arms.
    names += ["arm"] if any("arm" in block.columns for block in blocks) else []
    return _concatenate(blocks, [*names, "part"])


def _require_flat(block: Block, source: NamedTable, columns: dict[str, int]) -> None:
    """Refuse a column whose cells are lists or records."""
    for name, column in block.columns.items():
        if column.type != pa.string():
            heading = source.header[columns[name]]
            raise InputError(
                f"{source.file}: {heading} holds lists or records, not a value a row. {OTHER_SHAPES}"
            )


def _require_one_item_a_row(
    text: Block, labels: np.ndarray, source: NamedTable, unknown_headings: list[str], reading: Reading
) -> None:
    """Refuse a log that keeps the articles of a list somewhere else than in the column ``item``.

    Such a log has many rows without an item, and dropping them would lose its showings.
    """
    is_blank = _is_blank(text["item"])
    if not is_blank.any():
        return
    problem = f"{text.file}: {is_blank.sum():,} of {len(text):,} rows have no item"
    unknown_columns = {heading: source.header.index(heading) for heading in unknown_headings}
    if unknown_columns and is_blank.mean() > 0.05:
        for heading, cells in next(source.blocks(unknown_columns)).columns.items():
            if cells.type != pa.string() or pc.any(pc.starts_with(cells, "[")).as_py():
                raise InputError(f"{problem}, and {excerpt(heading)} holds nested lists. {OTHER_SHAPES}")
    is_showing = labels != 1
    if is_blank[is_showing].sum() > is_showing.sum() / 2:
        advice = f" {IF_NO_SHOWINGS}" if reading.settings.click_values else ""
        raise InputError(f"{problem}, among them most showings. {OTHER_SHAPES}{advice}")


def _refuse_lists_as_impression_ids(text: Block, heading: str, items: Items) -> None:
    """Refuse a column ``impression`` whose cells list the articles shown, as Amazon Personalize writes it.

    ``heading`` is that column's name in the user's file. A sample of its cells is split into words, which are compared
    with the articles' ids.
    """
    sample = text.take(np.arange(0, len(text), 1 + len(text) // _SAMPLED_ROWS))
    cells = sample["impression"].cast(pa.string()).to_pandas().str.findall(r"""[^\s|,;'"\[\]]+""")
    is_list = cells.str.len() > 1
    if is_list.sum() <= (cells.str.len() > 0).sum() / 2:
        return
    lists = cells[is_list]
    words = pa.array(lists.explode(), pa.string())
    is_article = (items.known_numbers(words) > 0) | np.asarray(
        pc.is_in(words, value_set=text["item"].dictionary)
    )
    row_items = sample["item"].cast(pa.string()).to_pandas()[is_list]
    holds_row_item = np.mean([item in articles for item, articles in zip(row_items, lists, strict=True)])
    # A true id may consist of parts, such as "user|item", of which one is an article. So most words must be articles.
    if (holds_row_item > 0.5 and is_article.mean() > 0.5) or (
        is_article.mean() > 0.9 and len(words) >= 3 * len(lists)
    ):
        raise InputError(
            f"{text.file}: {excerpt(heading)} holds the articles of each list, and not an id of the list. "
            + OTHER_SHAPES
        )


def _require_blank_labels_last(text: Block, labels: np.ndarray, time: np.ndarray) -> None:
    """Refuse blank labels among others, unless they are the test part or come after all labelled rows."""
    is_blank = labels == UNLABELLED
    row = first_true(is_blank)
    if row is None or is_blank.all() or np.array_equal(is_blank, is_in_test_part(text)):
        return
    # A single row is no list to be ranked, so its label has been lost.
    if is_blank.sum() == 1 or time[is_blank].min() <= time[~is_blank].max():
        raise text.error(row, f"clicked is empty here, and not in other rows. {NAME_THE_CLICKS}")


def _read_positions(text: Block) -> np.ndarray | None:
    """Return each row's position, with NaN for a blank cell, or None if all are blank."""
    cells = text["position"].dictionary.to_pandas()
    cell_of_row = np.asarray(text["position"].indices)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    is_position = (numbers >= 0) & (numbers <= limits.CANDIDATES) & (numbers == numbers.round())
    is_garbled = ~is_position & (cells != "").to_numpy()
    if (row := first_true(is_garbled[cell_of_row])) is not None:
        raise text.error(
            row,
            f"the position {excerpt(cells[cell_of_row[row]])} is no place in a list, counted from 0 or 1. "
            "To do without places, pass --columns=position:none.",
        )
    return numbers.astype(np.float32)[cell_of_row] if is_position.any() else None


def _rows_with_checked_ids(text: Block, time: np.ndarray, items: Items, reading: Reading) -> Rows:
    """Check the ids in ``text``, look up its articles' numbers, and return it as ``Rows`` with these times.

    Every label is 1, as a history's are. The caller replaces them for a log of events.
    """
    id_columns = [name for name in ("user", "impression", "item") if name in text.columns]
    for name in id_columns:
        require_unrounded_ids(text, name)
        if name != "item":
            require_valid_ids(text, name, may_be_empty=name == "impression")
    # Ids such as 8.0 become 8. Runs of earlier releases have ``normalize_log`` off. They did that only to users, and
    # only where one id came in both forms.
    if reading.settings.normalize_log:
        for name in id_columns:
            text = with_whole_number_ids(text, name)
    else:
        text = with_whole_number_ids(text, "user", only_if_mixed=True)

    # An article that the table of items lacks gets 0. ``drops_missing`` says that the user wants those left out.
    news = items.numbers(text["item"].dictionary)[text["item"].indices.to_numpy()]
    if not items.drops_missing and (row := first_true(news == 0)) is not None:
        item_id = text["item"][row].as_py()
        if (news == 0).mean() > 0.9 and len(items.table):
            raise text.error(
                row,
                f"news {excerpt(item_id)} has no row among the items, and nor have most others. The items' ids look "
                f"like {excerpt(items.table['item_id'][0])}. Give both tables the same ids.",
            )
        raise items.missing_error(text, row, item_id)
    return Rows(text, news, time, np.ones(len(news), np.int8))


def _is_blank(column: pa.DictionaryArray) -> np.ndarray:
    """Return for each row whether its cell is empty."""
    return np.asarray(pc.equal(column.dictionary, ""))[np.asarray(column.indices)]


def _rows_where(text: Block, is_kept: np.ndarray) -> Block:
    """Return the rows of a dictionary-encoded block for which ``is_kept`` is true."""
    return text if is_kept.all() else _dictionary_encoded(text.take(np.flatnonzero(is_kept)))


def _dictionary_encoded(block: Block) -> Block:
    """Return ``block`` with each column encoded by a dictionary of just the values that it holds."""
    columns = {name: column.cast(pa.string()).dictionary_encode() for name, column in block.columns.items()}
    return replace(block, columns=columns)


def _concatenate(blocks: list[Block], names: list[str]) -> Block:
    """Return the columns ``names`` of all ``blocks`` as one block, which remembers each row's file."""
    columns = {
        name: pa.chunked_array([block[name].dictionary_encode() for block in blocks]).combine_chunks()
        for name in names
    }
    block_of_row = np.repeat(np.arange(len(blocks), dtype=np.int32), [len(block) for block in blocks])
    files = pa.DictionaryArray.from_arrays(block_of_row, [block.file for block in blocks])
    lines = np.concatenate([block.lines for block in blocks])
    return Block(blocks[0].file, columns, lines, blocks[0].unit, files)
