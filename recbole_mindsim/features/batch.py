"""The tensors that models are given."""

from typing import Any, Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor


class Tensors(Interaction):
    """An ``Interaction`` made from arrays, which keeps its class on the way to a device."""

    @classmethod
    def of(cls, **arrays: np.ndarray) -> Self:
        kinds = {"f": torch.float32, "b": torch.bool, "i": torch.int64}
        return cls(
            {name: torch.as_tensor(array, dtype=kinds[array.dtype.kind]) for name, array in arrays.items()}
        )

    def to(self, device: Any, selected_field: Any = None) -> Self:
        return type(self)(super().to(device, selected_field).interaction)


class Batch(Tensors):
    """Impressions, a row each. News is given by number, and lists are padded on the right with 0.

    Attributes:
        history: [batch, length], the user's latest clicks before the impression, oldest first.
        candidates: [batch, candidates], the news that was shown.
        labels: [batch, candidates], 1.0 for a click. Only training batches have them.
        user: [batch], the user's number, or 0 for a user with no training impression.

    Example:
        >>> is_padding = batch.candidates == 0
    """

    history: Tensor
    candidates: Tensor
    labels: Tensor
    user: Tensor
    # MINDSim reads the history in its two parts: from before the log, and in it.
    prior_history: Tensor
    log_clicks: Tensor
    # For a model that reads signals
    signals: Tensor  # [batch, candidates, its ``signal_names``]
    labels_hidden: Tensor  # [batch]
    # For a model that reads the click graph, on a log: [batch, news, size + 1], from ``ClickGraph.readers_of``.
    history_readers: Tensor
    candidates_readers: Tensor


class ReaderBatch(Tensors):
    """All training impressions of some readers, for MINDSim's one pass over each reader's clicks."""

    reader: Tensor  # [readers]
    log_clicks: Tensor  # [readers, clicks]
    owner: Tensor  # [impressions], the row of ``log_clicks``
    seen: Tensor  # [impressions], how many of its clicks came before
    candidates: Tensor  # [impressions, candidates]
    click_order: Tensor  # [impressions, clicks], the clicks' columns in ``candidates`` plus one
