"""Caches text vectors by title.

The cache on disk is written in shards, so an interrupted encoding resumes, and only new titles are ever encoded.
"""

import hashlib
from dataclasses import astuple
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from tqdm import tqdm

from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import code_digest, digest, replace_file
from recbole_mindsim.data.log import Log
from recbole_mindsim.features.text.encoder import Encoder, TextModel

_SHARD_TITLES = 2048


def text_vectors(log: Log, model: TextModel, settings: Settings) -> np.ndarray:
    """Return [article number, text size]: a unit vector for every article's title, and zeros for padding."""
    titles = log.news["title"].to_pylist()
    keys = {title: hashlib.blake2b(title.encode(), digest_size=16).digest() for title in sorted(set(titles))}
    code_digests = code_digest("features/text/encoder.py"), code_digest("features/text/pooling.py")
    folder = settings.cache / "titles" / digest(model.fingerprint, astuple(model.pooling), code_digests)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        vectors_by_key = _read_shards(folder, set(keys.values()))
        new_keys = {title: key for title, key in keys.items() if key not in vectors_by_key}
        if new_keys:
            encoder = model.load()
            encoder.check_script(list(keys))
            vectors_by_key |= _encode_into_shards(encoder, new_keys, folder, settings)
    article_vectors = [vectors_by_key[keys[title]] for title in titles]
    return np.stack([np.zeros_like(article_vectors[0]), *article_vectors])


def _encode_into_shards(
    encoder: Encoder, keys: dict[str, bytes], folder: Path, settings: Settings
) -> dict[bytes, np.ndarray]:
    """Encode the titles in ``keys``, which maps a title to its cache key, and return their vectors by key.

    A shard is written to ``folder`` as soon as it is full.
    """
    titles = list(keys)
    written: dict[bytes, np.ndarray] = {}
    shard: dict[bytes, np.ndarray] = {}
    with tqdm(
        total=len(titles),
        desc="Text vectors",
        unit=" titles",
        disable=not settings.show_progress,
        leave=False,
    ) as progress_bar:
        for indices, vectors in encoder.encode(titles, device_of(settings)):
            shard |= {keys[titles[index]]: vector for index, vector in zip(indices, vectors, strict=True)}
            progress_bar.update(len(indices))
            is_last_batch = len(written) + len(shard) == len(titles)
            if len(shard) >= _SHARD_TITLES or is_last_batch:
                _write_shard(folder, shard)
                written |= shard
                shard = {}
    return written


def _read_shards(folder: Path, wanted_keys: set[bytes]) -> dict[bytes, np.ndarray]:
    """Return the cached vectors of ``wanted_keys``. A damaged shard is deleted, so its titles are encoded again."""
    vectors_by_key: dict[bytes, np.ndarray] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, "np") as shard:
                keys = [key.tobytes() for key in shard.get_tensor("keys")]
                rows = [row for row, key in enumerate(keys) if key in wanted_keys]
                if rows:
                    vectors = shard.get_tensor("vectors")[rows]
                    vectors_by_key |= {keys[row]: vector for row, vector in zip(rows, vectors, strict=True)}
        except SafetensorError:
            path.unlink()
    return vectors_by_key


def _write_shard(folder: Path, shard: dict[bytes, np.ndarray]) -> None:
    """Write the keys and vectors of ``shard`` to a file that is named after the first key."""
    keys = np.frombuffer(b"".join(shard), np.uint8).reshape(len(shard), -1)
    content = save({"keys": keys, "vectors": np.stack(list(shard.values()))})
    first_key = next(iter(shard))
    replace_file(folder / f"{first_key.hex()}.safetensors", content)


class TitleMemory:
    """A loaded text model that keeps the vector of every title it has encoded in memory, and not on disk."""

    def __init__(self, model: TextModel, device: torch.device) -> None:
        self.encoder = model.load()
        self._device = device
        self._vectors_by_title: dict[str, np.ndarray] = {}

    def vectors(self, titles: list[str]) -> np.ndarray:
        """Return [titles + 1, text size]: a row of zeros for padding, then a unit vector for every title."""
        new_titles = [title for title in titles if title not in self._vectors_by_title]
        if new_titles:
            self.encoder.check_script(titles)
            for indices, vectors in self.encoder.encode(new_titles, self._device):
                for index, vector in zip(indices, vectors, strict=True):
                    self._vectors_by_title[new_titles[index]] = vector
        return np.pad([self._vectors_by_title[title] for title in titles], ((1, 0), (0, 0)))
