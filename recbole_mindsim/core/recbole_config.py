"""Connects our settings, device and TensorBoard writer to RecBole's ``Config`` and ``Trainer``."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from recbole.config import Config

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import Schema, resolve
from recbole_mindsim.core.settings import Settings


def device_of(settings: Settings) -> torch.device:
    """Return the GPU that the settings name, or the CPU if they name none or CUDA is not available."""
    if not (settings.use_gpu and settings.gpu_id and torch.cuda.is_available()):
        return torch.device("cpu")
    if int(settings.gpu_id) >= torch.cuda.device_count():
        raise InputError(f"gpu_id is {settings.gpu_id}, but CUDA sees {torch.cuda.device_count()} devices.")
    return torch.device("cuda", int(settings.gpu_id))


def settings_of(config: Config, schema: type[Schema]) -> Schema:
    """Return the settings in ``config`` as an instance of ``schema``.

    This package's ``Config`` carries them already checked. Those of a stock RecBole ``Config`` are checked here.
    """
    settings = vars(config).get("settings")
    if isinstance(settings, schema):
        return settings
    # RecBole has hidden all devices but those of its gpu_id, and numbers the rest from 0.
    device = config["device"]
    gpu_id = str(device.index or 0) if device.type == "cuda" else ""
    # RecBole's values are passed as the defaults, of which ``resolve`` ignores those that the schema lacks. The
    # empty dict holds the user's overrides, for which an unknown key would be an error.
    return resolve(schema, config.final_config_dict | {"gpu_id": gpu_id}, {})


def tensorboard_redirected_to(writer: Any) -> AbstractContextManager[object]:
    """Return a context in which a new ``Trainer`` sends its TensorBoard curves to ``writer``.

    Otherwise it would make a folder for them in the current directory.
    """
    return patch("recbole.trainer.trainer.get_tensorboard", lambda logger: writer)
