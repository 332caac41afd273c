"""Decides which rows of a plain log are clicks, which are showings, and which are neither.

A *showing* is a row that says that an article was shown in a list. It has the label 0, a click has 1, and a row
whose outcome is not given has ``UNLABELLED`` (-1). The settings ``click_values`` and ``shown_values`` list the
values of the column ``clicked`` that mean each. A ``Block`` holds the rows as text columns, of which "part" is 0, 1
or 2 for a train, validation or test file. ``reading.use`` returns a setting, and records that it applies.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true

OTHER_EVENT = -2
"""This labels a row that is neither a click nor a showing, such as a scroll. Such rows are left out."""
TEST_PART = 2
NAME_THE_CLICKS = "Name the values that mean a click with --click_values=A,B."
_NO_SHOWINGS = "none"
_BLANK = "blank"
_WORD_LABELS = (
    {"": UNLABELLED}
    | dict.fromkeys(["0", "false", "f", "no", "n", "impression", "shown"], 0)
    | dict.fromkeys(["1", "true", "t", "yes", "y", "click", "clicked"], 1)
)


def read_labels(rows: Block, heading: str, reading: Reading) -> np.ndarray:
    """Return 1, 0, ``UNLABELLED`` or ``OTHER_EVENT`` for each row.

    The columns of ``rows`` are dictionary-encoded. ``heading`` is that of the column ``clicked`` in the user's file.
    """
    values = rows["clicked"].dictionary.to_pylist()
    value_of_row = rows["clicked"].indices.to_numpy()
    if reading.use("click_values"):
        # This only records that the setting applies, which it does only together with click_values.
        reading.use("shown_values")
    if reading.settings.click_values and any(values):
        is_blank = np.array([not value for value in values])[value_of_row]
        is_test = is_in_test_part(rows)
        # The test part counts as unlabelled if all of its cells are blank.
        is_unlabelled = is_test & is_blank[is_test].all()
        row_counts = np.bincount(value_of_row[~is_unlabelled], minlength=len(values))
        counts = {value: int(count) for value, count in zip(values, row_counts, strict=True) if count}
        label_of_value = _labels_by_settings(counts, f"{excerpt(heading)} of {rows.file}", reading)
        labels = np.array([label_of_value.get(value, UNLABELLED) for value in values], np.int8)[value_of_row]
        labels[is_unlabelled] = UNLABELLED
        return np.asarray(labels)

    numbers = [_as_number(value) for value in values]
    # Without a zero among them, numbers above 1 are more likely codes of events than counts of clicks.
    is_unclear = np.array([number is None or (number > 1 and 0 not in numbers) for number in numbers])
    if (row := first_true(is_unclear[value_of_row])) is not None:
        problem = f"clicked is {excerpt(values[value_of_row[row]])}; "
        problem += "it should be 0 or 1, or a count with zeros among them."
        raise rows.error(row, f"{problem} {NAME_THE_CLICKS}")
    return np.minimum(np.array(numbers), 1).astype(np.int8)[value_of_row]


def is_in_test_part(rows: Block) -> np.ndarray:
    """Return for each row whether it comes from the test files of a log in parts."""
    return np.asarray(pc.equal(rows["part"].cast(pa.string()), str(TEST_PART)))


def _as_number(text: str) -> int | None:
    """Return the count of clicks that ``text`` stands for, as digits of any script or as a word such as "yes".

    An empty text gives ``UNLABELLED``, and any other text None.
    """
    if re.fullmatch(r"\d{1,9}([.,]0+)?([eE]\+?0+)?", text):
        return int(re.split("[.,eE]", text)[0])
    return _WORD_LABELS.get(text.lower())


def _comparable(value: str) -> str:
    """Return the form in which a value of the log is compared with the settings: 1.0 is 1, and Yes is yes."""
    if value[:1].isdigit() and _as_number(value) is not None:
        return str(_as_number(value))
    return value.lower().removesuffix(".0") or _BLANK


def _labels_by_settings(counts: dict[str, int], column: str, reading: Reading) -> dict[str, int]:
    """Return the label of each value in ``counts``, by ``click_values`` and ``shown_values``.

    ``counts`` has the number of rows with each value of the column ``clicked``, and ``column`` names that column in
    messages. If only one value is not a click, it means a showing. Among several, the user has to name the showings.
    """
    present = {_comparable(value) for value in counts}
    click_values = _values_of_setting("click_values", counts, column, reading)
    other_values = present - click_values
    if [value.lower() for value in reading.settings.shown_values] == [
        _NO_SHOWINGS
    ] and _NO_SHOWINGS not in present:
        shown_values = set()
    elif reading.settings.shown_values:
        shown_values = _values_of_setting("shown_values", counts, column, reading)
    elif len(other_values) <= 1:
        shown_values = other_values
    else:
        others = _listing(
            {value: count for value, count in counts.items() if _comparable(value) in other_values}
        )
        raise InputError(
            f"{column} holds {others} beside the clicks. Name the values that mean that an article was shown in a "
            f"list with --shown_values=A,B, or pass --shown_values={_NO_SHOWINGS}. The rest are left out."
        )
    if in_both := click_values & shown_values:
        raise InputError(
            f"{excerpt(min(in_both))} is in both click_values and shown_values. Take it out of one."
        )

    label_of = dict.fromkeys(shown_values, 0) | dict.fromkeys(click_values, 1)
    labels = {value: label_of.get(_comparable(value), OTHER_EVENT) for value in counts}
    for label, meaning in ((1, "clicks"), (0, "showings"), (OTHER_EVENT, "other events, which are left out")):
        if rows_with_label := {value: count for value, count in counts.items() if labels[value] == label}:
            reading.note(f"Rows that are {meaning}: {_listing(rows_with_label)}")
    return labels


def _values_of_setting(setting: str, counts: dict[str, int], column: str, reading: Reading) -> set[str]:
    """Return the comparable values that ``setting`` lists. If the log has none of them, that is refused."""
    wanted = {_comparable(value) for value in getattr(reading.settings, setting)}
    absent = wanted - {_comparable(value) for value in counts}
    if absent:
        problem = f"{setting} has {excerpt(min(absent))}, but {column} holds only {_listing(counts)}."
        if absent == wanted:
            raise InputError(problem)
        reading.note(problem)
    return wanted


def _listing(counts: dict[str, int]) -> str:
    """Return the ten commonest values with their counts, such as: 96 "view", 32 "scroll"."""
    commonest = sorted(counts, key=lambda value: (-counts[value], value))[:10]
    listing = ", ".join(f"{counts[value]:,} {excerpt(value or _BLANK)}" for value in commonest)
    return listing if len(counts) <= 10 else f"{listing} and more"
