"""Gives each impression of a plain log its user's attributes and its arm, which the log repeats in every row.

``Rows`` is the user's table of events, whose cells are in ``text``. A row's label is 1 for a click. Up to
``MAX_ACCIDENTAL_ROWS`` odd cases can be accidents.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.attribute_columns import canonical
from recbole_mindsim.data.formats.blank_cells import correlates_with_click
from recbole_mindsim.data.formats.checks import MAX_ACCIDENTAL_ROWS
from recbole_mindsim.data.formats.plain_rows import Rows
from recbole_mindsim.data.log import ATTRIBUTE_PREFIX


def values_of_lists(rows: Rows, list_of_row: np.ndarray, is_counted: np.ndarray) -> dict[str, pa.Array]:
    """Return, for each column of an attribute or of the arm, the value of each row's list.

    Only the rows that ``is_counted`` marks have a say, so that nothing depends on a separately logged click.
    """
    names = [name for name in rows.text.columns if name == "arm" or name.startswith(ATTRIBUTE_PREFIX)]
    return {name: _value_of_list(rows, name, list_of_row, is_counted) for name in names}


def _value_of_list(rows: Rows, column: str, list_of_row: np.ndarray, is_counted: np.ndarray) -> pa.Array:
    """Return for each row the value that ``column`` has in its list. A blank gives way to a value."""
    distinct_cells = rows.text[column].dictionary
    spellings = canonical(distinct_cells, np.bincount(rows.codes(column), minlength=len(distinct_cells)))
    values = pa.array(sorted({"", *spellings.to_pylist()}), pa.string())
    value_of_row = np.asarray(pc.index_in(spellings, value_set=values))[rows.codes(column)]
    lists = list_of_row[is_counted]
    counted_values = value_of_row[is_counted]
    value_of_list = np.zeros(list_of_row.max() + 1, value_of_row.dtype)
    np.maximum.at(value_of_list, lists, counted_values)

    differs = counted_values != value_of_list[lists]
    is_in_mixed_list = np.isin(lists, lists[differs])
    name = excerpt(column.removeprefix(ATTRIBUTE_PREFIX))
    is_click = rows.labels[is_counted] == 1
    if correlates_with_click(differs[is_in_mixed_list], is_click[is_in_mixed_list]) and (
        len(np.unique(lists[differs])) > MAX_ACCIDENTAL_ROWS
    ):
        raise InputError(
            f"{rows.text.file}: {name} differs between the clicked articles of a list and the others, so it would "
            "give the clicks away. It has to be known before the list is shown."
        )
    conflicts = np.flatnonzero(is_counted)[differs & (counted_values > 0)]
    if len(np.unique(list_of_row[conflicts])) > max(MAX_ACCIDENTAL_ROWS, 0.01 * len(value_of_list)):
        raise rows.text.error(
            int(conflicts[0]),
            f"{name} has several values in this list, as in many others. If it describes an article, put it into "
            "the table of items, and name it in item_attributes.",
        )
    return pa.DictionaryArray.from_arrays(value_of_list[list_of_row], values)
