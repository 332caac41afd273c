"""A search space says which settings ``tune`` varies, and over what values.

It maps each setting's name to a list of choices, or to a range such as ``{"loguniform": (low, high)}``.
"""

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
RecommenderSearchAlg = Literal["bayesian", "random", "optuna"]


def read_space(model: str, given: Path | dict[str, Any] | None) -> Space:
    """Return the search space that was ``given``, or else the bundled one of ``model``.

    The bundled space is the one that all models share, overridden by the model's own file if it has one.
    """
    if given:
        return given_space(given)
    space: Space = {}
    for name in ("overall", model):
        if (path := PROPERTIES / "search" / f"{name}.yaml").is_file():
            space |= given_space(path)
    return space


def given_space(search_space: Path | dict[str, Any]) -> Space:
    """Return the space that the user gave as a YAML file, or as a dict of the same form."""
    if isinstance(search_space, dict):
        return {key: _validate_values("search_space", key, values) for key, values in search_space.items()}
    return {
        key: _validate_values(search_space, key, values) for key, values in read_yaml(search_space).items()
    }


def _validate_values(path: Path | str, key: str, values: Any) -> Values:
    """Return the choices or the range that ``path`` gives for ``key``, or raise an ``InputError``."""
    try:
        validated: Values = TypeAdapter(Values).validate_python(values)
    except ValidationError as error:
        raise InputError(
            f"{path}: {key} should be a list of choices, {{uniform: [low, high]}} or {{loguniform: [low, high]}}."
        ) from error
    if isinstance(validated, dict):
        ((distribution, (low, high)),) = validated.items()
        if low > high or (distribution == "loguniform" and low <= 0):
            raise InputError(f"{path}: {key} should go from low to high, and above 0 for loguniform.")
    return validated


def extremes(values: Values) -> Iterable[Any]:
    """Return the values to try when checking that a setting accepts its space: all choices, or a range's two ends."""
    if isinstance(values, list):
        return values
    return next(iter(values.values()))


def is_within(space: Space, settings: dict[str, Any]) -> bool:
    """Return whether ``space`` allows ``settings``. The defaults, which the first trial has, can lie outside it."""
    for key, values in space.items():
        if isinstance(values, list):
            if settings[key] not in values:
                return False
        else:
            ((low, high),) = values.values()
            if not isinstance(settings[key], int | float) or not low <= settings[key] <= high:
                return False
    return True


def draw(space: Space, seed: int, trial: int) -> dict[str, Any]:
    """Draw a random value of each setting in ``space`` for trial number ``trial``.

    Each setting of each trial has its own random generator, so its value depends neither on the other settings in
    the space nor on how many trials there are.
    """
    settings = {}
    for key, values in space.items():
        rng = np.random.default_rng([seed, trial, zlib.crc32(key.encode())])
        if isinstance(values, list):
            settings[key] = values[rng.integers(len(values))]
        else:
            ((distribution, bounds),) = values.items()
            if distribution == "uniform":
                value = rng.uniform(*bounds)
            else:
                log_value = rng.uniform(*np.log(bounds))
                value = np.exp(log_value)
            settings[key] = round_within(value, bounds)
    return settings


def round_within(value: float, bounds: tuple[float, float]) -> float:
    """Round ``value`` to three significant digits, which a person can type again, and clip it to ``bounds``."""
    return float(np.clip(float(f"{value:.3g}"), *bounds))
