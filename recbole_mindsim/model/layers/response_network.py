"""The small network that learns how a slate and a reader's recent past change what the reader does.

A simulator has one for each outcome (``simulator/reader/response.py``), and a ranker with ``context`` has one for
clicks. ``features/inputs.py`` lists its inputs. Its weights have a row for each input, so they are stored with the
names of their groups of inputs, and are rearranged on loading if the groups have changed since.

``INPUTS`` holds the names of all inputs in order, and ``GROUPS`` maps each group's name to the names of its inputs. An
``Inputs`` holds their values: ``reader`` is [lists, reader inputs], and ``candidates`` is [lists, candidates, candidate
inputs].
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, GROUPS, INPUTS, Inputs

WIDTH = 32
"""The number of units in each hidden layer."""

# ``INPUTS`` has the inputs about the candidate first, and then those about the reader.
_CANDIDATE_COLUMNS = slice(len(CANDIDATE_INPUTS))
_READER_COLUMNS = slice(len(CANDIDATE_INPUTS), None)

SKIP_UNIT = 0
"""This unit of the first layer is also added straight to the output, so that a linear effect is learned at once."""

_CANDIDATES_PER_CHUNK = 1024
"""The hidden layers of more candidates than this would not fit in the processor's cache."""

# These bound the memory that ``network_outputs`` takes.
_READERS_PER_CALL = 8192
_CANDIDATES_PER_CALL = 16_384


class ResponseNetwork(nn.Module):
    """An ensemble of ``count`` networks with two hidden layers, run side by side. Their outputs all start at zero.

    ``first``, ``second`` and ``last`` are the weights of the three layers, with the member as their first axis.
    """

    level: Tensor  # [members, 1]: the intercept, a constant that is added to the output

    # These are [INPUTS]. An input is clamped to the range that the log showed, and then standardised.
    low: Tensor
    high: Tensor
    centre: Tensor
    gain: Tensor  # one over the input's standard deviation, or 0 for an input that is not used
    input_groups: Tensor  # the bytes of the names of the groups of inputs, a line each

    def __init__(self, count: int, width: int = WIDTH) -> None:
        super().__init__()
        input_size = len(INPUTS)
        # The skip unit and the last layer start at zero, and so the output does too.
        starts_random = torch.arange(width) != SKIP_UNIT
        first_weights = torch.randn(count, input_size, width) * starts_random
        self.first = nn.Parameter(first_weights / (2 * input_size**0.5))
        self.second = nn.Parameter(torch.randn(count, width, width) / width**0.5)
        self.first_bias = nn.Parameter(torch.zeros(count, 1, width))
        self.second_bias = nn.Parameter(torch.zeros(count, 1, width))
        self.last = nn.Parameter(torch.zeros(count, 1, width))
        self.register_buffer("level", torch.zeros(count, 1))
        self.register_buffer("low", torch.full((input_size,), -torch.inf))
        self.register_buffer("high", torch.full((input_size,), torch.inf))
        self.register_buffer("centre", torch.zeros(input_size))
        self.register_buffer("gain", torch.ones(input_size))
        self.register_buffer("input_groups", _encoded_group_names())

    def forward(
        self, reader: Tensor, candidates: Tensor | None = None, owners: Tensor | None = None
    ) -> Tensor:
        """Return each member's output, as [members, candidates] or, without candidates, as [members, readers].

        ``reader`` is [readers, READER_INPUTS] and ``candidates`` is [candidates, CANDIDATE_INPUTS]. ``owners``
        [candidates] gives the row of ``reader`` that each candidate belongs to.
        """
        # The reader's part of the first layer is computed once, and shared by all of their candidates.
        reader_hidden = self._first_layer(reader, _READER_COLUMNS) + self.first_bias
        if candidates is None or owners is None:
            return self._later_layers(reader_hidden)

        outputs = []
        candidate_chunks = candidates.split(_CANDIDATES_PER_CHUNK)
        owner_chunks = owners.split(_CANDIDATES_PER_CHUNK)
        for chunk, chunk_owners in zip(candidate_chunks, owner_chunks, strict=True):
            hidden = self._first_layer(chunk, _CANDIDATE_COLUMNS)
            hidden.add_(reader_hidden.index_select(1, chunk_owners))
            outputs.append(self._later_layers(hidden))
        return torch.cat(outputs, dim=1)

    def _first_layer(self, inputs: Tensor, columns: slice) -> Tensor:
        """Return what ``inputs`` [rows, columns] contribute to the first layer, as [members, rows, width].

        An input of NaN, such as a position that was not logged, counts as that input's mean.
        """
        centred = inputs.clamp(self.low[columns], self.high[columns]) - self.centre[columns]
        centred.nan_to_num_()
        weights = self.first[:, columns] * self.gain[columns, None]
        return torch.bmm(centred.expand(len(weights), -1, -1), weights)

    def _later_layers(self, first_hidden: Tensor) -> Tensor:
        """Return the outputs [members, rows], given the first layer [members, rows, width] before its ReLU."""
        second_hidden = torch.baddbmm(self.second_bias, first_hidden.relu(), self.second).relu_()
        linear_part = self.level + first_hidden[..., SKIP_UNIT]
        # With ``second_hidden`` transposed instead, so is its gradient, and the ReLU's backward pass is far slower.
        return linear_part + (second_hidden @ self.last.mT).squeeze(2)

    @property
    def is_zero(self) -> bool:
        """Whether all the weights that reach the output are still zero, as they are when a fit finds no effect."""
        return not (
            self.last.any() or self.first[..., SKIP_UNIT].any() or self.first_bias[..., SKIP_UNIT].any()
        )

    def uses(self, name: str) -> bool:
        """Return whether the input with this name can change the output."""
        return bool(self.gain[INPUTS.index(name)]) and not self.is_zero

    @property
    def needed_groups(self) -> int:
        """This is a bit mask of the groups of inputs that can change the output. Bit i is group i of ``GROUPS``."""
        if self.is_zero:
            return 0
        is_needed = (self.gain != 0).split([len(inputs) for inputs in GROUPS.values()])
        return sum(1 << number for number, group in enumerate(is_needed) if group.any())


def _encoded_group_names() -> Tensor:
    """Return the names of the current groups of inputs, one on each line, as bytes that a state dict can hold."""
    return torch.tensor(list("\n".join(GROUPS).encode()), dtype=torch.uint8)


def with_current_inputs(weights: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return stored ``weights`` as tensors, with those of each response network arranged for the current ``INPUTS``.

    A stored network lists its groups of inputs in ``input_groups``. A group that was added since gets no weight and no
    range, so it changes nothing.
    """
    tensors = {name: torch.as_tensor(value) for name, value in weights.items()}
    for prefix in [name.removesuffix("input_groups") for name in tensors if name.endswith(".input_groups")]:
        stored_groups = bytes(tensors[f"{prefix}input_groups"].tolist()).decode(errors="replace").split("\n")
        if unknown := set(stored_groups) - GROUPS.keys():
            raise InputError(
                f"This model uses the inputs {excerpt(min(unknown))}. Upgrade recbole-mindsim to open it."
            )
        rows = [INPUTS.index(name) for group in stored_groups for name in GROUPS[group]]
        first = tensors[f"{prefix}first"]  # [members, inputs, width]
        tensors[f"{prefix}first"] = first.new_zeros(len(first), len(INPUTS), first.shape[2])
        tensors[f"{prefix}first"][:, rows] = first
        for name, unused_value in {"low": -torch.inf, "high": torch.inf, "centre": 0.0, "gain": 0.0}.items():
            stored = tensors[prefix + name]
            tensors[prefix + name] = stored.new_full((len(INPUTS),), unused_value)
            tensors[prefix + name][rows] = stored
        tensors[f"{prefix}input_groups"] = _encoded_group_names()
    return tensors


@torch.no_grad()
def network_outputs(network: ResponseNetwork, inputs: Inputs | np.ndarray) -> np.ndarray:
    """Run ``network`` on NumPy inputs of any size, and return its outputs [members, lists, candidates].

    ``inputs`` may also be an array [readers, READER_INPUTS], without candidates. The result is then [members, readers].
    """
    device = network.first.device
    if isinstance(inputs, np.ndarray):
        chunks = torch.tensor(inputs, device=device).split(_READERS_PER_CALL)
        outputs = [network(chunk) for chunk in chunks]
        return torch.cat(outputs, dim=1).cpu().numpy()

    list_count, list_length = inputs.candidates.shape[:2]
    lists_per_call = max(1, _CANDIDATES_PER_CALL // list_length)
    reader_chunks = torch.as_tensor(inputs.reader, device=device).split(lists_per_call)
    candidate_chunks = torch.as_tensor(inputs.candidates, device=device).split(lists_per_call)
    outputs = []
    for reader, candidates in zip(reader_chunks, candidate_chunks, strict=True):
        owners = torch.arange(len(reader), device=device).repeat_interleave(list_length)
        outputs.append(network(reader, candidates.flatten(0, 1), owners))
    return torch.cat(outputs, dim=1).view(-1, list_count, list_length).cpu().numpy()
