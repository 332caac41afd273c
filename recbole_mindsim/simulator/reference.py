"""One simulated user, worked out from scratch at every step: the plain form of ``engine``."""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.model.behaviour.choice import progress
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.users.population import Population


class ReferenceUser:
    def __init__(self, simulator: Simulator, user: Population, list_length: float) -> None:
        self.simulator, self.user, self.list_length = simulator, user, list_length
        self.clicks: list[int] = []
        self.ignored: dict[int, int] = {}

    def chances(self, slate: list[int], clicked: list[int], popularity: Tensor | float = 0.0) -> np.ndarray:
        """The chance that each news of ``slate`` is the next click after ``clicked``, and then that of stop."""
        choice = self.simulator.choice
        scores, state = self.simulator.user_model.plain_scores(self.user, self.clicks, clicked, slate)
        repeats = torch.tensor([self.ignored.get(news, 0) for news in slate])
        logits = choice.news_logits(scores, choice.offsets(torch.as_tensor(popularity), repeats))
        logits[[news in clicked for news in slate]] = -torch.inf
        counts = torch.tensor([[self.list_length], [len(slate)], [len(clicked)]], dtype=torch.float32)
        stop = choice.stop_logits(state[None], progress(*counts))
        return torch.cat([logits, stop]).double().softmax(dim=0).numpy()

    def remember(self, slate: list[int], clicked: list[int]) -> None:
        self.clicks += clicked
        for news in slate:
            self.ignored[news] = self.ignored.get(news, 0) + (news not in clicked)

    def show(self, slate: list[int], rng: np.random.Generator) -> list[int]:
        """Draw the clicks on ``slate``."""
        clicked: list[int] = []
        while (choice := rng.choice(len(slate) + 1, p=self.chances(slate, clicked))) < len(slate):
            clicked.append(slate[choice])
        self.remember(slate, clicked)
        return clicked
