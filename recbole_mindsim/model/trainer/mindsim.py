"""Trains MINDSim's parts in turn (section 3.4): the auto-encoder, the click model, then the GAN."""

import logging
import time

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.threads import limited_to, threads_for
from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.data.splits import strangers
from recbole_mindsim.features.batch import ReaderBatch
from recbole_mindsim.features.batching import Batches, reader_batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim.model import MINDSim
from recbole_mindsim.model.trainer.gan import fit_generator
from recbole_mindsim.model.trainer.histories import HistoryTrainer, histories_of
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.stage import diverged, seeded

logger = logging.getLogger(__name__)


def user_vectors(model: MINDSim, data: NewsDataset) -> Tensor:
    """[readers of the log, size]. Those of ``data`` are filled in; the rest are zeros."""
    histories, last = data.log.histories, data.settings.MAX_ITEM_LIST_LENGTH
    readers = np.unique(data.log.reader[data.rows])
    users = torch.zeros(len(histories), data.settings.embedding_size, device=model.device)
    for group in length_groups(np.minimum(histories.lengths[readers], last), data.settings.eval_batch_size):
        history = torch.as_tensor(histories.padded(readers[group], last), device=model.device)
        users[readers[group]] = model.users(history)
    return users


class MINDSimTrainer(NewsTrainer):
    model: MINDSim

    def before_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        is_resumed = self.start_epoch > 0  # by resume_checkpoint, with the first stage done
        if self.model.settings.history_epochs and len(histories_of(train)) and not is_resumed:
            valid = valid if valid and len(histories_of(valid)) else None
            trainer = HistoryTrainer(self.config, self.model)
            trainer.fit(train, valid, show_progress=show_progress)
            self.best_epochs |= trainer.best_epochs
            self.model.autoencoder.requires_grad_(False)
        self.users = user_vectors(self.model, train)
        if not self.users.isfinite().all():
            raise diverged(HistoryTrainer.stage, HistoryTrainer.rate_setting)

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        return reader_batches(data, rng)

    def threads(self) -> int:
        """An impression is only about three tokens, so a thread needs many."""
        return threads_for(self.settings.train_batch_size, 256)

    def batch_loss(self, batch: ReaderBatch) -> Tensor:
        return self.model.one_pass_loss(batch, self.users[batch.reader])

    def after_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        settings, started = self.model.settings, time.perf_counter()
        if settings.ranking_only or type(self.model) is not MINDSim:  # a subclass simulates the logged users
            return
        seeded(settings.seed, "gan")
        with self.tensorboard as curves, limited_to(1):
            fit_generator(
                self.model.generator,
                self.users[np.setdiff1d(train.log.reader[train.rows], strangers(train.split))],
                settings.gan_steps,
                settings.gan_learning_rate,
                show_progress,
                lambda distance, step: curves.add_scalar("GAN/Wasserstein", distance, step),
                self.checkpoint_path("gan"),
            )
        logger.info("%d steps of the GAN (%.1f s)", settings.gan_steps, time.perf_counter() - started)
