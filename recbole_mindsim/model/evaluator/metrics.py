"""The metrics as RecBole's ``Evaluator`` calls them. Results use the short names."""

from typing import ClassVar

from recbole.config import Config
from recbole.evaluator import register as registry
from recbole.evaluator.base_metric import AbstractMetric
from recbole.evaluator.collector import DataStruct
from recbole.utils import EvaluatorType

from recbole_mindsim.core.recbole_config import settings_of
from recbole_mindsim.core.settings import Settings

RANKING = "impression.ranking"


class ImpressionMetric(AbstractMetric):
    # RecBole's other type, RANKING, would make its loaders build rows as wide as the catalogue.
    metric_type = EvaluatorType.VALUE
    metric_need: ClassVar = [RANKING]
    key: str

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.names = [
            name for name in settings_of(config, Settings).metric_names if name.split("@")[0] == self.key
        ]

    def calculate_metric(self, dataobject: DataStruct) -> dict[str, float]:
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
    for metric in METRICS:
        name = metric.__name__.lower()
        registry.metrics_dict[name] = metric
        registry.metric_types[name] = metric.metric_type
        registry.metric_information[name] = metric.metric_need
