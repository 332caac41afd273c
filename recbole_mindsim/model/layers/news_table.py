"""The frozen news vectors as a layer."""

from torch import Tensor, nn


class NewsTable(nn.Module):
    """Frozen vectors by news number. They belong to the dataset, so they are not saved with the weights."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)

    def forward(self, news: Tensor) -> Tensor:
        return nn.functional.embedding(news, self.vectors)
