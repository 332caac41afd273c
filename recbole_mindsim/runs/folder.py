"""The files of a run folder. Reading them needs no RecBole, and runs no code."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.earlier import with_its_rules
from recbole_mindsim.settings.resolve import read_yaml
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, Settings
from recbole_mindsim.storage import digest, read_versioned, write_json

FORMAT = 2
RESULT = "result.json"
CONFIG = "config.yaml"
SCORES = "scores.tsv"
WEIGHTS = "model.safetensors"
PROJECTION = "projection.safetensors"
VOCABULARIES = "vocabularies.json"
ITEM_VECTORS = "item_vectors.parquet"
TUNED_ENCODER = "text_model"
# A simulator's files
SIMULATOR = "simulator.safetensors"
BEHAVIOUR = "behaviour.safetensors"
NEWS = "news.parquet"
ENTITIES = "entities.parquet"
_SEALED = (WEIGHTS, PROJECTION, VOCABULARIES, ITEM_VECTORS, SIMULATOR, BEHAVIOUR, NEWS, ENTITIES)
"""The files that belong together. ``result.json`` holds a digest of each."""
_TRAINING_ONLY = {
    "dropout",
    "inner_dropout",
    "negatives",
    "decoding",
    "history_epochs",
    "history_learning_rate",
    "gan_steps",
}
"""A model's own settings that can change without making its weights mean something else."""


def stored_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=MACHINE_SETTINGS)


def write_config(path: Path, head: dict[str, Any], settings: Settings) -> None:
    path.write_text(yaml.safe_dump(head | stored_settings(settings), sort_keys=False), encoding="utf-8")


def earlier_files(folder: Path, text_model: str) -> list[str]:
    """Patterns for all that a run in ``folder`` may have written. A tuned encoder stays if it is ``text_model``."""
    patterns = [WEIGHTS, PROJECTION, VOCABULARIES, RESULT, CONFIG, SCORES]
    patterns += [f"tensorboard/{stage}/**/events.out.tfevents.*" for stage in ("histories", "clicks")]
    with suppress(InputError):
        listed = RunFolder.open(folder).result.get(
            "files", [SIMULATOR, NEWS] * (folder / SIMULATOR).is_file()
        )
        patterns += [name for name in _SEALED if name in listed]
        is_in_use = Path(text_model).expanduser().resolve() == (folder / TUNED_ENCODER).resolve()
        if read_yaml(folder / CONFIG).get("finetune_steps") and not is_in_use:
            patterns.append(f"{TUNED_ENCODER}/*")
    return patterns


def later_files(settings: Settings) -> list[str]:
    """Those files of a new run whose names a user's own tables could have."""
    return [SCORES, *[NEWS, ENTITIES] * settings.makes_simulator, *[ITEM_VECTORS] * (not settings.reads_text)]


def _shaping(config: dict[str, Any]) -> dict[str, Any]:
    """The settings without which the weights mean nothing."""
    free = (
        (Settings.model_fields.keys() - {"MAX_ITEM_LIST_LENGTH"})
        | _TRAINING_ONLY
        | {"gan_learning_rate", "triples"}
    )
    return {key: value for key, value in config.items() if key not in {*free, "model", "dataset"}}


def _digest_of(path: Path) -> str:
    """Of a JSON file's words, since version control may change its line ends."""
    return digest(path.read_bytes().split()) if path.suffix == ".json" else digest(files=[path])


@dataclass(frozen=True)
class RunFolder:
    path: Path
    result: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        if not (path / RESULT).is_file():
            cause = f"it has no {RESULT}" if path.is_dir() else "there is no such folder"
            raise InputError(f"{path} is not a run folder: {cause}.")
        result = read_versioned(path / RESULT, FORMAT)
        if not {"model", "own_model", "dataset", "text_fingerprint"} <= result.keys():
            raise InputError(f"{path} is not a run folder: its {RESULT} is not that of a training run.")
        return cls(path, result)

    def settings(self) -> dict[str, Any]:
        values = with_its_rules(read_yaml(self.file(CONFIG)))
        for key, then in self.result.get("trained_with", {}).items():
            if values.get(key) != then:
                raise InputError(
                    f"{self.path / CONFIG} has been edited: the weights were trained with {key}: {then}."
                )
        return {key: value for key, value in values.items() if key not in ("model", "dataset")}

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(f"{self.path / name} is missing. Copy the whole run folder.")
        if (
            name in self.result.get("files", ())
            and _digest_of(self.path / name) != self.result["files"][name]
        ):
            raise InputError(
                f"{self.path / name} is damaged, or is another run's. Copy the whole run folder again."
            )
        return self.path / name

    def seal(self) -> None:
        """Record in ``result.json`` what the finished folder holds, so that a later change is noticed."""
        self.result["files"] = {
            name: _digest_of(self.path / name) for name in _SEALED if (self.path / name).is_file()
        }
        self.result["trained_with"] = _shaping(read_yaml(self.path / CONFIG))
        write_json(self.path / RESULT, self.result)

    def fingerprint(self) -> str:
        """It stays the same when the folder is moved."""
        return digest(self.result.get("files") or digest(files=[self.file(WEIGHTS)]))

    def check(self) -> Self:
        self.settings()
        for name in self.result.get("files", ()):
            self.file(name)
        return self

    def tensors(self, name: str) -> dict[str, Tensor]:
        try:
            return load_file(self.file(name))
        except SafetensorError as error:
            raise InputError(f"{self.path / name} is damaged ({error}). Copy it again.") from error

    def restore(self, network: nn.Module, weights: dict[str, Tensor] | None = None) -> None:
        """Load ``weights`` of this folder into ``network``; by default those of the whole model."""
        try:
            network.load_state_dict(self.tensors(WEIGHTS) if weights is None else weights)
        except RuntimeError as error:
            raise InputError(
                f"{self.path / WEIGHTS} does not fit the model and the settings in {CONFIG}."
            ) from error


def class_if_own(run: Path, model: str | type | None) -> str | type | None:
    """A command's one ``model`` is for those of its run folders that are of the user's own class."""
    return model if RunFolder.open(run).result["own_model"] else None
