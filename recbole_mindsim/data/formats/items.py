"""The table of news: one row for each, and what to do about news that the log names and the table lacks."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.entities import entity_ids
from recbole_mindsim.data.formats.ids import UNFIT, UNFIT_WORDS, check_ids, places_in, without_decimal_point
from recbole_mindsim.data.formats.vectors import given_vectors
from recbole_mindsim.data.log import NEWS_COLUMNS, news_table
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import OTHER_SHAPES, Block, first_true

_LIST = r"^[\[{]"
_UPDATED_SHARE = 0.1
"""Two files that disagree on more of the titles that they share do not number their news alike."""


class Items:
    def __init__(self, blocks: Iterable[Block], reading: Reading) -> None:
        """Without ``blocks`` the news comes from the file of vectors or, failing that, from the log itself."""
        blocks, settings = list(blocks), reading.settings
        self._source = " or ".join(dict.fromkeys(block.file for block in blocks))
        self.table = _merged(blocks, reading) if blocks else news_table(pa.array([], pa.string()))
        if settings.reads_text and not any(self.table["title"].to_pylist()):
            raise InputError(
                f"{self._source or 'The log'} has no titles. For a log without text, pass --text_model=none."
            )
        if vectors := given_vectors(settings, reading.vectors):
            ids = vectors.ids
            has_vector = places_in(ids, self.table["item_id"].combine_chunks()) >= 0
            self.table = self.table.filter(has_vector) if blocks else news_table(ids)
            self._source = f"{self._source}, or no vector in " * bool(blocks) + str(
                settings.vectors_file or "vectors"
            )
        self.drops = settings.missing_items == "drop"
        self._grows = not (settings.reads_text or vectors or (self.drops and blocks))
        self._ids = self.table["item_id"].combine_chunks()
        self.dropped: set[str] = set()

    def known(self, ids: pa.Array) -> np.ndarray:
        """The number of each news id, or 0 where there is no such news."""
        return (pc.index_in(ids, value_set=self._ids).fill_null(-1).to_numpy() + 1).astype(np.int32)

    def numbers(self, ids: pa.Array) -> np.ndarray:
        """As ``known``, but news is added where no title is needed. A 0 is an error unless ``drops``."""
        numbers = self.known(ids)
        if len(lost := np.flatnonzero(numbers == 0)):
            ids = ids.take(lost)
            if self._grows:
                new = without_decimal_point(ids.filter(places_in(self._ids, ids) < 0)).unique()
                new = new.filter(pc.invert(pc.match_substring_regex(new, f"{UNFIT}|{_LIST}")))
                self.table = pa.concat_tables([self.table, news_table(new)])
                self._ids = pa.concat_arrays([self._ids, new])
            numbers[lost] = places_in(self._ids, ids) + 1
            self.dropped.update(ids.filter(numbers[lost] == 0).unique().to_pylist())
        return numbers

    def missing(self, block: Block, row: int, news_id: str) -> InputError:
        if re.match(_LIST, news_id):
            return block.error(row, f"news is {excerpt(news_id)}, so its cells hold lists. {OTHER_SHAPES}")
        if self._grows:
            return block.error(
                row, f"news is {excerpt(news_id)}; {UNFIT_WORDS} --missing_items=drop leaves it out."
            )
        return block.error(
            row,
            f"news {excerpt(news_id)} has no row in {self._source}. --missing_items=drop leaves such news out.",
        )


def _merged(blocks: list[Block], reading: Reading) -> pa.Table:
    """A news keeps the place of its first row, and takes the content of the last row that changed its title."""
    latest: dict[str, tuple[int, str, str]] = {}  # by id: the row among all, its title and its file
    updated, shared, first_row = 0, 0, 0
    disputes: list[InputError] = []
    for block in blocks:
        _check_rows(block)
        for row, (news_id, title) in enumerate(
            zip(block["item_id"].to_pylist(), block["title"].to_pylist(), strict=True)
        ):
            _, earlier, file = latest.setdefault(news_id, (first_row + row, title, block.file))
            shared += file != block.file
            if title and title != earlier:
                latest[news_id], updated = (first_row + row, title, block.file), updated + 1
                if file != block.file:
                    problem = (
                        f"news {excerpt(news_id)} already has another title, {excerpt(earlier)}, in {file}."
                    )
                    disputes.append(
                        block.error(row, f"{problem} Files of two of MIND's sizes cannot be mixed.")
                    )
        first_row += len(block)
    if len(disputes) > _UPDATED_SHARE * shared:
        raise disputes[0]
    if updated:
        reading.note(
            f"{updated:,} rows of {blocks[0].file} give a news another title. The later one is used."
        )
    rows = pa.concat_tables(pa.table({name: block[name] for name in NEWS_COLUMNS}) for block in blocks)
    return rows.take([row for row, _, _ in latest.values()]).combine_chunks()


def _check_rows(block: Block) -> None:
    check_ids(block, "item_id")
    if (row := first_true(pc.starts_with(block["url"], "["))) is not None:
        raise block.error(row, "entities stand where the url should, so a column before them is missing.")
    for name in ("title_entities", "abstract_entities"):
        for row, cell in enumerate(block[name].to_pylist()):
            try:
                entity_ids(cell)
            except (ValueError, TypeError, KeyError, RecursionError):
                raise block.error(row, f"{excerpt(cell)} is not a JSON list of entities.") from None
