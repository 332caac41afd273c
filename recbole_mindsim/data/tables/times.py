"""Turns times as people write them into exact seconds since 1970, on the log's own clock.

A ``Block`` holds a file's rows as text columns, and its ``error`` names a row's line. The setting ``units`` may name
the unit of the column "time", whose numbers then count from any start, and of the reading times in "seconds".
``date_order`` is "month_first", "day_first" or None. ``reading.use`` returns a setting, and records that it applies
to this log.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block, first_true

MIND_FORMAT = "%m/%d/%Y %I:%M:%S %p"
DATE = re.compile(r"(\d{1,4})([-/.])\d{1,2}\2(\d{1,4})(?!\d)")
"""This matches a date in digits. Its groups are the first number, the separator and the last number."""
EXAMPLES = '"11/15/2019 8:55:22 AM" or "2019-11-15 08:55:22"'
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
YEAR = 365.25 * DAY

_COMPACT_DATE = re.compile(r"(19[89]|20[0-4])\d(0[1-9]|1[0-2])[0-3]\d+")
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The formats of dates without separators, by their length. As a Unix time, ten such digits would lie after 2032."""
_FORMATS_WITH_MONTH_NAMES = [
    form.replace("M", month)
    for form in ("%d M %Y", "%d-M-%Y", "M %d, %Y", "M %d %Y")
    for month in ("%b", "%B")
]
_CLOCK_FORMATS = (" %I:%M:%S %p", " %H:%M:%S", " %H:%M", " %I:%M %p", " %H:%M:%S.%f", "")
EARLIEST_TIME = 1e8
"""This is in 1973. An earlier time is a placeholder for an unknown one, or counts from some start."""
LATEST_TIME = 9e9
_EARLIEST_UNIX_LOG = 20 * YEAR
"""No log of clicks begins before 1990. Numbers that say so are more likely milliseconds from some start."""
_MAX_UNIX_SPAN = 5 * YEAR
"""Two days in milliseconds look like five years in seconds, so a longer log has to name its unit."""
_OUTLIER_SHARE = 0.02
"""This share of the earliest and of the latest distinct times may be outliers, which say nothing about the unit."""
_SPREADSHEET_DAYS = (30_000, 80_000)
"""A spreadsheet counts days from 1899, and these are 1982 to 2119. As seconds, all would be on 1 January 1970."""
_SPREADSHEET_DAY_OF_1970 = 25_569


def read_times(block: Block, reading: Reading, is_mind: bool = False) -> np.ndarray:
    """Return the column ``time`` of a whole file in seconds, with NaN for a cell that is no possible time.

    A time with an offset is moved to UTC. With ``is_mind``, times in MIND's format are read month first.
    """
    encoded = block["time"].dictionary_encode()
    texts = encoded.dictionary.to_pandas()
    text_of_row = encoded.indices.to_numpy()
    if unit := reading.settings.units.get("time"):
        return np.asarray(_parse_numbers(texts)[text_of_row] * SECONDS_PER_UNIT[unit])

    example = _typical_text(encoded.dictionary)
    date = DATE.match(example)
    # The order of day and month is in doubt only if the date does not begin with a year of four digits.
    date_order = reading.use("date_order") if date and len(date[1]) < 4 else None
    if is_mind and not date_order:
        seconds = _parse(texts, [MIND_FORMAT])
        if np.isfinite(seconds).all():
            return seconds[text_of_row]

    # The reading that parses the most texts wins. If another gives those texts other times, the user must choose.
    readings = _possible_readings(texts, example, date_order)
    seconds, *other_readings = sorted(readings, key=lambda times: np.isnan(times).sum())
    is_parsed = np.isfinite(seconds)
    for other_reading in other_readings:
        row = first_true((is_parsed & (other_reading != seconds))[text_of_row])
        if row is not None and np.isfinite(other_reading[is_parsed]).all():
            raise block.error(
                row,
                f"{excerpt(texts[text_of_row[row]])} could have the day or the month first. "
                "Pass --date_order=month_first or --date_order=day_first.",
            )
    return np.where(seconds > EARLIEST_TIME, seconds, np.nan)[text_of_row]


def holds_numbers(column: pa.Array) -> bool:
    """Return whether a column of times holds plain numbers, such as Unix times, and not dates."""
    example = _typical_text(column.dictionary_encode().dictionary)
    return not _is_compact_date(example) and bool(np.isfinite(_parse_numbers(pd.Series([example]))[0]))


def require_plausible_unix_times(block: Block) -> None:
    """Refuse a column ``time`` of numbers that would make an implausible log if they were Unix times.

    Such numbers usually count from some start, and only the user knows their unit.
    """
    numbers = _parse_numbers(block["time"].dictionary_encode().dictionary.to_pandas())
    numbers = numbers[numbers > 0]  # 0 and -1 often stand for an unknown time
    if not len(numbers):
        return
    # The units of a log's files may differ, so the times are sorted after they are converted.
    seconds = _without_outliers(np.nan_to_num(_unix_seconds(numbers), nan=0))
    if seconds[0] > _EARLIEST_UNIX_LOG and seconds[-1] - seconds[0] <= _MAX_UNIX_SPAN:
        return
    span = np.ptp(_without_outliers(numbers))
    choices = ", ".join(
        f"{span * scale / DAY:,.1f} days with --units=time:{unit}" for unit, scale in SECONDS_PER_UNIT.items()
    )
    raise InputError(
        f"{block.file}: the times run from {numbers.min():.15g} to {numbers.max():.15g}, which is not plausible "
        "for Unix times. If another column holds the times, name it with --columns=time:HEADING. "
        f"Otherwise name their unit. The log lasts {choices}."
    )


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Return ``values`` sorted, without the lowest and the highest 2%, which is at least one at each end.

    Fewer than five values are all kept.
    """
    outlier_count = max(1, int(_OUTLIER_SHARE * len(values))) if len(values) >= 5 else 0
    return np.sort(values)[outlier_count : len(values) - outlier_count]


def read_seconds(block: Block, reading: Reading) -> np.ndarray:
    """Return the reading times in the column ``seconds``, which holds numbers or durations such as 0:01:30.

    A cell without a digit, or below 0, gives NaN.
    """
    encoded = block["seconds"].dictionary_encode()
    texts = encoded.dictionary.to_pandas().str.replace(",", ".")
    text_of_row = encoded.indices.to_numpy()
    unit = reading.settings.units.get("seconds", "s")
    seconds = pd.to_numeric(texts, errors="coerce") * SECONDS_PER_UNIT[unit]
    is_clock = texts.str.fullmatch(r"\d{1,3}:\d\d:\d\d(\.\d+)?")
    seconds[is_clock] = pd.to_timedelta(texts[is_clock], errors="coerce").dt.total_seconds()
    is_number = seconds.abs() < 1e9
    is_garbled = ~is_number & texts.str.contains(r"\d")
    if (row := first_true(is_garbled.to_numpy()[text_of_row])) is not None:
        problem = f"{excerpt(texts[text_of_row[row]])} is not a number of seconds."
        raise block.error(row, f"{problem} To do without reading times, pass --columns=seconds:none.")
    return np.asarray(seconds.where(is_number & (seconds >= 0)).to_numpy(np.float32)[text_of_row])


def mind_times(seconds: np.ndarray) -> np.ndarray:
    """Return the times as MIND writes them, such as ``11/9/2019 5:03:12 AM``."""
    distinct, index = np.unique(seconds.astype("datetime64[s]"), return_inverse=True)
    texts = [
        f"{time.month}/{time.day}/{time.year} {(time.hour - 1) % 12 + 1}:{time:%M:%S} "
        + ("AM" if time.hour < 12 else "PM")
        for time in distinct.tolist()
    ]
    return np.array(texts, dtype=object)[index]


def _typical_text(texts: pa.Array) -> str:
    """Return one of the distinct ``texts`` that shows their format, whatever order they are in.

    It is the median of those that have the commonest length. Placeholders such as 0 or n/a are passed over.
    """
    time_like = texts.filter(pc.match_substring_regex(texts, r"[1-9].{4}"))
    texts = time_like if len(time_like) else texts
    lengths = np.asarray(pc.binary_length(texts))
    typical = texts.filter(lengths == np.bincount(lengths).argmax())
    return str(typical.sort()[len(typical) // 2].as_py())


def _is_compact_date(text: str) -> bool:
    """Return whether ``text`` is a date without separators, such as 20191115 or 20191115085522."""
    return bool(_COMPACT_DATE.fullmatch(text)) and len(text) in _COMPACT_FORMATS


def _possible_readings(texts: pd.Series, example: str, date_order: str | None) -> list[np.ndarray]:
    """Parse ``texts`` in every way that fits the form of ``example``, and return an array of seconds for each way.

    A text that cannot be parsed gives NaN. There are two ways only if the day or the month could come first and
    ``date_order`` is None.
    """
    if _is_compact_date(example):
        return [_parse(texts, [_COMPACT_FORMATS[len(example)]])]
    date = DATE.match(example)
    if date is None and re.search("[A-Za-z]{3}", example):
        return [
            _parse(texts, [form + clock for form in _FORMATS_WITH_MONTH_NAMES for clock in _CLOCK_FORMATS])
        ]
    if date is None:
        return [_unix_seconds(_parse_numbers(texts))]
    first_number, separator, last_number = date.groups()

    def formats(*fields: str) -> list[str]:
        return [separator.join(fields) + clock for clock in _CLOCK_FORMATS]

    if len(first_number) == 4:
        return [_parse(texts, ["ISO8601", *formats("%Y", "%m", "%d")])]
    year = "%Y" if len(last_number) == 4 else "%y"
    orders = {"month_first": formats("%m", "%d", year), "day_first": formats("%d", "%m", year)}
    return [_parse(texts, forms) for order, forms in orders.items() if date_order in (None, order)]


def _parse_numbers(texts: pd.Series) -> np.ndarray:
    """Return the finite number that each text holds, or NaN."""
    return np.asarray(pd.to_numeric(texts, errors="coerce").where(np.isfinite).to_numpy(float))


def _unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """Convert Unix times in seconds, milli-, micro- or nanoseconds, or a spreadsheet's days, to seconds."""
    first_day, last_day = _SPREADSHEET_DAYS
    if not ((numbers < first_day) | (numbers > last_day)).any():
        return np.round((numbers - _SPREADSHEET_DAY_OF_1970) * DAY)
    thousands = np.digitize(numbers, [1e11, 1e14, 1e17])  # each finer unit gives three more digits
    seconds = numbers / 1000.0**thousands
    return np.where((seconds >= 0) & (seconds < LATEST_TIME), seconds, np.nan)


def _parse(texts: pd.Series, formats: list[str]) -> np.ndarray:
    """Return the seconds of each text by the first of ``formats`` that fits it, or NaN."""
    texts = texts.str.removesuffix(" UTC")
    is_relative = texts.isin(["now", "today"]).to_numpy()  # pandas would read these as the present moment
    seconds = np.full(len(texts), np.nan)
    for form in formats:
        is_left = np.isnan(seconds) & ~is_relative
        parsed = pd.to_datetime(texts[is_left], format=form, errors="coerce", utc=True)
        microseconds = parsed.dt.tz_localize(None).to_numpy("datetime64[us]").astype(np.int64)
        seconds[is_left] = np.where(parsed.isna(), np.nan, microseconds / 1e6)
        if not np.isnan(seconds).any():
            break
    return seconds
