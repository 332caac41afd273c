"""Reads MIND's raw format.

``LogFiles`` holds the files of one part: the behaviors file in ``logs``, and the articles in ``news``. A ``Layout``
describes a delimited file, and its ``first`` holds the cells of the first record. ``sniff`` detects it. A ``Block``
is a run of rows as text columns, whose ``error`` names a row's line. ``Items`` numbers the articles, and
``LogBuilder`` assembles blocks into a ``Log``. ``reading.use`` returns a setting and records that it applies to this
log, and ``reading.note`` adds a line to what the user is told.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.builder import LogBuilder, list_containing
from recbole_mindsim.data.formats.checks import check_log
from recbole_mindsim.data.formats.entities import read_entity_vectors
from recbole_mindsim.data.formats.headings import headings_of
from recbole_mindsim.data.formats.ids import require_unrounded_ids
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.published import PublicationTimes
from recbole_mindsim.data.log import NEWS_COLUMNS, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.layout import Layout, find_columns, is_quoted, plain_name, sniff
from recbole_mindsim.data.tables.lists import split_words
from recbole_mindsim.data.tables.times import DATE

_BEHAVIOR_HEADINGS = {
    "impression_id": ["impressionid", "impid", "id"],
    "user_id": ["userid", "user", "uid"],
    "time": ["time", "timestamp"],
    "history": ["history", "clickhistory", "clickednews"],
    "candidates": ["impressions", "impression", "candidates"],
}
"""These are the columns of ``behaviors.tsv`` in MIND's order, with the headings that people add to them."""
_MIN_COLUMNS = 4


def read_mind(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """Read the files in ``parts``, whose keys are 0 for train, 1 for validation and 2 for test or dev."""
    news_files = {str(files.news): files.news for files in parts.values() if files.news}
    publication = PublicationTimes(reading)
    blocks = (block for file in news_files.values() for block in news_blocks(file, reading, publication))
    items = Items(blocks, reading)
    builder = LogBuilder(items, reading)
    times_by_part = []
    for files in parts.values():
        block = None
        for block in _behavior_blocks(files, reading):
            require_unrounded_ids(block, "user_id")
            builder.add(block, *_parse_candidates(block, items))
        if block is None:
            raise InputError(f"{files.logs[0]} has no rows.")
        # ``is_mind`` reads MIND's dates month first, without asking the user for the order.
        times_by_part.append(builder.times_of_file(is_mind=True))
    log = builder.finish(
        name=name,
        synthetic=any(files.synthetic for files in parts.values()),
        time=np.concatenate(times_by_part),
        part=np.repeat(list(parts), [len(times) for times in times_by_part]),
        entity_vectors=read_entity_vectors(
            files.entity_vectors for files in parts.values() if files.entity_vectors
        ),
    )
    return check_log(publication.added_to(log), reading)


def has_labels(files: LogFiles, reading: Reading) -> bool:
    """Return whether the candidates of the first impression have labels, which those of MIND's test set lack."""
    _, layout, columns = _open_behaviors(files, reading)
    return re.search(r"-[01](\s|$)", layout.first[columns["candidates"]]) is not None


def _open_behaviors(files: LogFiles, reading: Reading) -> tuple[TextFile, Layout, dict[str, int]]:
    """Return the behaviors file, its layout, and the index of each column, by its heading or else by its order."""
    file = TextFile(files.logs[0], reading.use("encoding"))
    layout = sniff(file, _MIN_COLUMNS, _BEHAVIOR_HEADINGS)
    columns = find_columns(layout.header, _BEHAVIOR_HEADINGS)
    width = len(layout.first)
    if not _BEHAVIOR_HEADINGS.keys() - {"impression_id"} <= columns.keys() or max(columns.values()) >= width:
        # There is no usable header, so MIND's order decides. Its early files lack the impression ids, and pandas may
        # add an index in front. So the time column is found first, and the others by their distance from it.
        date_indices = [index for index in range(1, width - 2) if DATE.match(layout.first[index])]
        time_index = date_indices[0] if date_indices else min(2, width - 3)
        columns = {name: index for index, name in enumerate(_BEHAVIOR_HEADINGS, time_index - 2) if index >= 0}
    return file, layout, columns


def _behavior_blocks(files: LogFiles, reading: Reading) -> Iterator[table.Block]:
    """Yield the impressions of a behaviors file. Where they have no ids, they are numbered from 1."""
    file, layout, columns = _open_behaviors(files, reading)
    used = ", ".join(f"{name} from column {index + 1}" for name, index in columns.items())
    ignored = [str(index + 1) for index in range(len(layout.first)) if index not in columns.values()]
    reading.note(f"{file}: {used}" + (f"; ignored: column {', '.join(ignored[:30])}" if ignored else ""))
    earlier_rows = 0
    for block in table.read_blocks(file, layout, columns):
        if "impression_id" not in columns:
            block.columns["impression_id"] = pa.array(np.arange(len(block)) + earlier_rows + 1).cast(
                pa.string()
            )
        earlier_rows += len(block)
        yield block


def _parse_candidates(block: table.Block, items: Items) -> tuple[Ragged, np.ndarray]:
    """Return the candidates and labels from words such as ``N4021-1``, or ``N4021`` in an unlabelled file.

    Each distinct word is parsed once. A word without a label gets ``UNLABELLED``. ``items.known_numbers`` only looks
    ids up, and gives 0 for an unknown one. ``items.numbers`` also adds an unknown article that needs no title.
    """
    all_words, offsets = split_words(block["candidates"])
    encoded = all_words.dictionary_encode()
    words = encoded.dictionary
    word_of_candidate = encoded.indices.to_numpy()
    is_clicked = np.asarray(pc.ends_with(words, "-1"))
    ends_in_label = is_clicked | np.asarray(pc.ends_with(words, "-0"))
    before_label = pc.utf8_slice_codeunits(words, 0, -2)
    news = np.where(ends_in_label, items.known_numbers(before_label), 0)
    is_labelled = news > 0

    unresolved = np.flatnonzero(~is_labelled)  # the words that are not a known id followed by a label
    if len(unresolved):
        is_bare_id = items.known_numbers(words.take(unresolved)) > 0  # an id may itself end in -1
        is_labelled[unresolved] = ends_in_label[unresolved] & ~is_bare_id
        unknown = unresolved[~is_labelled[unresolved] & ~is_bare_id]
        stems = pc.replace_substring_regex(words.take(unknown), "-[^-]*$", "")
        with_wrong_label = unknown[items.known_numbers(stems) > 0]
        if (index := table.first_true(np.isin(word_of_candidate, with_wrong_label))) is not None:
            word = all_words[index].as_py()
            problem = f"candidate {excerpt(word)} has label {word.rpartition('-')[2][:20] or 'nothing'}"
            raise block.error(list_containing(offsets, index), f"{problem}; labels are 0 or 1.")
        ids = pc.if_else(is_labelled, before_label, words)
        news[unresolved] = items.numbers(ids.take(unresolved))
        if not items.drops_missing and (index := table.first_true(news[word_of_candidate] == 0)) is not None:
            raise items.missing_error(
                block, list_containing(offsets, index), ids[word_of_candidate[index]].as_py()
            )
    labels = np.where(is_labelled, is_clicked, UNLABELLED).astype(np.int8)
    return Ragged(news[word_of_candidate], offsets), labels[word_of_candidate]


def news_blocks(file: Traversable, reading: Reading, publication: PublicationTimes) -> Iterator[table.Block]:
    """Yield the articles of a news file. Its columns are found by their headings, or else are in MIND's order.

    A file with headings may have times of publication, which are left to ``publication``.
    """
    # These are the headings that a user's own table of articles may have, in lower case and without punctuation.
    plain_headings = headings_of(["item", "title", "category", "subcategory", "abstract"], reading.settings)
    headings = {name: [plain_name(name)] for name in NEWS_COLUMNS}
    headings["item_id"] = ["newsid", "itemid", "nid", "id", *plain_headings.pop("item")]
    headings |= plain_headings
    source = NamedTable.open(file, headings, reading)
    columns = find_columns(source.header, headings)
    if {"item_id", "title"} <= columns.keys():
        reading.use("columns")
        undecided = publication.find_in(source, columns, id_name="item_id")
        reading.note(f"{source.file}: {source.describe(columns, undecided)}")
        blocks = source.required_blocks(columns)
    else:
        blocks = _news_blocks_by_position(TextFile(file, reading.settings.encoding), headings, reading)
    for block in blocks:
        require_unrounded_ids(block, "item_id")
        yield block


def _news_blocks_by_position(
    file: TextFile, headings: dict[str, list[str]], reading: Reading
) -> Iterator[table.Block]:
    """Return the blocks of a news file whose columns are in MIND's order. ``headings`` help to skip a header row."""
    layout = sniff(file, _MIN_COLUMNS, headings)
    has_index = layout.first[0].isdigit() and len(layout.first) > len(NEWS_COLUMNS)  # as pandas adds one
    columns = dict(zip(NEWS_COLUMNS, range(1 if has_index else 0, len(layout.first)), strict=False))
    example = excerpt(layout.first[columns["title"]])
    reading.note(f"{file}: MIND's columns by their place, with titles such as {example}")
    # MIND's titles may hold bare quotation marks, so the file is inspected to see whether those enclose cells.
    return table.read_blocks(file, replace(layout, quoted=is_quoted(file, layout.delimiter)), columns)
