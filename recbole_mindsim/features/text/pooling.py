"""Pools the states of a title's tokens into one vector, as the model's sentence-transformers files specify."""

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
"""This maps every pooling mode to its key in the older form of the file, without the prefix ``pooling_mode_``."""


@dataclass(frozen=True)
class Pooling:
    """A text model's way of pooling, and its prompt. The defaults are for a model whose files specify neither."""

    modes: str = "mean"  # Several modes are joined by "+", and their vectors are concatenated.
    prompt: str = ""  # This text is put in front of every title.
    include_prompt: bool = True  # This says whether the prompt's tokens are pooled too.

    def __post_init__(self) -> None:
        if not set(self.modes.split("+")) <= _MODES.keys() or not isinstance(self.prompt, str):
            raise ValueError(f"unknown pooling {self.modes}")

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read the pooling and the default prompt of the model in ``folder``."""
        try:
            pooling_file = next(folder.glob("*_Pooling/config.json"), None)
            pooling_config = _read_json(pooling_file) if pooling_file else {}
            modes = pooling_config.get("pooling_mode")
            if not modes:
                modes = [mode for mode, key in _MODES.items() if pooling_config.get(f"pooling_mode_{key}")]
            model_config = _read_json(folder / "config_sentence_transformers.json")
            prompt_name = model_config.get("default_prompt_name")
            prompt = model_config["prompts"][prompt_name] if prompt_name else ""
            modes = modes if isinstance(modes, str) else "+".join(modes)
            return cls(modes or "mean", prompt, bool(pooling_config.get("include_prompt", True)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"The pooling or prompt of the text model in {folder} cannot be read: {error}."
            ) from error

    def __call__(self, states: Tensor, mask: Tensor, prompt_length: int) -> Tensor:
        """Pool the token ``states`` [titles, length, size] into a unit vector for every title.

        ``mask`` [titles, length] is 0 for the padding on the right. The first ``prompt_length`` tokens are the
        prompt's.
        """
        is_pooled = mask.to(states.dtype).clone()
        if not self.include_prompt:
            is_pooled[:, :prompt_length] = 0
        vectors = [_pool(mode, states, mask, is_pooled) for mode in self.modes.split("+")]
        return torch.nn.functional.normalize(torch.cat(vectors, dim=1))


def _pool(mode: str, states: Tensor, mask: Tensor, is_pooled: Tensor) -> Tensor:
    """Pool ``states`` in one ``mode``. ``is_pooled`` is ``mask`` as floats, less any prompt that is left out."""
    titles = torch.arange(len(states))
    positions = torch.arange(1, mask.size(1) + 1, device=mask.device)
    match mode:
        case "cls":
            return states[titles, is_pooled.argmax(dim=1)]
        case "lasttoken":
            return states[titles, (mask * positions).argmax(dim=1)]
        case "max":
            return states.masked_fill(is_pooled[..., None] == 0, torch.finfo(states.dtype).min).amax(dim=1)
        case "mean":
            return _weighted_mean(states, is_pooled)
        case "mean_sqrt_len_tokens":
            return _weighted_mean(states, is_pooled, power=0.5)
        case "weightedmean":
            return _weighted_mean(states, is_pooled * positions)
    raise ValueError(f"unknown pooling {mode}")


def _weighted_mean(states: Tensor, weights: Tensor, power: float = 1.0) -> Tensor:
    """Return the weighted sum of every title's ``states``, divided by its total weight to this ``power``."""
    sums = (states * weights[..., None]).sum(dim=1)
    total_weights = weights.sum(dim=1, keepdim=True).clamp(min=1)
    return sums / total_weights**power


def _read_json(path: Path) -> Any:
    """Return the content of a JSON file, or an empty dict if there is no such file."""
    return json.loads(path.read_bytes()) if path.is_file() else {}
