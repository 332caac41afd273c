"""Trains MINDSim's parts in turn (section 3.4 of the paper): the auto-encoder, the click model, and then the GAN."""

import logging
import time

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.threads import limited_to, threads_for
from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.data.splits import held_out_readers
from recbole_mindsim.features.batch import ReaderBatch
from recbole_mindsim.features.batching import Batches, reader_batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim.model import MINDSim
from recbole_mindsim.model.trainer.gan import fit_generator
from recbole_mindsim.model.trainer.histories import HistoryTrainer, histories_of
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.model.trainer.stage import divergence_error, seeded

logger = logging.getLogger(__name__)

_MIN_IMPRESSIONS_PER_THREAD = 256
"""An impression is only about three tokens, so another thread saves time only if it gets many impressions."""


def user_vectors(model: MINDSim, data: NewsDataset) -> Tensor:
    """Return a user vector for every reader of the log, [readers, size]. It is zero for those not in ``data``."""
    histories = data.log.histories
    max_length = data.settings.MAX_ITEM_LIST_LENGTH
    readers = np.unique(data.log.reader[data.rows])
    lengths = np.minimum(histories.lengths[readers], max_length)
    users = torch.zeros(len(histories), data.settings.embedding_size, device=model.device)
    # A group is one batch of readers with histories of similar length, as indices into ``readers``.
    for group in length_groups(lengths, data.settings.eval_batch_size):
        history = torch.as_tensor(histories.padded(readers[group], max_length), device=model.device)
        users[readers[group]] = model.users(history)
    return users


class MINDSimTrainer(NewsTrainer):
    """Trains the click model on batches of whole readers, with the auto-encoder before it and the GAN after it."""

    model: MINDSim

    def before_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Train and freeze the auto-encoder, and compute the user vectors that both later stages read."""
        is_resumed = self.start_epoch > 0  # by resume_checkpoint, whose file holds a trained auto-encoder
        if self.model.settings.history_epochs and len(histories_of(train)) and not is_resumed:
            can_validate = valid and len(histories_of(valid))
            trainer = HistoryTrainer(self.config, self.model)
            trainer.fit(train, valid if can_validate else None, show_progress=show_progress)
            self.best_epochs |= trainer.best_epochs
            self.model.autoencoder.requires_grad_(False)
        self.users = user_vectors(self.model, train)
        if not self.users.isfinite().all():
            raise divergence_error(HistoryTrainer.stage, HistoryTrainer.learning_rate_setting)

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        """Return one epoch's batches, each of which holds all training impressions of a group of readers."""
        return reader_batches(data, rng)

    def threads(self) -> int:
        """Return the number of threads for a step of training, which is lower for small batches."""
        return threads_for(self.settings.train_batch_size, _MIN_IMPRESSIONS_PER_THREAD)

    def batch_loss(self, batch: ReaderBatch) -> Tensor:
        """Return the click loss of ``batch``, with the user vectors that ``before_clicks`` computed."""
        # ``batch.reader`` holds the numbers of the batch's readers. The encoder makes one pass over each one's clicks.
        return self.model.one_pass_loss(batch, self.users[batch.reader])

    def after_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Train the GAN on the user vectors of the training readers, except those who are held out to evaluate it."""
        settings = self.model.settings
        # The simulator of a subclass simulates the logged users and generates none, so it needs no GAN.
        if settings.ranking_only or type(self.model) is not MINDSim:
            return
        started = time.perf_counter()
        seeded(settings.seed, stage="gan")  # this seeds torch
        # These are the readers of a quarter of the training users, or none in a small log.
        held_out = held_out_readers(train.split)
        readers = np.setdiff1d(train.log.reader[train.rows], held_out)
        with self.tensorboard as curves, limited_to(1):  # one thread
            fit_generator(
                self.model.generator,
                self.users[readers],
                settings.gan_steps,
                settings.gan_learning_rate,
                show_progress,
                record=lambda distance, step: curves.add_scalar("GAN/Wasserstein", distance, step),
                checkpoint_path=self.checkpoint_path("gan"),
            )
        logger.info("%d steps of the GAN (%.1f s)", settings.gan_steps, time.perf_counter() - started)
