"""Defines what a model that is fresh from training has in common with one that was loaded from a run folder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.fitted import Fitted
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.runs.folder import load_weights


class TrainedModel:
    """The parts from which a trained network can be rebuilt for any log. ``Fit`` and ``Run`` supply them.

    ``kind`` holds the model's class and name. ``fitted`` holds what gives a later log the same news vectors and the
    same numbers for its ids, such as the projection of text vectors and the vocabularies.
    """

    kind: ModelKind
    settings: Settings
    weights: dict[str, Tensor]
    fitted: Fitted

    def restore(
        self,
        split: Split,
        news_vectors: np.ndarray | None = None,
        fitted: Fitted | None = None,
        **changes: Any,
    ) -> tuple[NewsRecommender, NewsDataset]:
        """Rebuild the network for the articles and users of ``split``. Return it in evaluation mode, with its dataset.

        Args:
            split: The log to score. It need not be the one that the model was trained on.
            news_vectors: The vectors [articles, size], if they are known already. The text model is then not run.
            fitted: This takes the place of ``self.fitted``.
            **changes: These take the place of the model's settings.
        """
        config = NewsConfig(self.kind.cls, self.settings.model_copy(update=changes))
        data = NewsDataset(config, split, fitted or self.fitted, news_vectors)
        with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the caller's own seed
            model = self.kind.cls(config, data)
        load_weights(model, self.weights)
        return model.to(config["device"]).eval(), data
