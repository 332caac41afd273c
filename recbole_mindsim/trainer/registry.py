"""Which trainer a model has, and the same told to RecBole's registries. No stock entry is replaced."""

import functools
import sys

import numpy as np
import recbole.data.dataset
import recbole.trainer
from recbole.config import Config

from recbole_mindsim.evaluator.metrics import register_metrics
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.mindsim.model import MINDSim
from recbole_mindsim.settings.bundled import names_in
from recbole_mindsim.settings.resolve import defaults
from recbole_mindsim.trainer.config import impression_mode
from recbole_mindsim.trainer.impressions import NewsTrainer
from recbole_mindsim.trainer.mindsim import MINDSimTrainer


def trainer_of(model: type[NewsRecommender]) -> type[NewsTrainer]:
    return MINDSimTrainer if issubclass(model, MINDSim) else NewsTrainer


@functools.cache
def register() -> None:
    """Let RecBole's own ``run_recbole(model="MINDSim", ...)`` train our models on converted files.

    A model whose short name RecBole already uses has the prefix ``News`` there, as ``NewsRandom`` does.
    """
    register_metrics()
    short_names = {find_model(name).cls: name for name in names_in("model")}
    for model in short_names:
        name = model.__name__
        sys.modules[f"recbole.model.sequential_recommender.{name.lower()}"] = sys.modules[model.__module__]
        setattr(recbole.trainer, f"{name}Trainer", trainer_of(model))
        setattr(recbole.data.dataset, f"{name}Dataset", NewsDataset)

    load_stock_defaults = Config._load_internal_config_dict

    def load_defaults(config: Config, name: str, model: type, dataset: str) -> None:
        load_stock_defaults(config, name, model, dataset)
        if model in short_names:
            config.internal_config_dict.update(defaults(short_names[model]) | impression_mode())

    Config._load_internal_config_dict = load_defaults
    # RecBole's own version raises on NumPy 2, and np.float is the one alias that it goes on to use.
    Config.compatibility_settings = lambda config: setattr(np, "float", float)
