"""Turns the typed columns of Parquet files and DataFrames into the text that a CSV file would hold."""

import uuid
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError

_UUID_BYTES = 16


def as_text(column: pa.Array, ids_of: str | None = None) -> pa.Array:
    """Return ``column`` as trimmed text, in which a null is empty. Lists stay lists, and records stay as they are.

    ``ids_of`` is None unless the column holds ids. It is then the file and heading that an error message names, and it
    turns on two rules: raw bytes that are no text become hexadecimal digits, and floats that are too large to be exact
    are refused.
    """
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([str(value or "") for value in column.to_pylist()], pa.string())
        return as_text(column.storage, ids_of)
    if pa.types.is_dictionary(column.type):
        values = as_text(column.dictionary, ids_of).take(column.indices)
        return values.fill_null("") if values.type == pa.string() else values
    if hasattr(column, "value_lengths") and not pa.types.is_map(column.type):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return pa.LargeListArray.from_arrays(offsets, as_text(column.flatten(), ids_of))
    if pa.types.is_nested(column.type):
        return column

    if pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.duration("ms"), safe=False).cast(pa.int64()), 1000.0)
    elif pa.types.is_floating(column.type):
        column = _floats_as_text(column, ids_of)
    elif ids_of and "binary" in str(column.type):
        column = pa.array([_id_from_bytes(value or b"") for value in column.to_pylist()], pa.string())
    text = column.cast(pa.string())
    text.validate(full=True)
    return pc.utf8_trim_whitespace(text.fill_null(""))


def _floats_as_text(column: pa.Array, ids_of: str | None) -> pa.Array:
    """Return floats as text. Whole numbers get all of their digits, where Arrow would write 1e+10. NaN becomes null.

    ``ids_of`` is as in ``as_text``.
    """
    numbers = column.to_numpy(zero_copy_only=False)
    exact_bits = np.finfo(numbers.dtype).nmant + 1
    is_too_large = np.abs(numbers) >= 2**exact_bits
    if ids_of and is_too_large.any():
        raise InputError(
            f"{ids_of} holds floats past 2^{exact_bits}, such as {numbers[is_too_large][0]}. They have lost their "
            "last digits, so that different ids look the same. Load this column as text or as integers."
        )
    is_whole = ~is_too_large & (numbers == np.floor(numbers))
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64))
    fractions = pa.array(numbers, mask=is_whole | np.isnan(numbers))
    return pc.if_else(is_whole, integers.cast(pa.string()), fractions.cast(pa.string()))


def _id_from_bytes(value: bytes) -> str:
    """Return the text that the bytes hold. Other bytes become a UUID if they have its size, or hexadecimal digits."""
    with suppress(UnicodeDecodeError):
        text = value.decode()
        if text.isprintable():
            return text
    return str(uuid.UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()
