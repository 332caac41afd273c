"""Text vectors, cached by the content of the encoder and of the titles."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from recbole_mindsim.data.log import Log
from recbole_mindsim.integration.config import device_of
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.storage import cached, code_digest, digest
from recbole_mindsim.text.encoder import TextModel


def text_vectors(log: Log, model: TextModel, settings: Settings) -> np.ndarray:
    """[news number, text size]: a unit vector for each news, and zeros for padding."""
    titles = log.news["title"].to_pylist()
    distinct = sorted(set(titles))

    def fill(folder: Path) -> None:
        vectors = model.encode(distinct, device_of(settings), settings.show_progress)
        (folder / "vectors.safetensors").write_bytes(save({"vectors": vectors}))

    entry = cached(settings.cache / "text" / digest(model.fingerprint, code_digest("text"), distinct), fill)
    row_of = {title: row for row, title in enumerate(distinct)}
    vectors = load_file(entry / "vectors.safetensors")["vectors"][[0, *(row_of[title] for title in titles)]]
    vectors[0] = 0
    return vectors
