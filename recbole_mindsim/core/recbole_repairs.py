"""What RecBole 1.2.0 needs to run its own models on today's NumPy, SciPy and torch."""

import functools
import hashlib
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse
import torch
from recbole.config import Config
from recbole.trainer import Trainer

from recbole_mindsim.core.errors import InputError

_written: set[bytes] = set()
"""Digests of the checkpoints that this process has saved."""


def repair_recbole() -> None:
    # RecBole's own version raises on NumPy 2, and np.float is the one alias that it goes on to use.
    Config.compatibility_settings = lambda config: setattr(np, "float", float)
    if not hasattr(scipy.sparse.dok_matrix, "_update"):  # which its graph models call
        scipy.sparse.dok_matrix._update = _set_cells
    wrap_in_place(Trainer._save_checkpoint, _save_and_remember)
    for function in (Trainer.evaluate.__wrapped__, Trainer.resume_checkpoint):
        wrap_in_place(function, functools.partial(loading_with, load_own_pickle))


def wrap_in_place(function: Any, wrapper: Callable[..., Any]) -> None:
    """Make ``function`` call ``wrapper(its old self, ...)``, also under names that were imported earlier."""
    old = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    function.__code__ = (lambda *args, _call, **kwargs: _call(*args, **kwargs)).__code__
    function.__defaults__, function.__kwdefaults__ = None, {"_call": functools.partial(wrapper, old)}


def loading_with(load: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``function``, in which ``torch.load(...)`` is ``load(the usual one, ...)``."""
    with patch.object(torch, "load", functools.partial(load, torch.load)):
        return function(*args, **kwargs)


def load_own_pickle(load: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    """``torch.load``, which also takes the very bytes that this process saved. Other files get no more trust."""
    if isinstance(file, str | Path) and Path(file).is_file():
        content = Path(file).read_bytes()
        if hashlib.sha256(content).digest() in _written:
            kwargs["weights_only"] = False
            return load(io.BytesIO(content), *args, **kwargs)
    try:
        return load(file, *args, **kwargs)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file} is a pickle that this process did not write, and loading it could run code. "
            "Train a stock RecBole model and load it in one process."
        ) from None


def _save_and_remember(save: Callable[..., None], trainer: Trainer, *args: Any, **kwargs: Any) -> None:
    save(trainer, *args, **kwargs)
    if trainer.config["local_rank"] == 0:
        _written.add(
            hashlib.sha256(
                Path(kwargs.get("saved_model_file", trainer.saved_model_file)).read_bytes()
            ).digest()
        )


def _set_cells(matrix: scipy.sparse.dok_matrix, cells: dict[tuple[int, int], float]) -> None:
    matrix[tuple(np.array(list(cells)).T)] = list(cells.values())
