"""Reads EB-NeRD's Parquet files (Kruse et al., 2024)."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.checks import check_log
from recbole_mindsim.data.formats.items import Items
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns, plain_name
from recbole_mindsim.data.tables.times import read_seconds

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
_LISTS = {"history", "candidates", "clicked"}
_OPTIONAL = {"abstract", "category", "clicked", "seconds"}


def read_ebnerd(name: str, parts: dict[int, LogFiles], reading: Reading) -> Log:
    """``parts`` holds the files by the number of their part. Each has its own histories."""
    articles = {str(files.news): files.news for files in parts.values() if files.news}
    items = Items(
        (block for file in articles.values() for block in _blocks(file, _ARTICLES, reading)), reading
    )
    builder, times, numbers = LogBuilder(items, reading), [], []
    for number, files in parts.items():
        assert files.history
        blocks = [
            (block["user_id"], _lists(block, "history", builder))
            for block in _blocks(files.history, _HISTORY, reading)
        ]
        builder.use_histories(
            pa.concat_arrays([ids for ids, _ in blocks]), Ragged.concatenate([h for _, h in blocks])
        )
        for block in _blocks(files.logs[0], _BEHAVIORS, reading):
            candidates = _lists(block, "candidates", builder)
            builder.add(block, candidates, *_clicks(block, candidates, builder, reading))
        times.append(builder.times_of_file())
        numbers.append(np.full(len(times[-1]), number))
    synthetic = any(files.synthetic for files in parts.values())
    log = builder.finish(name, synthetic, np.concatenate(times), np.concatenate(numbers), {})
    return check_log(replace(log, origin="ebnerd"), reading)


def has_labels(files: LogFiles, reading: Reading) -> bool:
    return _BEHAVIORS["clicked"] in NamedTable.open(files.logs[0], {}, reading).header


def _blocks(file: Traversable, headings: dict[str, str], reading: Reading) -> Iterator[table.Block]:
    names = {name: [plain_name(heading)] for name, heading in headings.items()}
    source, needed = NamedTable.open(file, names, reading), [name for name in names if name not in _OPTIONAL]
    places = find_columns(source.header, names)
    source.require(
        places, needed, lambda name: f"EB-NeRD has {headings[name]}; name a plain log log.parquet."
    )
    reading.note(f"{source.file}: {source.describe(places)}")
    for block in source.some_blocks(places):
        for name, column in block.columns.items():
            if column.type != (pa.large_list(pa.string()) if name in _LISTS else pa.string()):
                raise InputError(
                    f"{file}: {headings[name]} should {'' if name in _LISTS else 'not '}hold lists."
                )
        yield block


def _lists(block: table.Block, column: str, builder: LogBuilder) -> Ragged:
    return builder.numbered(
        block, block[column].values, block[column].offsets.to_numpy(), np.arange(len(block))
    )


def _clicks(
    block: table.Block, candidates: Ragged, builder: LogBuilder, reading: Reading
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each candidate's label, and its seconds of reading."""
    if "clicked" not in block.columns:
        return np.full(len(candidates.values), UNLABELLED, np.int8), None
    clicked = _lists(block, "clicked", builder)
    shown, clicks = (
        pa.array(lists.owners().astype(np.int64) << 32 | lists.values) for lists in (candidates, clicked)
    )
    if (place := table.first_true(pc.invert(pc.is_in(clicks, value_set=shown)))) is not None:
        article = excerpt(block["clicked"].values[place])
        raise block.error(
            clicked.owners()[place], f"article {article} was clicked, but is not among those in view."
        )
    labels = np.asarray(pc.is_in(shown, value_set=clicks)).astype(np.int8)
    if "seconds" not in block.columns:
        return labels, None
    # EB-NeRD times the next page alone, which is the first click.
    first = clicks.take(clicked.offsets[:-1][clicked.lengths > 0])
    seconds = read_seconds(block, reading)[candidates.owners()]
    return labels, np.where(np.asarray(pc.is_in(shown, value_set=first)), seconds, np.nan)
