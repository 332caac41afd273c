"""Layers of defaults, files and flags, merged and checked once."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, validate_call

from recbole_mindsim.core import migrations
from recbole_mindsim.core.bundled import PROPERTIES, names_in
from recbole_mindsim.core.errors import InputError, excerpt, suggestion

PLUG_INS = ("class", "user_model")
"""The keys of a bundled model's file that name code, as ``module:Class``."""
PER_MODEL = "per_model"
"""The key of a config file that holds settings for single models."""

Schema = TypeVar("Schema", bound=BaseModel)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class UnknownSetting(InputError):
    def __init__(self, key: str, known: Iterable[str] = ()) -> None:
        self.key, self.known = key, list(known)
        super().__init__(key, self.known)

    def __str__(self) -> str:
        return f"Unknown setting {excerpt(self.key)}.{suggestion(self.key, self.known)}"


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{place}: this is not valid YAML: {cause}.") from error
    if not isinstance(content, dict | None):
        raise InputError(f'{path} should hold lines of the form "key: value".')
    return {str(key): value for key, value in (content or {}).items()}


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(values, sort_keys=False), encoding="utf-8")


def known_model(name: str) -> str:
    """The bundled model's name as we spell it."""
    names = names_in("model")
    for known in names:
        if known.lower() == name.lower():
            return known
    hint = suggestion(name, names) or f" The models are {', '.join(names)}."
    raise InputError(f"Unknown model {excerpt(name)}.{hint}")


@functools.cache
def _bundled(path: Path) -> dict[str, Any]:
    return read_yaml(path)


def model_properties(name: str) -> dict[str, Any]:
    """A bundled model's defaults, and under ``PLUG_INS`` where its code is."""
    return _bundled(PROPERTIES / "model" / f"{known_model(name)}.yaml")


def defaults(model: str | None = None) -> dict[str, Any]:
    own = model_properties(model) if model else {}
    return _bundled(PROPERTIES / "overall.yaml") | {key: own[key] for key in own if key not in PLUG_INS}


def user_values(config_files: Iterable[Path], flags: Mapping[str, Any]) -> dict[str, Any]:
    """What the user set: files in their order, then flags. A preset's name stands for its file."""
    values: dict[str, Any] = {}
    for file in config_files:
        is_preset = not file.is_file() and str(file) in names_in("preset")
        values = _over(
            values,
            migrations.settings(read_yaml(PROPERTIES / "preset" / f"{file}.yaml" if is_preset else file)),
        )
    return _over(values, flags)


def _over(earlier: dict[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """A later value also goes over the earlier ones of single models."""
    sections: dict[str, dict[str, Any]] = {
        model: {key: value for key, value in own.items() if key not in later}
        for model, own in earlier.get(PER_MODEL, {}).items()
    }
    try:
        for model, own in (
            TypeAdapter(dict[str, dict[str, Any]]).validate_python(later.get(PER_MODEL, {})).items()
        ):
            sections[known_model(model)] = sections.get(known_model(model), {}) | own
    except ValidationError as error:
        raise InputError(
            f"{PER_MODEL} should give settings by model, as in {{SASRec: {{dropout: 0.5}}}}."
        ) from error
    return {key: value for key, value in (earlier | dict(later)).items() if key != PER_MODEL} | (
        {PER_MODEL: sections} if sections else {}
    )


def resolve(schema: type[Schema], base: Mapping[str, Any], given: Mapping[str, Any]) -> Schema:
    """``given`` over ``base``. Only ``base`` may have keys that ``schema`` lacks."""
    for key in given:
        if key not in schema.model_fields:
            raise UnknownSetting(key, schema.model_fields)
    values = {key: value for key, value in base.items() if key in schema.model_fields} | dict(given)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise _one_line(error) from error


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Convert and check a command's arguments by their annotations, so flags can pass as text."""
    validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            if error.title not in (function.__name__, function.__qualname__):
                raise
            raise _one_line(error, list(inspect.signature(function).parameters)) from error

    return call


def _one_line(error: ValidationError, positional: Sequence[str] = ()) -> InputError:
    first = error.errors()[0]
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not first["loc"]:
        return InputError(f"{cause}.")
    key = first["loc"][0]
    key = positional[key] if isinstance(key, int) and key < len(positional) else key
    if first["type"].startswith("missing"):
        return InputError(f"{key} is needed: pass --{key}=...")
    return InputError(f"{key} cannot be {excerpt(first['input'])}: {cause}.")
