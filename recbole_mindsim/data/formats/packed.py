"""Writes and reads the cached form of a log. It holds the arrays as they are, so that loading parses nothing."""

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
    """Write every array or table of ``log`` to a file named after its field, and the other fields as JSON."""
    scalar_fields = {}
    for name in (field.name for field in fields(log)):
        value = getattr(log, name)
        if isinstance(value, Ragged):
            np.savez(folder / name, values=value.values, offsets=value.offsets)
        # The log's only dict is ``entity_vectors``, which holds a vector by entity id.
        elif isinstance(value, dict):
            np.savez(folder / name, ids=np.array(list(value), str), vectors=np.array(list(value.values())))
        elif isinstance(value, np.ndarray):
            np.save(folder / name, value)
        elif isinstance(value, pa.Array | pa.Table):
            columns = value if isinstance(value, pa.Table) else pa.table({name: value})
            pyarrow.feather.write_feather(columns, folder / f"{name}.arrow")
        else:
            scalar_fields[name] = value
    write_json(folder / "facts.json", scalar_fields)


def read_packed(folder: Path, name: str) -> Log:
    """Read the log that ``write_packed`` wrote into ``folder``, and give it this ``name``."""
    values: dict[str, Any] = json.loads((folder / "facts.json").read_bytes()) | {"name": name}
    for path in folder.glob("*.npy"):
        values[path.stem] = np.load(path)
    for path in folder.glob("*.npz"):
        with np.load(path) as arrays:
            if "offsets" in arrays:
                values[path.stem] = Ragged(**arrays)
            else:
                values[path.stem] = dict(zip(arrays["ids"].tolist(), arrays["vectors"], strict=True))
    for path in folder.glob("*.arrow"):
        columns = pyarrow.feather.read_table(path).combine_chunks()
        is_single_array = columns.column_names == [path.stem]
        values[path.stem] = columns[0].combine_chunks() if is_single_array else columns
    return Log(**values)
