"""Vectors of articles that the user supplies in place of titles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from recbole_mindsim.data.formats.ids import indices_in


@dataclass(frozen=True, eq=False)
class ItemVectors:
    """Row ``i`` of ``matrix`` is the vector of the article ``ids[i]``."""

    ids: pa.Array
    matrix: np.ndarray

    def of(self, ids: pa.Array) -> np.ndarray:
        """Return a row for each of ``ids``, with zeros for an article that has no vector."""
        if not len(self.ids):
            return np.zeros((len(ids), 1), np.float32)
        # An id that has no vector gets the index -1.
        indices = indices_in(self.ids, ids)
        return np.where(indices[:, None] >= 0, self.matrix[indices], 0)

    def write(self, path: Path) -> None:
        """Write the vectors as a Parquet file with the columns ``id`` and ``vector``."""
        vectors = pa.FixedSizeListArray.from_arrays(self.matrix.ravel(), self.matrix.shape[1])
        pyarrow.parquet.write_table(pa.table({"id": self.ids, "vector": vectors}), path)
