"""Times as people write them, to exact seconds since 1970 on the log's own clock."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true

MIND_FORMAT = "%m/%d/%Y %I:%M:%S %p"
DATE = re.compile(r"(\d{1,4})([-/.])\d{1,2}\2(\d{1,4})(?!\d)")
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # lengths that no Unix time of our era has
_NAMED_MONTHS = [
    form.replace("M", month)
    for form in ("%d M %Y", "%d-M-%Y", "M %d, %Y", "M %d %Y")
    for month in ("%b", "%B")
]
_CLOCKS = (" %I:%M:%S %p", " %H:%M:%S", " %H:%M", " %I:%M %p", " %H:%M:%S.%f", "")
_EXAMPLES = '"11/15/2019 8:55:22 AM" or "2019-11-15 08:55:22"'


_IN_1973 = 1e8
_AFTER_2033 = 2e9


def read_times(block: Block, reading: Reading, is_mind: bool = False) -> np.ndarray:
    """``parse_times``, with a word about each reading that may be wrong."""
    first = str(block["time"][0])
    date = DATE.match(first)
    order = reading.use("date_order") if date and len(date[1]) < 4 else None
    seconds = parse_times(block, order)
    if date and len(date[1]) < 4 and not (order or is_mind):
        with suppress(InputError):  # then only one order fits
            if not np.array_equal(seconds, parse_times(block, "day_first")):
                reading.warn(
                    f"{block.file}: {excerpt(first)} was read with the month first. "
                    "If the day comes first, pass --date_order=day_first."
                )
    if re.fullmatch(r"20\d{8}", first) and seconds.min() > _AFTER_2033:
        hours = pd.to_datetime(seconds.astype(np.int64).astype(str), format="%Y%m%d%H", errors="coerce")
        if not hours.isna().any():
            return np.asarray(hours.to_numpy("datetime64[s]").astype(float))
    if (row := first_true(seconds < _IN_1973)) is not None:
        problem = (
            f"{excerpt(block['time'][row])} would be a time in {np.datetime64(int(seconds[row]), 's')!s:.4}."
        )
        if seconds.max() < _IN_1973 and np.ptp(seconds) > 2 * DAY:
            reading.warn(f"{block.error(row, problem)} The times are taken as seconds from some start.")
        else:
            hint = "Take out rows without a time, or name the right column with --columns=time:HEADING."
            raise block.error(row, f"{problem} {hint}")
    return seconds


def read_seconds(block: Block) -> np.ndarray:
    """The column ``seconds``: numbers, or lengths such as 0:01:30. An empty cell or a negative number is NaN."""
    encoded = block["seconds"].dictionary_encode()
    texts, index = encoded.dictionary.to_pandas().str.replace(",", "."), encoded.indices.to_numpy()
    is_clock = texts.str.fullmatch(r"\d{1,3}:\d\d:\d\d(\.\d+)?")
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    numbers[is_clock] = pd.to_timedelta(texts[is_clock], errors="coerce").dt.total_seconds()
    is_blank = texts.str.lower().isin(["", "nan", "na", "n/a", "null", "none"])
    if (row := first_true((~(numbers.abs() < 1e9) & ~is_blank).to_numpy()[index])) is not None:
        raise block.error(row, f"{excerpt(texts[index[row]])} is not a number of seconds.")
    return np.asarray(numbers.where(numbers >= 0).to_numpy(np.float32)[index])


def parse_times(block: Block, date_order: str | None) -> np.ndarray:
    """The column ``time`` of a whole file. Times with an offset from UTC are moved to UTC."""
    encoded = block["time"].dictionary_encode()
    texts, index = encoded.dictionary.to_pandas(), encoded.indices.to_numpy()
    readings = _readings(texts, date_order)
    seconds = min(readings, key=lambda reading: np.isnan(reading).sum())
    if (row := first_true(np.isnan(seconds)[index])) is not None:
        raise block.error(row, f"{excerpt(texts[index[row]])} is not a time such as {_EXAMPLES}.")
    for other in readings:
        if not np.isnan(other).any() and (row := first_true((other != seconds)[index])) is not None:
            raise block.error(
                row,
                f"{excerpt(texts[index[row]])} could have the day or the month first. "
                "Pass --date_order=month_first or --date_order=day_first.",
            )
    return seconds[index]


def _readings(texts: pd.Series, date_order: str | None) -> list[np.ndarray]:
    """Each way to read ``texts``, with NaN where it fails."""
    first = texts[0]
    date = DATE.match(first)
    if re.fullmatch(r"(19|20)\d+", first) and len(first) in _COMPACT:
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
    if date_order is None:
        as_mind = _seconds(texts, [MIND_FORMAT])
        if not np.isnan(as_mind).any():
            return [as_mind]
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
