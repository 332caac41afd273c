"""What a simulated reader's own past, and the rest of a slate, do to each news's logit."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.features.signals import FATIGUE_CLICKS, effect_signals, fatigue_with, likeness_to
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.simulator.users.catalogue import Catalogue

REMEMBERED = 64
"""How many of the news that they have read a simulated reader recognises."""


class Effects:
    """For a batch of users. ``news`` is [rows, news], and ``times`` is [rows], or None where there is no clock.

    Without a clock nobody tires of a topic. An effect of zero is not computed.
    """

    def __init__(self, choice: ChoiceModel, catalogue: Catalogue, count: int) -> None:
        self._choice, self._catalogue = choice, catalogue
        self._weights = choice.effect_weights.cpu().numpy()
        # Each user's latest clicks, as a ring: click number n stands at n modulo its size.
        self._read, self._times = np.zeros((count, REMEMBERED), np.int32), np.zeros((count, REMEMBERED))
        self._count = np.zeros(count, np.int64)

    def start(self, rows: np.ndarray, histories: Ragged) -> None:
        self._read[rows], self._times[rows] = histories.fixed_width(REMEMBERED), -np.inf
        self._count[rows] = np.minimum(histories.lengths, REMEMBERED)

    def remember(self, rows: np.ndarray, clicks: np.ndarray, times: np.ndarray | None) -> None:
        """``clicks`` [rows, clicks] is padded with 0, anywhere."""
        own = Ragged.from_padded(clicks)
        users = rows[own.owners()]
        places = (self._count[users] + positions(own.lengths)) % REMEMBERED
        self._read[users, places] = own.values
        self._times[users, places] = -np.inf if times is None else times[own.owners()]
        self._count[rows] += own.lengths

    def on_slates(
        self, rows: np.ndarray, slates: np.ndarray, times: np.ndarray | None, list_length: float = 0
    ) -> np.ndarray:
        """A slate stands for part of a list of ``list_length``, whose rest is as like it as lists usually are."""
        likeness = np.zeros(slates.shape, np.float32)
        if self._weights[1]:
            rest = np.maximum(list_length - np.count_nonzero(slates, axis=1, keepdims=True), 0)
            likeness = likeness_to(self._catalogue.news_vectors, slates, slates)
            likeness += float(self._choice.usual_likeness) * rest
        return self._logits(rows, slates, times, likeness)

    def _logits(
        self, rows: np.ndarray, news: np.ndarray, times: np.ndarray | None, likeness: np.ndarray
    ) -> np.ndarray:
        is_read = fatigue = np.zeros(news.shape, np.float32)
        if self._weights[0]:
            is_read = (news[:, :, None] == self._read[rows, None]).any(axis=2)
        if self._weights[2] and times is not None:
            latest = rows[:, None], (self._count[rows, None] - 1 - np.arange(FATIGUE_CLICKS)) % REMEMBERED
            ages = times[:, None] - self._times[latest]
            fatigue = fatigue_with(self._catalogue.topics, news, self._read[latest], ages)
        return self._choice.effect_logits(effect_signals(is_read, likeness, fatigue)).cpu().numpy()
