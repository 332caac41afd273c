"""Which rows of a plain log are clicks, which are showings, and which are neither."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.formats.plain_columns import EVENT_HEADINGS, NO_COLUMN
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.layout import plain_name
from recbole_mindsim.data.tables.table import Block, first_true

OTHER_EVENT = -2
FEW_VALUES = 50
"""A column with more different values is no event or label."""
_LABELS = {"": UNLABELLED} | dict.fromkeys(["0", "false", "f", "no", "n", "impression", "shown"], 0)
_LABELS |= dict.fromkeys(["1", "true", "t", "yes", "y", "click", "clicked"], 1)
_CLICK_WORD = re.compile(r"(^|[\W_])(click(ed|s)?|select(ed)?|tap(ped)?)([\W_]|$)", re.IGNORECASE)
_SHOWING_WORD = re.compile(r"impression|view|shown?|display|seen|expos", re.IGNORECASE)
_LIKE_A_LABEL = re.compile(r"click|label|rating|reward|score|feedback|respon|interact|target|status|outcome")


def label_of(text: str) -> int | None:
    """A count of clicks is a click too."""
    if re.fullmatch(r"\d+([.,]0+)?([eE]\+?0+)?", text):
        return int(re.split("[.,eE]", text)[0].strip("0") != "")
    return _LABELS.get(text.lower())


def labels_of(rows: Block, heading: str, reading: Reading) -> np.ndarray:
    """1, 0, UNLABELLED or OTHER_EVENT for each row. The columns of ``rows`` are dictionary-encoded."""
    values, codes = rows["clicked"].dictionary.to_pylist(), rows["clicked"].indices.to_numpy()
    if reading.use("click_values") and any(values):
        by_values = np.array(_by_click_values(rows, values, heading, reading), np.int8)[codes]
        is_test = np.asarray(pc.equal(rows["part"].cast(pa.string()), "2"))
        if not any(values[code] for code in np.unique(codes[is_test])):
            by_values[is_test] = UNLABELLED
        return by_values
    labels = [label_of(value) for value in values]
    how = "name the values that mean a click with --click_values=A,B"
    if (row := first_true(np.array([label is None for label in labels])[codes])) is not None:
        raise rows.error(
            row, f"clicked is {excerpt(values[codes[row]])}; it should be 0 or 1, or else {how}."
        )
    if set(labels) == {1, UNLABELLED}:
        reading.warn(
            f"Rows with nothing in {excerpt(heading)} are read as unlabelled. If they are showings, {how}."
        )
    above_one = [value for value in values if re.match(r"0*([2-9]|1\d)", value)]
    if above_one and plain_name(heading) != "clicks":
        reading.warn(
            f"{excerpt(heading)} holds {excerpt(above_one[0])}, and every number above 0 is read as a click. "
            f"If these are ratings or codes, {how}."
        )
    return np.array(labels, np.int8)[codes]


def _by_click_values(rows: Block, values: list[str], heading: str, reading: Reading) -> list[int]:
    """Another value is a showing if it says so, or if its rows mostly come in lists. The rest are other events."""

    def plain(text: str) -> str:
        return text.lower().removesuffix(".0")

    wanted = {plain(value) for value in reading.settings.click_values}
    if unknown := sorted(wanted - set(map(plain, values))):
        problem = f"click_values has {excerpt(unknown[0])}, but {excerpt(heading)} of {rows.file} holds only "
        problem += ", ".join(map(excerpt, values[:10])) + ("." if len(values) <= 10 else " and more.")
        if len(unknown) == len(wanted):
            raise InputError(problem)
        reading.warn(problem)
    within = "impression" if "impression" in rows.columns else "time"
    frame = pd.DataFrame(
        {name: rows[name].indices.to_numpy() for name in ("user", within, "item", "clicked")}
    )
    in_list = frame.groupby(["user", within])["item"].transform("nunique") > 1
    in_lists, counts = in_list.groupby(frame["clicked"]).mean(), frame["clicked"].value_counts()
    labels = [
        1
        if plain(value) in wanted
        else 0
        if label_of(value) in (0, UNLABELLED) or in_lists[code] > 0.5
        else OTHER_EVENT
        for code, value in enumerate(values)
    ]
    for label, words in ((1, "clicks"), (0, "showings"), (OTHER_EVENT, "other events, which are left out")):
        if own := [
            f"{counts[code]:,} {excerpt(values[code])}" for code in np.flatnonzero(np.equal(labels, label))
        ]:
            reading.note(f"Rows that are {words}: {', '.join(own[:10])}")
    return labels


def check_unused(file: str, heading: str, values: pa.Array, reading: Reading) -> None:
    """Taking a log with labels for one of clicks alone would make every showing a click.

    ``values`` are the distinct ones of a column that nothing is read from.
    """
    texts, name = values.to_pylist(), plain_name(heading)
    if not (heading and 1 < len(texts) <= FEW_VALUES):
        return
    words = (
        f"{file}: {excerpt(heading)} may say what was clicked. If so, pass --columns=clicked:{heading[:60]}, with "
        f"--click_values=A,B for its values that mean a click; if every row is a click, --columns=clicked:{NO_COLUMN}."
    )
    is_flag = {label_of(text) for text in texts} - {UNLABELLED} == {0, 1}
    has_click, has_showing = (any(map(word.search, texts)) for word in (_CLICK_WORD, _SHOWING_WORD))
    is_named_so = name in EVENT_HEADINGS or _LIKE_A_LABEL.search(name)
    is_plain = len(texts) < 4 and (is_flag or any(text.lower() in ("click", "clicked") for text in texts))
    if is_plain or (has_click and (has_showing or name in EVENT_HEADINGS)):
        raise InputError(words)
    elif has_click or is_named_so:
        reading.warn(f"Every row is read as a click. {words}")
