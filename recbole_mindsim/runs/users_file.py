"""Keeps what a model has learned about real users in one file, apart from the weights that can be shared.

No other file of a run says anything about a real user. Without that file, the model treats every user as new.
"""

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
    """Write the model's weights, with any table that has a row for each user going into the users' file.

    Of such a table, the shared weights keep only row 0, which stands for any unknown user.
    """
    weights = safetensors.numpy.load(weights_as_bytes(fit.trainer.model))
    user_ids = fit.fitted.vocabularies["user"]
    private_arrays = {}
    # A size can match by coincidence. The tables of users are those that shrink in a model without users.
    user_table_rows = len(user_ids) + 1
    if any(user_table_rows in array.shape for array in weights.values()):
        for name, shape in _shapes_without_users(fit).items():
            if weights[name].shape != shape:
                private_arrays[f"weights.{name}"] = weights[name]
                shared_part = tuple(slice(size) for size in shape)
                weights[name] = np.ascontiguousarray(weights[name][shared_part])
    # A custom model may use the users' ids in ways that its weights do not show, so they are always stored for it.
    if private_arrays or not fit.kind.is_bundled:
        encoded_ids = np.frombuffer(json.dumps(user_ids).encode(), np.uint8)
        add_to_users_file(folder, private_arrays | {"ids": encoded_ids})
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(weights))


def _shapes_without_users(fit: Fit) -> dict[str, tuple[int, ...]]:
    """Return the shape that each weight has when the same model is built with no known user."""
    data = copy.copy(fit.data)
    data.fitted = replace(fit.fitted, vocabularies=fit.fitted.vocabularies | {"user": []})
    data.is_restored = True  # The model is built as for loading, and so fits nothing to the data.
    with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the caller's random numbers
        model = fit.kind.cls(fit.trainer.config, data)
        return {name: tuple(weight.shape) for name, weight in model.state_dict().items()}
