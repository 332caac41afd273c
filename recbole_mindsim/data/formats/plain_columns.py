"""Which column of a plain log is which."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import DataSettings
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns, plain_name
from recbole_mindsim.data.tables.table import Block
from recbole_mindsim.data.tables.times import parse_times

USUAL = {
    "user": "userid user uid readerid reader visitorid visitor clientid userpseudoid",
    "time": "time timestamp datetime impressiontime eventtime ts date eventtimestamp",
    "item": "itemid item newsid news nid articleid article pageid page",
    "clicked": "clicked click label isclick isclicked clicks",
    "impression": "impressionid impression impid",
    "seconds": "seconds readseconds readingseconds dwellseconds readtime readingtime dwelltime",
    "title": "title headline itemtitle newstitle articletitle movietitle",
    "category": "category section",
    "subcategory": "subcategory",
    "abstract": "abstract subtitle summary",
}

NO_COLUMN = "none"

LOG_COLUMNS = ["user", "time", "item", "clicked", "impression", "seconds"]
EVENT_HEADINGS = [
    "event",
    "eventname",
    "eventtype",
    "action",
    "actiontype",
    "behavior",
    "behaviortype",
    "type",
]
_LIKE_A_TIME = re.compile(r"time|date|clock|hour|(^|[\W_])(ts|at|day)$", re.IGNORECASE)
_ROW_TIMES = {*USUAL["time"].split(), "clock", "hour", "timeofday"}
"""Headings that surely mean when the row happened, unlike time_on_page or published_at."""
_CLOCK = re.compile(r"\d{1,2}:\d\d")


def log_columns(source: NamedTable, reading: Reading) -> dict[str, int]:
    """The place of each of ``LOG_COLUMNS`` that the log has. With ``clock``, ``time`` holds the date alone."""
    settings = reading.settings
    if "candidatelist" in map(plain_name, source.header):
        raise InputError(
            f"{source.file} is one of our converted files. Name its folder, with dataset.json in it."
        )
    names = headings_of(LOG_COLUMNS, settings, strict=True)
    if settings.click_values and "clicked" not in settings.columns:
        names["clicked"] += EVENT_HEADINGS
    places = find_columns(source.header, names)
    needed = [name for name in names if name in ("user", "time", "item") or is_named(name, settings)]
    source.require(places, needed, how_to_name)
    places |= _time_columns(source, places, reading)
    for name in ("user", "item", "clicked"):
        rivals = [own for own in source.header if plain_name(own) in USUAL[name].split()]
        if len(rivals) > 1 and name not in settings.columns:
            reading.warn(
                f"{' and '.join(map(excerpt, rivals))} could each be the column {name}, and "
                f"{excerpt(source.header[places[name]])} is used. To use another, pass --columns={name}:HEADING."
            )
    return places


def _time_columns(source: NamedTable, places: dict[str, int], reading: Reading) -> dict[str, int]:
    """Where there is a choice, a whole time is better than a date, and a date and a clock go together."""
    chosen = places["time"]
    others = [
        at for at, own in enumerate(source.header) if _LIKE_A_TIME.search(own) and at not in places.values()
    ]
    block = next(source.blocks({str(at): at for at in (chosen, *others)}), None) if others else None
    if block is None:
        return {}
    block = block.take(np.linspace(0, len(block) - 1, min(len(block), 500)).astype(int))
    texts = {int(at): column for at, column in block.columns.items() if column.type == pa.string()}
    clocks = [at for at, column in texts.items() if _CLOCK.match(column[0].as_py())]
    times = {
        at: own for at, column in texts.items() if (own := _as_times(block, column, reading)) is not None
    }
    dates = [at for at, own in times.items() if not (own % DAY).any()]
    if chosen in clocks and dates:
        if len(dates) > 1:
            both = " and ".join(excerpt(source.header[at]) for at in dates)
            raise InputError(
                f"{source.file}: {both} could each be the date. Name one with --columns=time:HEADING."
            )
        return {"time": dates[0], "clock": chosen}
    sure = [at for at in texts if plain_name(source.header[at]) in _ROW_TIMES]
    if chosen in dates and len(own_clocks := [at for at in clocks if at in sure]) == 1:
        joined = date_and_clock(texts[chosen], texts[own_clocks[0]])
        if _as_times(block, joined, reading) is not None:
            return {"clock": own_clocks[0]}
    if chosen not in times or "time" in reading.settings.columns:
        return {}
    rivals = [at for at, own in times.items() if at not in dates and not np.array_equal(own, times[chosen])]
    # A date may be local where the time is UTC.
    same_day = [at for at in rivals if (np.abs(times[at] - times[chosen] - DAY / 2) < 1.1 * DAY).all()]
    if chosen in dates and len(same_day) == 1 and same_day[0] in sure:
        return {"time": same_day[0]}
    if rivals:
        reading.warn(
            f"The time is read from {excerpt(source.header[chosen])}, but {excerpt(source.header[rivals[0]])} "
            "holds times too. If that is the time of the row, name it with --columns=time:HEADING."
        )
    return {}


def date_and_clock(dates: pa.Array, clocks: pa.Array) -> pa.Array:
    dates = pc.replace_substring_regex(dates, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    return pc.binary_join_element_wise(dates, clocks, " ")


def _as_times(block: Block, column: pa.Array, reading: Reading) -> np.ndarray | None:
    for order in (reading.settings.date_order, "day_first"):
        with suppress(InputError):
            times = parse_times(replace(block, columns={"time": column}), order)
            return times if times.min() > 1e8 else None  # smaller numbers are lengths of time
    return None


def is_named(name: str, settings: DataSettings) -> bool:
    return settings.columns.get(name, NO_COLUMN) != NO_COLUMN


def headings_of(wanted: list[str], settings: DataSettings, strict: bool = False) -> dict[str, list[str]]:
    """The user's headings, then the usual ones. With ``strict`` theirs replace those."""
    names = {}
    for name in wanted:
        own = [plain_name(settings.columns[name])] if is_named(name, settings) else []
        replaced = name in settings.columns and (strict or name not in ("user", "item", "time"))
        names[name] = own + ([] if replaced else USUAL[name].split())
    return names


def how_to_name(name: str) -> str:
    without = " For a log without text, pass --text_model=none." * (name == "title")
    return f"Name it with --columns={name}:HEADING.{without}"
