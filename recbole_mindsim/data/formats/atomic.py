"""Writes and reads RecBole's atomic files, with a row for each impression. ``docs/data.md`` describes the columns.

The *manifest* is a JSON file beside them. It holds their common name without the suffix (the *stem*), and facts
about the log. A ``Block`` is a run of a file's rows as text columns, and its ``error`` names a row's line.
``LogBuilder`` assembles blocks into a ``Log``. ``join_words`` writes each list as one space-separated cell, by
looking its values up in a vocabulary, and ``split_words`` gives the words of such cells with their offsets.

In a log, ``reader_user`` has each reader's user, and ``simulated`` marks the generated users that were added.
``in_dev`` and ``in_valid`` mark the impressions from a test file and from a validation file. ``seconds`` holds
reading times, ``origin`` is the format that the log was first read from, and ``clicks_only`` says that we drew its
unclicked candidates. ``UNLABELLED`` is the label of a candidate whose outcome is not given.
"""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.storage import read_versioned, write_json
from recbole_mindsim.data.formats.attribute_columns import ItemAttributes
from recbole_mindsim.data.formats.blank_cells import refuse_positions_that_reveal_labels
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.entities import entity_ids, read_entity_vectors
from recbole_mindsim.data.formats.headings import NO_COLUMN
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.published import by_article_number
from recbole_mindsim.data.log import ATTRIBUTE_PREFIX, NEWS_COLUMNS, UNLABELLED, Log, item_attributes_of
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading, has_preset_attributes
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.layout import Layout
from recbole_mindsim.data.tables.lists import (
    join_words,
    news_vocabulary,
    row_blocks,
    split_words,
    write_lines,
)

FORMAT = 2
MANIFEST = "dataset.json"
_HEADERS = {
    "inter": [
        "impression_id:token",
        "user_id:token",
        "timestamp:float",
        "in_dev:float",
        "item_id:token",
        "candidate_list:token_seq",
        "label_list:float_seq",
        "has_own_history:float",
        "own_history_list:token_seq",
    ],
    "user": ["user_id:token", "simulated:float", "history_list:token_seq"],
    "item": [*(f"{name}:token" for name in NEWS_COLUMNS), "entity_list:token_seq"],
    "ent": ["ent_id:token", "ent_emb:float_seq"],
}
"""These are the columns of each file, by the file's suffix."""
_OPTIONAL_HEADINGS = {
    "in_valid": "in_valid:float",
    "seconds": "seconds_list:float_seq",
    "positions": "position_list:float_seq",
}
"""These columns of ``.inter`` are written only if the log has that field."""
_PUBLISHED_HEADING = "published:float"
"""This column of ``.item`` is written only if the log has times of publication. An unknown time is blank."""
_ARM_HEADING = "arm:token"
_ATTRIBUTE_HEADING = "attribute_{}:token"
"""``.inter`` has such a column for each of the users' attributes, and ``.item`` for each of the articles'."""
_NUMBER = r"^-?\d{1,12}(\.\d*)?(e-\d+)?$"


def write_atomic(log: Log, folder: Path, stem: str) -> None:
    """Write ``<stem>.inter``, ``.user``, ``.item`` and, if the log has entity vectors, ``.ent``.

    ``.user`` has the history of each user's first reader. An impression of a later reader carries its own.
    """
    item_ids = news_vocabulary(log.news)
    users, first_readers = np.unique(log.reader_user, return_index=True)
    is_first_reader = np.isin(np.arange(len(log.reader_user)), first_readers)
    blocks_by_suffix = {
        "inter": (_impression_columns(log, rows, item_ids, is_first_reader) for rows in row_blocks(len(log))),
        "user": (
            [
                log.user_ids.take(users[rows]),
                pa.array(log.simulated[users[rows]].astype(np.int8)),
                join_words(log.histories.take(first_readers[rows]), item_ids),
            ]
            for rows in row_blocks(len(users))
        ),
        "item": (_item_columns(log, rows) for rows in row_blocks(len(log.news))),
    }
    if log.entity_vectors:
        vectors = [" ".join(map(str, vector)) for vector in log.entity_vectors.values()]
        blocks_by_suffix["ent"] = (
            block for block in [[pa.array(list(log.entity_vectors)), pa.array(vectors)]]
        )
    optional = [heading for field, heading in _OPTIONAL_HEADINGS.items() if getattr(log, field) is not None]
    headers = _HEADERS | {"inter": _HEADERS["inter"] + optional}
    if log.published is not None:
        headers["item"] = [*_HEADERS["item"], _PUBLISHED_HEADING]
    if log.arms is not None:
        headers["inter"] = [*headers["inter"], _ARM_HEADING]
    for suffix, attributes in {"inter": log.user_attributes, "item": item_attributes_of(log.news)}.items():
        if attributes is not None:
            headers[suffix] = [*headers[suffix], *map(_ATTRIBUTE_HEADING.format, attributes.column_names)]
    for suffix, blocks in blocks_by_suffix.items():
        with (folder / f"{stem}.{suffix}").open("wb") as file:
            file.write("\t".join(headers[suffix]).encode() + b"\n")
            for columns in blocks:
                write_lines(file, columns)
    facts = {"synthetic": log.synthetic, "clicks_only": log.clicks_only, "origin": log.origin}
    write_json(folder / MANIFEST, {"format": FORMAT, "stem": stem, **facts, "impressions": len(log)})


def _impression_columns(
    log: Log, rows: np.ndarray, item_ids: pa.Array, is_first_reader: np.ndarray
) -> list[pa.Array]:
    """Return the columns of ``.inter`` for the impressions ``rows``, in the order of its header.

    ``item_ids`` has each article's id by its number. ``is_first_reader`` says for each reader whether it is its user's
    first, whose history is in ``.user``.
    """
    labels = log.labels.take(rows)
    carries_history = ~is_first_reader[log.reader[rows]]
    histories = log.histories.take(log.reader[rows])
    columns = [
        log.impression_ids.take(rows),
        log.user_ids.take(log.user[rows]),
        _time_cells(log.time[rows]),
        pa.array(log.in_dev[rows].astype(np.int8)),
        # RecBole expects one item_id a row. It gets one of the clicks, or an empty id if there is none.
        item_ids.take(log.clicks.padded(rows, last=1)[:, 0]),
        join_words(log.candidates.take(rows), item_ids),
        join_words(labels.where(labels.values != UNLABELLED), pa.array(["0", "1"])),
        pa.array(carries_history.astype(np.int8)),
        join_words(histories.where(np.repeat(carries_history, histories.lengths)), item_ids),
    ]
    if log.in_valid is not None:
        columns.append(pa.array(log.in_valid[rows].astype(np.int8)))
    if log.seconds is not None:
        columns.append(_number_cells(log.seconds.take(rows).where(labels.values == 1)))
    if log.positions is not None:
        columns.append(_number_cells(log.positions.take(rows)))
    if log.arms is not None:
        columns.append(_quoted(log.arms.take(rows)))
    if log.user_attributes is not None:
        columns += [_quoted(column.combine_chunks()) for column in log.user_attributes.take(rows).columns]
    return columns


def _time_cells(times: np.ndarray) -> pa.Array:
    """Return each time as text that reads back exactly, and NaN as a blank cell."""
    texts = pa.array([repr(seconds).removesuffix(".0") for seconds in times.tolist()], pa.string())
    return pc.if_else(np.isnan(times), "", texts)


def _number_cells(lists: Ragged) -> pa.Array:
    """Return each list as one cell of space-separated numbers, with -1 for NaN."""
    texts = pa.array(np.nan_to_num(lists.values, nan=-1)).cast(pa.string())
    return join_words(lists.like(np.arange(len(texts))), texts)


def _item_columns(log: Log, rows: np.ndarray) -> list[pa.Array]:
    """Return the columns of ``.item`` for these ``rows`` of the table of articles."""
    news = log.news.take(rows)
    entities = pa.array([" ".join(entity_ids(cell)) for cell in news["title_entities"].to_pylist()])
    columns = [news[name].combine_chunks() for name in NEWS_COLUMNS]
    columns.append(entities)
    if log.published is not None:
        columns.append(_time_cells(log.published[rows + 1]))
    if (attributes := item_attributes_of(news)) is not None:
        columns += [column.combine_chunks() for column in attributes.columns]
    return [_quoted(column) for column in columns]


def _quoted(cells: pa.Array) -> pa.Array:
    """Quote the cells that need it. RecBole parses as pandas does, which MIND's bare quotation marks would break."""
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'["\t\r\n]'), quoted, cells)


def _manifest_and_paths(folder: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """Return the manifest of ``folder``, and the path of each atomic file by its suffix."""
    manifest = read_versioned(folder / MANIFEST, FORMAT)
    stem = Path(str(manifest.get("stem"))).name
    return manifest, {suffix: folder / f"{stem}.{suffix}" for suffix in _HEADERS}


def earlier_files(folder: Path) -> list[str]:
    """Return glob patterns for the atomic files that ``folder`` holds now, whatever their stem."""
    try:
        _, paths = _manifest_and_paths(folder)
    except (InputError, OSError):
        return []
    return [glob.escape(path.name) for path in paths.values()]


def files_to_be_created(folder: Path) -> list[str]:
    """Return the names of the atomic files that writing into ``folder`` would create. A user's files may have them.

    The list is empty if ``folder`` already holds atomic files that we wrote.
    """
    if (folder / MANIFEST).is_file():
        return []
    return [f"{folder.resolve().name}.{suffix}" for suffix in _HEADERS]


def files_of(folder: Path) -> list[Path]:
    """Return the files that the log in ``folder`` is read from."""
    _, paths = _manifest_and_paths(folder)
    return [folder / MANIFEST, *filter(Path.is_file, paths.values())]


def read_atomic(folder: Path, name: str, reading: Reading) -> Log:
    """Read the log that ``write_atomic`` wrote into ``folder``."""
    manifest, paths = _manifest_and_paths(folder)
    are_optional = has_preset_attributes(reading.settings)
    item_attributes = ItemAttributes(reading)
    item_blocks = list(
        item_attributes.kept_from(_read_blocks(paths["item"], reading.use("item_attributes"), are_optional))
    )
    builder = LogBuilder(Items(item_blocks, reading), reading)
    users = pa.concat_tables(pa.table(block.columns) for block in _read_blocks(paths["user"]))
    user_ids = users["user_id"].combine_chunks()
    histories = users["history_list"].cast(pa.large_string()).combine_chunks()
    # The user can pass --columns=position:none. ``reading.use`` records that this setting had an effect.
    ignores_positions = reading.settings.columns.get("position") == NO_COLUMN
    if ignores_positions:
        reading.use("columns")
    times = []
    parts = []
    for block in _read_blocks(paths["inter"], reading.use("user_attributes"), are_optional):
        user_rows = pc.index_in(block["user_id"], value_set=user_ids)
        if (row := table.first_true(user_rows.is_null())) is not None:
            raise block.error(row, f"user {excerpt(block['user_id'][row])} has no row in {paths['user']}.")
        block.columns["history"] = pc.if_else(
            _parse_numbers(block, "has_own_history") == 1,
            block["own_history_list"],
            histories.take(user_rows).cast(pa.string()),
        )
        candidates = builder.parse_article_lists(block, block["candidate_list"], np.arange(len(block)))
        labels = _parse_labels(block, candidates.lengths)
        seconds = _parse_measure(block, "seconds_list", candidates.like(labels == 1), listed_kind="click")
        positions = _parse_measure(
            block, "position_list", candidates.like(np.ones(len(labels), bool)), listed_kind="candidate"
        )
        builder.add(block, candidates, labels, seconds, None if ignores_positions else positions)
        times.append(_parse_numbers(block, "timestamp"))
        in_valid = "in_valid" in block.columns and _parse_numbers(block, "in_valid") == 1
        # A part is 0 for train, 1 for validation, and 2 for test or dev.
        parts.append(np.where(_parse_numbers(block, "in_dev") == 1, 2, in_valid))
    if (count := sum(map(len, times))) != manifest.get("impressions"):
        raise InputError(
            f"{paths['inter']} has {count} impressions, not those that {MANIFEST} counts. Convert again."
        )

    # The one skipped line is the header.
    entity_vectors = read_entity_vectors([paths["ent"]] if paths["ent"].exists() else [], skip=1)
    synthetic = bool(manifest.get("synthetic"))
    log = builder.finish(name, synthetic, np.concatenate(times), np.concatenate(parts), entity_vectors)
    simulated_ids = user_ids.filter(pc.equal(users["simulated"].combine_chunks(), "1"))
    log = replace(
        log,
        simulated=np.asarray(pc.is_in(log.user_ids, value_set=simulated_ids)),
        clicks_only=bool(manifest.get("clicks_only")),
        origin=str(manifest.get("origin", "mind")),
        published=_parse_published(item_blocks, log, reading),
    )
    if log.positions is not None:
        real = np.flatnonzero(log.real)  # added users have no positions
        refuse_positions_that_reveal_labels(
            str(paths["inter"]), log.positions.take(real), log.labels.take(real).values
        )
    return item_attributes.added_to(log)


def _read_blocks(
    path: Path, attributes: Sequence[str] = (), are_optional: bool = False
) -> Iterator[table.Block]:
    """Yield the rows of one atomic file, with its columns named without their types.

    It must have all ``attributes``, unless they ``are_optional``.
    """
    if not path.is_file():
        raise InputError(f"{path} is missing. Convert the log again.")
    # We wrote the file as UTF-8, so the setting ``encoding`` does not apply to it.
    file = TextFile(path, has_setting=False)
    with file.open() as text:
        header = [heading.strip() for heading in text.readline().split("\t")]
        is_empty = not text.read(1)
    required = _HEADERS[path.suffix[1:]]
    if is_empty or not set(required) <= set(header):
        raise InputError(
            f"{path} should have the columns {', '.join(required)}, and a row. Convert the log again."
        )
    columns = {
        heading.partition(":")[0]: header.index(heading)
        for heading in (*required, *_OPTIONAL_HEADINGS.values(), _PUBLISHED_HEADING, _ARM_HEADING)
        if heading in header
    }
    for name in attributes:
        if _ATTRIBUTE_HEADING.format(name) in header:
            columns[ATTRIBUTE_PREFIX + name] = header.index(_ATTRIBUTE_HEADING.format(name))
        elif not are_optional:
            raise InputError(f"{path} has no attribute {excerpt(name)}. Name it when you convert the log.")
    # One line comes before the records. ``first`` is any row that gives the number of columns.
    blocks = table.read_blocks(file, Layout("\t", skip=1, header=header, first=header), columns)
    first = next(blocks, None)
    if first is None:
        raise InputError(f"{path} has no rows. Convert the log again.")
    yield first
    yield from blocks


def _parse_numbers(block: table.Block, column: str) -> np.ndarray:
    """Return ``column`` as floats, and refuse the first cell that is not a number."""
    is_number = pc.match_substring_regex(block[column], _NUMBER)
    if (row := table.first_true(pc.invert(is_number))) is not None:
        raise block.error(row, f"{column} is {excerpt(block[column][row])}, not a number.")
    return np.asarray(block[column].cast(pa.float64()))


def _parse_published(item_blocks: list[table.Block], log: Log, reading: Reading) -> np.ndarray | None:
    """Return the times of publication by the articles' numbers in ``log``, or None if there are none to be read."""
    if "published" not in item_blocks[0].columns:
        return None
    if reading.settings.columns.get("published") == NO_COLUMN:
        reading.use("columns")
        return None
    filled_blocks = [
        block.take(np.flatnonzero(np.asarray(pc.not_equal(block["published"], "")))) for block in item_blocks
    ]
    ids = pa.concat_arrays([block["item_id"] for block in filled_blocks])
    times = np.concatenate([_parse_numbers(block, "published") for block in filled_blocks])
    published = by_article_number(log, ids, times)
    return None if np.isnan(published).all() else published


def _parse_labels(block: table.Block, candidate_counts: np.ndarray) -> np.ndarray:
    """Return a label for each candidate of the block. An empty cell leaves all of its candidates unlabelled."""
    words, offsets = split_words(block["label_list"])
    values = pc.index_in(words, value_set=pa.array(["0", "1"])).fill_null(-1).to_numpy()
    label_counts = np.diff(offsets)
    is_wrong = (label_counts != 0) & (label_counts != candidate_counts)
    is_wrong |= Ragged(values < 0, offsets).sums() > 0
    if (row := table.first_true(is_wrong)) is not None:
        raise block.error(row, "label_list should be empty, or hold a 0 or 1 for each candidate.")
    labels = np.full(candidate_counts.sum(), UNLABELLED, np.int8)
    labels[np.repeat(label_counts > 0, candidate_counts)] = values
    return labels


def _parse_measure(block: table.Block, column: str, is_listed: Ragged, listed_kind: str) -> np.ndarray | None:
    """Return a number or NaN for each candidate from an optional ``column``, or None if the file lacks it.

    The column has a number for each candidate for which ``is_listed`` is true. An error calls these ``listed_kind``.
    """
    if column not in block.columns:
        return None
    words, offsets = split_words(block[column])
    is_garbled = np.asarray(pc.invert(pc.match_substring_regex(words, _NUMBER)))
    is_wrong = (np.diff(offsets) != is_listed.sums()) | (Ragged(is_garbled, offsets).sums() > 0)
    if (row := table.first_true(is_wrong)) is not None:
        raise block.error(
            row, f"{column} should hold a number for each {listed_kind}, and -1 where none is known."
        )
    numbers = np.full(len(is_listed.values), np.nan, np.float32)
    numbers[is_listed.values] = words.cast(pa.float32())
    return np.where(numbers < 0, np.nan, numbers)
