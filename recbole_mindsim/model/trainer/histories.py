"""Trains MINDSim's first stage, the history auto-encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from recbole.config import Config
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.batch import Tensors
from recbole_mindsim.features.batching import Batches, history_batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim.model import MINDSim
from recbole_mindsim.model.trainer.stage import StageTrainer


def histories_of(data: NewsDataset) -> Ragged:
    """The histories of the readers of ``data``, without the empty ones."""
    readers = np.unique(data.log.reader[data.rows])
    histories = data.log.histories
    return histories.take(readers[histories.lengths[readers] > 0], data.settings.MAX_ITEM_LIST_LENGTH)


class HistoryTrainer(StageTrainer):
    """Stops early on the loss of the validation readers' histories."""

    stage = "histories"
    epochs_setting = "history_epochs"
    rate_setting = "history_learning_rate"

    def __init__(self, config: Config, model: MINDSim) -> None:
        super().__init__(config, model.autoencoder.requires_grad_())
        self.news = model.news
        self.optimizer = self._build_optimizer(learning_rate=model.settings.history_learning_rate)
        self.epochs, self.eval_step = model.settings.history_epochs, 1
        self.valid_metric, self.valid_metric_bigger, self.best_valid_score = "loss", False, np.inf

    def fit(self, *args: Any, **kwargs: Any) -> tuple[float, dict[str, float]]:
        """The trials of a search name one ``first_stage_dir``. The first trains, and the others resume at its end."""
        if not (shared := self.config["first_stage_dir"]):
            return super().fit(*args, **kwargs)
        self.checkpoint_dir = shared
        Path(shared).mkdir(parents=True, exist_ok=True)
        with FileLock(Path(shared) / "lock"):
            return super().fit(*args, **kwargs)

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        return history_batches(histories_of(data), self.settings.train_batch_size, rng)

    def batch_loss(self, batch: Tensors) -> Tensor:
        return self.model.loss(self.news, batch.history, batch.negatives)

    @torch.no_grad()
    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        self.model.eval()
        same_every_epoch = np.random.default_rng(0)
        losses = [
            self.batch_loss(batch.to(self.device)).item()
            for batch in self.batches(valid_data, same_every_epoch)
        ]
        return float(np.mean(losses)), {"loss": float(np.mean(losses))}
