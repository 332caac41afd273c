"""DeepFM (Guo et al., IJCAI 2017), on text as ``pooled.py`` describes."""

from recbole.config import Config
from recbole.model.layers import MLPLayers
from torch import Tensor, nn

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.mindsim_baselines.fm import NewsFM
from recbole_mindsim.model.mindsim_baselines.pooled import DeepSettings


class NewsDeepFM(NewsFM):
    """Adds an MLP to the factorization machine, on the same two fields."""

    settings: DeepSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        sizes = [2 * self.size, *self.settings.mlp_hidden_size]
        self.deep = nn.Sequential(MLPLayers(sizes, self.settings.dropout), nn.Linear(sizes[-1], 1))

    def score_fields(self, fields: Tensor) -> Tensor:
        """Return the FM's scores plus the MLP's, [pairs, 1], for users' and candidates' embeddings [pairs, 2, size]."""
        return super().score_fields(fields) + self.deep(fields.flatten(1))
