"""Fine-tunes the text encoder on training clicks. It is then frozen, and shared by all models and seeds."""

import zlib
from dataclasses import astuple
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize
from tqdm import trange

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import cached, code_digest, digest
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.text.encoder import Encoder, TextModel

_READERS_PER_BATCH = 32
_CLICKS_PER_READER = 6
_TEMPERATURE = 0.1


def finetuned(model: TextModel, log: Log, clicks: Ragged, settings: Settings) -> TextModel:
    """Return ``model`` fine-tuned on ``clicks``, which has a list of articles for every training reader.

    The result is cached, so the same training is done only once.
    """
    titles = ["", *log.news["title"].to_pylist()]
    readers = np.flatnonzero(clicks.lengths > 1)
    if len(readers) < 2:
        raise InputError("finetune_steps needs at least two training users with two clicks each.")

    def train_and_save(folder: Path) -> None:
        encoder = model.load()
        _train(encoder, titles, clicks, readers, settings)
        try:
            encoder.network.save_pretrained(folder)
            encoder.tokenizer.save_pretrained(folder)
        except Exception as error:  # On a full disk, safetensors and tokenizers raise no OSError.
            raise OSError(f"The tuned encoder could not be written to {folder}: {error}") from error

    click_checksums = [zlib.crc32(array.data) for array in (clicks.values, clicks.offsets)]
    schedule = settings.finetune_steps, settings.finetune_learning_rate
    code = code_digest("features/text")
    key = digest(model.fingerprint, astuple(model.pooling), titles, click_checksums, schedule, code)
    return model.at(cached(settings.cache / "encoders" / key, train_and_save))


def _train(
    encoder: Encoder, titles: list[str], clicks: Ragged, readers: np.ndarray, settings: Settings
) -> None:
    """Train ``encoder`` in place. A batch holds a few random ``clicks`` of a few random ``readers``."""
    device = device_of(settings)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    encoder.network.to(device).train()
    optimizer = torch.optim.AdamW(encoder.network.parameters(), settings.finetune_learning_rate)
    batch_size = min(_READERS_PER_BATCH, len(readers))
    for _ in trange(
        settings.finetune_steps, desc="Fine-tuning", disable=not settings.show_progress, leave=False
    ):
        reader_clicks = clicks.take(rng.choice(readers, batch_size, replace=False))
        shuffled = reader_clicks.sorted_by(rng.random(len(reader_clicks.values)))
        batch = shuffled.take(np.arange(batch_size), last=_CLICKS_PER_READER)
        loss = _contrastive_loss(encoder, titles, batch, device)
        if not loss.isfinite():
            raise InputError("The loss of fine-tuning is not finite. Try a lower --finetune_learning_rate.")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _contrastive_loss(
    encoder: Encoder, titles: list[str], batch: Ragged, device: torch.device
) -> torch.Tensor:
    """Return the loss on ``batch``, which has a list of clicked articles for every reader.

    A reader's first click is the target. The mean of their other clicks has to pick it out among the targets of all
    readers in the batch. ``titles`` is indexed by article number.
    """
    texts = [titles[article] for article in batch.values]
    tokens = encoder.tokens(texts, padding=True, return_tensors="pt").to(device)
    vectors = encoder.vectors(tokens["input_ids"], tokens["attention_mask"])
    targets = vectors[batch.offsets[:-1]]
    reader_of_click = torch.from_numpy(batch.owners()).to(device)
    sums_without_target = (-targets).index_add(0, reader_of_click, vectors)
    logits = normalize(sums_without_target) @ targets.T / _TEMPERATURE
    return cross_entropy(logits, torch.arange(len(batch), device=device))
