"""One simulated user, worked out from scratch at every step: the plain form of ``engine`` and ``kernel``."""

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.features.signals import FATIGUE_CLICKS, FATIGUE_SECONDS
from recbole_mindsim.model.behaviour.choice import progress
from recbole_mindsim.simulator.effects import REMEMBERED
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.population import Population


class ReferenceUser:
    def __init__(self, simulator: Simulator, user: Population, list_length: float) -> None:
        self.simulator, self.user, self.list_length = simulator, user, list_length
        self.clicks: list[int] = []
        self._read = [(int(news), -np.inf) for news in user.histories[0]]
        self.ignored: dict[int, int] = {}

    def effects(self, slate: list[int], time: float | None = None) -> Tensor:
        """What having read it, similar news on ``slate`` and, with a ``time``, tiredness do to each logit."""
        catalogue, choice, signals = self.simulator.catalogue, self.simulator.choice, []
        read, vectors = dict(self._read[-REMEMBERED:]), catalogue.news_vectors
        for news in slate:
            cosines = [vectors[news] @ vectors[other] / vectors.shape[1] for other in slate if other != news]
            likeness = sum(max(0, 2 * cosine - 1) for cosine in cosines)
            likeness += float(choice.usual_likeness) * max(0, self.list_length - len(slate))
            fatigue = sum(
                np.exp((then - time) / FATIGUE_SECONDS)
                for click, then in self._read[-FATIGUE_CLICKS:]
                if time is not None and catalogue.topics[click] == catalogue.topics[news]
            )
            signals.append([news in read, np.log1p(likeness), np.log1p(fatigue)])
        return choice.effect_logits(np.array(signals, np.float32))

    def chances(self, slate: list[int], clicked: list[int], popularity: Tensor | float = 0.0) -> np.ndarray:
        """The chance that each news of ``slate`` is the next click after ``clicked``, and then that of stop.

        ``popularity`` is added to the logits, and so may hold the ``effects`` too.
        """
        choice = self.simulator.choice
        scores, state = self.simulator.user_model.plain_scores(self.user, self.clicks, clicked, slate)
        repeats = torch.tensor([self.ignored.get(news, 0) for news in slate])
        logits = choice.news_logits(scores, choice.offsets(torch.as_tensor(popularity), repeats))
        logits[[news in clicked for news in slate]] = -torch.inf
        counts = torch.tensor([[self.list_length], [len(slate)], [len(clicked)]], dtype=torch.float32)
        stop = choice.stop_logits(state[None], progress(*counts))
        clicking = choice.click_log_odds(logits.logsumexp(dim=0), stop).double().sigmoid()
        return torch.cat([clicking * logits.double().softmax(dim=0).nan_to_num(), 1 - clicking]).numpy()

    def remember(self, slate: list[int], clicked: list[int], time: float = -np.inf) -> None:
        self.clicks += clicked
        self._read += [(news, time) for news in slate if news in clicked]
        for news in slate:
            self.ignored[news] = self.ignored.get(news, 0) + (news not in clicked)

    def show(self, slate: list[int], rng: np.random.Generator) -> list[int]:
        """Draw the clicks on ``slate``."""
        clicked: list[int] = []
        effects = self.effects(slate)
        while (choice := rng.choice(len(slate) + 1, p=self.chances(slate, clicked, effects))) < len(slate):
            clicked.append(slate[choice])
        self.remember(slate, clicked)
        return clicked
