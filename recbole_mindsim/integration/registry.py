"""Adds our names to RecBole's registries. No stock entry is replaced."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import numpy as np
import recbole.data.dataset
import recbole.trainer
import recbole.trainer.trainer
from recbole.config import Config

from recbole_mindsim.integration.config import impression_mode, register_metrics
from recbole_mindsim.settings.bundled import names_in
from recbole_mindsim.settings.resolve import defaults, model_properties


@functools.cache
def register() -> None:
    """Let RecBole's own ``run_recbole(model="MINDSim", ...)`` train our models on converted files.

    A model whose short name RecBole already uses has the prefix ``News`` there, as ``NewsRandom`` does.
    """
    register_metrics()
    short_names = {resolve_name(model_properties(name)["class"]): name for name in names_in("model")}
    dataset = resolve_name("recbole_mindsim.inputs.dataset:NewsDataset")
    for model in short_names:
        name = model.__name__
        sys.modules[f"recbole.model.sequential_recommender.{name.lower()}"] = sys.modules[model.__module__]
        setattr(recbole.trainer, f"{name}Trainer", resolve_name(model.trainer))
        setattr(recbole.data.dataset, f"{name}Dataset", dataset)

    load_stock_defaults = Config._load_internal_config_dict

    def load_defaults(config: Config, name: str, model: type, dataset: str) -> None:
        load_stock_defaults(config, name, model, dataset)
        if model in short_names:
            config.internal_config_dict.update(defaults(short_names[model]) | impression_mode())

    Config._load_internal_config_dict = load_defaults
    # RecBole's own version raises on NumPy 2, and np.float is the one alias that it goes on to use.
    Config.compatibility_settings = lambda config: setattr(np, "float", float)


@contextmanager
def curves_to(writer: Any) -> Iterator[None]:
    """A ``Trainer`` made in this block writes to ``writer``, and makes no folder in the current directory."""
    stock = recbole.trainer.trainer.get_tensorboard
    recbole.trainer.trainer.get_tensorboard = lambda logger: writer
    try:
        yield
    finally:
        recbole.trainer.trainer.get_tensorboard = stock
