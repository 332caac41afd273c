"""The base class of our trainers, which runs one *stage*: the training of one network.

It is RecBole's ``Trainer`` with a seed for each epoch, checkpoints without pickle, and TensorBoard curves that are
written beside the checkpoints.
"""

import logging
import time
import warnings
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.trainer import Trainer
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.recbole_config import settings_of, tensorboard_redirected_to
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.features.batching import Batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.sparse import sparse_updates

logger = logging.getLogger(__name__)

_EARLY_STOPPING_ATTRIBUTES = ("cur_step", "best_valid_score", "best_valid_result", "best_epochs")
"""A checkpoint stores these attributes of the trainer. RecBole's ``cur_step`` counts validations without a gain."""


def seeded(seed: int, stage: str, epoch: int = 0) -> np.random.Generator:
    """Seed torch for one epoch of one stage, and return a NumPy generator for the same.

    The epoch then depends on no earlier random draw, so resumed training ends as uninterrupted training does.
    """
    rng = np.random.default_rng([seed, zlib.crc32(stage.encode()), epoch])
    torch.manual_seed(rng.integers(2**62))
    return rng


def dataset_of(data: Any) -> NewsDataset:
    """Return the dataset of a RecBole data loader, or ``data`` itself if it is no loader.

    RecBole's ``run_recbole`` passes loaders, but our trainers make their batches themselves, grouped by length.
    """
    dataset: NewsDataset = getattr(data, "_dataset", data)
    return dataset


class StageTrainer(Trainer):
    """Trains one network with early stopping, and leaves it with the weights of its best epoch.

    A subclass sets ``stage`` and implements ``batches``. The methods ``_build_optimizer``, ``_train_epoch``,
    ``_check_nan`` and ``_save_checkpoint`` override RecBole's, whose loop calls them.
    """

    stage: str
    """The stage's name, in messages, in the names of its files and in its seed."""
    epochs_setting = "epochs"
    """The name of the setting that limits this stage's epochs."""
    learning_rate_setting = "learning_rate"
    """The name of the setting that the user is told to lower if this stage diverges."""

    def __init__(self, config: Config, model: nn.Module) -> None:
        self.settings = settings_of(config, Settings)
        self.is_recbole_run = not isinstance(config, NewsConfig)
        """Whether RecBole's entry points, such as ``run_recbole``, started the training, and not our commands."""
        curves_folder = Path(config["checkpoint_dir"]) / "tensorboard" / self.stage
        with (
            nullcontext()
            if self.is_recbole_run
            else tensorboard_redirected_to(SummaryWriter(str(curves_folder)))
        ):
            super().__init__(config, model)
        self.best_epochs: dict[str, int] = {}
        """The epoch, counted from 1, whose weights each stage kept. The key is the stage's ``epochs_setting``."""
        self._best_weights: dict[str, Tensor] = {}

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        """Return the batches of one epoch."""
        raise NotImplementedError

    def batch_loss(self, batch: Any) -> Tensor:
        """Return the training loss of one of the batches that ``batches`` gave."""
        return self.model.calculate_loss(batch)

    def threads(self) -> int:
        """Return the number of threads for a step of training."""
        return torch.get_num_threads()

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = False,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, dict[str, float]]:
        """Train from the stage's checkpoint, if there is one, and return the best validation score and its metrics.

        The arguments are RecBole's. ``saved`` is ignored here, because the best weights are always kept.
        """

        def after_epoch(epoch: int, score: float) -> None:
            """Log the epoch's training loss and its validation ``score``, and then call ``callback_fn``."""
            logger.info(
                "%s, epoch %d: training loss %.4f, validation %s %.4f (%.1f s)",
                self.stage,
                epoch + 1,
                self.train_loss_dict[epoch],
                self.valid_metric,
                score,
                time.perf_counter() - self._epoch_started,
            )
            if callback_fn:
                callback_fn(epoch, score)

        parts = {"model": self.model, "best": self._best_weights} | self.optimizers()
        self._checkpoint = Checkpoint(self.checkpoint_path(self.stage), parts)
        self._restore_progress()
        with self.tensorboard:
            if self.start_epoch < self.epochs:
                super().fit(
                    train_data,
                    valid_data,
                    verbose=verbose,
                    saved=True,
                    show_progress=show_progress,
                    callback_fn=after_epoch,
                )
                self._save_progress(next_epoch=self.epochs)
        if not self._best_weights:  # no validation score was a number
            raise divergence_error(self.stage, self.learning_rate_setting)
        self.model.load_state_dict(self._best_weights)
        require_finite(self.model, self.stage, self.learning_rate_setting)
        return self.best_valid_score, self.best_valid_result

    def optimizers(self) -> dict[str, Any]:
        """Return the optimizers under their names in a checkpoint."""
        optimizers = {"optimizer": self.optimizer}
        if self._sparse_optimizer:
            optimizers["sparse"] = self._sparse_optimizer
        return optimizers

    def checkpoint_path(self, stage: str) -> Path | None:
        """Return the file from which ``stage`` resumes by itself, or None under ``run_recbole``.

        RecBole keeps all runs in one folder, so those resume only when ``resume_checkpoint`` names a file.
        """
        return None if self.is_recbole_run else Path(self.checkpoint_dir) / f"{stage}.safetensors"

    def _save_progress(self, next_epoch: int) -> None:
        """Write the checkpoint from which an interrupted run would continue with ``next_epoch``."""
        attributes = {name: getattr(self, name) for name in _EARLY_STOPPING_ATTRIBUTES}
        self._checkpoint.save(start_epoch=next_epoch, **attributes)

    def _restore_progress(self) -> None:
        """Restore the weights, the optimizers and the attributes that ``_save_progress`` wrote, if it wrote any."""
        attributes = self._checkpoint.restore()
        if attributes:
            for name, value in attributes.items():
                setattr(self, name, value)
            logger.info("%s: resuming from a checkpoint", self.stage)

    def _build_optimizer(self, **kwargs: Any) -> Any:
        """Return the optimizer of the trainable weights, or None if there are none. Also set up the sparse one."""
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not trainable:
            return None
        optimizer = super()._build_optimizer(params=trainable, **kwargs)
        if isinstance(optimizer, torch.optim.Adam):
            # The fused form updates all weights in one call, which saves a sixth of a step's time.
            options: dict[str, Any] = {**optimizer.defaults, "fused": True}
            optimizer = torch.optim.Adam(trainable, **options)
        # The second optimizer updates only a batch's rows of the tables of users.
        # Sparse updates are not used together with gradient clipping or with the loss scaling of mixed precision.
        needs_dense_gradients = self.clip_grad_norm or self.enable_scaler
        self._sparse_optimizer = sparse_updates(self.model, optimizer, allowed=not needs_dense_gradients)
        return optimizer

    def _train_epoch(
        self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> float:
        """Train for one epoch on our batches, and return their mean loss."""
        if epoch_idx > self.start_epoch:
            self._save_progress(next_epoch=epoch_idx)
        if self.stopping_step is None:  # this is RecBole's name for the patience of early stopping
            # Without early stopping the last epoch is kept, so RecBole has to take each epoch for the best so far.
            self.best_valid_score = -np.inf if self.valid_metric_bigger else np.inf
        self._epoch_started = time.perf_counter()
        rng = seeded(self.settings.seed, self.stage, epoch_idx)
        # ``of_epoch`` is the whole dataset, or a random subset of it if the dataset limits the size of an epoch.
        batches = self.batches(dataset_of(train_data).of_epoch(rng), rng)
        progress_bar = tqdm(
            batches, desc=f"{self.stage}, epoch {epoch_idx + 1}", disable=not show_progress, leave=False
        )
        with progress_bar, limited_to(self.threads()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)
            try:
                total_loss = super()._train_epoch(progress_bar, epoch_idx, self.batch_loss)
            except RuntimeError as error:
                if "overflow" in str(error):  # the learning rate itself is too large for float32
                    raise divergence_error(self.stage, self.learning_rate_setting) from error
                raise
        return float(total_loss) / len(batches)

    def _check_nan(self, loss: Tensor) -> None:
        """Raise an error that names the learning rate to lower, if ``loss`` is NaN or infinite."""
        if not torch.isfinite(loss):
            raise divergence_error(self.stage, self.learning_rate_setting)

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        """Keep a copy of the weights in memory. RecBole calls this after each epoch that is the best so far."""
        self.best_epochs[self.epochs_setting] = epoch + 1
        # The dictionary is updated in place, because the checkpoint holds it too.
        self._best_weights |= {name: value.clone() for name, value in self.model.state_dict().items()}


def divergence_error(stage: str, rate_setting: str) -> InputError:
    """Return the error for a ``stage`` that diverged. ``rate_setting`` names the learning rate to lower."""
    return InputError(
        f"The {stage} stage diverged: its loss or weights are not finite. Try a lower --{rate_setting}."
    )


def require_finite(network: nn.Module, stage: str, rate_setting: str) -> None:
    """Raise an error that names the learning rate to lower, if any weight of ``network`` is not finite."""
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise divergence_error(stage, rate_setting)
