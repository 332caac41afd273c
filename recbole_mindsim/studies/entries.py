"""Which models a command was asked for, each with its settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.resolve import PER_MODEL, UnknownSetting, known_model
from recbole_mindsim.core.settings import Listed, Settings, as_list
from recbole_mindsim.data.formats.frames import READING
from recbole_mindsim.data.splits import SPLITTING
from recbole_mindsim.model.lookup import ModelKind, find_model

Models = Annotated[list[str | type], Listed, Field(min_length=1)]
CONTROLS = ("Random", "Popularity", "MeanEmbedding")
COMMON = {
    "seed",
    *SPLITTING,
    "earlier_clicks",
    "topk",
    "valid_metric",
    *READING,
}


@dataclass(frozen=True)
class Entry:
    """One model of a comparison, with its settings."""

    label: str
    kind: ModelKind
    settings: Settings
    fixed: frozenset[str]
    """The settings that were given, and that no search changes."""

    @property
    def is_control(self) -> bool:
        return self.kind.is_bundled and self.kind.name in CONTROLS

    def with_settings(self, values: dict[str, Any]) -> "Entry":
        return Entry(
            self.label, self.kind, self.kind.settings(dict(self.settings) | values), self.fixed | {*values}
        )


def entry_of(label: str, kind: ModelKind, given: dict[str, Any]) -> Entry:
    """A comparison only ranks, unless simulators were asked for."""
    settings = kind.settings(given)
    if not settings.build_simulator:
        settings = kind.settings(dict(settings.for_ranking()) | given)
    return Entry(label, kind, settings, frozenset(given))


def listed_models(given: dict[str, Any], default: list[str]) -> list[str]:
    """Take the models that a config file lists out of ``given``. A file imports nothing, so they are bundled."""
    names = [str(name) for name in as_list(given.pop("models", None) or given.pop("model", default))]
    for name in names:
        known_model(name.split("+")[0])
    return names


def one_model(model: str | type | None, given: dict[str, Any], flags: Iterable[str]) -> ModelKind:
    """``model``, or else the one that a config file names, which is taken out of ``given``.

    So is what a file that lists several ``models`` holds only for the others.
    """
    named = given.pop("model", "MINDSim")
    kind = find_model(model or known_model(str(named)))
    if "models" in given.keys() - flags:
        for name in listed_models(given, []):
            others = find_model(name.split("+")[0]).cls.schema().model_fields.keys()
            for key in others - {*kind.cls.schema().model_fields, *flags}:
                given.pop(key, None)
    given |= own_section(given.pop(PER_MODEL, {}), kind)
    return kind


def entries_of(
    models: Iterable[str | type], given: dict[str, Any], also: Iterable[ModelKind] = ()
) -> list[Entry]:
    """An entry for each of ``models``, where ``NAME+key=value`` has a setting of its own.

    Each entry takes those of ``given`` that its model has. A key must belong to an entry or to one of ``also``.
    The controls stay without the popularity and context terms and without simulated users.
    """
    entries: dict[str, Entry] = {}
    given = dict(given)
    sections = given.pop(PER_MODEL, {})
    for model in models:
        name, *pairs = model.split("+") if isinstance(model, str) else (model,)
        kind, own = find_model(name), dict(_pair(str(pair)) for pair in pairs)
        shared = {key: value for key, value in given.items() if key in kind.cls.schema().model_fields}
        if kind.is_bundled and kind.name in CONTROLS:
            shared |= {"popularity": False, "context": False, "simulated_users": 0}
        label = "+".join([kind.name, *map(str, pairs)])
        if label in entries and entries[label].kind != kind:
            raise InputError(f"Two different models are named {label}. Rename your class.")
        entries[label] = entry_of(label, kind, shared | own_section(sections, kind) | own)
    known = {key for entry in entries.values() for key in type(entry.settings).model_fields}
    known |= {key for kind in also for key in kind.cls.schema().model_fields}
    for key in given.keys() - known:
        raise UnknownSetting(key, known)
    return list(entries.values())


def own_section(sections: dict[str, dict[str, Any]], kind: ModelKind) -> dict[str, Any]:
    """That of the model, or of the bundled one that it is a subclass of."""
    for name, values in sections.items():
        for key in values.keys() - (known := find_model(name).cls.schema().model_fields).keys():
            raise UnknownSetting(key, known)
    own = sections.get(kind.nearest_bundled() or "", {})
    for key in own.keys() & COMMON:
        raise InputError(f"{key} has to be the same for all models, so it cannot be under {PER_MODEL}.")
    return own


def _pair(text: str) -> tuple[str, str | None]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{excerpt(text)} in --models should be key=value, as in CAUM+popularity=true.")
    if key in COMMON:
        raise InputError(f"{key} has to be the same for all models. Pass it as --{key}={value}.")
    return key, None if value == "~" else value
