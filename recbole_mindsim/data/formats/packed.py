"""A log as the cache holds it: its arrays as they are, so that loading parses nothing."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.feather

from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged


def write_packed(log: Log, folder: Path) -> None:
    facts = {}
    for name in (field.name for field in fields(log)):
        value = getattr(log, name)
        if isinstance(value, Ragged):
            np.savez(folder / name, values=value.values, offsets=value.offsets)
        elif isinstance(value, dict):
            np.savez(folder / name, ids=np.array(list(value), str), vectors=np.array(list(value.values())))
        elif isinstance(value, np.ndarray):
            np.save(folder / name, value)
        elif isinstance(value, pa.Array | pa.Table):
            columns = value if isinstance(value, pa.Table) else pa.table({name: value})
            pyarrow.feather.write_feather(columns, folder / f"{name}.arrow")
        else:
            facts[name] = value
    write_json(folder / "facts.json", facts)


def read_packed(folder: Path, name: str) -> Log:
    values: dict[str, Any] = json.loads((folder / "facts.json").read_bytes()) | {"name": name}
    for path in folder.glob("*.npy"):
        values[path.stem] = np.load(path)
    for path in folder.glob("*.npz"):
        with np.load(path) as arrays:
            is_lists = "offsets" in arrays
            values[path.stem] = (
                Ragged(**arrays)
                if is_lists
                else dict(zip(arrays["ids"].tolist(), arrays["vectors"], strict=True))
            )
    for path in folder.glob("*.arrow"):
        columns = pyarrow.feather.read_table(path).combine_chunks()
        values[path.stem] = columns[0].combine_chunks() if columns.column_names == [path.stem] else columns
    return Log(**values)
