"""Reads MIND's ``news.tsv``: its eight columns without a header, or any of them by name."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.resources.abc import Traversable

from recbole_mindsim.data.formats.headings import headings_of
from recbole_mindsim.data.formats.ids import check_uncut
from recbole_mindsim.data.log import NEWS_COLUMNS
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.files import TextFile
from recbole_mindsim.data.tables.layout import find_columns, is_quoted, plain_name, sniff
from recbole_mindsim.errors import excerpt


def news_blocks(file: Traversable, reading: Reading) -> Iterator[table.Block]:
    names = {name: [plain_name(name)] for name in NEWS_COLUMNS} | {
        "item_id": ["newsid", "itemid", "nid", "id"]
    }
    if not reading.as_format_1:
        own = headings_of(["item", "title", "category", "subcategory", "abstract"], reading.settings)
        names |= {"item_id": names["item_id"] + own.pop("item")} | own
    source = NamedTable.open(file, names, reading)
    if {"item_id", "title"} <= (places := find_columns(source.header, names)).keys():
        reading.use("columns")
        reading.note(f"{source.file}: {source.describe(places)}")
        blocks = source.some_blocks(places)
    else:
        blocks = _by_position(TextFile(file, reading.settings.encoding), names, reading)
    for block in blocks:
        check_uncut(block, "item_id", reading)
        yield block


def _by_position(file: TextFile, names: dict[str, list[str]], reading: Reading) -> Iterator[table.Block]:
    layout = sniff(file, 4, names)
    has_index = layout.first[0].isdigit() and len(layout.first) > len(NEWS_COLUMNS)
    columns = dict(zip(NEWS_COLUMNS, range(has_index, len(layout.first)), strict=False))
    example = excerpt(layout.first[columns["title"]])
    reading.note(f"{file}: MIND's columns by their place, with titles such as {example}")
    return table.read_blocks(file, replace(layout, quoted=is_quoted(file, layout.delimiter)), columns)
