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
    """Return the non-empty histories of the readers of ``data``, cut to their latest ``MAX_ITEM_LIST_LENGTH``."""
    readers = np.unique(data.log.reader[data.rows])
    histories = data.log.histories
    readers_with_history = readers[histories.lengths[readers] > 0]
    return histories.take(readers_with_history, data.settings.MAX_ITEM_LIST_LENGTH)


class HistoryTrainer(StageTrainer):
    """Trains the auto-encoder, with early stopping on its loss for the histories of the validation readers."""

    # These name the stage in messages and files, and the settings of its epochs and its learning rate.
    stage = "histories"
    epochs_setting = "history_epochs"
    learning_rate_setting = "history_learning_rate"

    def __init__(self, config: Config, model: MINDSim) -> None:
        super().__init__(config, model.autoencoder.requires_grad_())
        self.news = model.news
        # RecBole has set the following from the click model's settings, so they are replaced with this stage's.
        self.optimizer = self._build_optimizer(learning_rate=model.settings.history_learning_rate)
        self.epochs = model.settings.history_epochs
        self.eval_step = 1
        self.valid_metric = "loss"
        self.valid_metric_bigger = False
        self.best_valid_score = np.inf

    def fit(self, *args: Any, **kwargs: Any) -> tuple[float, dict[str, float]]:
        """Train the auto-encoder, only once for all trials of a search that name the same ``first_stage_dir``.

        The first trial trains it while the others wait. They then resume from its last checkpoint, with nothing to do.
        """
        shared_folder = self.config["first_stage_dir"]
        if not shared_folder:
            return super().fit(*args, **kwargs)
        self.checkpoint_dir = shared_folder
        Path(shared_folder).mkdir(parents=True, exist_ok=True)
        with FileLock(Path(shared_folder) / "lock"):
            return super().fit(*args, **kwargs)

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        """Return one epoch's batches, each with histories and with the negatives that their clicks compete with."""
        return history_batches(histories_of(data), self.settings.train_batch_size, rng)

    def batch_loss(self, batch: Tensors) -> Tensor:
        """Return the auto-encoder's loss for reconstructing the histories of ``batch``."""
        return self.model.loss(self.news, batch.history, batch.negatives)

    @torch.no_grad()
    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        """Return the mean validation loss, as RecBole's loop expects it: as the score, and among the metrics."""
        self.model.eval()
        rng = np.random.default_rng(0)  # so that all epochs are compared on the same batches and negatives
        losses = [self.batch_loss(batch.to(self.device)).item() for batch in self.batches(valid_data, rng)]
        mean_loss = float(np.mean(losses))
        return mean_loss, {"loss": mean_loss}
