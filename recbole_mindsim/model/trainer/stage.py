"""RecBole's ``Trainer`` with seeded epochs, checkpoints without pickle, and curves where we want them."""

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
from recbole_mindsim.core.recbole_config import curves_to, settings_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.threads import limited_to
from recbole_mindsim.features.batching import Batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.sparse import sparse_updates

logger = logging.getLogger(__name__)


def seeded(seed: int, stage: str, epoch: int = 0) -> np.random.Generator:
    """Seed torch, and return NumPy's generator, so that a step of training depends on no earlier draw."""
    rng = np.random.default_rng([seed, zlib.crc32(stage.encode()), epoch])
    torch.manual_seed(rng.integers(2**62))
    return rng


def dataset_of(data: Any) -> NewsDataset:
    """RecBole's ``run_recbole`` passes its own loaders. We batch their datasets by length ourselves."""
    dataset: NewsDataset = getattr(data, "_dataset", data)
    return dataset


class StageTrainer(Trainer):
    """Trains one network with early stopping, and leaves it with the weights of its best epoch."""

    stage: str
    epochs_setting = "epochs"
    rate_setting = "learning_rate"

    def __init__(self, config: Config, model: nn.Module) -> None:
        self.settings = settings_of(config, Settings)
        self.is_stock_run = not isinstance(config, NewsConfig)
        curves = Path(config["checkpoint_dir"]) / "tensorboard" / self.stage
        with nullcontext() if self.is_stock_run else curves_to(SummaryWriter(str(curves))):
            super().__init__(config, model)
        self.best_epochs: dict[str, int] = {}
        """For each stage, by the setting that limits it, the epoch whose weights were kept."""
        self._best_weights: dict[str, Tensor] = {}

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        raise NotImplementedError

    def batch_loss(self, batch: Any) -> Tensor:
        return self.model.calculate_loss(batch)

    def threads(self) -> int:
        """For a step of training."""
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
        def after_epoch(epoch: int, score: float) -> None:
            logger.info(
                "%s, epoch %d: training loss %.4f, validation %s %.4f (%.1f s)",
                *(self.stage, epoch + 1, self.train_loss_dict[epoch], self.valid_metric, score),
                time.perf_counter() - self._started,
            )
            if callback_fn:
                callback_fn(epoch, score)

        parts = {"model": self.model, "best": self._best_weights} | self.optimizers()
        self._checkpoint = Checkpoint(self.checkpoint_path(self.stage), parts)
        if facts := self._checkpoint.restore():
            for name, value in facts.items():
                setattr(self, name, value)
            logger.info("%s: resuming from a checkpoint", self.stage)
        with self.tensorboard:
            if self.start_epoch < self.epochs:
                super().fit(train_data, valid_data, verbose, True, show_progress, after_epoch)
                self._keep_progress(self.epochs)
        if not self._best_weights:  # no validation score was a number
            raise diverged(self.stage, self.rate_setting)
        self.model.load_state_dict(self._best_weights)
        require_finite(self.model, self.stage, self.rate_setting)
        return self.best_valid_score, self.best_valid_result

    def optimizers(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer} | ({"sparse": self._sparse} if self._sparse else {})

    def checkpoint_path(self, stage: str) -> Path | None:
        """``run_recbole`` shares one folder among all runs, so those resume only when they are told to."""
        return None if self.is_stock_run else Path(self.checkpoint_dir) / f"{stage}.safetensors"

    def _keep_progress(self, next_epoch: int) -> None:
        names = ("cur_step", "best_valid_score", "best_valid_result", "best_epochs")
        self._checkpoint.save(start_epoch=next_epoch, **{name: getattr(self, name) for name in names})

    def _build_optimizer(self, **kwargs: Any) -> Any:
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not trained:
            return None
        optimizer = super()._build_optimizer(params=trained, **kwargs)
        if isinstance(optimizer, torch.optim.Adam):  # one call for all weights saves a sixth of a step
            options: dict[str, Any] = {**optimizer.defaults, "fused": True}
            optimizer = torch.optim.Adam(trained, **options)
        self._sparse = sparse_updates(
            self.model, optimizer, allowed=not (self.clip_grad_norm or self.enable_scaler)
        )
        return optimizer

    def _train_epoch(
        self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> float:
        if epoch_idx > self.start_epoch:
            self._keep_progress(epoch_idx)
        if self.stopping_step is None:  # so that RecBole takes each epoch for the best
            self.best_valid_score = -np.inf if self.valid_metric_bigger else np.inf
        self._started = time.perf_counter()
        rng = seeded(self.settings.seed, self.stage, epoch_idx)
        batches = self.batches(dataset_of(train_data).of_epoch(rng), rng)
        bar = tqdm(
            batches, desc=f"{self.stage}, epoch {epoch_idx + 1}", disable=not show_progress, leave=False
        )
        with bar, limited_to(self.threads()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning)
            try:
                return float(super()._train_epoch(bar, epoch_idx, self.batch_loss)) / len(batches)
            except RuntimeError as error:
                if "overflow" in str(error):  # the rate itself is past what float32 holds
                    raise diverged(self.stage, self.rate_setting) from error
                raise

    def _check_nan(self, loss: Tensor) -> None:
        if not torch.isfinite(loss):
            raise diverged(self.stage, self.rate_setting)

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best_epochs[self.epochs_setting] = epoch + 1
        self._best_weights |= {name: value.clone() for name, value in self.model.state_dict().items()}


def diverged(stage: str, rate_setting: str) -> InputError:
    return InputError(
        f"The {stage} stage diverged: its loss or weights are not finite. Try a lower --{rate_setting}."
    )


def require_finite(network: nn.Module, stage: str, rate_setting: str) -> None:
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise diverged(stage, rate_setting)
