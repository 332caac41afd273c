"""Trains and evaluates any model on impressions."""

from pathlib import Path
from typing import Any

import numpy as np
from recbole.config import Config
from recbole.evaluator.collector import DataStruct

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.batching import Batches, impression_batches, sampled_batches
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.evaluator.metrics import RANKING
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.model.trainer.model_file import SUFFIX, read_model_file, save_model_file
from recbole_mindsim.model.trainer.stage import StageTrainer, dataset_of


class NewsTrainer(StageTrainer):
    stage = "clicks"

    def __init__(self, config: Config, model: NewsRecommender) -> None:
        super().__init__(config, model)
        self.saved_model_file: str = str(Path(self.saved_model_file).with_suffix(SUFFIX))
        self._is_saved = False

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
        self._is_saved = saved and self.is_stock_run
        best: tuple[float, dict[str, float]]
        if self.optimizer is None:  # a control
            self.tensorboard.close()
            best = self._valid_epoch(valid_data, show_progress) if valid_data else (np.nan, {})
        else:
            self.before_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
            best = super().fit(train_data, valid_data, verbose, saved, show_progress, callback_fn)
            self.after_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
        if self._is_saved:
            save_model_file(Path(self.saved_model_file), self.model, self.config)
        return best

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        super()._save_checkpoint(epoch)
        if self._is_saved:
            save_model_file(Path(self.saved_model_file), self.model, self.config)
            self._progress().save(
                start_epoch=epoch + 1, best_valid_score=self.best_valid_score, learner=self.learner
            )

    def resume_checkpoint(self, resume_file: str | Path) -> None:
        """As RecBole's: ``fit`` then goes on after the best epoch of the run that saved ``resume_file``."""
        self._load(resume_file)
        self.saved_model_file = str(resume_file)
        if self.optimizer is None:
            return
        if not (facts := self._progress().restore()):
            raise InputError(
                f"{resume_file} cannot be resumed without the optimizer's state, {self._progress().path}. "
                "trainer.evaluate(test_data, model_file=...) needs only the weights."
            )
        if facts["learner"] != self.learner:
            raise InputError(
                f"{resume_file} was trained with learner={facts['learner']}. Resume it with the same."
            )
        self.start_epoch, self.best_valid_score = facts["start_epoch"], facts["best_valid_score"]
        super()._save_checkpoint(self.start_epoch - 1)

    def _progress(self) -> Checkpoint:
        return Checkpoint(Path(self.saved_model_file).with_suffix(".optimizer"), self.optimizers())

    def _load(self, file: str | Path) -> None:
        (weights, facts), ours = read_model_file(Path(file)), self.model.news_space
        theirs = facts.get("news_space", ours)
        if (
            self.optimizer
            and len(theirs) == len(ours)
            and not np.allclose(theirs, ours, rtol=0.01, atol=1e-3)
        ):
            raise InputError(
                f"{file} was trained on other news vectors: they are fitted to the training days, which have changed. "
                "To go on with a newer log, train a run folder and pass it as --start_from."
            )
        try:
            self.model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"{file} does not fit this {type(self.model).__name__} and its settings."
            ) from error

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
            self._load(model_file)
        data = dataset_of(eval_data)
        return self.metrics(score_impressions(self.model, data, show_progress), data)

    def metrics(self, scores: Ragged, data: NewsDataset) -> dict[str, float]:
        collected = DataStruct()
        collected.set(RANKING, Ranking(scores, data.log.labels.take(data.rows).values))
        return dict(self.evaluator.evaluate(collected))
