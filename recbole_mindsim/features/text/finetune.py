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
from recbole_mindsim.features.text.encoder import TextModel

_READERS, _CLICKS, _TEMPERATURE = 32, 6, 0.1


def finetuned(model: TextModel, log: Log, clicks: Ragged, settings: Settings) -> TextModel:
    """Train the mean of a few of a reader's ``clicks`` to pick out another of theirs from other readers'."""
    titles, readers = ["", *log.news["title"].to_pylist()], np.flatnonzero(clicks.lengths > 1)
    if len(readers) < 2:
        raise InputError("finetune_steps needs at least two training users with two clicks each.")

    def fill(folder: Path) -> None:
        encoder = model.load()
        tokenizer, network = encoder.tokenizer, encoder.network
        device, rng = device_of(settings), np.random.default_rng(0)
        torch.manual_seed(0)
        optimizer = torch.optim.AdamW(
            network.to(device).train().parameters(), settings.finetune_learning_rate
        )
        for _ in trange(
            settings.finetune_steps, desc="Fine-tuning", disable=not settings.show_progress, leave=False
        ):
            some = clicks.take(rng.choice(readers, min(_READERS, len(readers)), replace=False))
            some = some.sorted_by(rng.random(len(some.values))).take(np.arange(len(some)), _CLICKS)
            texts = [titles[news] for news in some.values]
            tokens = encoder.tokens(texts, padding=True, return_tensors="pt").to(device)
            vectors = encoder.vectors(tokens["input_ids"], tokens["attention_mask"])
            targets, owners = vectors[some.offsets[:-1]], torch.from_numpy(some.owners()).to(device)
            others = (-targets).index_add(0, owners, vectors)
            loss = cross_entropy(
                normalize(others) @ targets.T / _TEMPERATURE, torch.arange(len(some), device=device)
            )
            if not loss.isfinite():
                raise InputError(
                    "The loss of fine-tuning is not finite. Try a lower --finetune_learning_rate."
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        try:
            network.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        except Exception as error:  # on a full disk, safetensors and tokenizers raise no OSError
            raise OSError(f"The tuned encoder could not be written to {folder}: {error}") from error

    lists = [zlib.crc32(array.data) for array in (clicks.values, clicks.offsets)]
    schedule = settings.finetune_steps, settings.finetune_learning_rate
    key = digest(
        model.fingerprint, astuple(model.pooling), titles, lists, schedule, code_digest("features/text")
    )
    return model.at(cached(settings.cache / "encoders" / key, fill))
