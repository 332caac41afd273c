"""The files of a run folder. Reading them needs no RecBole, and runs no code."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import torch
from pydantic import InstanceOf
from safetensors import SafetensorError
from torch import Tensor, nn

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import finish_interrupted_swap
from recbole_mindsim.core.resolve import read_yaml
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import digest, read_versioned, write_json
from recbole_mindsim.data.log import Log

FORMAT = 4
RESULT = "result.json"
CONFIG = "config.yaml"
SCORES = "scores.tsv"
WEIGHTS = "model.safetensors"
PROJECTION = "projection.safetensors"
VOCABULARIES = "vocabularies.json"
ITEM_VECTORS = "item_vectors.parquet"
TUNED_ENCODER = "text_model"
USERS = "users.safetensors"  # real users' ids, histories and own weights. It may be left out of a copy.
# A simulator's files
SIMULATOR = "simulator.safetensors"
BEHAVIOUR = "behaviour.safetensors"
NEWS = "news.parquet"
ENTITIES = "entities.parquet"
_SEALED = (WEIGHTS, PROJECTION, VOCABULARIES, ITEM_VECTORS, SIMULATOR, BEHAVIOUR, NEWS, ENTITIES, USERS)
"""The files that belong together. ``result.json`` holds a digest of each."""
_TRAINING_ONLY = {
    "dropout",
    "inner_dropout",
    "negatives",
    "decoding",
    "history_epochs",
    "history_learning_rate",
    "gan_steps",
    "gan_learning_rate",
    "triples",
}
"""A model's own settings that can change without making its weights mean something else."""


def earlier_files(folder: Path, text_model: str) -> list[str]:
    """Patterns for all that a run in ``folder`` may have written. A tuned encoder stays if it is ``text_model``."""
    patterns = [WEIGHTS, PROJECTION, VOCABULARIES, RESULT, CONFIG, SCORES]
    patterns += [f"tensorboard/{stage}/**/events.out.tfevents.*" for stage in ("histories", "clicks")]
    with suppress(InputError):
        patterns += [name for name in _SEALED if name in RunFolder.open(folder).result["files"]]
        is_in_use = Path(text_model).expanduser().resolve() == (folder / TUNED_ENCODER).resolve()
        if read_yaml(folder / CONFIG).get("finetune_steps") and not is_in_use:
            patterns.append(f"{TUNED_ENCODER}/*")
    return patterns


def later_files(settings: Settings) -> list[str]:
    """Those files of a new run whose names a user's own tables could have."""
    return [SCORES, *[NEWS, ENTITIES] * settings.makes_simulator, *[ITEM_VECTORS] * (not settings.reads_text)]


def _shaping(config: dict[str, Any]) -> dict[str, Any]:
    """The settings without which the weights mean nothing."""
    free = (Settings.model_fields.keys() - {"MAX_ITEM_LIST_LENGTH"}) | _TRAINING_ONLY | {"model", "dataset"}
    return {key: value for key, value in config.items() if key not in free}


def _digest_of(path: Path) -> str:
    """Of a JSON file's words, since version control may change its line ends."""
    return digest(path.read_bytes().split()) if path.suffix == ".json" else digest(files=[path])


def add_to_users_file(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    earlier = safetensors.numpy.load((folder / USERS).read_bytes()) if (folder / USERS).exists() else {}
    (folder / USERS).write_bytes(
        safetensors.numpy.save(earlier | {name: np.ascontiguousarray(own) for name, own in arrays.items()})
    )


def seal(folder: Path, result: dict[str, Any]) -> None:
    """Write ``result.json``, with a record of what the finished folder holds, so that a later change is noticed."""
    files = {name: _digest_of(folder / name) for name in _SEALED if (folder / name).is_file()}
    write_json(
        folder / RESULT, result | {"files": files, "trained_with": _shaping(read_yaml(folder / CONFIG))}
    )


@dataclass(frozen=True)
class RunFolder:
    """A run folder, with what its user has said about it: none of that can be stored in it."""

    path: Path
    result: dict[str, Any]
    custom_class: str | type | None = None
    overrides: dict[str, Any] = field(default_factory=dict)  # settings that go over the stored ones
    log: Log | None = None  # where it was trained on DataFrames just now

    @classmethod
    def open(cls, run: "RunSource", model: str | type | None = None, **overrides: Any) -> "RunFolder":
        """``run`` is a path, or a loaded run. ``model`` counts only for a run of the user's own class."""
        if isinstance(known := getattr(run, "folder", run), RunFolder):
            return replace(known, overrides=known.overrides | overrides)
        path = Path(run).expanduser()
        finish_interrupted_swap(path)
        if not (path / RESULT).is_file():
            cause = f"it has no {RESULT}" if path.is_dir() else "there is no such folder"
            raise InputError(f"{path} is not a run folder: {cause}.")
        try:
            result = migrations.run_result(read_versioned(path / RESULT, FORMAT), path)
        except (KeyError, TypeError):
            result = {}
        if not {"model", "own_model", "text_fingerprint", "files", "trained_with"} <= result.keys():
            raise InputError(f"{path} is not a run folder: its {RESULT} is not that of a training run.")
        return cls(path, result, model if result["own_model"] else None, overrides)

    def __fspath__(self) -> str:
        return str(self.path)

    def settings(self) -> dict[str, Any]:
        """The stored ones."""
        values = migrations.settings(read_yaml(self.file(CONFIG)))
        for key, then in self.result["trained_with"].items():
            if values.get(key) != then:
                raise InputError(
                    f"{self.path / CONFIG} has been edited: the weights were trained with {key}: {then}."
                )
        return {key: value for key, value in values.items() if key not in ("model", "dataset")}

    def holds(self, name: str) -> bool:
        return name in self.result["files"] and (name != USERS or (self.path / name).exists())

    def file(self, name: str) -> Path:
        path, sealed = self.path / name, self.result["files"].get(name)
        if not path.is_file():
            raise InputError(f"{path} is missing. Copy the whole run folder.")
        if sealed and _digest_of(path) != sealed:
            raise InputError(f"{path} is damaged, or is another run's. Copy the whole run folder again.")
        return path

    def fingerprint(self) -> str:
        """It stays the same when the folder is moved."""
        files = self.result["files"]
        return digest(files if all(files.values()) else digest(files=[self.file(WEIGHTS)]))

    def check(self) -> Self:
        self.settings()
        for name in filter(self.holds, self.result["files"]):
            self.file(name)
        return self

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        try:
            arrays = safetensors.numpy.load_file(self.file(name))
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{self.path / name} is damaged ({error}). Copy it again.") from error
        for key in (key for key, array in arrays.items() if np.isnan(array).any()):
            raise InputError(f"{self.path / name} is damaged: {key} holds NaN. Copy it again.")
        return arrays

    def users(self) -> dict[str, np.ndarray]:
        return self.arrays(USERS) if self.holds(USERS) else {}

    def weights(self) -> dict[str, Tensor]:
        arrays = migrations.weights(self.arrays(WEIGHTS))
        arrays |= {
            name.removeprefix("weights."): own
            for name, own in self.users().items()
            if name.startswith("weights.")
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


RunSource = str | InstanceOf[os.PathLike]
"""A run folder's path, or a loaded run."""


def load_weights(network: nn.Module, weights: Mapping[str, Any]) -> None:
    try:
        network.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The run's weights do not fit its model and the settings in {CONFIG}.") from error
