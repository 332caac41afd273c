"""One simulated user, worked out from scratch at every step: the plain form of ``engine``."""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.model.stop import situation
from recbole_mindsim.simulator.stored import Simulator


class ReferenceUser:
    def __init__(self, simulator: Simulator, vector: np.ndarray, list_length: float) -> None:
        self.simulator, self.vector, self.list_length = simulator, torch.tensor(vector), list_length
        self.trail: list[int] = []
        self.ignored: dict[int, int] = {}

    def chances(self, slate: list[int], clicked: list[int], appeal: Tensor | float = 0.0) -> np.ndarray:
        """The chance that each news of ``slate`` is the next click after ``clicked``, and then that of stop."""
        model, stop, table = self.simulator.clicks, self.simulator.stop, self.simulator.table
        present = torch.ones(1, len(self.trail), dtype=torch.bool)
        interest = model.interests(self.vector[None], table[self.trail][None], present)[:, -1]
        query = model.next_query(interest, table[clicked][None])
        repeats = torch.tensor([self.ignored.get(news, 0) for news in slate])
        logits = stop.sharpness * (table[slate] @ query[0]) + appeal - stop.repeat_penalty * repeats
        logits[[news in clicked for news in slate]] = -torch.inf
        counts = torch.tensor([[self.list_length], [len(slate)], [len(clicked)]], dtype=torch.float32)
        return torch.cat([logits, stop(query, situation(*counts))]).double().softmax(dim=0).numpy()

    def remember(self, slate: list[int], clicked: list[int]) -> None:
        self.trail += clicked
        for news in slate:
            self.ignored[news] = self.ignored.get(news, 0) + (news not in clicked)

    def show(self, slate: list[int], rng: np.random.Generator) -> list[int]:
        """Draw the clicks on ``slate``."""
        clicked: list[int] = []
        while (choice := rng.choice(len(slate) + 1, p=self.chances(slate, clicked))) < len(slate):
            clicked.append(slate[choice])
        self.remember(slate, clicked)
        return clicked
