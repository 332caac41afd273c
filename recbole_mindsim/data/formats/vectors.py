"""Files with a vector for each news: Parquet as EB-NeRD publishes them, or RecBole's text form."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recbole_mindsim.data.formats.ids import check_ids, places_in
from recbole_mindsim.data.tables.columns import as_text, parquet_file
from recbole_mindsim.data.tables.files import TextFile, name_parts
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import Block, first_true
from recbole_mindsim.errors import InputError, excerpt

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
    block, values, lengths = _from_parquet(path) if name_parts(path)[1] == "parquet" else _from_text(path)
    if not len(block):
        raise InputError(f"{path} holds no vectors. Each row should be an id and then its numbers.")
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


def _from_parquet(path: Path) -> tuple[Block, np.ndarray, np.ndarray]:
    with parquet_file(path) as parquet:
        schema = parquet.schema_arrow
        lists = [
            field.name for field in schema if hasattr(field.type, "value_type") and field.type.num_fields
        ]
        others = [name for name in schema.names if name not in lists]
        ids = others if len(others) == 1 else [others[at] for at in find_columns(others, _IDS).values()]
        if len(lists) != 1 or len(ids) != 1:
            raise InputError(f"{path} should have a column of ids, and one column of lists of numbers.")
        table = parquet.read([*ids, *lists])
        column, vectors = as_text(table[ids[0]].combine_chunks()), table[lists[0]]
        if column.type != pa.string():
            raise InputError(f"{path}: {excerpt(ids[0])} should hold one id a row.")
        values = pc.list_flatten(vectors).cast(pa.float32(), safe=False).to_numpy()
        lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
        return Block(str(path), {"id": column}, np.arange(len(table)) + 1, "row"), values, lengths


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
