"""Saves and restores the state of one stage of training, so that an interrupted run continues where it stopped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_mindsim.core import migrations
from recbole_mindsim.core.storage import replace_file
from recbole_mindsim.model.layers.response_network import with_current_inputs

Part = nn.Module | Optimizer | dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """A safetensors file that holds the tensors of several named ``parts``. Without a ``path``, nothing is kept.

    A tensor's name in the file is its part's name, a slash, and its name within that part.
    """

    path: Path | None
    parts: dict[str, Part]

    def save(self, **metadata: Any) -> None:
        """Write the parts as they are now, together with ``metadata``, which must be values that JSON can hold."""
        if self.path is None:
            return
        tensors = {
            f"{part_name}/{key}": value.detach().cpu().clone().contiguous()
            for part_name, part in self.parts.items()
            for key, value in _tensors_of(part).items()
        }
        # safetensors keeps only strings as metadata, so all of ours is one JSON text under the key "facts".
        replace_file(self.path, safetensors.torch.save(tensors, {"facts": json.dumps(metadata)}))

    def restore(self) -> dict[str, Any] | None:
        """Load the parts in place, and return the saved metadata. Return None if there is no intact checkpoint."""
        if self.path is None or not self.path.is_file():
            return None
        try:
            tensors = safetensors.torch.load(self.path.read_bytes())
        except safetensors.SafetensorError:  # the stage then starts again
            return None
        for part_name, part in self.parts.items():
            prefix = f"{part_name}/"
            part_tensors = {
                key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
            }
            _load_into(part, part_tensors)
        with safetensors.safe_open(self.path, "pt") as file:
            return dict(json.loads(file.metadata()["facts"]))


def _tensors_of(part: Part) -> dict[str, Tensor]:
    """Return a part's tensors by name. An optimizer's are named by the weight's index and the entry: ``3/exp_avg``."""
    if isinstance(part, Optimizer):
        states = part.state_dict()["state"]
        return {
            f"{weight_index}/{entry}": torch.as_tensor(value)
            for weight_index, state in states.items()
            for entry, value in state.items()
        }
    return part.state_dict() if isinstance(part, nn.Module) else part


def _load_into(part: Part, tensors: dict[str, Tensor]) -> None:
    """Put the ``tensors`` that ``_tensors_of`` gave back into ``part``."""
    if isinstance(part, Optimizer):
        states: dict[int, dict[str, Tensor | int]] = {}
        for key, value in tensors.items():
            weight_index, _, entry = key.partition("/")
            state = states.setdefault(int(weight_index), {})
            # SparseAdam counts its steps in a plain integer.
            state[entry] = value if value.is_floating_point() else int(value)
        # A weight has another shape if a group of inputs was added since. Its moments then start afresh, since fused
        # Adam would read past their end.
        weights = [weight for group in part.param_groups for weight in group["params"]]
        states = {
            index: state for index, state in states.items() if _matches_weight_shape(state, weights[index])
        }
        part.load_state_dict(part.state_dict() | {"state": states})
        return
    # The checkpoint may be from an earlier version, with other names of weights or fewer groups of inputs.
    tensors = with_current_inputs(migrations.weights(tensors))
    if isinstance(part, nn.Module):
        part.load_state_dict(tensors)
    else:
        part.update(tensors)


def _matches_weight_shape(state: dict[str, Tensor | int], weight: Tensor) -> bool:
    """Return whether each entry of an optimizer's ``state`` is a single number or has the shape of ``weight``."""
    return all(torch.as_tensor(entry).shape in ((), weight.shape) for entry in state.values())
