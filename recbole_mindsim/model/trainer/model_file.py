"""Writes and reads the ``saved_model_file`` of a model that is trained inside RecBole.

Where RecBole would write a pickle, this is a safetensors file with the weights, and the settings as JSON metadata.
"""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from recbole.config import Config

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import known_model
from recbole_mindsim.core.settings import MACHINE_SETTINGS
from recbole_mindsim.core.storage import replace_file
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.response_network import with_current_inputs
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import PlainConfig

FORMAT = 4
SUFFIX = ".safetensors"
_RECBOLE_KEYS = ("metrics", "metric_decimal_place", "USER_ID_FIELD", "ITEM_ID_FIELD")
"""The settings of RecBole that are stored beside the model's."""


def save_model_file(path: Path, model: NewsRecommender, config: Config) -> None:
    """Write the weights, and what is needed to rebuild the model and its dataset."""
    metadata = {
        "format": FORMAT,
        "model": config["model"],
        "data": str(Path(config["data_path"]).resolve()),
        # Loading compares this with the new model's, to notice news vectors other than those of training.
        "news_space": model.projection_fingerprint,
        "settings": model.settings.stored() | {key: config[key] for key in _RECBOLE_KEYS},
    }
    # safetensors keeps only strings as metadata, so all of ours is one JSON text under the key "facts".
    replace_file(path, weights_as_bytes(model, {"facts": json.dumps(metadata)}))


def weights_as_bytes(model: NewsRecommender, metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of a safetensors file with the model's weights."""
    weights = {name: value.cpu().clone().contiguous() for name, value in model.state_dict().items()}
    return safetensors.torch.save(weights, metadata)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the weights and the metadata, which is empty for a file of weights alone."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Open a run folder with recbole_mindsim.load.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get("facts", "{}"))
        weights = safetensors.torch.load_file(path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read as a news model's saved_model_file: {error}") from error
    if metadata.get("format", FORMAT) > FORMAT:
        raise InputError(f"{path} is of format {metadata['format']}. Upgrade recbole-mindsim to read it.")
    # The file may be from an earlier version, with other names of weights or fewer inputs of a response network.
    return with_current_inputs(migrations.weights(weights)), metadata


def as_recbole_checkpoint(path: Path) -> dict[str, Any]:
    """Read a model file into the dictionary that RecBole's ``load_data_and_model`` expects from ``torch.load``.

    The file can name only a bundled model, and set only its known settings. Nothing in it is evaluated as code.
    """
    weights, metadata = read_model_file(path)
    if "settings" not in metadata:
        raise InputError(
            f"{path} holds weights without their settings. Open a run folder with recbole_mindsim.load, "
            "or build the model and call trainer.evaluate(test_data, model_file=...)."
        )
    # Within RecBole, a model of ours has the prefix "News" if RecBole already uses its name.
    model_name = known_model(metadata["model"].removeprefix("News"))
    model = find_model(model_name).cls
    data_folder = Path(metadata["data"])
    # Settings that describe the machine that wrote the file are not taken over.
    allowed = {*model.schema().model_fields, *_RECBOLE_KEYS} - MACHINE_SETTINGS
    stored_settings = migrations.settings(metadata["settings"])
    values = {key: value for key, value in stored_settings.items() if key in allowed}
    values["data_path"] = str(data_folder.parent)
    config = PlainConfig(model.__name__, data_folder.name, config_dict=values)
    return {"config": config, "state_dict": weights}
