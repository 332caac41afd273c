"""Builds RecBole's ``Config`` from our settings."""

import copy
from pathlib import Path
from typing import Any, ClassVar

import yaml
from recbole.config import Config

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.model.evaluator.metrics import METRICS, register_metrics


def impression_mode() -> dict[str, Any]:
    """Return the RecBole settings that make it rank the logged candidates, and sample no negatives itself."""
    return {
        "metrics": [metric.__name__ for metric in METRICS],
        "train_neg_sample_args": None,
        # In RecBole, "labeled" evaluates on the given labels without sampling, and "TO" is the order of time.
        "eval_args": {"mode": "labeled", "order": "TO"},
        "repeatable": True,  # RecBole requires this of sequential models
    }


class PlainConfig(Config):
    """A ``Config`` that does not read ``sys.argv``, and does not pass its values to ``eval`` as RecBole's does."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict


class NewsConfig(PlainConfig):
    """The ``Config`` of our commands. It holds their checked ``settings``, and sets no environment variable."""

    _defaults_by_file: ClassVar[dict[str, dict[str, Any]]] = {}

    def __init__(self, model: type, settings: Settings, **extra: Any) -> None:
        """``model`` is the model's class, and ``extra`` holds further keys, such as ``checkpoint_dir``."""
        register_metrics()
        self.settings = settings
        values = dict(settings) | impression_mode() | extra
        # RecBole requires the name of a dataset. This one is a placeholder, as we build the dataset ourselves.
        super().__init__(model, "impressions", config_dict=values)

    def _update_internal_config_dict(self, file: str) -> dict[str, Any]:
        """Take over the defaults in one of RecBole's own files. RecBole's version would parse it anew each time."""
        if file not in self._defaults_by_file:
            self._defaults_by_file[file] = yaml.load(Path(file).read_bytes(), self.yaml_loader) or {}
        defaults = copy.deepcopy(self._defaults_by_file[file])
        self.internal_config_dict.update(defaults)
        return defaults

    def compatibility_settings(self) -> None:
        """Do nothing. RecBole's version raises on NumPy 2, and only RecBole's datasets need it."""

    def _init_device(self) -> None:
        """Choose one device for one process. RecBole's version would set ``CUDA_VISIBLE_DEVICES``."""
        # ``single_spec`` and ``local_rank`` tell RecBole that training is not distributed.
        self.final_config_dict.update(device=device_of(self.settings), single_spec=True, local_rank=0)
