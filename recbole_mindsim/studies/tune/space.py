"""Search spaces: which settings ``tune`` varies, and over what."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from recbole_mindsim.core.bundled import PROPERTIES
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import read_yaml

Range = Annotated[
    dict[Literal["uniform", "loguniform"], tuple[FiniteFloat, FiniteFloat]], Field(min_length=1, max_length=1)
]
Values = Annotated[list[Any], Field(min_length=1)] | Range
Space = dict[str, Values]
SearchAlg = Literal["random", "optuna"]


def read_space(model: str, file: Path | None) -> Space:
    """The space in ``file``, or else the bundled one of ``model``."""
    bundled = [PROPERTIES / "search" / f"{name}.yaml" for name in ("overall", model)]
    space: Space = {}
    for path in [file] if file else filter(Path.is_file, bundled):
        space |= {key: _checked(path, key, values) for key, values in read_yaml(path).items()}
    return space


def _checked(path: Path, key: str, values: Any) -> Values:
    try:
        checked: Values = TypeAdapter(Values).validate_python(values)
    except ValidationError as error:
        raise InputError(
            f"{path}: {key} should be a list of choices, {{uniform: [low, high]}} or {{loguniform: [low, high]}}."
        ) from error
    for kind, (low, high) in checked.items() if isinstance(checked, dict) else ():
        if low > high or (kind == "loguniform" and low <= 0):
            raise InputError(f"{path}: {key} should go from low to high, and above 0 for loguniform.")
    return checked


def extremes(values: Values) -> Iterable[Any]:
    """The choices, or the two ends of a range."""
    return values if isinstance(values, list) else next(iter(values.values()))


def draw(space: Space, seed: int, trial: int) -> dict[str, Any]:
    """A value for each key. It depends on no other key, and not on how many trials there are."""
    drawn = {}
    for key, values in space.items():
        rng = np.random.default_rng([seed, trial, zlib.crc32(key.encode())])
        if isinstance(values, list):
            drawn[key] = values[rng.integers(len(values))]
        else:
            ((kind, ends),) = values.items()
            value = rng.uniform(*ends) if kind == "uniform" else np.exp(rng.uniform(*np.log(ends)))
            drawn[key] = rounded(value, ends)
    return drawn


def rounded(value: float, ends: tuple[float, float]) -> float:
    """To three digits, which a person can type again."""
    return float(np.clip(float(f"{value:.3g}"), *ends))
