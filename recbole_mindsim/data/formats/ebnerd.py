"""Reads EB-NeRD's Parquet files (Kruse et al., 2024).

``LogFiles`` holds the files of one part: the impressions in ``logs``, the articles in ``news``, and the ``history``.
``NamedTable`` is an open table with a header, and a ``Block`` is a run of its rows as text, whose ``error`` names
the row. ``Items`` numbers the articles, and ``LogBuilder`` assembles blocks into a ``Log``. ``Reading`` holds the
settings, and takes notes for the user. ``UNLABELLED`` is the label of a candidate whose outcome is not given.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.attribute_columns import (
    ItemAttributes,
    find_attributes,
    refuse_numbers_mixed_with_text,
)
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.checks import check_log
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.published import PublicationTimes
from recbole_mindsim.data.formats.revealing_attributes import refuse_attributes_that_reveal_labels
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns, plain_name
from recbole_mindsim.data.tables.times import read_seconds

# Each of these maps our column names to EB-NeRD's headings in one of its three files.
_ARTICLES = {"item_id": "article_id", "title": "title", "abstract": "subtitle", "category": "category_str"}
_HISTORY = {"user_id": "user_id", "history": "article_id_fixed"}
_BEHAVIORS = {
    "impression_id": "impression_id",
    "user_id": "user_id",
    "time": "impression_time",
    "candidates": "article_ids_inview",
    "clicked": "article_ids_clicked",
    "seconds": "next_read_time",
}
_LIST_COLUMNS = {"history", "candidates", "clicked"}
_OPTIONAL_COLUMNS = {"abstract", "category", "clicked", "seconds"}


def read_ebnerd(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """Read the files in ``parts``, whose keys are 0 for train, 1 for validation and 2 for test.

    Each part has a file of histories of its own.
    """
    article_files = {str(files.news): files.news for files in parts.values() if files.news}
    publication = PublicationTimes(reading)
    blocks = (
        block
        for file in article_files.values()
        for block in _read_blocks(file, _ARTICLES, reading, "item_attributes", publication)
    )
    item_attributes = ItemAttributes(reading)
    items = Items(item_attributes.kept_from(blocks), reading)
    builder = LogBuilder(items, reading)
    times_by_part = []
    for files in parts.values():
        assert files.history
        user_ids = []
        histories = []
        for block in _read_blocks(files.history, _HISTORY, reading):
            user_ids.append(block["user_id"])
            histories.append(_article_lists(block, "history", builder))
        builder.use_histories(pa.concat_arrays(user_ids), Ragged.concatenate(histories))
        for block in _read_blocks(files.logs[0], _BEHAVIORS, reading, "user_attributes"):
            candidates = _article_lists(block, "candidates", builder)
            builder.add(block, candidates, *_labels_and_seconds(block, candidates, builder, reading))
        times_by_part.append(builder.times_of_file())
    log = builder.finish(
        name=name,
        synthetic=any(files.synthetic for files in parts.values()),
        time=np.concatenate(times_by_part),
        part=np.repeat(list(parts), [len(times) for times in times_by_part]),
        entity_vectors={},
    )
    log = item_attributes.added_to(publication.added_to(log))
    refuse_numbers_mixed_with_text(log, reading)
    refuse_attributes_that_reveal_labels(log, reading)
    return check_log(replace(log, origin="ebnerd"), reading)


def has_labels(files: LogFiles, reading: Reading) -> bool:
    """Return whether the behaviors file has the column of clicks, which that of EB-NeRD's test set lacks."""
    # ``headings`` only help to find the header row of a text file, so Parquet needs none.
    return _BEHAVIORS["clicked"] in NamedTable.open(files.logs[0], headings={}, reading=reading).header


def _read_blocks(
    file: Traversable,
    headings: dict[str, str],
    reading: Reading,
    attribute_setting: str | None = None,
    publication: PublicationTimes | None = None,
) -> Iterator[table.Block]:
    """Yield the rows of ``file`` with the columns of ``headings``, after checking that each has the right shape.

    ``headings`` maps our column names to EB-NeRD's, and the blocks use our names. ``plain_name`` removes letter case
    and punctuation from a heading, which is the form in which headings are compared. ``attribute_setting`` is the
    setting that names the file's attributes. For a file of articles, ``publication`` is given, and reads the optional
    ``published_time`` later.
    """
    plain_headings = {name: [plain_name(heading)] for name, heading in headings.items()}
    source = NamedTable.open(file, plain_headings, reading)
    columns = find_columns(source.header, plain_headings)
    needed = [name for name in headings if name not in _OPTIONAL_COLUMNS]
    source.require(
        columns, needed, lambda name: f"EB-NeRD has {headings[name]}; name a plain log log.parquet."
    )
    undecided = publication.find_in(source, columns, id_name="item_id") if publication else []
    if attribute_setting:
        columns |= find_attributes(attribute_setting, source.file, source.header, columns, reading)
    reading.note(f"{source.file}: {source.describe(columns, undecided)}")
    for block in source.required_blocks(columns):
        for name, column in block.columns.items():
            if name in _LIST_COLUMNS and column.type != pa.large_list(pa.string()):
                raise InputError(f"{file}: {headings[name]} should hold lists.")
            if name not in _LIST_COLUMNS and column.type != pa.string():
                raise InputError(f"{file}: {source.header[columns[name]]} should not hold lists.")
        yield block


def _article_lists(block: table.Block, column: str, builder: LogBuilder) -> Ragged:
    """Return the article numbers in a ``column`` whose cells are lists of ids."""
    lists = block[column]
    return builder.number_article_lists(block, lists.values, lists.offsets.to_numpy(), np.arange(len(block)))


def _labels_and_seconds(
    block: table.Block, candidates: Ragged, builder: LogBuilder, reading: Reading
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each candidate's label and reading time. The times are None if the file has none.

    Only an impression's first click has a reading time, and all other candidates get NaN.
    """
    if "clicked" not in block.columns:
        return np.full(len(candidates.values), UNLABELLED, np.int8), None
    clicks = _article_lists(block, "clicked", builder)
    shown_pairs = _impression_article_pairs(candidates)
    clicked_pairs = _impression_article_pairs(clicks)
    if (index := table.first_true(pc.invert(pc.is_in(clicked_pairs, value_set=shown_pairs)))) is not None:
        article = excerpt(block["clicked"].values[index])
        raise block.error(
            clicks.owners()[index], f"article {article} was clicked, but is not among those in view."
        )
    labels = np.asarray(pc.is_in(shown_pairs, value_set=clicked_pairs)).astype(np.int8)
    if "seconds" not in block.columns:
        return labels, None
    # EB-NeRD times only the next page, which is that of the first click.
    first_clicks = clicked_pairs.take(clicks.offsets[:-1][clicks.lengths > 0])
    seconds = read_seconds(block, reading)[candidates.owners()]
    return labels, np.where(np.asarray(pc.is_in(shown_pairs, value_set=first_clicks)), seconds, np.nan)


def _impression_article_pairs(lists: Ragged) -> pa.Array:
    """Return each article of ``lists`` together with the number of its list, packed into one integer."""
    return pa.array(lists.owners().astype(np.int64) << 32 | lists.values)
