"""The files of a run folder. Reading them needs no RecBole, and runs no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.resolve import read_yaml
from recbole_mindsim.settings.schema import MACHINE_SETTINGS, Settings
from recbole_mindsim.storage import read_versioned

FORMAT = 2
RESULT = "result.json"
CONFIG = "config.yaml"
SCORES = "scores.tsv"
WEIGHTS = "model.safetensors"
PROJECTION = "projection.safetensors"
VOCABULARIES = "vocabularies.json"
TUNED_ENCODER = "text_model"
# A simulator's files
SIMULATOR = "simulator.safetensors"
BEHAVIOUR = "behaviour.safetensors"
NEWS = "news.parquet"
ENTITIES = "entities.parquet"


def stored_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=MACHINE_SETTINGS)


def write_config(path: Path, head: dict[str, Any], settings: Settings) -> None:
    path.write_text(yaml.safe_dump(head | stored_settings(settings), sort_keys=False), encoding="utf-8")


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
        values = read_yaml(self.file(CONFIG))
        return {key: value for key, value in values.items() if key not in ("model", "dataset")}

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(f"{self.path / name} is missing. Copy the whole run folder.")
        return self.path / name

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
