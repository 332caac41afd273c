"""RecBole's atomic files, with a row per impression. ``docs/data.md`` describes the columns."""

import glob
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.storage import read_versioned, write_json
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.entities import entity_ids, read_entity_vectors
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.log import NEWS_COLUMNS, UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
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
_OPTIONAL = {
    "in_valid": "in_valid:float",
    "seconds": "seconds_list:float_seq",
    "positions": "position_list:float_seq",
}
"""The columns of ``.inter`` that stand only where the log has that field."""
_NUMBER = r"^-?\d{1,12}(\.\d*)?(e-\d+)?$"


def write_atomic(log: Log, folder: Path, stem: str) -> None:
    """Write ``<stem>.inter``, ``.user``, ``.item`` and, with entity vectors, ``.ent``."""
    ids = news_vocabulary(log.news)
    users, first_reader = np.unique(log.reader_user, return_index=True)
    is_first = np.isin(np.arange(len(log.reader_user)), first_reader)
    tables = {
        "inter": (_inter_columns(log, rows, ids, is_first) for rows in row_blocks(len(log))),
        "user": (
            [
                log.user_ids.take(users[rows]),
                pa.array(log.simulated[users[rows]].astype(np.int8)),
                join_words(log.histories.take(first_reader[rows]), ids),
            ]
            for rows in row_blocks(len(users))
        ),
        "item": (_item_columns(log.news.take(rows)) for rows in row_blocks(len(log.news))),
    }
    if log.entity_vectors:
        numbers = [" ".join(map(str, vector)) for vector in log.entity_vectors.values()]
        tables["ent"] = (columns for columns in [[pa.array(list(log.entity_vectors)), pa.array(numbers)]])
    optional = [heading for field, heading in _OPTIONAL.items() if getattr(log, field) is not None]
    for suffix, blocks in tables.items():
        with (folder / f"{stem}.{suffix}").open("wb") as file:
            file.write("\t".join(_HEADERS[suffix] + optional * (suffix == "inter")).encode() + b"\n")
            for columns in blocks:
                write_lines(file, columns)
    marks = {"synthetic": log.synthetic, "clicks_only": log.clicks_only, "origin": log.origin}
    write_json(folder / MANIFEST, {"format": FORMAT, "stem": stem, **marks, "impressions": len(log)})


def _inter_columns(log: Log, rows: np.ndarray, ids: pa.Array, is_first: np.ndarray) -> list[pa.Array]:
    labels = log.labels.take(rows)
    has_own = ~is_first[log.reader[rows]]
    own = log.histories.take(log.reader[rows])
    optional = [] if log.in_valid is None else [pa.array(log.in_valid[rows].astype(np.int8))]
    if log.seconds is not None:
        optional.append(_number_lists(log.seconds.take(rows).where(labels.values == 1)))
    if log.positions is not None:
        optional.append(_number_lists(log.positions.take(rows)))
    return [
        log.impression_ids.take(rows),
        log.user_ids.take(log.user[rows]),
        pa.array([repr(seconds).removesuffix(".0") for seconds in log.time[rows].tolist()]),
        pa.array(log.in_dev[rows].astype(np.int8)),
        ids.take(log.clicks.padded(rows, last=1)[:, 0]),
        join_words(log.candidates.take(rows), ids),
        join_words(labels.where(labels.values != UNLABELLED), pa.array(["0", "1"])),
        pa.array(has_own.astype(np.int8)),
        join_words(own.where(np.repeat(has_own, own.lengths)), ids),
        *optional,
    ]


def _number_lists(lists: Ragged) -> pa.Array:
    texts = pa.array(np.nan_to_num(lists.values, nan=-1)).cast(pa.string())
    return join_words(lists.like(np.arange(len(texts))), texts)


def _item_columns(news: pa.Table) -> list[pa.Array]:
    entities = pa.array([" ".join(entity_ids(cell)) for cell in news["title_entities"].to_pylist()])
    return [_quoted(column) for column in (*(news[name].combine_chunks() for name in NEWS_COLUMNS), entities)]


def _quoted(cells: pa.Array) -> pa.Array:
    """RecBole parses with pandas' default quoting, which MIND's bare quotation marks would break."""
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'["\t\r\n]'), wrapped, cells)


def _open(folder: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    manifest = read_versioned(folder / MANIFEST, FORMAT)
    return manifest, {
        suffix: folder / f"{Path(str(manifest.get('stem'))).name}.{suffix}" for suffix in _HEADERS
    }


def earlier_files(folder: Path) -> list[str]:
    """Patterns for the atomic files that ``folder`` holds now, whatever their stem."""
    try:
        return [glob.escape(path.name) for path in _open(folder)[1].values()]
    except (InputError, OSError):
        return []


def foreign_files(folder: Path) -> list[str]:
    """The names that writing into ``folder`` takes, unless it holds atomic files of ours already."""
    return (
        [] if (folder / MANIFEST).is_file() else [f"{folder.resolve().name}.{suffix}" for suffix in _HEADERS]
    )


def files_of(folder: Path) -> list[Path]:
    return [folder / MANIFEST, *filter(Path.is_file, _open(folder)[1].values())]


def read_atomic(folder: Path, name: str, reading: Reading) -> Log:
    manifest, paths = _open(folder)
    builder = LogBuilder(Items(_blocks(paths["item"]), reading), reading)
    users = pa.concat_tables(pa.table(block.columns) for block in _blocks(paths["user"]))
    user_ids = users["user_id"].combine_chunks()
    histories = users["history_list"].cast(pa.large_string()).combine_chunks()
    times, parts = [], []
    for block in _blocks(paths["inter"]):
        user_rows = pc.index_in(block["user_id"], value_set=user_ids)
        if (row := table.first_true(user_rows.is_null())) is not None:
            raise block.error(row, f"user {excerpt(block['user_id'][row])} has no row in {paths['user']}.")
        block.columns["history"] = pc.if_else(
            _numbers(block, "has_own_history") == 1,
            block["own_history_list"],
            histories.take(user_rows).cast(pa.string()),
        )
        candidates = builder.news_lists(block, block["candidate_list"], np.arange(len(block)))
        labels = candidates.like(_labels(block, candidates.lengths))
        builder.add(
            block,
            candidates,
            labels.values,
            _measure(block, "seconds_list", labels.like(labels.values == 1), "click"),
            _measure(block, "position_list", labels.like(np.ones(len(labels.values), bool)), "candidate"),
        )
        times.append(_numbers(block, "timestamp"))
        in_valid = "in_valid" in block.columns and _numbers(block, "in_valid") == 1
        parts.append(np.where(_numbers(block, "in_dev") == 1, 2, in_valid))
    if (count := sum(map(len, times))) != manifest.get("impressions"):
        raise InputError(
            f"{paths['inter']} has {count} impressions, not those that {MANIFEST} counts. Convert again."
        )
    entity_vectors = read_entity_vectors([paths["ent"]] if paths["ent"].exists() else [], skip=1)
    synthetic = bool(manifest.get("synthetic"))
    log = builder.finish(name, synthetic, np.concatenate(times), np.concatenate(parts), entity_vectors)
    added = user_ids.filter(pc.equal(users["simulated"].combine_chunks(), "1"))
    simulated = np.asarray(pc.is_in(log.user_ids, value_set=added))
    return replace(
        log,
        simulated=simulated,
        clicks_only=bool(manifest.get("clicks_only")),
        origin=str(manifest.get("origin", "mind")),
    )


def _blocks(path: Path) -> Iterator[table.Block]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Convert the log again.")
    with TextFile(path, has_setting=False).open() as text:
        header = [name.strip() for name in text.readline().split("\t")]
        is_empty = not text.read(1)
    expected = _HEADERS[path.suffix[1:]]
    if is_empty or not set(expected) <= set(header):
        raise InputError(
            f"{path} should have the columns {', '.join(expected)}, and a row. Convert the log again."
        )
    columns = {
        name.partition(":")[0]: header.index(name)
        for name in (*expected, *_OPTIONAL.values())
        if name in header
    }
    blocks = table.read_blocks(TextFile(path, has_setting=False), Layout("\t", 1, header, header), columns)
    if (first := next(blocks, None)) is None:
        raise InputError(f"{path} has no rows. Convert the log again.")
    yield first
    yield from blocks


def _numbers(block: table.Block, column: str) -> np.ndarray:
    is_number = pc.match_substring_regex(block[column], _NUMBER)
    if (row := table.first_true(pc.invert(is_number))) is not None:
        raise block.error(row, f"{column} is {excerpt(block[column][row])}, not a number.")
    return np.asarray(block[column].cast(pa.float64()))


def _labels(block: table.Block, lengths: np.ndarray) -> np.ndarray:
    words, offsets = split_words(block["label_list"])
    values = pc.index_in(words, value_set=pa.array(["0", "1"])).fill_null(-1).to_numpy()
    counts = np.diff(offsets)
    wrong = (counts != 0) & (counts != lengths)
    wrong[np.searchsorted(offsets, np.flatnonzero(values < 0), side="right") - 1] = True
    if (row := table.first_true(wrong)) is not None:
        raise block.error(row, "label_list should be empty, or hold a 0 or 1 for each candidate.")
    labels = np.full(lengths.sum(), UNLABELLED, np.int8)
    labels[np.repeat(counts > 0, lengths)] = values
    return labels


def _measure(block: table.Block, column: str, is_listed: Ragged, what: str) -> np.ndarray | None:
    """For each candidate, from an optional ``column`` that has a number for each ``what``."""
    if column not in block.columns:
        return None
    words, offsets = split_words(block[column])
    wrong = np.diff(offsets) != is_listed.sums()
    odd = np.flatnonzero(pc.invert(pc.match_substring_regex(words, _NUMBER)))
    wrong[np.searchsorted(offsets, odd, side="right") - 1] = True
    if (row := table.first_true(wrong)) is not None:
        raise block.error(row, f"{column} should hold a number for each {what}, and -1 where none is known.")
    numbers = np.full(len(is_listed.values), np.nan, np.float32)
    numbers[is_listed.values] = words.cast(pa.float32())
    return np.where(numbers < 0, np.nan, numbers)
