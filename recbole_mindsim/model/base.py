"""The base class of every model."""

import inspect

import numpy as np
import torch
from recbole.config import Config
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.recbole_config import settings_of
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.features.batch import Batch, Tensors
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import INPUTS
from recbole_mindsim.features.signals import CONTEXT, ITEM_CODES, POPULARITY, USER_CODES
from recbole_mindsim.model.layers.basic import NewsTable
from recbole_mindsim.model.layers.signal_term import (
    CONTEXT_TERM,
    POPULARITY_TERM,
    AttributeTerm,
    ContextNetwork,
    SignalTerm,
)

_WEIGHTS_TOLERANCE = 0.1
_FINGERPRINT_VALUES = 16
"""How many values of each array of the projection go into its fingerprint."""


class NewsRecommender(SequentialRecommender):
    """A model that scores the candidates of impressions. A subclass implements ``score``.

    ``self.news(numbers)`` gives frozen news vectors of ``self.settings.embedding_size``, and zeros for
    padding. To add settings, annotate ``settings`` with a subclass of ``Settings``.

    Args:
        config: RecBole's configuration, which the trainer passes.
        dataset: The split log, which the trainer passes too. ``dataset.num("user_id")`` sizes a table of users.

    Example:
        >>> class MeanOfClicks(NewsRecommender):
        ...     def score(self, batch):
        ...         return (self.news(batch.candidates) * self.news(batch.history).mean(1)[:, None]).sum(2)
    """

    input_type = InputType.POINTWISE
    reads_graph = False
    """Whether the model's batches should hold the recent readers of each article, from ``ClickGraph``."""
    settings: Settings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.settings = settings_of(config, self.schema())
        self.news: nn.Module = NewsTable(torch.from_numpy(dataset.news_vectors))
        self.projection_fingerprint = _projection_fingerprint(dataset)
        names = self.signal_names(self.settings)
        # A ``SignalTerm`` is a learned weighted sum of signals. Its second argument says which signals it weighs.
        self.popularity = SignalTerm(names, POPULARITY_TERM) if self.settings.popularity else None
        self.context_term = SignalTerm(names, CONTEXT_TERM) if self.settings.context else None
        # ``INPUTS`` names the inputs of a response network. The signals include either all of them or none.
        has_inputs = INPUTS[0] in names
        self.context_network = ContextNetwork(names, self.settings.context_width) if has_inputs else None
        self.attribute_term = AttributeTerm(names) if USER_CODES[0] in names else None

    @classmethod
    def schema(cls) -> type[Settings]:
        """Return the model's class of settings, which is the annotation of ``settings`` in the nearest base class."""
        annotated_base = next(base for base in cls.__mro__ if "settings" in inspect.get_annotations(base))
        schema: type[Settings] = inspect.get_annotations(annotated_base, eval_str=True)["settings"]
        return schema

    @classmethod
    def signal_names(cls, settings: Settings) -> tuple[str, ...]:
        """Return the names of the columns of ``batch.signals``, which the dataset then computes for this model.

        ``POPULARITY`` names an article's clicks and showings in the last day. ``CONTEXT`` covers more periods, and adds
        signals such as the article's age and whether this reader was shown it before.
        """
        if settings.context:
            # ``context_width`` is the hidden size of the network that reads ``INPUTS``, and 0 leaves that network out.
            names = CONTEXT + INPUTS if settings.context_width else CONTEXT
            has_attributes = settings.user_attributes or settings.item_attributes
            return names + USER_CODES + ITEM_CODES if has_attributes else names
        return POPULARITY if settings.popularity else ()

    def score(self, batch: Batch) -> Tensor:
        """Return scores [batch, candidates] that are higher for a likelier click. Those of padding are ignored."""
        raise NotImplementedError

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the cross-entropy of a softmax over each impression's ``scores``, as a mean over the clicks."""
        log_probabilities = scores.masked_fill(batch.candidates == 0, -torch.inf).log_softmax(dim=1)
        return -log_probabilities[batch.labels > 0].mean()

    def calculate_loss(self, batch: Batch) -> Tensor:
        """Return the training loss of a batch. RecBole's training loop calls this."""
        return self.loss(self.predict(batch), batch)

    def predict(self, batch: Batch) -> Tensor:
        """Return the final scores [batch, candidates], which are ``score`` plus ``offsets``."""
        scores = self.score(batch)
        if scores.shape != batch.candidates.shape:
            raise InputError(
                f"{type(self).__name__}.score gave the shape {list(scores.shape)}; "
                f"it should be that of batch.candidates, {list(batch.candidates.shape)}."
            )
        return scores + self.offsets(batch)

    def precomputed_fields(self, data: NewsDataset) -> dict[str, Tensor]:
        """Return tensors with a row for each impression of ``data``, which scoring adds to its batches by name.

        A model overrides this for what is cheaper to compute for all impressions at once than batch by batch.
        """
        return {}

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        """Refuse RecBole's call for the scores of all items, because a batch holds only its own candidates."""
        raise NotImplementedError(
            "A news model scores a batch's candidates. For all news, call full_sort_scores."
        )

    def offsets(self, batch: Tensors) -> Tensor:
        """Return what the settings ``popularity`` and ``context`` add to the scores, [batch, candidates]."""
        total = torch.zeros_like(batch.candidates, dtype=torch.float32)
        for term in (self.popularity, self.context_term, self.context_network, self.attribute_term):
            if term is not None:
                total = total + term(batch)
        return total


def _projection_fingerprint(dataset: NewsDataset) -> list[float]:
    """Return a few values of the projection from text vectors to news vectors.

    A saved model holds them, and so can tell whether it is being loaded onto the news vectors that it was trained on.
    """
    arrays = vars(dataset.fitted.projection).values()
    return [float(value) for array in arrays for value in array.ravel()[:_FINGERPRINT_VALUES]]


def is_same_projection(stored: list[float], current: list[float]) -> bool:
    """Return whether two fingerprints, which hold values of the mean and then of the weights, are of one projection.

    The weights are eigenvectors. Where two eigenvalues lie close, another processor's rounding moves them by a few
    percent, so they are compared far more loosely than the mean.
    """
    stored_mean, stored_weights = np.split(np.array(stored), [-_FINGERPRINT_VALUES])
    mean, weights = np.split(np.array(current), [-_FINGERPRINT_VALUES])
    weights_agree = np.linalg.norm(stored_weights - weights) <= _WEIGHTS_TOLERANCE * np.linalg.norm(weights)
    return bool(weights_agree and np.allclose(stored_mean, mean, rtol=0.01, atol=1e-3))
