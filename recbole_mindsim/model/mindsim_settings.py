"""MINDSim's own settings and networks, apart from RecBole so that the simulator loads without it."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from recbole_mindsim.model.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.clicks import ClickModel
from recbole_mindsim.model.gan import UserGenerator
from recbole_mindsim.model.transformer import CausalTransformer
from recbole_mindsim.settings.schema import Dropout, HeadSettings


class MINDSimSettings(HeadSettings):
    n_layers: PositiveInt
    dropout: Dropout
    encoder: bool
    decoder: bool
    user_weight: PositiveFloat
    decoding: Literal["first_step", "greedy"]
    history_epochs: NonNegativeInt
    history_learning_rate: PositiveFloat
    ranking_only: bool
    gan_components: PositiveInt
    gan_steps: NonNegativeInt
    gan_learning_rate: PositiveFloat

    def autoencoder(self) -> HistoryAutoEncoder:
        return HistoryAutoEncoder(self.embedding_size, self.n_layers, self.n_heads, self.dropout)

    def generator(self) -> UserGenerator:
        return UserGenerator(self.embedding_size, self.gan_components)

    def click_model(self) -> ClickModel:
        encoder, decoder = (
            CausalTransformer(self.embedding_size, self.n_layers, self.n_heads, self.dropout)
            if wanted
            else None
            for wanted in (self.encoder, self.decoder)
        )
        return ClickModel(self.embedding_size, encoder, decoder, self.user_weight)
