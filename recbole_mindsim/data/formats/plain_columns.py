"""Which column of a plain log is which."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import LOG_COLUMNS, DataSettings
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns, plain_name
from recbole_mindsim.data.tables.times import read_times

USUAL = {
    "user": "userid user uid readerid reader visitorid visitor clientid userpseudoid",
    "time": "time timestamp datetime impressiontime eventtime ts eventtimestamp date eventdate clock hour timeofday",
    "item": "itemid item newsid news nid articleid article pageid page",
    "clicked": "clicked click label isclick isclicked clicks",
    "impression": "impressionid impression impid",
    "seconds": "seconds readseconds readingseconds dwellseconds readtime readingtime dwelltime",
    "position": "position listposition slateposition displayposition",
    "title": "title headline itemtitle newstitle articletitle movietitle",
    "category": "category section",
    "subcategory": "subcategory",
    "abstract": "abstract subtitle summary",
}

NO_COLUMN = "none"

_EVENTS = "event eventname eventtype action actiontype behavior behaviortype type"


def log_columns(source: NamedTable, reading: Reading) -> tuple[dict[str, int], list[str]]:
    """The place of each of ``LOG_COLUMNS`` that the log has, and the headings that nothing is known of.

    With the place of a ``clock``, ``time`` holds the date alone.
    """
    settings, headings = reading.settings, list(map(plain_name, source.header))
    if "candidatelist" in headings:
        raise InputError(
            f"{source.file} is one of our converted files. Name its folder, with dataset.json in it."
        )
    names = headings_of(LOG_COLUMNS, settings, strict=True)
    if settings.click_values and "clicked" not in settings.columns:
        names["clicked"] += _EVENTS.split()
    places = find_columns(source.header, names)
    needed = [name for name in names if name in ("user", "time", "item") or is_named(name, settings)]
    source.require(places, needed, how_to_name)
    for name in {"user", "item", "clicked"} & places.keys():
        rivals = [at for at, heading in enumerate(headings) if heading in names[name]]
        if len(rivals) > 1 and headings[places[name]] not in (name, f"{name}id"):
            raise _choice(source, name, rivals)
    times = _times_in(source, places, reading)
    places |= _time_columns(source, places["time"], times, "time" in settings.columns)
    known = {*places.values(), *(at for at in times.columns if headings[at] in USUAL["time"].split())}
    # pandas leaves its index without a heading, and RecBole's rating is of an interaction that took place.
    unused = [
        own
        for at, own in enumerate(source.header)
        if at not in known and headings[at] not in ("", "unnamed0")
    ]
    return places, [heading for heading in unused if heading != "rating:float"]


def _choice(source: NamedTable, name: str, rivals: list[int]) -> InputError:
    both = " and ".join(excerpt(source.header[at]) for at in rivals)
    return InputError(
        f"{source.file}: {both} could each be the column {name}. Name one with --columns={name}:HEADING."
    )


def _times_in(source: NamedTable, places: dict[str, int], reading: Reading) -> pd.DataFrame:
    """Of the first rows, by place: each free column that holds times, or the word "clock" for a clock alone.

    The index is the user and the item.
    """
    free = [at for at in range(len(source.header)) if at == places["time"] or at not in places.values()]
    wanted = {str(at): at for at in free} | {name: places[name] for name in ("user", "item")}
    block = next(source.blocks(wanted), None) if len(free) > 1 else None
    if block is None or any(block[name].type != pa.string() for name in ("user", "item")):
        return pd.DataFrame()
    block, found = block.take(np.arange(min(len(block), 2000))), dict[int, Any]()
    order = reading.settings.date_order or "day_first"  # either will do to tell times from other things
    for at in (at for at in free if block[str(at)].type == pa.string()):
        column = replace(block, columns={"time": block[str(at)]})
        if pc.mean(pc.match_substring_regex(column["time"], r"^\d\d?:\d\d")).as_py() > 0.5:
            found[at] = "clock"
        for each in (order, "month_first"):
            times = read_times(
                column, Reading(reading.settings.model_copy(update={"date_order": each, "units": {}}))
            )
            if np.isfinite(times).mean() > 0.9:
                found.setdefault(at, times)
    return pd.DataFrame(
        found, pd.MultiIndex.from_arrays([block["user"].to_pylist(), block["item"].to_pylist()])
    )


def _time_columns(source: NamedTable, chosen: int, times: pd.DataFrame, is_named: bool) -> dict[str, int]:
    """Among usual headings a whole time goes before a date, and a date goes with a clock."""
    usual = [at for at in times.columns if plain_name(source.header[at]) in USUAL["time"].split()]
    clocks = [at for at in times.columns if times[at].dtype == object]
    dates = [at for at in times.columns if at not in clocks and not (times[at].dropna() % DAY).any()]
    whole = [at for at in times.columns if at not in clocks + dates]
    if chosen in clocks:
        if len(dates) > 1:
            raise _choice(source, "time", dates)
        return {"time": dates[0], "clock": chosen} if dates else {}
    if chosen in dates:
        if len(own_clocks := [at for at in clocks if at in usual]) == 1:
            return {"clock": own_clocks[0]}
        chosen = chosen if is_named else next((at for at in whole if at in usual), chosen)
    for at in whole if chosen in whole and not is_named else ():
        is_candidate = at in usual or (
            plain_name(source.header[chosen]) != "time" and _is_of_the_row(times, at, chosen)
        )
        ranks = times[[at, chosen]].dropna().groupby(level=0).rank(method="dense").to_numpy()
        if is_candidate and (ranks[:, 0] != ranks[:, 1]).any():
            raise _choice(source, "time", [chosen, at])
    return {"time": chosen}


def _is_of_the_row(times: pd.DataFrame, at: int, chosen: int) -> bool:
    """Unlike a time of publication or of signing up, and unlike an id that happens to look like a Unix time."""
    is_near = (times[at] - times[chosen]).abs().median() < DAY
    return bool(is_near and all(times[at].groupby(level=level).nunique().max() > 1 for level in (0, 1)))


def date_and_clock(dates: pa.Array, clocks: pa.Array) -> pa.Array:
    dates = pc.replace_substring_regex(dates, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    return pc.binary_join_element_wise(dates, clocks, " ")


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
