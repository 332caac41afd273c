"""Turns titles into text vectors with any Hugging Face encoder."""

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

MAX_TITLE_TOKENS = 64
_BATCH_TOKENS = 4096
_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Weights are loaded from safetensors only, because a pickle could run code.
_WEIGHT_FILES = "model*.safetensors"
_DOWNLOADED_FILES = ["*.json", "*.txt", "*.model", _WEIGHT_FILES]
_EXPORTED_COPIES = ["onnx/*", "openvino/*", "coreml/*", "*/*.safetensors", "*/*/*"]
_STUB_VOCABULARY_TOKENS = 2
"""A tokenizer that was loaded without its files has at most this many tokens beside the special ones."""

_SCRIPT_SAMPLE_TITLES = 500
_LAST_LATIN_LETTER = "\u024f"
_SPELLED_OUT_TOKENS_PER_LETTER = 0.9
"""With more tokens per letter than this, the tokenizer knows a title's letters but not its words."""
_MAX_LETTERS_PER_WORD = 12
"""Longer words suggest a script without spaces, such as Chinese, where one token per letter is normal."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextModel:
    """The files of a text encoder. ``transformers`` is imported only when something has to be encoded."""

    name: str
    folder: Path
    pooling: Pooling = field(default_factory=Pooling)

    @classmethod
    def find(cls, name: str, pooling: Pooling | None = None) -> Self:
        """Look for the encoder in the folder ``name``, then in Hugging Face's cache, and then download it.

        Without ``pooling``, the model pools its tokens in the way that its files specify.
        """
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _cached_or_downloaded(name, needs_pooling=pooling is None)
        if not any(folder.glob(_WEIGHT_FILES)):
            raise InputError(f"text_model {name} has no model.safetensors. Pickled weights are not loaded.")
        return cls(name, folder, pooling or Pooling.of(folder))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the configuration, vocabulary and weights, which does not depend on where they are stored."""
        patterns = ["config.json", "tokenizer.json", _WEIGHT_FILES]
        return digest(files=[file for pattern in patterns for file in sorted(self.folder.glob(pattern))])

    def load(self) -> "Encoder":
        """Load the tokenizer and the network, without running any code that comes with them."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            network, loading_info = transformers.AutoModel.from_pretrained(
                self.folder,
                trust_remote_code=False,
                use_safetensors=True,
                use_kernels=False,  # On a GPU, kernels are code from the hub.
                dtype=torch.float32,
                output_loading_info=True,
            )
        except (
            Exception
        ) as error:  # The errors of transformers, tokenizers and safetensors share no base class.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"text_model {self.name} cannot be loaded as an encoder: {cause}") from error
        # Without these two checks, encoding would silently use random weights, or treat every word as unknown.
        if missing := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
            raise InputError(
                f"text_model {self.name} has no weights for {len(missing)} of its parts, such as {missing[0]}."
            )
        tokenizer_size = len(tokenizer)
        embedding_rows = network.get_input_embeddings().num_embeddings
        is_stub = tokenizer_size <= len(tokenizer.all_special_ids) + _STUB_VOCABULARY_TOKENS
        if is_stub or tokenizer_size > embedding_rows:
            raise InputError(
                f"text_model {self.name}: its tokenizer has {tokenizer_size:,} tokens and its network "
                f"{embedding_rows:,}. The tokenizer's files are missing, or are another model's."
            )
        tokenizer.padding_side = "right"
        return Encoder(self.name, tokenizer, network, self.pooling)

    def at(self, folder: Path) -> Self:
        """Return the same model with the weights in another ``folder``."""
        return replace(self, folder=folder)


@dataclass(frozen=True)
class Encoder:
    """A loaded text model."""

    name: str
    tokenizer: Any
    network: Any
    pooling: Pooling

    def tokens(self, titles: list[str], **options: Any) -> Any:
        """Tokenize ``titles``, with the model's prompt in front. ``options`` go to the tokenizer."""
        texts = [self.pooling.prompt + title for title in titles]
        max_length = MAX_TITLE_TOKENS + self._prompt_length
        return self.tokenizer(texts, truncation=True, max_length=max_length, **options)

    def vectors(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return unit vectors [titles, text size] for token ``ids`` [titles, length]. ``mask`` is 0 for padding."""
        states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.pooling(states, mask, self._prompt_length)

    @torch.no_grad()
    def encode(self, titles: list[str], device: torch.device) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Encode ``titles`` in batches, and yield every batch's indices into ``titles`` and its unit vectors.

        All titles in a batch have the same number of tokens, so none is padded.
        """
        self.network.to(device).eval()
        # The network needs at least one token, even for an empty title.
        title_tokens = [ids or [self.tokenizer.unk_token_id or 0] for ids in self.tokens(titles)["input_ids"]]
        lengths = np.array([len(tokens) for tokens in title_tokens])
        for length in np.unique(lengths):
            same_length = np.flatnonzero(lengths == length)
            batch_size = _BATCH_TOKENS // length
            for start in range(0, len(same_length), batch_size):
                indices = same_length[start : start + batch_size]
                ids = torch.tensor([title_tokens[index] for index in indices], device=device)
                yield indices, self.vectors(ids, torch.ones_like(ids)).cpu().numpy()

    def check_script(self, titles: list[str]) -> None:
        """Check on a sample of ``titles`` that the tokenizer knows their writing system.

        A title in a non-Latin script is unreadable if a third of its tokens or more are unknown. If most titles
        are unreadable, they are refused. If over a tenth are unreadable or split into letters, the user is told.
        """
        step = max(1, len(titles) // _SCRIPT_SAMPLE_TITLES)
        sample = [title for title in titles[::step] if title]
        unreadable = []
        spelled_out = []
        for title in sample:
            letters = [letter for letter in title if letter.isalpha()]
            non_latin_letters = [letter for letter in letters if letter > _LAST_LATIN_LETTER]
            if len(non_latin_letters) <= len(letters) / 2:
                continue
            ids = self.tokenizer(title, add_special_tokens=False)["input_ids"]
            if ids.count(self.tokenizer.unk_token_id) >= len(ids) / 3:
                unreadable.append(title)
            has_spaces = len(letters) < _MAX_LETTERS_PER_WORD * len(title.split())
            if has_spaces and len(ids) > _SPELLED_OUT_TOKENS_PER_LETTER * len(letters):
                spelled_out.append(title)
        advice = f"Pass a multilingual one, such as --text_model={_MULTILINGUAL_MODEL}."
        if len(unreadable) > len(sample) / 2:
            raise InputError(
                f"text_model {self.name} cannot read titles such as {excerpt(unreadable[0])}. {advice}"
            )
        if len(unreadable) + len(spelled_out) > len(sample) / 10:
            logger.info("text_model %s knows few of the words in these titles' script. %s", self.name, advice)

    @cached_property
    def _prompt_length(self) -> int:
        """The number of tokens in the prompt, with the special token that opens a text but not the closing one."""
        if not self.pooling.prompt:
            return 0
        ids = self.tokenizer(self.pooling.prompt)["input_ids"]
        has_closing_token = ids and ids[-1] in self.tokenizer.all_special_ids
        return len(ids) - 1 if has_closing_token else len(ids)


def _cached_or_downloaded(name: str, needs_pooling: bool) -> Path:
    """Return the folder of the model ``name`` in Hugging Face's cache, after downloading it if it is incomplete.

    With ``needs_pooling``, a sentence-transformers model is complete only with the file that says how it pools.
    """

    def snapshot(local_files_only: bool) -> Path:
        folder = snapshot_download(
            name,
            allow_patterns=_DOWNLOADED_FILES,
            ignore_patterns=_EXPORTED_COPIES,
            local_files_only=local_files_only,
        )
        return Path(folder)

    folder_without_pooling = None
    try:
        folder = snapshot(local_files_only=True)
        if (folder / "config.json").is_file() and any(folder.glob(_WEIGHT_FILES)):
            is_sentence_transformer = (folder / "modules.json").is_file()
            lacks_pooling = is_sentence_transformer and not any(folder.glob("*_Pooling/config.json"))
            if not (needs_pooling and lacks_pooling):
                return folder
            folder_without_pooling = folder
    except (OSError, ValueError):
        pass  # The model is not in the cache.
    logger.info("Downloading the text model %s", name)
    try:
        return snapshot(local_files_only=False)
    except (OSError, ValueError) as error:
        if folder_without_pooling:
            raise InputError(
                f"The files that say how {name} pools its tokens could not be downloaded. Check the network or, to "
                f"take their mean, pass --text_model={folder_without_pooling}."
            ) from error
        raise InputError(
            f"text_model {excerpt(name)} is no folder, and could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, or name a folder that holds an encoder."
        ) from error
