"""Reads MIND's ``news.tsv`` and ``entity_embedding.vec``."""

import json
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.builder import check_ids
from recbole_mindsim.data.log import NEWS_COLUMNS
from recbole_mindsim.data.tables import table
from recbole_mindsim.errors import InputError, excerpt

_NAMES = {name: [table.plain_name(name)] for name in NEWS_COLUMNS} | {
    "item_id": ["newsid", "itemid", "nid", "id"]
}


def entity_ids(cell: str) -> list[str]:
    """The Wikidata ids in a cell of MIND's entities."""
    return [str(entity["WikidataId"]) for entity in json.loads(cell or "[]")]


def read_news(files: Iterable[Traversable]) -> pa.Table:
    return merge_news(block for file in files for block in _blocks(file))


def merge_news(blocks: Iterable[table.Block]) -> pa.Table:
    """One row a news. Train and dev list many news twice."""
    titles: dict[str, str] = {}
    parts = []
    for block in blocks:
        check_ids(block, "item_id")
        if (row := table.first_true(pc.starts_with(block["url"], "["))) is not None:
            raise block.error(row, "entities stand where the url should, so a column before them is missing.")
        new = np.zeros(len(block), bool)
        cells = (
            block[name].to_pylist() for name in ("item_id", "title", "title_entities", "abstract_entities")
        )
        for row, (news_id, title, *entities) in enumerate(zip(*cells, strict=True)):
            new[row] = news_id not in titles
            if titles.setdefault(news_id, title) != title:
                raise block.error(
                    row,
                    f"news {excerpt(news_id)} already has another title, {excerpt(titles[news_id])}. "
                    "Keep one row for each id. Files of two of MIND's sizes cannot be mixed.",
                )
            for cell in entities:
                try:
                    entity_ids(cell)
                except (ValueError, TypeError, KeyError, RecursionError):
                    raise block.error(row, f"{excerpt(cell)} is not a JSON list of entities.") from None
        parts.append(pa.table({name: block[name] for name in NEWS_COLUMNS}).filter(new))
    if not any(titles.values()):
        raise InputError(f"{block.file} has no titles, and news is known by its title.")
    return pa.concat_tables(parts).combine_chunks()


def _blocks(file: Traversable) -> Iterable[table.Block]:
    layout = table.sniff(file, 4, _NAMES)
    columns = table.find_columns(layout.header, _NAMES)
    if not {"item_id", "title"} <= columns.keys():
        has_index = layout.first[0].isdigit() and len(layout.first) > len(NEWS_COLUMNS)
        columns = dict(zip(NEWS_COLUMNS, range(has_index, len(layout.first)), strict=False))
    return table.read_blocks(file, replace(layout, quoted=table.is_quoted(file, layout.delimiter)), columns)


def read_entity_vectors(files: Iterable[Traversable], skip: int = 0) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for file in files:
        with table.open_text(file) as text:
            for number, line in enumerate(text, 1):
                if number <= skip or not (cells := line.split()):
                    continue
                try:
                    vector = np.array(cells[1:], np.float32)
                except ValueError:
                    vector = np.array([np.nan])
                size = size or len(vector)
                if not 0 < len(vector) == size or not np.isfinite(vector).all():
                    raise InputError(
                        f"{file}, line {number}: expected an id and as many numbers as on other lines."
                    )
                vectors[cells[0]] = vector
    return vectors
