"""RecBole's ``Config`` from our settings, and our settings from a ``Config``."""

from pkgutil import resolve_name
from typing import Any

import torch
from recbole.config import Config
from recbole.evaluator import register as metric_registry

from recbole_mindsim.errors import InputError
from recbole_mindsim.settings.resolve import Schema, resolve
from recbole_mindsim.settings.schema import Settings

METRICS = ["ImpressionAUC", "ImpressionMindMRR", "ImpressionNDCG", "ImpressionMRR", "ImpressionPrecision"]


def impression_mode() -> dict[str, Any]:
    """What makes RecBole rank logged candidates, with no sampling of its own."""
    return {
        "metrics": list(METRICS),
        "train_neg_sample_args": None,
        "eval_args": {"mode": "labeled", "order": "TO"},
        "repeatable": True,
    }


def register_metrics() -> None:
    for name in METRICS:
        metric = resolve_name(f"recbole_mindsim.evaluator.metrics:{name}")
        metric_registry.metrics_dict[name.lower()] = metric
        metric_registry.metric_types[name.lower()] = metric.metric_type
        metric_registry.metric_information[name.lower()] = metric.metric_need


def device_of(settings: Settings) -> torch.device:
    if not (settings.use_gpu and settings.gpu_id and torch.cuda.is_available()):
        return torch.device("cpu")
    if int(settings.gpu_id) >= torch.cuda.device_count():
        raise InputError(f"gpu_id is {settings.gpu_id}, but CUDA sees {torch.cuda.device_count()} devices.")
    return torch.device("cuda", int(settings.gpu_id))


class NewsConfig(Config):
    """A ``Config`` that reads no ``sys.argv``, passes nothing to ``eval`` and sets no environment variable."""

    def __init__(self, model: type, settings: Settings, **extra: Any) -> None:
        register_metrics()
        self.settings = settings
        values = dict(settings) | impression_mode() | extra
        super().__init__(model, "impressions", config_dict=values)

    def compatibility_settings(self) -> None:
        """RecBole's version raises on NumPy 2, and only its own datasets need it."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _init_device(self) -> None:
        self.final_config_dict.update(device=device_of(self.settings), single_spec=True, local_rank=0)


def settings_of(config: Config, schema: type[Schema]) -> Schema:
    """The checked settings in either kind of ``Config``."""
    if isinstance(config, NewsConfig) and isinstance(config.settings, schema):
        return config.settings
    return resolve(schema, config.final_config_dict, {})
