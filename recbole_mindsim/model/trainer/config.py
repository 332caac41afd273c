"""RecBole's ``Config`` from our settings."""

from typing import Any

from recbole.config import Config

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.model.evaluator.metrics import METRICS, register_metrics


def impression_mode() -> dict[str, Any]:
    """What makes RecBole rank logged candidates, with no sampling of its own."""
    return {
        "metrics": [metric.__name__ for metric in METRICS],
        "train_neg_sample_args": None,
        "eval_args": {"mode": "labeled", "order": "TO"},
        "repeatable": True,
    }


class PlainConfig(Config):
    """A ``Config`` that reads no ``sys.argv`` and passes nothing to ``eval``."""

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict


class NewsConfig(PlainConfig):
    """That of our own commands, which also sets no environment variable."""

    def __init__(self, model: type, settings: Settings, **extra: Any) -> None:
        register_metrics()
        self.settings = settings
        values = dict(settings) | impression_mode() | extra
        super().__init__(model, "impressions", config_dict=values)

    def compatibility_settings(self) -> None:
        """RecBole's version raises on NumPy 2, and only its own datasets need it."""

    def _init_device(self) -> None:
        self.final_config_dict.update(device=device_of(self.settings), single_spec=True, local_rank=0)
