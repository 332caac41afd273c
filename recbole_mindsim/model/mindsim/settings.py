"""MINDSim's settings, which also build its networks.

This module does not import RecBole, so that a simulator can load without it.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from recbole_mindsim.core.settings import Dropout, HeadSettings, Layers
from recbole_mindsim.model.layers.transformer import CausalTransformer
from recbole_mindsim.model.mindsim.autoencoder import HistoryAutoEncoder
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.model.mindsim.gan import UserGenerator


class MINDSimSettings(HeadSettings):
    """``properties/model/MINDSim.yaml`` has the defaults, and explains them."""

    n_layers: Layers
    dropout: Dropout
    encoder: bool
    decoder: bool
    user_weight: PositiveFloat  # how many clicks the user vector counts as in the encoder's mean
    decoding: Literal["first_step", "greedy"]
    history_epochs: NonNegativeInt  # the epochs of the auto-encoder of histories
    history_learning_rate: PositiveFloat
    ranking_only: bool
    # This is the number of components in the Gaussian mixture that the GAN starts from.
    gan_components: Annotated[int, Field(gt=0, le=1024)]
    gan_steps: NonNegativeInt
    gan_learning_rate: PositiveFloat

    @property
    def makes_simulator(self) -> bool:
        """This is true if training also fits a simulator, which MINDSim does unless ``ranking_only`` is set."""
        return not self.ranking_only

    def for_ranking(self) -> Self:
        """Return a copy that trains only what a ranking needs, without the GAN and the simulator."""
        return self.model_copy(update={"ranking_only": True, "build_simulator": False})

    def ablations(self) -> dict[str, dict[str, Any]]:
        """Return the paper's ablations by name, each with the settings that it changes."""
        return {"NO Encoder": {"encoder": False}, "NO Decoder": {"decoder": False}}

    def without_effect(self) -> dict[str, str]:
        """Return the settings that change nothing under the other settings, with the reason for each."""
        reasons = super().without_effect()
        if not self.ranking_only:
            return reasons
        gan_settings = ["gan_components", "gan_steps", "gan_learning_rate"]
        return reasons | dict.fromkeys(gan_settings, "ranking_only is true")

    @model_validator(mode="after")
    def _refuse_simulator_if_ranking_only(self) -> Self:
        if self.ranking_only and self.build_simulator:
            raise ValueError("build_simulator=true needs ranking_only=false")
        return self

    def autoencoder(self) -> HistoryAutoEncoder:
        """Build a new auto-encoder of histories."""
        return HistoryAutoEncoder(self.embedding_size, self.n_layers, self.n_heads, self.dropout)

    def generator(self) -> UserGenerator:
        """Build a new generator of user vectors, which is the GAN without its critic."""
        return UserGenerator(self.embedding_size, self.gan_components)

    def click_model(self) -> ClickModel:
        """Build a new click model, without the encoder or the decoder if the setting of that name is false."""
        encoder = self._transformer() if self.encoder else None
        decoder = self._transformer() if self.decoder else None
        return ClickModel(self.embedding_size, encoder, decoder, self.user_weight)

    def _transformer(self) -> CausalTransformer:
        return CausalTransformer(self.embedding_size, self.n_layers, self.n_heads, self.dropout)
