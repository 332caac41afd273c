"""Which rows of a plain log are clicks, which are showings, and which are neither."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true

OTHER_EVENT = -2
NAME_THE_CLICKS = "Name the values that mean a click with --click_values=A,B."
_LABELS = {"": UNLABELLED} | dict.fromkeys(["0", "false", "f", "no", "n", "impression", "shown"], 0)
_LABELS |= dict.fromkeys(["1", "true", "t", "yes", "y", "click", "clicked"], 1)


def label_of(text: str) -> int | None:
    """A count stays a count. Python reads the digits of any script."""
    if re.fullmatch(r"\d{1,9}([.,]0+)?([eE]\+?0+)?", text):
        return int(re.split("[.,eE]", text)[0])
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
    is_odd = np.array([label is None or (label > 1 and 0 not in labels) for label in labels])
    if (row := first_true(is_odd[codes])) is not None:
        problem = f"clicked is {excerpt(values[codes[row]])}; it should be 0 or 1, or a count with zeros among them."
        raise rows.error(row, f"{problem} {NAME_THE_CLICKS}")
    return np.minimum(np.array(labels), 1).astype(np.int8)[codes]


def _by_click_values(rows: Block, values: list[str], heading: str, reading: Reading) -> list[int]:
    """Another value is a showing if it says so, or if its rows mostly come in lists. The rest are other events."""

    def plain(text: str) -> str:
        return (
            str(label_of(text))
            if text[:1].isdigit() and label_of(text) is not None
            else text.lower().removesuffix(".0")
        )

    wanted = {plain(value) for value in reading.settings.click_values}
    if unknown := sorted(wanted - set(map(plain, values))):
        problem = f"click_values has {excerpt(unknown[0])}, but {excerpt(heading)} of {rows.file} holds only "
        problem += ", ".join(map(excerpt, values[:10])) + ("." if len(values) <= 10 else " and more.")
        if len(unknown) == len(wanted):
            raise InputError(problem)
        reading.note(problem)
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
