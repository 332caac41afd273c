"""SASRec (Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018), on RecBole's transformer.

Departures from the paper:

- News vectors replace the item table.
- The loss is a softmax over the impression.
- Positions count back from the latest click.
- The score is scaled by 3 / size.
- The attention's values start as a multiple of the identity, so that the last position starts by seeing the whole
  history and not the last click alone.
"""

import torch
from recbole.config import Config
from recbole.model.layers import TransformerEncoder
from torch import Tensor, nn

from recbole_mindsim.core.settings import Dropout, HeadSettings, Layers
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.layers.basic import COSINE_SCALE, last_state, match
from recbole_mindsim.model.layers.transformer import init_small_weights

_SASREC_COSINE_SCALE = 3
"""The score is this multiple of a cosine, in place of the ``COSINE_SCALE`` that ``match`` applies."""


class SASRecSettings(HeadSettings):
    n_layers: Layers
    dropout: Dropout


class NewsSASRec(NewsRecommender):
    """Encodes a user as the last state of a causal transformer over their history."""

    settings: SASRecSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        settings = self.settings
        size = settings.embedding_size
        self.positions = nn.Embedding(self.max_seq_length, size)
        self.dropout = nn.Dropout(settings.dropout)
        self.encoder = TransformerEncoder(
            n_layers=settings.n_layers,
            n_heads=settings.n_heads,
            hidden_size=size,
            inner_size=4 * size,
            hidden_dropout_prob=settings.dropout,
            attn_dropout_prob=settings.dropout,
        )
        self.apply(init_small_weights)
        for layer in self.encoder.layer:
            for linear in (layer.multi_head_attention.value, layer.multi_head_attention.dense):
                linear.weight.data += 2 * torch.eye(size)

    def score(self, batch: Batch) -> Tensor:
        present = batch.history > 0
        lengths = present.sum(dim=1, keepdim=True)
        positions_from_end = (lengths - present.cumsum(dim=1)).clamp(min=0)
        tokens = self.dropout(self.news(batch.history) + self.positions(positions_from_end))
        # This method is RecBole's. Its mask hides the padding and all later clicks.
        causal_mask = self.get_attention_mask(batch.history)
        (states,) = self.encoder(tokens, causal_mask, output_all_encoded_layers=False)
        user = last_state(states, present)
        return match(user, self.news(batch.candidates)) * _SASREC_COSINE_SCALE / COSINE_SCALE
