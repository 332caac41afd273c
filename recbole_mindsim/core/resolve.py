"""Merges the defaults, the config files and the flags into one set of settings, and checks it once.

``PROPERTIES`` is the folder of the package's YAML files, and ``names_in`` lists those of one of its subfolders. A
*preset* is one of them that holds a named set of settings.
"""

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
"""These keys of a bundled model's YAML file are not settings. They name code, as ``module:Class``."""
PER_MODEL = "per_model"
"""Under this key, a config file holds a section of settings for every model that needs different ones."""

Schema = TypeVar("Schema", bound=BaseModel)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class UnknownSetting(InputError):
    """The user gave a setting that does not exist. The message suggests the nearest of the ``known`` ones."""

    def __init__(self, key: str, known: Iterable[str] = ()) -> None:
        self.key = key
        self.known = list(known)
        super().__init__(key, self.known)

    def __str__(self) -> str:
        return f"Unknown setting {excerpt(self.key)}.{suggestion(self.key, self.known)}"


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file. An empty file gives an empty mapping."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{location}: this is not valid YAML: {cause}.") from error
    if not isinstance(content, dict | None):
        raise InputError(f'{path} should hold lines of the form "key: value".')
    return {str(key): value for key, value in (content or {}).items()}


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    path.write_text(yaml.safe_dump(values, sort_keys=False), encoding="utf-8")


def known_model(name: str) -> str:
    """Return the exact name of the bundled model that ``name`` spells in any letter case."""
    names = names_in("model")
    for known in names:
        if known.lower() == name.lower():
            return known
    hint = suggestion(name, names) or f" The models are {', '.join(names)}."
    raise InputError(f"Unknown model {excerpt(name)}.{hint}")


@functools.cache
def _bundled(path: Path) -> dict[str, Any]:
    """Read a YAML file that ships with the package. All callers share the one result."""
    return read_yaml(path)


def preset_values(name: str) -> dict[str, Any]:
    """Return the settings of the bundled preset ``name``."""
    return _bundled(PROPERTIES / "preset" / f"{name}.yaml")


def model_properties(name: str) -> dict[str, Any]:
    """Return the content of a bundled model's YAML file: its default settings, and the keys in ``PLUG_INS``."""
    return _bundled(PROPERTIES / "model" / f"{known_model(name)}.yaml")


def defaults(model: str | None = None) -> dict[str, Any]:
    """Return the default settings, overridden by those of the bundled ``model`` if one is named."""
    properties = model_properties(model) if model else {}
    model_defaults = {key: value for key, value in properties.items() if key not in PLUG_INS}
    return _bundled(PROPERTIES / "overall.yaml") | model_defaults


def user_values(config_files: Iterable[Path], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the user gave. A later file overrides an earlier one, and flags override all.

    The name of a preset stands for its file.
    """
    values: dict[str, Any] = {}
    for file in config_files:
        is_preset = not file.is_file() and str(file) in names_in("preset")
        path = PROPERTIES / "preset" / f"{file}.yaml" if is_preset else file
        # The file may be the config of an earlier release's run, whose settings have to keep their old meaning.
        values = _merge(values, migrations.settings(read_yaml(path)))
    return _merge(values, flags)


def _merge(earlier: dict[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``earlier`` overridden by ``later``. A later general value also overrides earlier per-model ones."""
    sections: dict[str, dict[str, Any]] = {
        model: {key: value for key, value in section.items() if key not in later}
        for model, section in earlier.get(PER_MODEL, {}).items()
    }
    try:
        later_sections = TypeAdapter(dict[str, dict[str, Any]]).validate_python(later.get(PER_MODEL, {}))
    except ValidationError as error:
        raise InputError(
            f"{PER_MODEL} should give settings by model, as in {{SASRec: {{dropout: 0.5}}}}."
        ) from error
    for name, section in later_sections.items():
        model = known_model(name)
        sections[model] = sections.get(model, {}) | section
    merged = {key: value for key, value in (earlier | dict(later)).items() if key != PER_MODEL}
    if sections:
        merged[PER_MODEL] = sections
    return merged


def resolve(schema: type[Schema], base: Mapping[str, Any], given: Mapping[str, Any]) -> Schema:
    """Override ``base`` with ``given``, and check the result against ``schema``.

    A key that the schema lacks is ignored in ``base``, and is an error in ``given``.
    """
    for key in given:
        if key not in schema.model_fields:
            raise UnknownSetting(key, schema.model_fields)
    values = {key: value for key, value in base.items() if key in schema.model_fields} | dict(given)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise _as_input_error(error) from error


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a command so that its arguments are converted and checked by their annotations.

    Flags can then be passed as text, and a bad value raises an ``InputError``.
    """
    validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            is_about_arguments = error.title in (function.__name__, function.__qualname__)
            if not is_about_arguments:
                raise
            raise _as_input_error(error, list(inspect.signature(function).parameters)) from error

    return call


def _as_input_error(error: ValidationError, parameter_names: Sequence[str] = ()) -> InputError:
    """Word pydantic's first complaint as one line. ``parameter_names`` gives positional arguments their names."""
    complaint = error.errors()[0]
    cause = complaint["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    # "loc" is the path to the bad value. It is empty if the complaint is about several settings together.
    if not complaint["loc"]:
        return InputError(f"{cause}.")
    key = complaint["loc"][0]
    if isinstance(key, int) and key < len(parameter_names):
        key = parameter_names[key]
    if complaint["type"].startswith("missing"):
        return InputError(f"{key} is needed: pass --{key}=...")
    return InputError(f"{key} cannot be {excerpt(complaint['input'])}: {cause}.")
