"""Titles to text vectors, through any Hugging Face encoder."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import snapshot_download

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.storage import digest
from recbole_mindsim.features.text.pooling import Pooling

MAX_TOKENS = 64
_BATCH_TOKENS = 4096
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Weights as safetensors only: a pickle could run code.
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_EXPORTS = ["onnx/*", "openvino/*", "coreml/*", "*/*.safetensors", "*/*/*"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextModel:
    """An encoder's files. ``transformers`` is imported only when something has to be encoded."""

    name: str
    folder: Path
    pooling: Pooling = field(default_factory=Pooling)

    @classmethod
    def find(cls, name: str, pooling: Pooling | None = None) -> Self:
        """The encoder in the folder ``name``, or else in Hugging Face's cache, or else downloaded.

        It pools in its own way, unless ``pooling`` says how.
        """
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _download(name, needs_pooling=pooling is None)
        if not any(folder.glob("model*.safetensors")):
            raise InputError(f"text_model {name} has no model.safetensors. Pickled weights are not loaded.")
        return cls(name, folder, pooling or Pooling.of(folder))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal weights and vocabulary, wherever they lie."""
        files = ["config.json", "tokenizer.json", "model*.safetensors"]
        return digest(files=[file for pattern in files for file in sorted(self.folder.glob(pattern))])

    def load(self) -> "Encoder":
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            network, loading = transformers.AutoModel.from_pretrained(
                self.folder,
                trust_remote_code=False,
                use_safetensors=True,
                use_kernels=False,  # on a GPU these are code from the hub
                dtype=torch.float32,
                output_loading_info=True,
            )
        except Exception as error:  # transformers, tokenizers and safetensors share no base class
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"text_model {self.name} cannot be loaded as an encoder: {cause}") from error
        # Both of these would go on in silence, with random weights or with every word unknown.
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
            raise InputError(
                f"text_model {self.name} has no weights for {len(missing)} of its parts, such as {missing[0]}."
            )
        known, rows = len(tokenizer), network.get_input_embeddings().num_embeddings
        if not len(tokenizer.all_special_ids) + 2 < known <= rows:
            raise InputError(
                f"text_model {self.name}: its tokenizer has {known:,} tokens and its network {rows:,}. "
                "The tokenizer's files are missing, or are another model's."
            )
        tokenizer.padding_side = "right"
        return Encoder(self.name, tokenizer, network, self.pooling)

    def at(self, folder: Path) -> Self:
        """The same model with other weights."""
        return replace(self, folder=folder)


@dataclass(frozen=True)
class Encoder:
    """A loaded text model."""

    name: str
    tokenizer: Any
    network: Any
    pooling: Pooling

    def tokens(self, titles: list[str], **options: Any) -> Any:
        texts = [self.pooling.prompt + title for title in titles]
        return self.tokenizer(texts, truncation=True, max_length=MAX_TOKENS + self._prompt_length, **options)

    def vectors(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.pooling(states, mask, self._prompt_length)

    @torch.no_grad()
    def encode(self, titles: list[str], device: torch.device) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of places in ``titles`` and their unit vectors. Titles of one length share one, so none is padded."""
        self.network.to(device).eval()
        tokens = [own or [self.tokenizer.unk_token_id or 0] for own in self.tokens(titles)["input_ids"]]
        lengths = np.array([len(title) for title in tokens])
        for length in np.unique(lengths):
            alike, size = np.flatnonzero(lengths == length), _BATCH_TOKENS // length
            for rows in (alike[start : start + size] for start in range(0, len(alike), size)):
                ids = torch.tensor([tokens[row] for row in rows], device=device)
                yield rows, self.vectors(ids, torch.ones_like(ids)).cpu().numpy()

    def check_script(self, titles: list[str]) -> None:
        """Refuse titles that are mostly in a script for which the tokenizer has only its unknown token."""
        sample = [title for title in titles[:: max(1, len(titles) // 500)] if title]
        unreadable, spelled_out = [], 0
        for title in sample:
            letters = [letter for letter in title if letter.isalpha()]
            if 2 * sum(letter > "\u024f" for letter in letters) > len(letters):  # past the Latin letters
                ids = self.tokenizer(title, add_special_tokens=False)["input_ids"]
                if 3 * ids.count(self.tokenizer.unk_token_id) >= len(ids):
                    unreadable.append(title)
                spelled_out += len(ids) > 0.9 * len(letters) and len(letters) < 12 * len(title.split())
        advice = f"Pass a multilingual one, such as --text_model={_MULTILINGUAL}."
        if 2 * len(unreadable) > len(sample):
            raise InputError(
                f"text_model {self.name} cannot read titles such as {excerpt(unreadable[0])}. {advice}"
            )
        if 10 * (len(unreadable) + spelled_out) > len(sample):
            logger.info("text_model %s knows few of the words in these titles' script. %s", self.name, advice)

    @cached_property
    def _prompt_length(self) -> int:
        """In tokens, with the one that opens a text and without the one that closes it."""
        ids = self.tokenizer(self.pooling.prompt)["input_ids"] if self.pooling.prompt else []
        return len(ids) - bool(ids and ids[-1] in self.tokenizer.all_special_ids)


def _download(name: str, needs_pooling: bool) -> Path:
    def snapshot(local: bool) -> Path:
        return Path(
            snapshot_download(name, allow_patterns=_FILES, ignore_patterns=_EXPORTS, local_files_only=local)
        )

    at_hand = None
    try:
        folder = snapshot(local=True)
        if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
            lacks_pooling = (folder / "modules.json").is_file() and not any(
                folder.glob("*_Pooling/config.json")
            )
            if not (needs_pooling and lacks_pooling):
                return folder
            at_hand = folder
    except (OSError, ValueError):
        pass  # not in the cache
    logger.info("Downloading the text model %s", name)
    try:
        return snapshot(local=False)
    except (OSError, ValueError) as error:
        if at_hand:
            raise InputError(
                f"The files that say how {name} pools its tokens could not be downloaded. Check the network or, to "
                f"take their mean, pass --text_model={at_hand}."
            ) from error
        raise InputError(
            f"text_model {excerpt(name)} is no folder, and could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, or name a folder that holds an encoder."
        ) from error
