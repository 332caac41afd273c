"""Reads files with a vector for each article: Parquet as EB-NeRD publishes them, or text as RecBole writes it.

A ``Frame`` is an Arrow table with a name and a label for each row. A ``Block`` holds text columns with their line
numbers or labels. Both exist so that an error can name the file and the row.
"""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.formats.ids import require_valid_ids
from recbole_mindsim.data.item_vectors import ItemVectors
from recbole_mindsim.data.tables.cells import as_text
from recbole_mindsim.data.tables.columns import parquet_file
from recbole_mindsim.data.tables.files import TextFile, name_parts
from recbole_mindsim.data.tables.frame import Frame
from recbole_mindsim.data.tables.layout import find_columns
from recbole_mindsim.data.tables.table import Block, first_true

_ID_HEADINGS = {"id": ["articleid", "itemid", "newsid", "iid", "nid", "item", "id"]}
_MAX_VECTOR_SIZE = 16_384
_MAX_NUMBER = 1e15
"""The square of a larger number, summed over a vector, would overflow 32 bits."""


def read_vectors(path: Path) -> ItemVectors:
    """Read a Parquet file of vectors, or a text file with an id and its numbers on each line."""
    if not path.is_file():
        raise InputError(f"news_vectors is {path}, but there is no such file.")
    if name_parts(path)[1] != "parquet":
        return _checked_vectors(*_parse_text(path))
    with parquet_file(path) as parquet:
        return vectors_in(Frame(str(path), parquet.read(), np.arange(parquet.metadata.num_rows) + 1))


def given_vectors(settings: Settings, with_log: ItemVectors | None) -> ItemVectors | None:
    """Return the vectors that the setting ``news_vectors`` asks for, or None if it is not set.

    They are those of the file that it names, or else ``with_log``: the vectors that were passed with the DataFrames.
    """
    if settings.vectors_file:
        return read_vectors(settings.vectors_file)
    return with_log if settings.news_vectors else None


def vectors_in(frame: Frame) -> ItemVectors:
    """Return the vectors of a table with a column of ids, and either one column of lists or several of floats."""
    table = frame.table
    list_columns = [
        field.name for field in table.schema if hasattr(field.type, "value_type") and field.type.num_fields
    ]
    number_columns = list_columns or [
        field.name for field in table.schema if pa.types.is_floating(field.type)
    ]
    id_columns = [name for name in table.column_names if name not in number_columns]
    if len(id_columns) != 1:
        id_columns = [id_columns[index] for index in find_columns(id_columns, _ID_HEADINGS).values()]
    if not number_columns or len(list_columns) > 1 or len(id_columns) != 1:
        raise InputError(f"{frame} should have a column of ids, and one column of lists of numbers.")

    id_column = f"{frame}: {excerpt(id_columns[0])}"
    # ``ids_of`` turns on the rules for ids, which refuse floats that have lost digits, and names the column in
    # errors.
    ids = as_text(table[id_columns[0]].combine_chunks(), ids_of=id_column)
    if ids.type != pa.string():
        raise InputError(f"{id_column} should hold one id a row.")
    block = Block(frame.name, {"id": ids}, frame.labels, unit="row")
    if not list_columns:
        numbers = np.column_stack([table[name].to_numpy() for name in number_columns]).astype(np.float32)
        return _checked_vectors(block, numbers, np.full(len(table), len(number_columns)))
    lists = table[list_columns[0]]
    try:
        numbers = pc.list_flatten(lists).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise InputError(f"{frame}: {excerpt(list_columns[0])} should hold lists of numbers.") from error
    return _checked_vectors(block, numbers, pc.list_value_length(lists).fill_null(0).to_numpy())


def _checked_vectors(block: Block, numbers: np.ndarray, sizes: np.ndarray) -> ItemVectors:
    """Return a vector for each distinct ``id`` of ``block``. Row ``i`` has ``sizes[i]`` of the ``numbers``."""
    if not len(block):
        raise InputError(f"{block.file} holds no vectors. Each row should be an id and then its numbers.")
    require_valid_ids(block, "id")
    if (row := first_true((sizes != sizes[0]) | (sizes == 0) | (sizes > _MAX_VECTOR_SIZE))) is not None:
        problem = f"a vector of {sizes[row]} numbers; all need the same size, up to {_MAX_VECTOR_SIZE:,}."
        raise block.error(row, problem)
    matrix = numbers.reshape(len(block), -1)
    if (row := first_true(~(np.abs(matrix) < _MAX_NUMBER).all(axis=1))) is not None:
        raise block.error(row, "the vector holds something that is not a finite number.")
    first_row_of_id = pc.index_in(block["id"], value_set=block["id"]).to_numpy()
    if (row := first_true((matrix != matrix[first_row_of_id]).any(axis=1))) is not None:
        raise block.error(row, f"news {excerpt(block['id'][row])} already has another vector.")
    rows = np.unique(first_row_of_id)
    return ItemVectors(block["id"].take(rows), matrix if len(rows) == len(matrix) else matrix[rows])


def _parse_text(path: Path) -> tuple[Block, np.ndarray, np.ndarray]:
    """Return the ids of a text file, all of its numbers, and how many numbers each id has.

    A line is an id and its numbers. Lines without numbers above the first vector are a header or a title. Below
    RecBole's header, the id and the numbers are the columns of the types ``token`` and ``float_seq``.
    """
    recbole_columns: list[int] = []
    has_index = False  # pandas writes its index first, under an empty heading
    ids: list[str] = []
    line_numbers = []
    vectors = []
    # The setting ``encoding`` does not apply to this file, which has to be UTF-8.
    with TextFile(path, has_setting=False).open() as text:
        for line_number, line in enumerate(text, 1):
            columns = line.split("\t")
            column_types = [column.strip().rpartition(":")[2].lower() for column in columns]
            if not ids and {"token", "float_seq"} <= set(column_types):
                recbole_columns = [column_types.index("token"), column_types.index("float_seq")]
            elif recbole_columns and max(recbole_columns) < len(columns):
                line = " ".join(columns[index] for index in recbole_columns)
            starts_blank = line.startswith((",", ";", "\t"))
            if not ids and starts_blank and line.strip(",;\t\n"):
                has_index = True
            cells = _split_cells(line)[1:] if has_index else _split_cells(line)
            try:
                with np.errstate(over="ignore"):
                    vector = np.array(cells[1:], np.float32)
            except ValueError:
                if ids:
                    raise InputError(
                        f"{path}, line {line_number}: expected an id and then numbers."
                    ) from None
                continue
            is_heading = (not ids and not len(vector)) or (has_index and starts_blank)
            if cells and not is_heading:
                ids.append(cells[0])
                line_numbers.append(line_number)
                vectors.append(vector)
    # word2vec's first line gives the number of vectors and their size.
    if len(ids) > 1 and ids[0] == str(len(ids) - 1) and vectors[0].tolist() == [len(vectors[1])]:
        del ids[0], line_numbers[0], vectors[0]
    block = Block(str(path), {"id": pa.array(ids, pa.string())}, np.array(line_numbers))
    numbers = np.concatenate([np.zeros(0, np.float32), *vectors])
    return block, numbers, np.array([len(vector) for vector in vectors])


def _split_cells(line: str) -> list[str]:
    """Split a line into cells. A comma is a decimal mark where other marks part the numbers, and else a separator."""
    cells = re.sub(r'[";\[\]]', " ", line).split()
    has_decimal_commas = (
        len(cells) > 2
        and "," not in cells[0]
        and all(re.fullmatch(r"[^,]+(,\d[^,]*)?", cell) for cell in cells[1:])
    )
    if has_decimal_commas:
        return [cells[0], *(cell.replace(",", ".") for cell in cells[1:])]
    return " ".join(cells).replace(",", " ").split()
