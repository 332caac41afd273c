"""This module works out which models a command was asked for, and the settings of each.

``given`` is throughout the dict of settings that the user gave, in config files or as flags. A *bundled* model is one
that ships with this package, as opposed to a user's own class.

A ``ModelKind`` is a model's class (``cls``) with its name. ``kind.settings(values)`` returns the model's checked
settings, with ``values`` over its defaults, and ``kind.cls.schema()`` is the class of those settings. A *comparison*
is a command that trains several models or trials on one split, such as ``benchmark``.
"""

from collections.abc import Collection, Iterable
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
"""Every benchmark includes these baselines. They have nothing to tune."""
COMMON_SETTINGS = {
    "seed",
    # These say how a log is split.
    *SPLITTING,
    # This says whether a model sees the earlier labels of the days that it scores.
    "earlier_clicks",
    "topk",
    "valid_metric",
    # These say how a log's files are read.
    *READING,
}
"""These settings must be the same for all models of a comparison, or their results could not be compared."""


@dataclass(frozen=True)
class Entry:
    """An entry is one model of a comparison, with its settings."""

    label: str  # its name in tables and folders, such as "NRMS+n_heads=8"
    kind: ModelKind
    settings: Settings
    fixed: frozenset[str]  # the names of the settings that were given, which no search changes

    @property
    def is_control(self) -> bool:
        """Whether the model is one of the baselines in ``CONTROLS``."""
        return _is_control(self.kind)

    def with_settings(self, values: dict[str, Any]) -> "Entry":
        """Return a copy in which ``values`` override the settings and count as fixed. Invalid values are refused."""
        settings = self.kind.settings(dict(self.settings) | values)
        return Entry(self.label, self.kind, settings, self.fixed | set(values))


def entry_of(label: str, kind: ModelKind, given: dict[str, Any]) -> Entry:
    """Return the entry for the model ``kind``, with the settings ``given`` over its defaults.

    A comparison only ranks, so the training stages that only a simulator needs are switched off, unless the user
    asked for a simulator. A setting that the user gave wins in either case.
    """
    settings = kind.settings(given)
    if not settings.build_simulator:
        settings = kind.settings(dict(settings.for_ranking()) | given)
    return Entry(label, kind, settings, frozenset(given))


def listed_models(given: dict[str, Any], default: list[str]) -> list[str]:
    """Remove from ``given`` the ``models``, or else the ``model``, that a config file names, and return their names.

    If it names none, return ``default``. A config file may not import code, so only bundled models are accepted.
    """
    listed = given.pop("models", None) or given.pop("model", default)
    labels = [str(label) for label in as_list(listed)]
    for label in labels:
        known_model(_model_name(label))  # This raises an error for a name that is not bundled.
    return labels


def one_model(model: str | type | None, given: dict[str, Any], flags: Iterable[str]) -> ModelKind:
    """Return the model for a command that trains only one, and reduce ``given`` in place to that model's settings.

    The model is ``model``, or else the one that a config file names, or else MINDSim. A config file that lists
    several ``models`` may hold settings that only the other models have, and those are dropped. ``flags`` names the
    settings that the user passed directly. They are never dropped, so that a wrong one is refused later.
    """
    configured_name = given.pop("model", "MINDSim")
    kind = find_model(model or known_model(str(configured_name)))
    keys_from_files = given.keys() - flags
    if "models" in keys_from_files:
        keys_to_keep = {*kind.cls.schema().model_fields, *flags}
        for label in listed_models(given, default=[]):
            listed_model_keys = find_model(_model_name(label)).cls.schema().model_fields.keys()
            for key in listed_model_keys - keys_to_keep:
                given.pop(key, None)
    given |= per_model_settings(given.pop(PER_MODEL, {}), kind)
    return kind


def entries_of(
    models: Iterable[str | type], given: dict[str, Any], also: Iterable[ModelKind] = ()
) -> list[Entry]:
    """Return an entry for each of ``models``, which are classes, names, or labels such as ``NAME+key=value``.

    Each entry takes those settings in ``given`` that its model has. Its ``per_model`` section overrides them, and
    the pairs in its label override both. The controls do not take the popularity and context terms or simulated
    users from ``given``. A setting is refused unless an entry has it, or one of the further models in ``also``.
    """
    entries: dict[str, Entry] = {}
    given = dict(given)
    sections = given.pop(PER_MODEL, {})
    for model in models:
        name, *pairs = model.split("+") if isinstance(model, str) else (model,)
        kind = find_model(name)
        label_settings = dict(_parse_setting(str(pair)) for pair in pairs)
        shared_settings = {
            key: value for key, value in given.items() if key in kind.cls.schema().model_fields
        }
        # ``popularity`` adds a term for other readers' recent traffic, and ``context`` a network on the inputs of the
        # response. A control has to stay a plain baseline, so it gets neither.
        if _is_control(kind):
            shared_settings |= {"popularity": False, "context": False, "simulated_users": 0}
        label = "+".join([kind.name, *map(str, pairs)])
        if label in entries and entries[label].kind != kind:
            raise InputError(f"Two different models are named {label}. Rename your class.")
        entry_settings = shared_settings | per_model_settings(sections, kind) | label_settings
        entries[label] = entry_of(label, kind, entry_settings)

    known_keys = {key for entry in entries.values() for key in type(entry.settings).model_fields}
    known_keys |= {key for kind in also for key in kind.cls.schema().model_fields}
    _require_known_keys(given, known_keys)
    return list(entries.values())


def per_model_settings(sections: dict[str, dict[str, Any]], kind: ModelKind) -> dict[str, Any]:
    """Return the section for the model ``kind`` among a config file's ``per_model`` sections, or an empty one.

    A user's subclass of a bundled model gets that model's section. An unknown setting is refused in any section.
    """
    for model_name, section in sections.items():
        _require_known_keys(section, find_model(model_name).cls.schema().model_fields)
    section = sections.get(kind.nearest_bundled() or "", {})
    common_keys = section.keys() & COMMON_SETTINGS
    if common_keys:
        key = next(iter(common_keys))
        raise InputError(f"{key} has to be the same for all models, so it cannot be under {PER_MODEL}.")
    return section


def _is_control(kind: ModelKind) -> bool:
    """Return whether the model is one of ``CONTROLS``. A user's own class of the same name is not."""
    return kind.is_bundled and kind.name in CONTROLS


def _model_name(label: str) -> str:
    """Return the ``NAME`` of a label such as ``NAME+key=value``."""
    return label.split("+")[0]


def _require_known_keys(settings: dict[str, Any], known_keys: Collection[str]) -> None:
    """Raise ``UnknownSetting`` if ``settings`` has a key that is not among ``known_keys``."""
    unknown_keys = settings.keys() - known_keys
    if unknown_keys:
        raise UnknownSetting(next(iter(unknown_keys)), known_keys)


def _parse_setting(pair: str) -> tuple[str, str | None]:
    """Return the key and the value of one ``key=value`` in a model's label. The value ``~`` is None, as in YAML."""
    key, equals_sign, value = pair.partition("=")
    if not equals_sign:
        raise InputError(f"{excerpt(pair)} in --models should be key=value, as in CAUM+popularity=true.")
    if key in COMMON_SETTINGS:
        raise InputError(f"{key} has to be the same for all models. Pass it as --{key}={value}.")
    return key, (None if value == "~" else value)
