"""SASRec (Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018), on RecBole's transformer.

Departures: news vectors replace the item table; the loss is a softmax over the impression; positions count back
from the latest click; the score is scaled by 3 / size; and the attention's values start as the identity, so that
the last position begins with the whole history in view and not the last click alone.
"""

import torch
from recbole.config import Config
from recbole.model.layers import TransformerEncoder
from torch import Tensor, nn

from recbole_mindsim.core.settings import Dropout, HeadSettings, Layers
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import last_state, match
from recbole_mindsim.model.layers.transformer import small_weights


class SASRecSettings(HeadSettings):
    n_layers: Layers
    dropout: Dropout


class NewsSASRec(NewsRecommender):
    settings: SASRecSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        settings, size = self.settings, self.settings.embedding_size
        self.positions, self.dropout = nn.Embedding(self.max_seq_length, size), nn.Dropout(settings.dropout)
        self.encoder = TransformerEncoder(
            settings.n_layers, settings.n_heads, size, 4 * size, *[settings.dropout] * 2
        )
        self.apply(small_weights)
        for layer in self.encoder.layer:
            for linear in (layer.multi_head_attention.value, layer.multi_head_attention.dense):
                linear.weight.data += 2 * torch.eye(size)

    def score(self, batch: Batch) -> Tensor:
        present = batch.history > 0
        from_the_end = (present.sum(dim=1, keepdim=True) - present.cumsum(dim=1)).clamp(min=0)
        tokens = self.dropout(self.news(batch.history) + self.positions(from_the_end))
        states = self.encoder(
            tokens, self.get_attention_mask(batch.history), output_all_encoded_layers=False
        )[0]
        return match(last_state(states, present), self.news(batch.candidates)) * 3 / 8
