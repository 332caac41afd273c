"""Names, checks and reads the files of a run folder. Reading them needs no RecBole, and runs no code.

A finished folder is *sealed*: its ``result.json`` records a digest of each file that the model needs, and the settings
that the weights depend on. A file that is later damaged, edited or taken from another run is therefore noticed.

The functions of ``migrations`` convert what an earlier version stored to the present format.
"""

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
from recbole_mindsim.model.layers.response_network import with_current_inputs

FORMAT = 4
RESULT = "result.json"
CONFIG = "config.yaml"
SCORES = "scores.tsv"
WEIGHTS = "model.safetensors"
PROJECTION = "projection.safetensors"
VOCABULARIES = "vocabularies.json"
ITEM_VECTORS = "item_vectors.parquet"
TUNED_ENCODER = "text_model"
USERS = "users.safetensors"
"""This holds the real users' ids, histories and embeddings. It may be left out of a copy of the folder."""
# Only a simulator has the next four files.
SIMULATOR = "simulator.safetensors"
BEHAVIOUR = "behaviour.safetensors"
NEWS = "news.parquet"
ENTITIES = "entities.parquet"
_SEALED = (WEIGHTS, PROJECTION, VOCABULARIES, ITEM_VECTORS, SIMULATOR, BEHAVIOUR, NEWS, ENTITIES, USERS)
"""These files belong together, so ``result.json`` holds a digest of each."""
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
"""These settings of particular models can change without making the weights mean something else."""
_REQUIRED_RESULT_KEYS = {"model", "own_model", "text_fingerprint", "files", "trained_with"}
"""Other commands write a ``result.json`` too. Only that of a training run has all of these keys."""


def earlier_files(folder: Path, text_model: str) -> list[str]:
    """Return glob patterns for all that an earlier run in ``folder`` may have written, so that it can be replaced.

    A fine-tuned text model is left out if it is the ``text_model`` that the new run starts from.
    """
    patterns = [WEIGHTS, PROJECTION, VOCABULARIES, RESULT, CONFIG, SCORES]
    # These two stages of training each have a folder of learning curves. The GAN has none.
    patterns += [f"tensorboard/{stage}/**/events.out.tfevents.*" for stage in ("histories", "clicks")]
    with suppress(InputError):  # the folder may hold no run
        recorded_files = RunFolder.open(folder).result["files"]
        patterns += [name for name in _SEALED if name in recorded_files]
        is_encoder_in_use = Path(text_model).expanduser().resolve() == (folder / TUNED_ENCODER).resolve()
        # Only a run that fine-tuned its text model, for ``finetune_steps`` steps, stored a copy of it.
        if read_yaml(folder / CONFIG).get("finetune_steps") and not is_encoder_in_use:
            patterns.append(f"{TUNED_ENCODER}/*")
    return patterns


def files_that_may_clash(settings: Settings) -> list[str]:
    """Return the names of those files of a run with ``settings`` that could overwrite a user's own data file.

    These are the run's tables, whose names, such as ``news.parquet``, are common for input files too.
    """
    names = [SCORES]
    if settings.makes_simulator:
        names += [NEWS, ENTITIES]
    if not settings.reads_text:
        names.append(ITEM_VECTORS)
    return names


def _settings_bound_to_weights(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in ``config`` that cannot change without making the trained weights meaningless."""
    # The settings that all models share may change, except the length of a history, which sizes some models' layers.
    common_settings = Settings.model_fields.keys() - {"MAX_ITEM_LIST_LENGTH"}
    changeable = common_settings | _TRAINING_ONLY | {"model", "dataset"}
    return {key: value for key, value in config.items() if key not in changeable}


def _file_digest(path: Path) -> str:
    """Return a file's digest. White space in JSON is ignored, since version control may change its line ends."""
    if path.suffix == ".json":
        return digest(path.read_bytes().split())
    return digest(files=[path])


def add_to_users_file(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """Add ``arrays`` to the file of data on real users in ``folder``, and create that file if there is none."""
    path = folder / USERS
    earlier_arrays = safetensors.numpy.load(path.read_bytes()) if path.exists() else {}
    new_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    path.write_bytes(safetensors.numpy.save(earlier_arrays | new_arrays))


def seal(folder: Path, result: dict[str, Any]) -> None:
    """Write ``result`` as ``result.json``, with a record of the finished folder, so that a later change is noticed.

    The key "files" holds the digest of each file by name, and "trained_with" the settings that the weights depend on.
    """
    digests = {name: _file_digest(folder / name) for name in _SEALED if (folder / name).is_file()}
    trained_with = _settings_bound_to_weights(read_yaml(folder / CONFIG))
    write_json(folder / RESULT, result | {"files": digests, "trained_with": trained_with})


@dataclass(frozen=True)
class RunFolder:
    """A run folder and its ``result.json``, together with what the caller has supplied that a folder cannot store."""

    path: Path
    result: dict[str, Any]
    custom_class: str | type | None = None  # the class or ``module:Class`` of a model that is not bundled
    overrides: dict[str, Any] = field(default_factory=dict)  # settings that take the place of the stored ones
    log: Log | None = None  # the training log, if the run was trained on DataFrames in this process

    @classmethod
    def open(cls, run: "RunSource", model: str | type | None = None, **overrides: Any) -> "RunFolder":
        """Open ``run``, which is a path or a loaded run.

        ``model`` is the class or ``module:Class`` of a user's own model, and is ignored for a run of a bundled one.
        ``overrides`` are settings that take the place of the stored ones.
        """
        opened_folder = getattr(run, "folder", run)
        if isinstance(opened_folder, RunFolder):
            return replace(opened_folder, overrides=opened_folder.overrides | overrides)
        path = Path(run).expanduser()
        finish_interrupted_swap(path)  # a command may have been stopped while it moved this run into place
        if not (path / RESULT).is_file():
            cause = f"it has no {RESULT}" if path.is_dir() else "there is no such folder"
            raise InputError(f"{path} is not a run folder: {cause}.")
        try:
            result = migrations.run_result(read_versioned(path / RESULT, FORMAT), path)
        except (KeyError, TypeError):  # another command's result lacks the keys that a migration reads
            result = {}
        if not result.keys() >= _REQUIRED_RESULT_KEYS:
            raise InputError(f"{path} is not a run folder: its {RESULT} is not that of a training run.")
        # "own_model" is true for a run of a user's model class, and false for a bundled model.
        return cls(path, result, model if result["own_model"] else None, overrides)

    def __fspath__(self) -> str:
        return str(self.path)

    def settings(self) -> dict[str, Any]:
        """Return the stored settings, without the overrides. An edit to one that the weights depend on is refused."""
        values = migrations.settings(read_yaml(self.file(CONFIG)))
        for key, trained_value in self.result["trained_with"].items():
            if values.get(key) != trained_value:
                raise InputError(
                    f"{self.path / CONFIG} has been edited: the weights were trained with {key}: {trained_value}."
                )
        return {key: value for key, value in values.items() if key not in ("model", "dataset")}

    def holds(self, name: str) -> bool:
        """Return whether the file ``name`` is part of this run. ``USERS`` counts only if it has not been removed."""
        return name in self.result["files"] and (name != USERS or (self.path / name).exists())

    def file(self, name: str) -> Path:
        """Return the path of the file ``name``, after checking that it is there and matches any recorded digest."""
        path = self.path / name
        recorded_digest = self.result["files"].get(name)
        if not path.is_file():
            raise InputError(f"{path} is missing. Copy the whole run folder.")
        if recorded_digest and _file_digest(path) != recorded_digest:
            raise InputError(f"{path} is damaged, or is another run's. Copy the whole run folder again.")
        return path

    def fingerprint(self) -> str:
        """Return a digest that identifies the run, and stays the same when the folder is moved."""
        digests = self.result["files"]
        if all(digests.values()):
            return digest(digests)
        return digest(digest(files=[self.file(WEIGHTS)]))  # format 1 recorded no digests

    def check(self) -> Self:
        """Check the settings and every file against the record in ``result.json``, and return this folder."""
        self.settings()
        for name in filter(self.holds, self.result["files"]):
            self.file(name)
        return self

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """Read the safetensors file ``name``, and refuse it if it is damaged or holds NaN."""
        try:
            arrays = safetensors.numpy.load_file(self.file(name))
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{self.path / name} is damaged ({error}). Copy it again.") from error
        for key, array in arrays.items():
            if np.isnan(array).any():
                raise InputError(f"{self.path / name} is damaged: {key} holds NaN. Copy it again.")
        return arrays

    def users(self) -> dict[str, np.ndarray]:
        """Return the arrays of the file ``USERS`` by name, or an empty dictionary if the folder has no such file."""
        return self.arrays(USERS) if self.holds(USERS) else {}

    def weights(self) -> dict[str, Tensor]:
        """Return the model's state dict. Its tables of users are complete only if the folder has ``USERS``."""
        arrays = migrations.weights(self.arrays(WEIGHTS))
        # An array named "weights.NAME" is the whole table NAME, of which the shared weights hold only row 0.
        for name, array in self.users().items():
            if name.startswith("weights."):
                arrays[name.removeprefix("weights.")] = array
        # This rearranges the weights of any response network, in case inputs were added since it was stored.
        return with_current_inputs(arrays)


RunSource = str | InstanceOf[os.PathLike]
"""A run is named by the path of its folder, or is passed already loaded."""


def load_weights(network: nn.Module, weights: Mapping[str, Any]) -> None:
    """Load a run's ``weights`` into ``network``, and report a mismatch as an ``InputError``."""
    try:
        network.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The run's weights do not fit its model and the settings in {CONFIG}.") from error
