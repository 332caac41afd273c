"""Sends the TensorBoard curves of RecBole's ``Trainer`` where we want them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch


def curves_to(writer: Any) -> AbstractContextManager[object]:
    """A ``Trainer`` made in this block writes to ``writer``, and makes no folder in the current directory."""
    return patch("recbole.trainer.trainer.get_tensorboard", lambda logger: writer)
