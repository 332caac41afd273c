"""Reads EB-NeRD's Parquet files (Kruse et al., 2024)."""

from collections.abc import Iterator
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.builder import LogBuilder
from recbole_mindsim.data.formats.locate import LogFiles
from recbole_mindsim.data.formats.mind_news import merge_news
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.times import parse_times
from recbole_mindsim.errors import InputError, excerpt

_ARTICLES = {"item_id": "article_id", "title": "title", "abstract": "subtitle", "category": "category_str"}
_HISTORY = {"user_id": "user_id", "history": "article_id_fixed"}
_BEHAVIORS = {
    "impression_id": "impression_id",
    "user_id": "user_id",
    "time": "impression_time",
    "candidates": "article_ids_inview",
    "clicked": "article_ids_clicked",
}
_LISTS = {"history", "candidates", "clicked"}
_OPTIONAL = {"abstract", "category", "clicked"}


def read_ebnerd(name: str, parts: list[LogFiles]) -> Log:
    """The log in one folder, or in those of train and of validation, which each have their own histories."""
    articles = {str(part.news): part.news for part in parts}
    news = merge_news(block for file in articles.values() for block in _blocks(file, _ARTICLES))
    builder, times, in_dev = LogBuilder(news, " or ".join(articles)), [], []
    for number, part in enumerate(parts):
        assert part.history
        blocks = [
            (block["user_id"], _lists(block, "history", builder)) for block in _blocks(part.history, _HISTORY)
        ]
        builder.use_histories(
            pa.concat_arrays([ids for ids, _ in blocks]), Ragged.concatenate([h for _, h in blocks])
        )
        for block in _blocks(part.log, _BEHAVIORS):
            candidates = _lists(block, "candidates", builder)
            builder.add(block, candidates, _labels(block, candidates, builder))
            times.append(parse_times(block, None))
            in_dev.append(np.full(len(block), number > 0))
    synthetic = any(part.synthetic for part in parts)
    return builder.finish(name, synthetic, np.concatenate(times), np.concatenate(in_dev), {})


def _blocks(file: Traversable, headings: dict[str, str]) -> Iterator[table.Block]:
    names = {name: [table.plain_name(heading)] for name, heading in headings.items()}
    source, needed = NamedTable.open(file, names), [name for name in names if name not in _OPTIONAL]
    places = source.places(
        names, needed, lambda name: f"EB-NeRD has {headings[name]}; name a plain log log.parquet."
    )
    for block in source.blocks(places):
        for name, column in block.columns.items():
            if pa.types.is_large_list(column.type) != (name in _LISTS):
                raise InputError(
                    f"{file}: {headings[name]} should {'' if name in _LISTS else 'not '}hold lists."
                )
        yield block


def _lists(block: table.Block, column: str, builder: LogBuilder) -> Ragged:
    return builder.numbered(
        block, block[column].values, block[column].offsets.to_numpy(), np.arange(len(block))
    )


def _labels(block: table.Block, candidates: Ragged, builder: LogBuilder) -> np.ndarray:
    if "clicked" not in block.columns:
        return np.full(len(candidates.values), UNLABELLED, np.int8)
    clicked = _lists(block, "clicked", builder)
    shown, clicks = (
        pa.array(lists.owners().astype(np.int64) << 32 | lists.values) for lists in (candidates, clicked)
    )
    if (place := table.first_true(pc.invert(pc.is_in(clicks, value_set=shown)))) is not None:
        article = excerpt(block["clicked"].values[place])
        raise block.error(
            clicked.owners()[place], f"article {article} was clicked, but is not among those in view."
        )
    return np.asarray(pc.is_in(shown, value_set=clicks)).astype(np.int8)
