"""Times as people write them, to exact seconds since 1970 on the log's own clock."""

import re

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import excerpt
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true

MIND_FORMAT = "%m/%d/%Y %I:%M:%S %p"
DATE = re.compile(r"(\d{1,4})([-/.])\d{1,2}\2(\d{1,4})(?!\d)")
_COMPACT = {
    8: "%Y%m%d",
    12: "%Y%m%d%H%M",
    10: "%Y%m%d%H",
    14: "%Y%m%d%H%M%S",
}  # by length. As Unix time, ten such digits would lie after 2032.
UNITS = {"s": 1, "ms": 1e-3}
_NAMED_MONTHS = [
    form.replace("M", month)
    for form in ("%d M %Y", "%d-M-%Y", "M %d, %Y", "M %d %Y")
    for month in ("%b", "%B")
]
_CLOCKS = (" %I:%M:%S %p", " %H:%M:%S", " %H:%M", " %I:%M %p", " %H:%M:%S.%f", "")
EXAMPLES = '"11/15/2019 8:55:22 AM" or "2019-11-15 08:55:22"'


_IN_1973 = 1e8


def read_times(block: Block, reading: Reading, is_mind: bool = False) -> np.ndarray:
    """The column ``time`` of a whole file, with NaN for a cell that is no possible time. An offset moves it to UTC."""
    encoded = block["time"].dictionary_encode()
    texts, index = encoded.dictionary.to_pandas(), encoded.indices.to_numpy()
    if unit := reading.settings.units.get("time"):
        return np.asarray(
            pd.to_numeric(texts, errors="coerce").where(np.isfinite).to_numpy(float)[index] * UNITS[unit]
        )
    example = next((text for text in texts if re.search(r"[1-9].{4}", text)), texts[0])
    date = DATE.match(example)
    order = reading.use("date_order") if date and len(date[1]) < 4 else None
    if is_mind and not order and np.isfinite(seconds := _seconds(texts, [MIND_FORMAT])).all():
        return seconds[index]
    seconds, *others = sorted(_readings(texts, example, order), key=lambda own: np.isnan(own).sum())
    for other in others:
        is_known = np.isfinite(seconds)
        if (
            np.isfinite(other[is_known]).all()
            and (row := first_true((is_known & (other != seconds))[index])) is not None
        ):
            raise block.error(
                row,
                f"{excerpt(texts[index[row]])} could have the day or the month first. "
                "Pass --date_order=month_first or --date_order=day_first.",
            )
    return np.where(seconds > _IN_1973, seconds, np.nan)[index]


def read_seconds(block: Block, reading: Reading) -> np.ndarray:
    """The column ``seconds``: numbers, or lengths such as 0:01:30. A cell without a digit, or below 0, is NaN."""
    encoded = block["seconds"].dictionary_encode()
    texts, index = encoded.dictionary.to_pandas().str.replace(",", "."), encoded.indices.to_numpy()
    is_clock = texts.str.fullmatch(r"\d{1,3}:\d\d:\d\d(\.\d+)?")
    numbers = pd.to_numeric(texts, errors="coerce") * float(UNITS[reading.settings.units.get("seconds", "s")])
    numbers[is_clock] = pd.to_timedelta(texts[is_clock], errors="coerce").dt.total_seconds()
    is_odd = ~(numbers.abs() < 1e9)
    if (row := first_true((is_odd & texts.str.contains(r"\d")).to_numpy()[index])) is not None:
        problem = f"{excerpt(texts[index[row]])} is not a number of seconds."
        raise block.error(row, f"{problem} To do without reading times, pass --columns=seconds:none.")
    return np.asarray(numbers.where(~is_odd & (numbers >= 0)).to_numpy(np.float32)[index])


def _readings(texts: pd.Series, first: str, date_order: str | None) -> list[np.ndarray]:
    """Each way to read ``texts`` that fits the form of ``first``, with NaN where it fails."""
    date = DATE.match(first)
    if re.fullmatch(r"(19[89]|20[0-4])\d(0[1-9]|1[0-2])[0-3]\d+", first) and len(first) in _COMPACT:
        return [_seconds(texts, [_COMPACT[len(first)]])]
    if date is None and re.search("[A-Za-z]{3}", first):
        return [_seconds(texts, [form + clock for form in _NAMED_MONTHS for clock in _CLOCKS])]
    if date is None:
        return [_from_numbers(pd.to_numeric(texts, errors="coerce").to_numpy(float))]
    if len(date[1]) == 4:
        return [
            _seconds(texts, ["ISO8601", *(date[2].join(["%Y", "%m", "%d"]) + clock for clock in _CLOCKS)])
        ]
    year = "%Y" if len(date[3]) == 4 else "%y"
    orders = {"month_first": ["%m", "%d", year], "day_first": ["%d", "%m", year]}
    return [
        _seconds(texts, [date[2].join(parts) + clock for clock in _CLOCKS])
        for order, parts in orders.items()
        if date_order in (None, order)
    ]


def _from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Unix time in seconds, milli-, micro- or nanoseconds, or a spreadsheet's count of days."""
    if not ((numbers < 30_000) | (numbers > 80_000)).any():  # as seconds, all would be on 1 January 1970
        return np.round((numbers - 25_569) * DAY)
    seconds = numbers / 1000.0 ** np.digitize(numbers, [1e11, 1e14, 1e17])
    return np.where((seconds >= 0) & (seconds < 9e9), seconds, np.nan)


def _seconds(texts: pd.Series, formats: list[str]) -> np.ndarray:
    seconds, texts = np.full(len(texts), np.nan), texts.str.removesuffix(" UTC")
    for form in formats:
        todo = np.isnan(seconds) & ~texts.isin(["now", "today"]).to_numpy()  # which pandas would read
        parsed = pd.to_datetime(texts[todo], format=form, errors="coerce", utc=True)
        microseconds = parsed.dt.tz_localize(None).to_numpy("datetime64[us]").astype(np.int64)
        seconds[todo] = np.where(parsed.isna(), np.nan, microseconds / 1e6)
        if not np.isnan(seconds).any():
            break
    return seconds


def mind_times(seconds: np.ndarray) -> np.ndarray:
    """Times as MIND writes them, such as ``11/9/2019 5:03:12 AM``."""
    unique, index = np.unique(seconds.astype("datetime64[s]"), return_inverse=True)
    texts = [
        f"{t.month}/{t.day}/{t.year} {(t.hour - 1) % 12 + 1}:{t:%M:%S} {'AM' if t.hour < 12 else 'PM'}"
        for t in unique.tolist()
    ]
    return np.array(texts, dtype=object)[index]
