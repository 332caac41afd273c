"""Wraps the metrics of ``ranking.py`` in the classes that RecBole's ``Evaluator`` calls.

RecBole knows a metric by the name of its class. Results use the shorter ``key``, as in ``auc`` or ``ndcg@5``.
"""

from typing import ClassVar

from recbole.config import Config
from recbole.evaluator import register as registry
from recbole.evaluator.base_metric import AbstractMetric
from recbole.evaluator.collector import DataStruct
from recbole.utils import EvaluatorType

from recbole_mindsim.core.recbole_config import settings_of
from recbole_mindsim.core.settings import Settings

RANKING = "impression.ranking"
"""The key under which the trainer hands a ``Ranking`` to the metrics."""


class ImpressionMetric(AbstractMetric):
    """The mean over impressions of the metric that a subclass names as its ``key``, at each cutoff of the settings."""

    # RecBole's other type, RANKING, would make its loaders build rows as wide as the catalogue.
    metric_type = EvaluatorType.VALUE
    metric_need: ClassVar = [RANKING]
    key: str

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        metric_names = settings_of(config, Settings).metric_names
        self.names = [name for name in metric_names if name.split("@")[0] == self.key]

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
        """Return the mean over impressions under each of this metric's names, such as ``ndcg@5`` and ``ndcg@10``."""
        return {name: float(dataobject.get(RANKING).metric(name).mean()) for name in self.names}


class ImpressionAUC(ImpressionMetric):
    key = "auc"


class ImpressionMindMRR(ImpressionMetric):
    key = "mind_mrr"


class ImpressionNDCG(ImpressionMetric):
    key = "ndcg"


class ImpressionMRR(ImpressionMetric):
    key = "mrr"


class ImpressionPrecision(ImpressionMetric):
    key = "precision"


METRICS = (ImpressionAUC, ImpressionMindMRR, ImpressionNDCG, ImpressionMRR, ImpressionPrecision)


def register_metrics() -> None:
    """Add our metrics to RecBole's registry, so that a configuration can name them."""
    for metric in METRICS:
        name = metric.__name__.lower()
        registry.metrics_dict[name] = metric
        registry.metric_types[name] = metric.metric_type
        registry.metric_information[name] = metric.metric_need
