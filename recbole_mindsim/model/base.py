"""The base class of every model."""

import inspect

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
from recbole_mindsim.features.signals import CONTEXT, POPULARITY
from recbole_mindsim.model.layers.basic import NewsTable
from recbole_mindsim.model.layers.signal_term import CONTEXT_TERM, POPULARITY_TERM, ContextNetwork, SignalTerm


class NewsRecommender(SequentialRecommender):
    """A model that scores the candidates of impressions. A subclass implements ``score``.

    ``self.news(numbers)`` gives frozen news vectors of ``self.settings.embedding_size``, and zeros for
    padding. To add settings, annotate ``settings`` with a subclass of ``Settings``.

    Args:
        config: RecBole's, which the trainer passes.
        dataset: The split log, which it passes too. ``dataset.num("user_id")`` sizes a table of users.

    Example:
        >>> class MeanOfClicks(NewsRecommender):
        ...     def score(self, batch):
        ...         return (self.news(batch.candidates) * self.news(batch.history).mean(1)[:, None]).sum(2)
    """

    input_type = InputType.POINTWISE
    reads_graph = False
    settings: Settings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.settings = settings_of(config, self.schema())
        self.news: nn.Module = NewsTable(torch.from_numpy(dataset.news_vectors))
        self.news_space = [
            float(own) for part in vars(dataset.fitted.projection).values() for own in part.ravel()[:16]
        ]
        """A few numbers of the projection, by which a checkpoint knows the news vectors that it was trained on."""
        names = self.signal_names(self.settings)
        self.popularity = SignalTerm(names, *POPULARITY_TERM) if self.settings.popularity else None
        self.context_term = SignalTerm(names, *CONTEXT_TERM) if self.settings.context else None
        self.context_network = (
            ContextNetwork(names, self.settings.context_width) if INPUTS[0] in names else None
        )

    @classmethod
    def schema(cls) -> type[Settings]:
        owner = next(base for base in cls.__mro__ if "settings" in inspect.get_annotations(base))
        schema: type[Settings] = inspect.get_annotations(owner, eval_str=True)["settings"]
        return schema

    @classmethod
    def signal_names(cls, settings: Settings) -> tuple[str, ...]:
        """The columns of ``batch.signals``."""
        if settings.context:
            return CONTEXT + INPUTS * bool(settings.context_width)
        return POPULARITY if settings.popularity else ()

    def score(self, batch: Batch) -> Tensor:
        """[batch, candidates], higher for a likelier click. The scores of padding are ignored."""
        raise NotImplementedError

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """The mean over clicks of the cross-entropy of a softmax over the impression."""
        log_chances = scores.masked_fill(batch.candidates == 0, -torch.inf).log_softmax(dim=1)
        return -log_chances[batch.labels > 0].mean()

    def calculate_loss(self, batch: Batch) -> Tensor:
        return self.loss(self.predict(batch), batch)

    def predict(self, batch: Batch) -> Tensor:
        scores = self.score(batch)
        if scores.shape != batch.candidates.shape:
            raise InputError(
                f"{type(self).__name__}.score gave the shape {list(scores.shape)}; "
                f"it should be that of batch.candidates, {list(batch.candidates.shape)}."
            )
        return scores + self.offsets(batch)

    def known_ahead(self, data: NewsDataset) -> dict[str, Tensor]:
        """Further fields for the batches that score ``data``, by impression, where they come cheaper at once."""
        return {}

    def full_sort_predict(self, interaction: Batch) -> Tensor:
        raise NotImplementedError(
            "A news model scores a batch's candidates. For all news, call full_sort_scores."
        )

    def offsets(self, batch: Tensors) -> Tensor:
        """[batch, candidates]: what popularity and the context add to the scores."""
        terms = (term(batch) for term in (self.popularity, self.context_term, self.context_network) if term)
        return sum(terms, torch.zeros_like(batch.candidates, dtype=torch.float32))
