"""Chooses the trainer of a model, and registers our models, trainers and dataset with RecBole.

None of RecBole's entries is replaced.

``wrap_in_place(function, wrapper)`` makes every call of ``function`` run ``wrapper(original, ...)``, even in modules
that have already imported it.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import recbole.data.dataset
import recbole.trainer
from recbole.config import Config
from recbole.utils import case_study
from torch import Tensor

from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.recbole_repairs import (
    load_trusted_pickle,
    loading_with,
    repair_recbole,
    wrap_in_place,
)
from recbole_mindsim.core.resolve import defaults
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.evaluator.full_sort import catalogue_scores
from recbole_mindsim.model.evaluator.metrics import register_metrics
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.mindsim.model import MINDSim
from recbole_mindsim.model.trainer.config import NewsConfig, impression_mode
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.mindsim import MINDSimTrainer
from recbole_mindsim.model.trainer.model_file import SUFFIX, as_recbole_checkpoint
from recbole_mindsim.model.trainer.stage import dataset_of
from recbole_mindsim.model.trainer.stock_settings import adapt_recbole_settings


def trainer_of(model: type[NewsRecommender]) -> type[NewsTrainer]:
    """Return the class of trainer for the class ``model``."""
    return MINDSimTrainer if issubclass(model, MINDSim) else NewsTrainer


@functools.cache
def register() -> None:
    """Let RecBole's own ``run_recbole`` train our models on converted files.

    A model whose short name RecBole already uses has the prefix ``News`` there, as ``NewsRandom`` does.

    Example:
        >>> recbole_mindsim.register()
        >>> run_recbole(model="MINDSim", dataset="news", config_dict={"data_path": "dataset"})
    """
    register_metrics()
    # This maps the class of each bundled model to the name that our commands know it by.
    short_names = {find_model(name).cls: name for name in names_in("model")}
    for model in short_names:
        _register_model(model)

    # Each wrapper's first argument is the RecBole function that it wraps.
    def load_defaults(
        original: Callable[..., None], config: Config, name: str, model: type, dataset: str
    ) -> None:
        """Load RecBole's default settings into ``config``, and put ours over them for one of our models."""
        original(config, name, model, dataset)
        if model in short_names:
            # ``impression_mode`` makes RecBole rank the logged candidates, and sample no negatives.
            config.internal_config_dict.update(defaults(short_names[model]) | impression_mode())

    def final_settings(original: Callable[..., dict[str, Any]], config: Config) -> dict[str, Any]:
        """Return RecBole's merged settings, checked and adapted if RecBole itself is running one of our models."""
        values = original(config)
        if config.model_class in short_names and not isinstance(config, NewsConfig):
            # ``external_config_dict`` holds the settings that the user gave.
            return adapt_recbole_settings(values, config.external_config_dict)
        return values

    from recbole.quick_start import load_data_and_model  # it imports Ray, which takes seconds

    repair_recbole()  # this patches what fails in RecBole on current NumPy, SciPy and torch
    wrap_in_place(Config._load_internal_config_dict, load_defaults)
    wrap_in_place(Config._get_final_config_dict, final_settings)
    # While RecBole's function runs, ``_load_checkpoint`` takes the place of ``torch.load``.
    wrap_in_place(load_data_and_model, functools.partial(loading_with, _load_checkpoint))
    # ``__wrapped__`` is the function under RecBole's ``torch.no_grad`` decorator.
    wrap_in_place(case_study.full_sort_scores.__wrapped__, _full_sort_scores)


def _register_model(model: type[NewsRecommender]) -> None:
    """Put the model's module, trainer and dataset where RecBole looks for them by the name of its class."""
    name = model.__name__
    sys.modules[f"recbole.model.sequential_recommender.{name.lower()}"] = sys.modules[model.__module__]
    setattr(recbole.trainer, f"{name}Trainer", trainer_of(model))
    setattr(recbole.data.dataset, f"{name}Dataset", NewsDataset)


def _load_checkpoint(torch_load: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for ``torch.load`` in RecBole's ``load_data_and_model``, so that it also reads our model files."""
    # A folder goes to our reader too, whose error says how to open a run folder.
    if isinstance(file, str | Path) and (Path(file).suffix == SUFFIX or Path(file).is_dir()):
        return as_recbole_checkpoint(Path(file))
    # This allows a full pickle only if this process saved it. Other files get torch's usual restrictions.
    return load_trusted_pickle(torch_load, file, *args, **kwargs)


def _full_sort_scores(
    original: Callable[..., Tensor], uid_series: Any, model: Any, test_data: Any, device: Any = None
) -> Tensor:
    """Extend RecBole's ``full_sort_scores``, which is ``original``, to our models."""
    if not isinstance(model, NewsRecommender):
        return original(uid_series, model, test_data, device)
    scores = catalogue_scores(model, dataset_of(test_data), np.atleast_1d(uid_series))
    return scores.to(device or "cpu")
