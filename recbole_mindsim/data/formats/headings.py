"""The headings that the columns of a plain log usually have, and the user's own choice in ``columns``.

A *plain log* is a user's own table, with a row for each article shown or for each click. The setting ``columns``
maps our column names to the user's headings. Headings are compared as ``plain_name`` gives them: in lower case and
without punctuation.
"""

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import DataSettings
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import plain_name

_USUAL = {
    "user": "userid user uid readerid reader visitorid visitor clientid userpseudoid",
    "time": "time timestamp datetime impressiontime eventtime ts eventtimestamp date eventdate clock hour timeofday",
    "item": "itemid item newsid news nid articleid article pageid page",
    "clicked": "clicked click label isclick isclicked clicks",
    "impression": "impressionid impression impid",
    "seconds": "seconds readseconds readingseconds dwellseconds readtime readingtime dwelltime",
    "position": "position listposition slateposition displayposition",
    "arm": "arm",
    "title": "title headline itemtitle newstitle articletitle movietitle",
    "category": "category section",
    "subcategory": "subcategory",
    "abstract": "abstract subtitle summary",
    "published": "published publishedtime publishedat publisheddate publishedon publishedtimestamp publishtime "
    "publishdate publicationtime publicationdate datepublished firstpublished firstpublishedat pubtime pubdate",
}
USUAL_HEADINGS = {name: headings.split() for name, headings in _USUAL.items()}
"""The headings are as ``plain_name`` gives them, and the likeliest comes first."""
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
"""A column with one of these headings holds the labels if ``click_values`` is given."""
NO_COLUMN = "none"
"""In the setting ``columns``, this says that the log is to be read without that column."""


def is_named(name: str, settings: DataSettings) -> bool:
    """Return whether the user has given a heading for our column ``name``."""
    return settings.columns.get(name, NO_COLUMN) != NO_COLUMN


def headings_of(names: list[str], settings: DataSettings, strict: bool = False) -> dict[str, list[str]]:
    """Return the headings to look for under each of our column ``names``. The user's heading replaces the usual ones.

    The user, the item and the time may have one heading in the events and another in the items or the history. So
    for those three the usual headings stay as a second choice, unless ``strict`` is set.
    """
    headings = {}
    for name in names:
        headings[name] = [plain_name(settings.columns[name])] if is_named(name, settings) else []
        is_replaced = name in settings.columns and (strict or name not in ("user", "item", "time"))
        if not is_replaced:
            headings[name] += USUAL_HEADINGS[name]
    return headings


def how_to_name(name: str) -> str:
    """Return the advice for a table in which our column ``name`` was not found."""
    advice = f"Name it with --columns={name}:HEADING."
    return f"{advice} For a log without text, pass --text_model=none." if name == "title" else advice


def ambiguous_column_error(source: NamedTable, name: str, rivals: list[int]) -> InputError:
    """Return the error that asks the user to choose which of the columns ``rivals`` is our column ``name``.

    ``rivals`` holds indices into the header of the table ``source``.
    """
    headings = " and ".join(excerpt(source.header[index]) for index in rivals)
    return InputError(
        f"{source.file}: {headings} could each be the column {name}. Name one with --columns={name}:HEADING."
    )
