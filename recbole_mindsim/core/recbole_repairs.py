"""Patches RecBole 1.2.0 so that its stock models run on current versions of NumPy, SciPy and torch."""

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

_saved_checkpoint_digests: set[bytes] = set()
"""The SHA-256 digests of the checkpoints that this process has saved."""


def repair_recbole() -> None:
    """Apply all the patches of this module."""
    # RecBole's version of this method raises on NumPy 2. Of the aliases that it sets, only np.float is used.
    Config.compatibility_settings = lambda config: setattr(np, "float", float)
    # RecBole's graph models call this private method, which SciPy has removed.
    if not hasattr(scipy.sparse.dok_matrix, "_update"):
        scipy.sparse.dok_matrix._update = _set_cells
    # RecBole's checkpoints hold a pickled Config, which torch.load refuses by default.
    wrap_in_place(Trainer._save_checkpoint, _save_and_remember)
    # ``evaluate`` is decorated with ``torch.no_grad``, and ``__wrapped__`` is the function beneath.
    for function in (Trainer.evaluate.__wrapped__, Trainer.resume_checkpoint):
        wrap_in_place(function, functools.partial(loading_with, load_trusted_pickle))


def wrap_in_place(function: Any, wrapper: Callable[..., Any]) -> None:
    """Make ``function(...)`` call ``wrapper(original, ...)``, where ``original`` is a copy of the function.

    The function object keeps its identity and gets new code, so modules that have already imported it see the
    change too.
    """

    # New code cannot bring a closure along, so the wrapper reaches it as the default of a keyword argument.
    def forward(*args: Any, _call: Callable[..., Any], **kwargs: Any) -> Any:
        return _call(*args, **kwargs)

    original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    function.__code__ = forward.__code__
    function.__defaults__ = None
    function.__kwdefaults__ = {"_call": functools.partial(wrapper, original)}


def loading_with(load: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``function``. While it runs, ``torch.load(...)`` calls ``load(the original torch.load, ...)``."""
    with patch.object(torch, "load", functools.partial(load, torch.load)):
        return function(*args, **kwargs)


def load_trusted_pickle(load: Callable[..., Any], file: Any, *args: Any, **kwargs: Any) -> Any:
    """Load ``file`` with ``load``, which is ``torch.load``, and allow any pickle that this process saved.

    Such a checkpoint is recognised by its exact bytes. Other files are trusted no more than torch trusts them.
    """
    if isinstance(file, str | Path) and Path(file).is_file():
        content = Path(file).read_bytes()
        if hashlib.sha256(content).digest() in _saved_checkpoint_digests:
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
    """Save a checkpoint with RecBole's ``save``, and record its digest for ``load_trusted_pickle``."""
    save(trainer, *args, **kwargs)
    if trainer.config["local_rank"] == 0:  # The other processes of a distributed run write no file.
        checkpoint = Path(kwargs.get("saved_model_file", trainer.saved_model_file))
        _saved_checkpoint_digests.add(hashlib.sha256(checkpoint.read_bytes()).digest())


def _set_cells(matrix: scipy.sparse.dok_matrix, cells: dict[tuple[int, int], float]) -> None:
    """Write ``cells``, which maps (row, column) to a value, into ``matrix``."""
    coordinates = tuple(np.array(list(cells)).T)
    matrix[coordinates] = list(cells.values())
