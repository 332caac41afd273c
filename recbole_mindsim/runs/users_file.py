"""The one file of a run that says anything about a real user. Without it every user is new."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from recbole_mindsim.model.trainer.model_file import weights_as_bytes
from recbole_mindsim.runs.fit import Fit
from recbole_mindsim.runs.folder import WEIGHTS, add_to_users_file


def write_weights_and_users(folder: Path, fit: Fit) -> None:
    """A table with a row for each user keeps only a stranger's row among the shared weights."""
    weights = safetensors.numpy.load(weights_as_bytes(fit.trainer.model))
    ids, private = fit.fitted.vocabularies["user"], {}
    if any(len(ids) + 1 in array.shape for array in weights.values()):
        for name, shape in _shapes_without_users(fit).items():
            if weights[name].shape != shape:
                private[f"weights.{name}"] = weights[name]
                weights[name] = np.ascontiguousarray(weights[name][tuple(map(slice, shape))])
    if private or not fit.kind.is_bundled:  # what a class of the user's own does with its users is not known
        add_to_users_file(folder, private | {"ids": np.frombuffer(json.dumps(ids).encode(), np.uint8)})
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(weights))


def _shapes_without_users(fit: Fit) -> dict[str, tuple[int, ...]]:
    data = copy.copy(fit.data)
    data.fitted = replace(fit.fitted, vocabularies=fit.fitted.vocabularies | {"user": []})
    data.is_restored = True
    with torch.random.fork_rng(devices=[]):
        return {
            name: tuple(own.shape)
            for name, own in fit.kind.cls(fit.trainer.config, data).state_dict().items()
        }
