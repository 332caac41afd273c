"""The state of one stage of training, so that a killed run goes on where it was."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from recbole_mindsim.core.storage import replace_file

Part = nn.Module | Optimizer | dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """``parts`` are saved, and restored in place. Without a ``path`` nothing is kept."""

    path: Path | None
    parts: dict[str, Part]

    def save(self, **facts: Any) -> None:
        if self.path is None:
            return
        tensors = {
            f"{name}/{key}": value.detach().cpu().clone().contiguous()
            for name, part in self.parts.items()
            for key, value in _tensors(part).items()
        }
        replace_file(self.path, safetensors.torch.save(tensors, {"facts": json.dumps(facts)}))

    def restore(self) -> dict[str, Any] | None:
        """The facts that were saved with the parts, or nothing if there is no whole checkpoint."""
        if self.path is None or not self.path.is_file():
            return None
        try:
            tensors = safetensors.torch.load(self.path.read_bytes())
        except safetensors.SafetensorError:  # the stage then starts again
            return None
        for name, part in self.parts.items():
            own = {
                key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{name}/")
            }
            if isinstance(part, Optimizer):
                state: dict[int, dict[str, Tensor | int]] = {}
                for key, value in own.items():
                    weight, _, entry = key.partition("/")
                    # SparseAdam counts its steps in a plain number.
                    state.setdefault(int(weight), {})[entry] = (
                        value if value.is_floating_point() else int(value)
                    )
                part.load_state_dict(part.state_dict() | {"state": state})
            elif isinstance(part, nn.Module):
                part.load_state_dict(own)
            else:
                part.update(own)
        with safetensors.safe_open(self.path, "pt") as file:
            return dict(json.loads(file.metadata()["facts"]))


def _tensors(part: Part) -> dict[str, Tensor]:
    if isinstance(part, Optimizer):
        states = part.state_dict()["state"]
        return {
            f"{weight}/{entry}": torch.as_tensor(value)
            for weight, state in states.items()
            for entry, value in state.items()
        }
    return part.state_dict() if isinstance(part, nn.Module) else part
