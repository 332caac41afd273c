"""The headings that each column of a plain log may have."""

from recbole_mindsim.data.tables.layout import plain_name
from recbole_mindsim.settings.schema import DataSettings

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
