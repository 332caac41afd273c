"""Files with a vector for each news: Parquet as EB-NeRD publishes them, or RecBole's text form."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.formats.ids import check_ids, places_in
from recbole_mindsim.data.tables.columns import as_text, parquet_file
from recbole_mindsim.data.tables.files import TextFile, name_parts
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import Block, first_true

_IDS = {"id": ["articleid", "itemid", "newsid", "iid", "nid", "item", "id"]}
_LARGEST = 16_384


@dataclass(frozen=True, eq=False)
class ItemVectors:
    ids: pa.Array
    matrix: np.ndarray

    def of(self, ids: pa.Array) -> np.ndarray:
        """A row for each of ``ids``, with zeros for one that has no vector."""
        places = places_in(self.ids, ids)
        return (
            self.matrix[places] * (places >= 0)[:, None]
            if len(self.ids)
            else np.zeros((len(ids), 1), np.float32)
        )

    def write(self, path: Path) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(self.matrix.ravel(), self.matrix.shape[1])
        pyarrow.parquet.write_table(pa.table({"id": self.ids, "vector": vectors}), path)


def read_vectors(path: Path) -> ItemVectors:
    if not path.is_file():
        raise InputError(f"news_vectors is {path}, but there is no such file.")
    if name_parts(path)[1] != "parquet":
        return _checked(*_from_text(path))
    with parquet_file(path) as parquet:
        return vectors_in(Frame(str(path), parquet.read(), np.arange(parquet.metadata.num_rows) + 1))


def given_vectors(settings: Settings, with_log: ItemVectors | None) -> ItemVectors | None:
    """The user's own: those of the file ``news_vectors``, or those that came with the log."""
    if settings.vectors_file:
        return read_vectors(settings.vectors_file)
    return with_log if settings.news_vectors else None


def _checked(block: Block, values: np.ndarray, lengths: np.ndarray) -> ItemVectors:
    if not len(block):
        raise InputError(f"{block.file} holds no vectors. Each row should be an id and then its numbers.")
    check_ids(block, "id")
    if (row := first_true((lengths != lengths[0]) | (lengths == 0) | (lengths > _LARGEST))) is not None:
        raise block.error(
            row, f"a vector of {lengths[row]} numbers; all need the same size, up to {_LARGEST:,}."
        )
    matrix = values.reshape(len(block), -1)
    if (row := first_true(~(np.abs(matrix) < 1e15).all(axis=1))) is not None:
        raise block.error(row, "the vector holds something that is not a finite number.")
    first = pc.index_in(block["id"], value_set=block["id"]).to_numpy()
    if (row := first_true((matrix != matrix[first]).any(axis=1))) is not None:
        raise block.error(row, f"news {excerpt(block['id'][row])} already has another vector.")
    distinct = np.unique(first)
    return ItemVectors(
        block["id"].take(distinct), matrix if len(distinct) == len(matrix) else matrix[distinct]
    )


def vectors_in(frame: Frame) -> ItemVectors:
    """The table has a column of ids, and a column of lists or several of numbers."""
    table = frame.table
    lists = [
        field.name for field in table.schema if hasattr(field.type, "value_type") and field.type.num_fields
    ]
    numbers = lists or [field.name for field in table.schema if pa.types.is_floating(field.type)]
    others = [name for name in table.column_names if name not in numbers]
    ids = others if len(others) == 1 else [others[at] for at in find_columns(others, _IDS).values()]
    if not numbers or len(lists) > 1 or len(ids) != 1:
        raise InputError(f"{frame} should have a column of ids, and one column of lists of numbers.")
    block = Block(frame.name, {"id": as_text(table[ids[0]].combine_chunks())}, frame.labels, "row")
    if block["id"].type != pa.string():
        raise InputError(f"{frame}: {excerpt(ids[0])} should hold one id a row.")
    if not lists:
        values = np.column_stack([table[name].to_numpy() for name in numbers]).astype(np.float32)
        return _checked(block, values, np.full(len(table), len(numbers)))
    try:
        values = pc.list_flatten(table[lists[0]]).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise InputError(f"{frame}: {excerpt(lists[0])} should hold lists of numbers.") from error
    return _checked(block, values, pc.list_value_length(table[lists[0]]).fill_null(0).to_numpy())


def _from_text(path: Path) -> tuple[Block, np.ndarray, np.ndarray]:
    """A line is an id and its numbers. Lines without a number above the first vector are a header or a title.

    Below RecBole's header, they are the columns of the types ``token`` and ``float_seq``, wherever those stand.
    """
    places: list[int] = []
    has_index = False  # from pandas, under an empty heading
    ids: list[str] = []
    lines, vectors = [], [np.zeros(0, np.float32)]
    with TextFile(path, has_setting=False).open() as text:
        for number, line in enumerate(text, 1):
            columns = line.split("\t")
            kinds = [column.strip().rpartition(":")[2].lower() for column in columns]
            if not ids and {"token", "float_seq"} <= set(kinds):
                places = [kinds.index("token"), kinds.index("float_seq")]
            elif places and max(places) < len(columns):
                line = " ".join(columns[at] for at in places)
            has_index |= not ids and line.startswith((",", ";", "\t")) and bool(line.strip(",;\t\n"))
            cells = _cells(line)[int(has_index) :]
            try:
                with np.errstate(over="ignore"):
                    vector = np.array(cells[1:], np.float32)
            except ValueError:
                if ids:
                    raise InputError(f"{path}, line {number}: expected an id and then numbers.") from None
                continue
            if cells and (ids or len(vector)) and not (has_index and line[0] in ",;\t"):
                ids.append(cells[0])
                lines.append(number)
                vectors.append(vector)
    if len(ids) > 1 and ids[0] == str(len(ids) - 1) and vectors[1].tolist() == [len(vectors[2])]:
        del ids[0], lines[0], vectors[1]  # word2vec's header: how many, and of what size
    block = Block(str(path), {"id": pa.array(ids, pa.string())}, np.array(lines))
    return block, np.concatenate(vectors), np.array([len(vector) for vector in vectors[1:]])


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark where other marks part the numbers, and a separator elsewhere."""
    cells = re.sub(r'[";\[\]]', " ", line).split()
    if (
        len(cells) > 2
        and all(re.fullmatch(r"[^,]+(,\d[^,]*)?", cell) for cell in cells[1:])
        and "," not in cells[0]
    ):
        return [cells[0], *(cell.replace(",", ".") for cell in cells[1:])]
    return " ".join(cells).replace(",", " ").split()
