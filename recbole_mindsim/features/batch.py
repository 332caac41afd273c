"""Defines the batches of tensors that models are given."""

from typing import Any, Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor


class Tensors(Interaction):
    """A RecBole ``Interaction`` that is made from arrays, and keeps its class when it moves to a device."""

    @classmethod
    def of(cls, **arrays: np.ndarray) -> Self:
        """Turn the named ``arrays`` into tensors: floats become float32, and integers become int64."""
        dtypes = {"f": torch.float32, "b": torch.bool, "i": torch.int64}
        return cls(
            {name: torch.as_tensor(array, dtype=dtypes[array.dtype.kind]) for name, array in arrays.items()}
        )

    def to(self, device: Any, selected_field: Any = None) -> Self:
        """Return a copy on ``device``. If ``selected_field`` names some fields, only those are moved, as in RecBole."""
        return type(self)(super().to(device, selected_field).interaction)


class Batch(Tensors):
    """A batch has one row per impression. Articles are given by number, and lists are padded on the right with 0.

    Attributes:
        history: [batch, length], the user's latest clicks before the impression, oldest first.
        candidates: [batch, candidates], the articles that were shown.
        labels: [batch, candidates], 1.0 for a click. Only training batches have them.
        user: [batch], the user's number, or 0 for a user with no training impression.

    Example:
        >>> is_padding = batch.candidates == 0
    """

    history: Tensor
    candidates: Tensor
    labels: Tensor
    user: Tensor
    # MINDSim reads the history in two parts: the clicks from before the log, and those within it.
    prior_history: Tensor
    log_clicks: Tensor
    # Only a model that reads signals gets these two.
    signals: Tensor  # [batch, candidates, the model's ``signal_names``]
    labels_hidden: Tensor  # [batch], true if the signals leave out clicks (earlier_clicks=false)
    # Only a model that reads the click graph gets these two, and only for logged impressions.
    # They are [batch, articles, size + 1], as ``ClickGraph.readers_of`` returns them.
    history_readers: Tensor
    candidates_readers: Tensor


class ReaderBatch(Tensors):
    """All training impressions of a group of readers, so that MINDSim needs only one pass over a reader's clicks."""

    reader: Tensor  # [readers], their numbers in the log
    log_clicks: Tensor  # [readers, clicks], their clicks within the log, oldest first
    owner: Tensor  # [impressions], the row of the impression's reader in ``log_clicks``
    seen: Tensor  # [impressions], how many clicks in that row came before the impression
    candidates: Tensor  # [impressions, candidates]
    click_order: Tensor  # [impressions, clicks], the clicked columns of ``candidates`` plus one, shuffled
