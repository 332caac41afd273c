"""The files of a plain log: which column is which, and their rows as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources.abc import Traversable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.formats.builder import LogBuilder, check_ids
from recbole_mindsim.data.formats.mind_news import merge_news, read_news
from recbole_mindsim.data.log import UNLABELLED
from recbole_mindsim.data.tables import table
from recbole_mindsim.data.tables.columns import NamedTable
from recbole_mindsim.data.tables.times import parse_times
from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.settings.schema import DataSettings

_HEADINGS = {
    "user": "userid user uid readerid reader visitorid visitor clientid",
    "time": "time timestamp datetime impressiontime eventtime ts date",
    "item": "itemid item newsid news nid articleid article pageid page",
    "clicked": "clicked click label isclick isclicked clicks",
    "impression": "impressionid impression impid",
    "title": "title headline",
    "category": "category section",
    "subcategory": "subcategory",
    "abstract": "abstract subtitle summary",
}
_NO_COLUMN = "none"
_LABELS = {"": UNLABELLED} | dict.fromkeys(["0", "false", "f", "no", "n", "impression", "shown"], 0)
_LABELS |= dict.fromkeys(["1", "true", "t", "yes", "y", "click", "clicked"], 1)


@dataclass(frozen=True, eq=False)
class Rows:
    """A whole file. ``text`` has its ids and times, dictionary-encoded, and its line numbers."""

    text: table.Block
    news: np.ndarray
    labels: np.ndarray | None
    time: np.ndarray | None

    def codes(self, column: str) -> np.ndarray:
        return np.asarray(self.text[column].indices)


def read_items(file: Traversable, settings: DataSettings) -> pa.Table:
    names = _names(["item", "title", "category", "subcategory", "abstract"], settings, strict=False)
    names["item"].append("id")
    source = NamedTable.open(file, names)
    if file.name.lower() == "news.tsv" and not table.find_columns(source.header, {"title": names["title"]}):
        return read_news([file])  # MIND's own, which has no header
    needed = [name for name in names if name in ("item", "title") or _given(name, settings)]
    places = source.places(names, needed, _hint)
    places["item_id"] = places.pop("item")
    return merge_news(_flat(source, places))


def read_log_rows(file: Traversable, builder: LogBuilder, settings: DataSettings) -> Rows:
    names = _names(["user", "time", "item", "clicked", "impression"], settings, strict=True)
    source = NamedTable.open(file, names)
    needed = [name for name in names if name in ("user", "time", "item") or _given(name, settings)]
    places = source.places(names, needed, _hint)
    if "clicked" not in places and "clicked" not in settings.columns:
        _refuse_unnamed_labels(source, places)
    return _rows(source, places, builder, settings)


def read_history_rows(file: Traversable, builder: LogBuilder, settings: DataSettings) -> Rows:
    names = _names(["user", "item", "time"], settings, strict=False)
    source = NamedTable.open(file, names)
    return _rows(source, source.places(names, ["user", "item"], _hint), builder, settings)


def _given(name: str, settings: DataSettings) -> bool:
    return settings.columns.get(name, _NO_COLUMN) != _NO_COLUMN


def _names(wanted: list[str], settings: DataSettings, strict: bool) -> dict[str, list[str]]:
    """The user's headings, then the usual ones. With ``strict`` theirs replace those."""
    names = {}
    for name in wanted:
        own = [table.plain_name(settings.columns[name])] if _given(name, settings) else []
        replaced = name in settings.columns and (strict or name not in ("user", "item", "time"))
        names[name] = own + ([] if replaced else _HEADINGS[name].split())
    return names


def _hint(name: str) -> str:
    return f"Name it with --columns={name}:HEADING."


def _flat(source: NamedTable, places: dict[str, int]) -> Iterator[table.Block]:
    for block in source.blocks(places):
        for name, column in block.columns.items():
            if column.type != pa.string():
                raise InputError(
                    f"{source.file}: {source.header[places[name]]} holds lists or records, not a value a row."
                )
        yield block


def _refuse_unnamed_labels(source: NamedTable, places: dict[str, int]) -> None:
    """Taking a log with labels for one of clicks alone would make every showing a click."""
    others = {str(at): at for at in range(len(source.header)) if at not in places.values()}
    for at, column in next(source.blocks(others | places)).columns.items():
        texts = column.unique()[:4].to_pylist() if at in others and column.type == pa.string() else []
        is_flag = {_label(text) for text in texts} - {UNLABELLED} == {0, 1}
        is_event = len(texts) > 1 and any(text.lower() in ("click", "clicked") for text in texts)
        if len(texts) < 4 and (is_flag or is_event) and (heading := source.header[others[at]]):
            raise InputError(
                f"{source.file}: {excerpt(heading)} may say what was clicked. If so, pass "
                f"--columns=clicked:{heading[:60]}; if every row is a click, --columns=clicked:{_NO_COLUMN}."
            )


def _label(text: str) -> int | None:
    """A count of clicks is a click too."""
    whole = text.removesuffix(".0")
    return int(whole.strip("0") != "") if whole.isdecimal() else _LABELS.get(text.lower())


def _rows(source: NamedTable, places: dict[str, int], builder: LogBuilder, settings: DataSettings) -> Rows:
    texts: dict[str, list[pa.Array]] = {name: [] for name in ("user", "impression", "time") if name in places}
    news, labels, lines = [], [], []
    for block in _flat(source, places):
        for name in texts.keys() - {"time"}:
            check_ids(block, name)
        every = np.arange(len(block) + 1)
        news.append(builder.numbered(block, block["item"], every, every).values)
        lines.append(block.lines)
        for name, parts in texts.items():
            parts.append(block[name].dictionary_encode())
        if "clicked" in places:
            encoded = block["clicked"].dictionary_encode()
            values = pa.array(map(_label, encoded.dictionary.to_pylist()), pa.int8()).take(encoded.indices)
            if (row := table.first_true(pc.is_null(values))) is not None:
                raise block.error(row, f"clicked is {excerpt(block['clicked'][row])}; it should be 0 or 1.")
            labels.append(values.to_numpy())
    columns = {name: pa.chunked_array(parts).combine_chunks() for name, parts in texts.items()}
    text = table.Block(block.file, columns, np.concatenate(lines), block.unit)
    time = parse_times(text, settings.date_order) if "time" in texts else None
    return Rows(text, np.concatenate(news), np.concatenate(labels) if labels else None, time)
