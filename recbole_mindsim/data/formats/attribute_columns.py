"""Reads the columns that the settings ``user_attributes`` and ``item_attributes`` name, in any format of log.

While a table is read, the column of an attribute is called ``ATTRIBUTE_PREFIX`` plus its name. A ``Block`` is a run
of a table's rows as text columns. ``plain_name`` gives a heading in lower case and without punctuation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt, suggestion
from recbole_mindsim.data.attributes import MAX_DISTINCT_CATEGORIES, as_numbers
from recbole_mindsim.data.formats.ids import indices_in
from recbole_mindsim.data.formats.items import with_one_spelling
from recbole_mindsim.data.log import ATTRIBUTE_PREFIX, Log, item_attributes_of
from recbole_mindsim.data.reading import Reading, has_preset_attributes
from recbole_mindsim.data.tables.layout import plain_name
from recbole_mindsim.data.tables.table import Block

_BLANKS = pa.array(["nan", "na", "n/a", "<na>", "#n/a", "null", "\\n"])
_FLAGS = pa.array(["true", "false"])


def find_attributes(
    setting: str,
    file: str,
    header: list[str],
    columns: dict[str, int],
    reading: Reading,
) -> dict[str, int]:
    """Return the index in ``header`` of each attribute that ``setting`` names, by the name of its column.

    ``columns`` has the indices that are already in use.
    """
    plain_headings = [plain_name(heading) for heading in header]
    uses = {index: name for name, index in columns.items()}
    attribute_columns = {}
    for name in reading.use(setting):
        matches = [index for index, heading in enumerate(header) if heading == name]
        matches += [
            index for index, heading in enumerate(plain_headings) if heading and heading == plain_name(name)
        ]
        if not matches and has_preset_attributes(reading.settings):
            reading.note(f"{file} has no column {name}, so that attribute is left out.")
        elif not matches:
            raise InputError(
                f"{file} has no column {excerpt(name)}, which {setting} names.{suggestion(name, header)}"
            )
        elif matches[0] in uses:
            raise InputError(
                f"{file}: {excerpt(name)} is read as the column {uses[matches[0]]}, so it cannot also be one of "
                f"{setting}."
            )
        else:
            attribute_columns[ATTRIBUTE_PREFIX + name] = matches[0]
    return attribute_columns


def canonical(cells: pa.Array, row_counts: np.ndarray | None = None) -> pa.Array:
    """Return ``cells`` with one spelling for each value, whichever program saved them.

    Markers such as "NaN" become blank, 2.0 becomes 2, and "True" becomes "true". Otherwise the spelling of most rows
    wins. ``row_counts`` says how many rows each cell stands for, which by default is one.
    """
    encoded = cells.dictionary_encode()
    values = pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)\.0*$", r"\1")
    lower_case = pc.utf8_lower(values)
    values = pc.if_else(pc.is_in(lower_case, value_set=_FLAGS), lower_case, values)
    values = pc.if_else(pc.is_in(lower_case, value_set=_BLANKS), "", values)
    return with_one_spelling(values, np.bincount(encoded.indices, row_counts)).take(encoded.indices)


def refuse_numbers_mixed_with_text(log: Log, reading: Reading) -> None:
    """Refuse an attribute that holds many numbers and some text, since each number would count as a category."""
    for table in (log.user_attributes, item_attributes_of(log.news)):
        for name, column in zip(table.column_names, table.columns, strict=True) if table else ():
            values = column.unique()
            is_number = np.isfinite(as_numbers(values))
            texts = [text for text in values.filter(~is_number).to_pylist() if text]
            if texts and is_number.sum() > MAX_DISTINCT_CATEGORIES:
                reading.refuse_unless_skipped(
                    "attributes",
                    f"{log.name}: {excerpt(name)} holds numbers, but also {excerpt(texts[0])}, so each value would "
                    "count as a category. Write plain numbers such as 1234.5, and leave unknown ones blank.",
                )


def attribute_table(blocks: Iterable[Block]) -> pa.Table | None:
    """Return the attributes in all ``blocks`` by their names, or None if they have none. A missing column is blank."""
    blocks = list(blocks)
    names = dict.fromkeys(
        name for block in blocks for name in block.columns if name.startswith(ATTRIBUTE_PREFIX)
    )
    columns = {
        name.removeprefix(ATTRIBUTE_PREFIX): canonical(
            pa.concat_arrays([block[name].cast(pa.string()) for block in blocks])
        )
        for name in names
    }
    return pa.table(columns) if columns else None


class ItemAttributes:
    """Keeps the attributes in the tables of items, until there is a log to add them to."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._blocks: list[Block] = []

    def kept_from(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield ``blocks``, which have the column ``item_id``, and keep their attributes."""
        for block in blocks:
            self._blocks.append(block)
            yield block

    def added_to(self, log: Log) -> Log:
        """Return ``log`` with the attributes in its table of articles. Of an article's rows, the last one counts."""
        table = attribute_table(self._blocks)
        if table is None:
            if self._reading.settings.item_attributes and not self._blocks:
                raise InputError(f"{log.name} has no table of items, so it has no item_attributes.")
            return log
        latest_first = np.arange(len(table))[::-1]
        ids = pa.concat_arrays([block["item_id"] for block in self._blocks]).take(latest_first)
        indices = indices_in(ids, log.news["item_id"].combine_chunks())
        rows = pa.array(latest_first[indices], mask=indices < 0)
        news = log.news
        for name in table.column_names:
            news = news.append_column(ATTRIBUTE_PREFIX + name, table[name].take(rows).fill_null(""))
        return replace(log, news=news.combine_chunks())
