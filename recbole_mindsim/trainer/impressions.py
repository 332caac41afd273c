"""Trains and evaluates any model on impressions."""

from pathlib import Path
from typing import Any

import numpy as np
from recbole.evaluator.collector import DataStruct
from safetensors.torch import load_model, save_model

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.evaluator.metrics import RANKING
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.batching import Batches, impression_batches, sampled_batches
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.trainer.stage import StageTrainer, dataset_of


class NewsTrainer(StageTrainer):
    stage = "clicks"

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        negatives = getattr(self.model.settings, "negatives", None)
        return sampled_batches(data, negatives, rng) if negatives else impression_batches(data, rng)

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = False,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Any = None,
    ) -> tuple[float, dict[str, float]]:
        if self.optimizer is None:  # a control
            self.tensorboard.close()
            return self._valid_epoch(valid_data, show_progress) if valid_data else (np.nan, {})
        self.before_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
        best = super().fit(train_data, valid_data, verbose, saved, show_progress, callback_fn)
        self.after_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
        if saved and self.is_stock_run:
            self.saved_model_file: str = str(Path(self.saved_model_file).with_suffix(".safetensors"))
            save_model(self.model, self.saved_model_file)
        return best

    def before_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Stages that a model needs before its clicks are trained."""

    def after_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Stages that no ranking uses."""

    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> dict[str, float]:
        """The metrics of ``eval_data``. After ``fit`` the model already has its best weights."""
        if load_best_model and model_file:
            load_model(self.model, model_file)
        data = dataset_of(eval_data)
        return self.metrics(score_impressions(self.model, data, show_progress), data)

    def metrics(self, scores: Ragged, data: NewsDataset) -> dict[str, float]:
        collected = DataStruct()
        collected.set(RANKING, Ranking(scores, data.log.labels.take(data.rows).values))
        return dict(self.evaluator.evaluate(collected))
