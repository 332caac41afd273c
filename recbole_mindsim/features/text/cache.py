"""Text vectors, cached by title in shards, so that encoding resumes and a new headline costs only itself."""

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
from recbole_mindsim.features.text.encoder import TextModel

_SHARD_TITLES = 2048


def text_vectors(log: Log, model: TextModel, settings: Settings) -> np.ndarray:
    """[news number, text size]: a unit vector for each news, and zeros for padding."""
    titles = log.news["title"].to_pylist()
    keys = {title: hashlib.blake2b(title.encode(), digest_size=16).digest() for title in sorted(set(titles))}
    code = code_digest("features/text/encoder.py"), code_digest("features/text/pooling.py")
    folder = settings.cache / "titles" / digest(model.fingerprint, astuple(model.pooling), code)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        known = _read_shards(folder, set(keys.values()))
        if new := [title for title, key in keys.items() if key not in known]:
            encoder = model.load()
            encoder.check_script(list(keys))
            shard: dict[bytes, np.ndarray] = {}
            bar = tqdm(
                total=len(new),
                desc="Text vectors",
                unit=" titles",
                disable=not settings.show_progress,
                leave=False,
            )
            with bar:
                for rows, vectors in encoder.encode(new, device_of(settings)):
                    shard |= {keys[new[row]]: vector for row, vector in zip(rows, vectors, strict=True)}
                    bar.update(len(rows))
                    if len(shard) >= _SHARD_TITLES or len(known) + len(shard) == len(keys):
                        _write_shard(folder, shard)
                        known, shard = known | shard, {}
    rows_of_news = [known[keys[title]] for title in titles]
    return np.stack([np.zeros_like(rows_of_news[0]), *rows_of_news])


def _read_shards(folder: Path, wanted: set[bytes]) -> dict[bytes, np.ndarray]:
    """A damaged shard is deleted, and its titles are then encoded again."""
    known: dict[bytes, np.ndarray] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, "np") as shard:
                keys = [key.tobytes() for key in shard.get_tensor("keys")]
                if rows := [row for row, key in enumerate(keys) if key in wanted]:
                    known.update(
                        zip((keys[row] for row in rows), shard.get_tensor("vectors")[rows], strict=True)
                    )
        except SafetensorError:
            path.unlink()
    return known


def _write_shard(folder: Path, shard: dict[bytes, np.ndarray]) -> None:
    keys = np.frombuffer(b"".join(shard), np.uint8).reshape(len(shard), -1)
    content = save({"keys": keys, "vectors": np.stack(list(shard.values()))})
    replace_file(folder / f"{next(iter(shard)).hex()}.safetensors", content)


class TitleMemory:
    """A loaded text model, and the vector of each title that it has met."""

    def __init__(self, model: TextModel, device: torch.device) -> None:
        self.encoder, self._device, self._vectors = model.load(), device, dict[str, np.ndarray]()

    def vectors(self, titles: list[str]) -> np.ndarray:
        """As ``text_vectors``, for distinct ``titles``."""
        if new := [title for title in titles if title not in self._vectors]:
            self.encoder.check_script(titles)
            for rows, vectors in self.encoder.encode(new, self._device):
                self._vectors |= {new[row]: vector for row, vector in zip(rows, vectors, strict=True)}
        return np.pad([self._vectors[title] for title in titles], ((1, 0), (0, 0)))
