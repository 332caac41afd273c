"""Finds out which column of a plain log is which.

A *plain log* is a user's own table, with a row for each article shown or for each click. ``LOG_COLUMNS`` are our
names for its columns, and the setting ``columns`` maps them to the user's headings. ``USUAL_HEADINGS`` has the
headings that are recognised without that setting. They are compared as ``plain_name`` gives them: in lower case and
without punctuation.
"""

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import LOG_COLUMNS
from recbole_mindsim.data.formats.attribute_columns import find_attributes
from recbole_mindsim.data.formats.headings import (
    EVENT_HEADINGS,
    USUAL_HEADINGS,
    ambiguous_column_error,
    headings_of,
    how_to_name,
    is_named,
)
from recbole_mindsim.data.formats.plain_times import choose_time_columns, columns_with_times
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.layout import find_columns, plain_name

_INDEX_HEADINGS = ("", "unnamed0")
"""pandas writes its index without a heading, and reads that back as "Unnamed: 0"."""


def log_columns(source: NamedTable, reading: Reading) -> tuple[dict[str, int], list[str]]:
    """Return the index in the header of each of ``LOG_COLUMNS`` that the log has, and the unrecognised headings.

    Where the time of day has a column of its own, its index is under ``clock``, and ``time`` holds the date alone.
    """
    settings = reading.settings
    header = [plain_name(heading) for heading in source.header]
    # The heading "candidate_list" marks an .inter file that we wrote.
    if "candidatelist" in header:
        raise InputError(
            f"{source.file} is one of our converted files. Name its folder, with dataset.json in it."
        )
    # With ``strict``, a heading that the user named is the only one looked for.
    headings = headings_of(LOG_COLUMNS, settings, strict=True)
    # If the user has listed the events that mean a click, a column such as "event" or "action" holds the labels.
    if settings.click_values and "clicked" not in settings.columns:
        headings["clicked"] += EVENT_HEADINGS
    columns = find_columns(source.header, headings)
    needed = [name for name in headings if name in ("user", "time", "item") or is_named(name, settings)]
    source.require(columns, needed, how_to_name)
    for name in ("user", "item", "clicked"):
        rivals = [index for index, heading in enumerate(header) if heading in headings[name]]
        if len(rivals) > 1 and header[columns[name]] not in (name, f"{name}id"):
            raise ambiguous_column_error(source, name, rivals)

    columns |= find_attributes("user_attributes", source.file, source.header, columns, reading)

    # This is a sample of every column that holds times, labelled by its index in the header.
    times = columns_with_times(source, columns, reading)
    columns |= choose_time_columns(source, columns["time"], times, is_named="time" in settings.columns)
    known = {
        *columns.values(),
        *(index for index in times.columns if header[index] in USUAL_HEADINGS["time"]),
    }
    unknown = [
        heading
        for index, heading in enumerate(source.header)
        if index not in known and header[index] not in _INDEX_HEADINGS
    ]
    # RecBole's rating is of an interaction that took place, so it cannot be the label.
    return columns, [heading for heading in unknown if heading != "rating:float"]
