"""The table of articles, and what to do about an article that the log names and the table lacks.

A ``Block`` is a run of a file's rows as text columns. A column that it lacks reads as blank, and its ``error`` names
a row's line. ``NEWS_COLUMNS`` are the columns of MIND's ``news.tsv``, and ``news_table`` makes a table of them that
holds only ids. ``OTHER_SHAPES`` is the advice to reshape a table in pandas.

Among the settings, ``reads_text`` says that a text model needs the titles, and ``vectors_file`` is the user's file
of ready-made vectors. ``reading.vectors`` holds vectors that were passed with DataFrames. ``normalize_log`` is on
except in runs of earlier releases, which kept ids and categories as they were spelled.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.formats.ids import (
    INVALID_ID,
    WHAT_AN_ID_IS,
    as_whole_numbers,
    id_order,
    indices_in,
    require_valid_ids,
)
from recbole_mindsim.data.formats.vectors import given_vectors
from recbole_mindsim.data.log import NEWS_COLUMNS, news_table
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import OTHER_SHAPES, Block, first_true

_STARTS_A_LIST = r"^[\[{]"
_MAX_DISPUTED_SHARE = 0.1
"""Two files that disagree on more than this share of their common titles do not number their articles alike."""


class Items:
    """Gives each article its number, and holds the table of articles in that order."""

    def __init__(self, blocks: Iterable[Block], reading: Reading, sort_by_id: bool = False) -> None:
        """Read the table from ``blocks``. Without any, the articles come from the vectors or from the log itself.

        With ``sort_by_id``, the numbers do not depend on the order of any file's rows, or on whether it wrote
        whole numbers as floats.
        """
        blocks = list(blocks)
        settings = reading.settings
        self._sorts_by_id = sort_by_id
        self._source = " or ".join(dict.fromkeys(block.file for block in blocks))
        if sort_by_id:
            blocks = [_with_whole_number_ids(block) for block in blocks]
        self.table = _merge_rows(blocks, reading) if blocks else news_table(pa.array([], pa.string()))
        if settings.reads_text and not any(self.table["title"].to_pylist()):
            raise InputError(
                f"{self._source or 'The log'} has no titles. For a log without text, pass --text_model=none."
            )
        if vectors := given_vectors(settings, reading.vectors):
            vectors_source = str(settings.vectors_file or "vectors")
            if blocks:
                has_vector = indices_in(vectors.ids, self.table["item_id"].combine_chunks()) >= 0
                self.table = self.table.filter(has_vector)
                self._source = f"{self._source}, or no vector in {vectors_source}"
            else:
                self.table = news_table(as_whole_numbers(vectors.ids) if sort_by_id else vectors.ids)
                self._source = vectors_source
        if sort_by_id:
            self.table = self.table.take(id_order(self.table["item_id"].combine_chunks()))
        if settings.normalize_log:
            for name in ("category", "subcategory"):
                unified = with_one_spelling(self.table[name].combine_chunks())
                self.table = self.table.set_column(NEWS_COLUMNS.index(name), name, unified)

        self.drops_missing = settings.missing_items == "drop"
        self.missing_ids: set[str] = set()
        # An article without a row is simply added if it needs no title or vector, unless the user has it dropped.
        self._adds_missing = not (settings.reads_text or vectors or (self.drops_missing and blocks))
        self._ids = self.table["item_id"].combine_chunks()

    def known_numbers(self, ids: pa.Array) -> np.ndarray:
        """Return the number of each article, or 0 for one that the table lacks."""
        return (pc.index_in(ids, value_set=self._ids).fill_null(-1).to_numpy() + 1).astype(np.int32)

    def numbers(self, ids: pa.Array) -> np.ndarray:
        """Return the number of each article. Where no title or vector is needed, unknown articles are added.

        An article that is still missing gets 0. The caller raises ``missing_error`` for it, unless ``drops_missing``.
        """
        numbers = self.known_numbers(ids)
        unknown = np.flatnonzero(numbers == 0)
        if len(unknown):
            unknown_ids = ids.take(unknown)
            # ``indices_in`` gives -1 for an unknown id. Unlike the exact lookup above, it takes 8.0 and 8 for one
            # id.
            if self._adds_missing:
                self._add(unknown_ids.filter(indices_in(self._ids, unknown_ids) < 0))
            numbers[unknown] = indices_in(self._ids, unknown_ids) + 1
            self.missing_ids.update(unknown_ids.filter(numbers[unknown] == 0).unique().to_pylist())
        return numbers

    def _add(self, ids: pa.Array) -> None:
        """Append those of ``ids`` that are valid to the table."""
        # Ids such as 8.0 are written as 8, and those with a space, a quotation mark or no text at all are invalid.
        ids = as_whole_numbers(ids).unique()
        ids = ids.filter(pc.invert(pc.match_substring_regex(ids, f"{INVALID_ID}|{_STARTS_A_LIST}")))
        if self._sorts_by_id:
            ids = ids.take(id_order(ids))
        self.table = pa.concat_tables([self.table, news_table(ids)])
        self._ids = pa.concat_arrays([self._ids, ids])

    def missing_error(self, block: Block, row: int, item_id: str) -> InputError:
        """Return the error for a row of the log that names the missing article ``item_id``."""
        if re.match(_STARTS_A_LIST, item_id):
            problem = f"news is {excerpt(item_id)}, so its cells hold lists. {OTHER_SHAPES}"
        elif self._adds_missing:
            problem = f"news is {excerpt(item_id)}; {WHAT_AN_ID_IS} --missing_items=drop leaves it out."
        else:
            problem = f"news {excerpt(item_id)} has no row in {self._source}. "
            problem += "--missing_items=drop leaves such news out."
        return block.error(row, problem)


def _with_whole_number_ids(block: Block) -> Block:
    """Return ``block`` with ids such as 8.0 in the column ``item_id`` written as 8."""
    return replace(block, columns=block.columns | {"item_id": as_whole_numbers(block["item_id"])})


def with_one_spelling(cells: pa.Array, row_counts: np.ndarray | None = None) -> pa.Array:
    """Give those ``cells`` that differ only in letter case the spelling that most rows have.

    ``row_counts`` says how many rows each cell stands for. By default that is one.
    """
    values = cells.to_pylist()
    counts: Counter[str] = Counter()
    for index, value in enumerate(values):
        counts[value] += 1 if row_counts is None else int(row_counts[index])
    spellings: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        spellings.setdefault(value.casefold(), value)
    return pa.array([spellings[value.casefold()] for value in values], pa.string())


class _TitleRow(NamedTuple):
    """A row that gives an article its title."""

    row: int  # counted through all blocks
    title: str
    file: str


def _merge_rows(blocks: list[Block], reading: Reading) -> pa.Table:
    """Return a row for each article, in the order in which they first appear.

    An article with several rows takes its content from the last one that changed its title. Files that disagree on
    the titles of many of their common articles are refused.
    """
    latest: dict[str, _TitleRow] = {}
    updates = 0
    rows_in_another_file = 0
    title_conflicts: list[InputError] = []
    block_start = 0
    for block in blocks:
        _check_rows(block)
        ids_and_titles = zip(block["item_id"].to_pylist(), block["title"].to_pylist(), strict=True)
        for row, (item_id, title) in enumerate(ids_and_titles):
            current = _TitleRow(block_start + row, title, block.file)
            earlier = latest.setdefault(item_id, current)
            if earlier.file != block.file:
                rows_in_another_file += 1
            if title and title != earlier.title:
                latest[item_id] = current
                updates += 1
                if earlier.file != block.file:
                    problem = (
                        f"news {excerpt(item_id)} already has another title, {excerpt(earlier.title)}, "
                        f"in {earlier.file}. Files of two of MIND's sizes cannot be mixed."
                    )
                    title_conflicts.append(block.error(row, problem))
        block_start += len(block)
    if len(title_conflicts) > _MAX_DISPUTED_SHARE * rows_in_another_file:
        raise title_conflicts[0]
    if updates:
        reading.note(
            f"{updates:,} rows of {blocks[0].file} give a news another title. The later one is used."
        )
    all_rows = pa.concat_tables(pa.table({name: block[name] for name in NEWS_COLUMNS}) for block in blocks)
    return all_rows.take([entry.row for entry in latest.values()]).combine_chunks()


def _check_rows(block: Block) -> None:
    """Refuse an invalid id, a missing column, or entities that are not in MIND's form."""
    require_valid_ids(block, "item_id")
    if (row := first_true(pc.starts_with(block["url"], "["))) is not None:
        raise block.error(row, "entities stand where the url should, so a column before them is missing.")
    for name in ("title_entities", "abstract_entities"):
        for row, cell in enumerate(block[name].to_pylist()):
            try:
                entity_ids(cell)
            except (ValueError, TypeError, KeyError, RecursionError):
                raise block.error(row, f"{excerpt(cell)} is not a JSON list of entities.") from None
