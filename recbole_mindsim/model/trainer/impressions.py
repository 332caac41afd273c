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
from recbole_mindsim.model.base import NewsRecommender, is_same_projection
from recbole_mindsim.model.evaluator.metrics import RANKING
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.trainer.checkpoint import Checkpoint
from recbole_mindsim.model.trainer.model_file import SUFFIX, read_model_file, save_model_file
from recbole_mindsim.model.trainer.stage import StageTrainer, dataset_of


class NewsTrainer(StageTrainer):
    """Trains a model to predict the clicks of impressions.

    Under ``run_recbole`` it also writes RecBole's ``saved_model_file``, and the optimizers' state beside it. Our
    commands write a run folder instead.
    """

    stage = "clicks"

    def __init__(self, config: Config, model: NewsRecommender) -> None:
        super().__init__(config, model)
        self.saved_model_file: str = str(Path(self.saved_model_file).with_suffix(SUFFIX))
        self._writes_model_file = False

    def batches(self, data: NewsDataset, rng: np.random.Generator) -> Batches:
        """Return whole impressions or, if the model's settings have ``negatives``, clicks with sampled non-clicks."""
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
        """Train all stages of the model, and return the best validation score and its metrics.

        The arguments are RecBole's, and the data may be datasets or RecBole's loaders. ``saved`` says whether to write
        ``saved_model_file`` under ``run_recbole``. ``callback_fn`` gets each epoch's number and validation score.
        """
        # ``is_recbole_run`` is true if RecBole's entry points started the training, and not our commands.
        self._writes_model_file = saved and self.is_recbole_run
        best: tuple[float, dict[str, float]]
        if self.optimizer is None:  # a model without weights, such as Random, is only validated
            self.tensorboard.close()
            best = self._valid_epoch(valid_data, show_progress) if valid_data else (np.nan, {})
        else:
            self.before_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
            best = super().fit(train_data, valid_data, verbose, saved, show_progress, callback_fn)
            self.after_clicks(dataset_of(train_data), dataset_of(valid_data), show_progress)
        if self._writes_model_file:
            save_model_file(Path(self.saved_model_file), self.model, self.config)
        return best

    def before_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Train the stages that the model needs before it is trained on clicks. Most models have none."""

    def after_clicks(self, train: NewsDataset, valid: NewsDataset | None, show_progress: bool) -> None:
        """Train the stages that no ranking uses. Most models have none."""

    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> dict[str, float]:
        """Return the metrics of ``eval_data``.

        After ``fit`` the model already has its best weights, so weights are loaded only from a given ``model_file``.
        """
        if load_best_model and model_file:
            self._load_weights(model_file)
        data = dataset_of(eval_data)
        return self.metrics(score_impressions(self.model, data, show_progress), data)

    def metrics(self, scores: Ragged, data: NewsDataset) -> dict[str, float]:
        """Return the metrics of ``scores``, which has a list for each impression of ``data``."""
        # RecBole's evaluator hands this container to each metric, and ours read the ``Ranking`` under the key
        # ``RANKING``.
        collected = DataStruct()
        collected.set(RANKING, Ranking(scores, data.log.labels.take(data.rows).values))
        return dict(self.evaluator.evaluate(collected))

    def resume_checkpoint(self, resume_file: str | Path) -> None:
        """Make ``fit`` continue after the best epoch of the run that saved ``resume_file``, as RecBole's does."""
        self._load_weights(resume_file)
        self.saved_model_file = str(resume_file)
        if self.optimizer is None:
            return
        checkpoint = self._optimizer_checkpoint()
        progress = checkpoint.restore()
        if not progress:
            raise InputError(
                f"{resume_file} cannot be resumed without the optimizer's state, {checkpoint.path}. "
                "trainer.evaluate(test_data, model_file=...) needs only the weights."
            )
        # "learner" is RecBole's word for the kind of optimizer, such as adam.
        if progress["learner"] != self.learner:
            raise InputError(
                f"{resume_file} was trained with learner={progress['learner']}. Resume it with the same."
            )
        self.start_epoch = progress["start_epoch"]
        self.best_valid_score = progress["best_valid_score"]
        # The loaded weights stay the best until a later epoch beats them.
        super()._save_checkpoint(self.start_epoch - 1)

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        """Keep the best weights so far and, under ``run_recbole``, write the files that ``resume_checkpoint`` reads."""
        super()._save_checkpoint(epoch)
        if self._writes_model_file:
            save_model_file(Path(self.saved_model_file), self.model, self.config)
            self._optimizer_checkpoint().save(
                start_epoch=epoch + 1, best_valid_score=self.best_valid_score, learner=self.learner
            )

    def _optimizer_checkpoint(self) -> Checkpoint:
        """Return the checkpoint of the optimizers' state, whose file lies beside ``saved_model_file``."""
        return Checkpoint(Path(self.saved_model_file).with_suffix(".optimizer"), self.optimizers())

    def _load_weights(self, file: str | Path) -> None:
        """Load a saved model file, unless it was trained on other news vectors or does not fit the model."""
        weights, metadata = read_model_file(Path(file))
        current = self.model.projection_fingerprint
        # "news_space" is the saved model's ``projection_fingerprint``. A file of weights alone has none, and passes.
        stored = metadata.get("news_space", current)
        # A model without weights does not depend on the news vectors that it was saved with.
        is_comparable = self.optimizer is not None and len(stored) == len(current)
        if is_comparable and not is_same_projection(stored, current):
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
