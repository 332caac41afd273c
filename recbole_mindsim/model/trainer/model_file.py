"""The ``saved_model_file`` of a run inside RecBole: weights and settings, without pickle."""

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
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import PlainConfig

FORMAT, SUFFIX = 4, ".safetensors"
_RECBOLE_KEYS = ("metrics", "metric_decimal_place", "USER_ID_FIELD", "ITEM_ID_FIELD")


def save_model_file(path: Path, model: NewsRecommender, config: Config) -> None:
    facts = {
        "format": FORMAT,
        "model": config["model"],
        "data": str(Path(config["data_path"]).resolve()),
        "news_space": model.news_space,
        "settings": model.settings.stored() | {key: config[key] for key in _RECBOLE_KEYS},
    }
    replace_file(path, weights_as_bytes(model, {"facts": json.dumps(facts)}))


def weights_as_bytes(model: NewsRecommender, metadata: dict[str, str] | None = None) -> bytes:
    weights = {name: value.cpu().clone().contiguous() for name, value in model.state_dict().items()}
    return safetensors.torch.save(weights, metadata)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights and the facts. A file of weights alone has no facts."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Open a run folder with recbole_mindsim.load.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {}).get("facts", "{}"))
        weights = safetensors.torch.load_file(path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read as a news model's saved_model_file: {error}") from error
    if facts.get("format", FORMAT) > FORMAT:
        raise InputError(f"{path} is of format {facts['format']}. Upgrade recbole-mindsim to read it.")
    return migrations.weights(weights), facts


def as_stock_checkpoint(path: Path) -> dict[str, Any]:
    """What ``load_data_and_model`` expects. The file can set only our settings, and none of it is evaluated."""
    weights, facts = read_model_file(path)
    if "settings" not in facts:
        raise InputError(
            f"{path} holds weights without their settings. Open a run folder with recbole_mindsim.load, "
            "or build the model and call trainer.evaluate(test_data, model_file=...)."
        )
    model, data = find_model(known_model(facts["model"].removeprefix("News"))).cls, Path(facts["data"])
    allowed = {*model.schema().model_fields, *_RECBOLE_KEYS} - MACHINE_SETTINGS
    values = {key: value for key, value in migrations.settings(facts["settings"]).items() if key in allowed}
    config = PlainConfig(model.__name__, data.name, config_dict=values | {"data_path": str(data.parent)})
    return {"config": config, "state_dict": weights}
