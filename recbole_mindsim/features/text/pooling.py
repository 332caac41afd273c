"""How a text model makes one vector of a title's tokens, as sentence-transformers' files beside it say."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from recbole_mindsim.core.errors import InputError

_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Each mode, and what follows ``pooling_mode_`` in the older form of the file."""


@dataclass(frozen=True)
class Pooling:
    """The default is for a model that says nothing."""

    modes: str = "mean"  # several are joined by +, and their vectors stand side by side
    prompt: str = ""
    include_prompt: bool = True

    def __post_init__(self) -> None:
        if not set(self.modes.split("+")) <= _MODES.keys() or not isinstance(self.prompt, str):
            raise ValueError(f"unknown pooling {self.modes}")

    @classmethod
    def of(cls, folder: Path) -> Self:
        try:
            pooling = _json(next(folder.glob("*_Pooling/config.json"), folder / "none"))
            modes = pooling.get("pooling_mode") or [
                m for m, key in _MODES.items() if pooling.get(f"pooling_mode_{key}")
            ]
            own = _json(folder / "config_sentence_transformers.json")
            prompt = own["prompts"][own["default_prompt_name"]] if own.get("default_prompt_name") else ""
            modes = modes if isinstance(modes, str) else "+".join(modes)
            return cls(modes or "mean", prompt, bool(pooling.get("include_prompt", True)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"The pooling or prompt of the text model in {folder} cannot be read: {error}."
            ) from error

    def __call__(self, states: Tensor, mask: Tensor, prompt_length: int) -> Tensor:
        """A unit vector from ``states`` [titles, length, size], which are padded on the right."""
        kept = mask.to(states.dtype).clone()
        kept[:, : 0 if self.include_prompt else prompt_length] = 0
        places = torch.arange(1, mask.size(1) + 1, device=mask.device)

        def total(weights: Tensor, power: float = 1.0) -> Tensor:
            return (states * weights[..., None]).sum(dim=1) / weights.sum(dim=1, keepdim=True).clamp(
                min=1
            ) ** power

        ways = {
            "cls": lambda: states[torch.arange(len(states)), kept.argmax(dim=1)],
            "max": lambda: states.masked_fill(kept[..., None] == 0, torch.finfo(states.dtype).min).amax(
                dim=1
            ),
            "mean": lambda: total(kept),
            "mean_sqrt_len_tokens": lambda: total(kept, 0.5),
            "weightedmean": lambda: total(kept * places),
            "lasttoken": lambda: states[torch.arange(len(states)), (mask * places).argmax(dim=1)],
        }
        return torch.nn.functional.normalize(
            torch.cat([ways[mode]() for mode in self.modes.split("+")], dim=1)
        )


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
