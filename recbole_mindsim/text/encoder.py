"""Titles to text vectors, through any Hugging Face encoder."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import snapshot_download
from torch import Tensor
from tqdm import tqdm

from recbole_mindsim.errors import InputError, excerpt
from recbole_mindsim.storage import digest

MAX_TOKENS = 64
_BATCH_TOKENS = 4096
# Weights as safetensors only: a pickle could run code.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextModel:
    """An encoder's files. ``transformers`` is imported only when something has to be encoded."""

    name: str
    folder: Path

    @classmethod
    def find(cls, name: str) -> Self:
        """The encoder in the folder ``name``, or else in Hugging Face's cache, or else downloaded."""
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _download(name)
        if not any(folder.glob("model*.safetensors")):
            raise InputError(f"text_model {name} has no model.safetensors. Pickled weights are not loaded.")
        return cls(name, folder)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal weights and vocabulary, wherever they lie."""
        files = ["config.json", "tokenizer.json", "model*.safetensors"]
        return digest(files=[file for pattern in files for file in sorted(self.folder.glob(pattern))])

    def load(self) -> tuple[Any, Any]:
        """The tokenizer and the network."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            network = transformers.AutoModel.from_pretrained(
                self.folder, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
        except Exception as error:  # transformers, tokenizers and safetensors share no base class
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"text_model {self.name} cannot be loaded as an encoder: {cause}") from error
        return tokenizer, network

    def encode(self, titles: list[str], device: torch.device, show_progress: bool) -> np.ndarray:
        """A unit vector for each title. Titles of one length share a batch, so none is padded."""
        tokenizer, network = self.load()
        network.to(device).eval()
        tokens = tokenizer(titles, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        lengths = np.array([len(title) for title in tokens])
        vectors = np.zeros((len(titles), network.config.hidden_size), np.float32)
        bar = tqdm(
            total=len(titles), desc="Text vectors", unit=" titles", disable=not show_progress, leave=False
        )
        with bar, torch.no_grad():
            for length in np.unique(lengths[lengths > 0]):
                alike = np.flatnonzero(lengths == length)
                for rows in np.array_split(alike, -(-len(alike) * length // _BATCH_TOKENS)):
                    ids = torch.tensor([tokens[row] for row in rows], device=device)
                    vectors[rows] = mean_pool(network, ids, torch.ones_like(ids)).cpu().numpy()
                    bar.update(len(rows))
        return vectors


def mean_pool(network: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """The mean of the last layer over the tokens ``ids`` [titles, length], scaled to length 1."""
    states = network(input_ids=ids, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1), dim=1)


def _download(name: str) -> Path:
    def snapshot(local: bool) -> Path:
        subfolders = ["*/*"]  # ONNX and other exports
        return Path(
            snapshot_download(name, allow_patterns=_FILES, ignore_patterns=subfolders, local_files_only=local)
        )

    try:
        folder = snapshot(local=True)
        if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
            return folder
    except (OSError, ValueError):
        pass  # not in the cache
    logger.info("Downloading the text model %s", name)
    try:
        return snapshot(local=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"text_model {excerpt(name)} is no folder, and could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, or name a folder that holds an encoder."
        ) from error
