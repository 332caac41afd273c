"""The response model says how a slate and the reader's recent past change what the reader does.

There are four outcomes: clicks, the seconds of reading, staying for another slate, and returning after a visit. Each
has a simple base model, in ``choice`` or ``visits``, and a small network whose output is added to that model's logit or
logarithm. ``features.inputs`` lists the networks' inputs.

Each network is an ensemble. Its members are fitted on different bootstrap resamples of the log's readers, so their
spread shows how uncertain the fit is. A member is also called a *response*.
"""

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE, Inputs

WIDTH = 32
"""The number of units in each hidden layer."""
RESPONSES = 5
"""The number of members in each ensemble."""
OUTCOMES = ("clicks", "seconds", "staying", "returning")

# ``INPUTS`` has the inputs about the candidate first, and then those about the reader.
_CANDIDATE_COLUMNS = slice(len(OF_CANDIDATE))
_READER_COLUMNS = slice(len(OF_CANDIDATE), None)

_SKIP_UNIT = 0
"""This unit of the first layer is also added straight to the output, so that a linear effect is learned at once."""

_CANDIDATES_PER_CHUNK = 6144
"""The hidden layers of more candidates than this would not fit in the processor's cache."""

# These bound the memory that ``responses`` takes.
_READERS_PER_CALL = 8192
_CANDIDATES_PER_CALL = 16_384


class ResponseNetwork(nn.Module):
    """An ensemble of ``count`` networks with two hidden layers, run side by side. Their outputs all start at zero.

    ``first``, ``second`` and ``last`` are the weights of the three layers, with the member as their first axis.
    """

    level: Tensor  # [members, 1]: a constant that is added to the output

    # These are [INPUTS]. An input is clamped to the range that the log showed, and then standardised.
    low: Tensor
    high: Tensor
    centre: Tensor
    gain: Tensor  # one over the input's standard deviation, or 0 for an input that is not used

    def __init__(self, count: int, width: int = WIDTH) -> None:
        super().__init__()
        input_size = len(INPUTS)
        # The skip unit and the last layer start at zero, and so the output does too.
        starts_random = torch.arange(width) != _SKIP_UNIT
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

    def forward(
        self, reader: Tensor, candidates: Tensor | None = None, owners: Tensor | None = None
    ) -> Tensor:
        """Return each member's output, as [members, candidates] or, without candidates, as [members, readers].

        ``reader`` is [readers, OF_READER] and ``candidates`` is [candidates, OF_CANDIDATE]. ``owners`` [candidates]
        gives the row of ``reader`` that each candidate belongs to.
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
        linear_part = self.level + first_hidden[..., _SKIP_UNIT]
        return linear_part + (self.last @ second_hidden.mT).squeeze(1)

    @property
    def is_zero(self) -> bool:
        """Whether all the weights that reach the output are still zero, as they are when a fit finds no effect."""
        return not (
            self.last.any() or self.first[..., _SKIP_UNIT].any() or self.first_bias[..., _SKIP_UNIT].any()
        )

    def uses(self, name: str) -> bool:
        """Return whether the input with this name can change the output."""
        return bool(self.gain[INPUTS.index(name)]) and not self.is_zero


class Response(nn.Module):
    """The response network of each outcome, and the facts about the log that are needed to compute their inputs."""

    usual_likeness: Tensor  # the mean similarity of two articles of one logged list
    usual_same_topic: Tensor  # the share of such pairs that have the same topic
    slate_seconds: Tensor  # the time between two slates, for a simulator without a model of visits
    # Whether the log has slates without a click. If it has none, such a slate leaves no trace in the reader's past.
    has_empty_slates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.clicks = ResponseNetwork(RESPONSES)
        self.seconds = ResponseNetwork(RESPONSES)
        self.staying = ResponseNetwork(RESPONSES)
        self.returning = ResponseNetwork(RESPONSES)
        for name in ("usual_likeness", "usual_same_topic", "slate_seconds", "has_empty_slates"):
            self.register_buffer(name, torch.zeros(()))

    @property
    def count(self) -> int:
        """The number of ensemble members that differ. It is 1 if no network has learned anything."""
        has_learned = any(getattr(self, outcome).last.any() for outcome in OUTCOMES)
        return RESPONSES if has_learned else 1

    def rest_of_list(self, missing: float) -> tuple[float, float, float]:
        """Describe the ``missing`` articles by which a slate is shorter than the logged list that it stands for.

        Returns their number, their mean similarity to an article of the slate, and the share of them that have its
        topic. The last two are taken to be as in the usual logged list.
        """
        return float(max(missing, 0)), float(self.usual_likeness), float(self.usual_same_topic)


@torch.no_grad()
def responses(network: ResponseNetwork, inputs: Inputs | np.ndarray) -> np.ndarray:
    """Run ``network`` on NumPy inputs of any size, and return its outputs [members, lists, candidates].

    ``inputs`` may also be an array [readers, OF_READER], without candidates. The result is then [members, readers].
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
