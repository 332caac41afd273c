"""A trained model, whether it is fresh from training or was loaded."""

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
        """The model with the news and users of ``split``, and ``changes`` to its settings.

        Known ``news_vectors`` spare the text model.
        """
        config = NewsConfig(self.kind.cls, self.settings.model_copy(update=changes))
        data = NewsDataset(config, split, fitted or self.fitted, news_vectors)
        with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the caller's own seed
            model = self.kind.cls(config, data)
        load_weights(model, self.weights)
        return model.to(config["device"]).eval(), data
