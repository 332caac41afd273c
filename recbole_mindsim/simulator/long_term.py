"""The two effects that ``MINDSimLongTerm-v0`` assumes. Their constants are fixed, and none is learned."""

import numpy as np

from recbole_mindsim.errors import InputError

TOLERATED_SHARE = 0.3
"""The share of a slate that one topic can fill without boring the user."""
BOREDOM_WEIGHT = 4.0
"""What a unit of boredom takes from the logit of a topic's news."""
BOREDOM_KEPT = 0.95
PATIENCE = 2
"""How many slates in a row without a click a user always sits through."""
LEAVING = 0.05
"""What each further one adds to the chance of leaving."""


class LongTermEffects:
    def __init__(self, topics: np.ndarray, users: int, slate_size: int) -> None:
        if len(np.unique(topics[1:])) < 2:
            raise InputError(
                "Boredom is with a category, and this simulator's news has fewer than two. Use MINDSim-v0."
            )
        self.topics, self._slate_size = topics, slate_size
        self.tolerated = max(1, round(TOLERATED_SHARE * slate_size))
        self._boredom = np.zeros((users, topics.max() + 1), np.float32)
        self._slates_without_click = np.zeros(users, np.int32)

    def start(self, rows: np.ndarray) -> None:
        self._boredom[rows], self._slates_without_click[rows] = 0, 0

    def bias(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        return -BOREDOM_WEIGHT * self._boredom[rows[:, None], self.topics[news]]

    def leaves(
        self, rows: np.ndarray, slate: np.ndarray, clicks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Take in a slate and its number of clicks, and draw who leaves."""
        shape = (len(rows), self._boredom.shape[1])
        cells = np.arange(len(rows))[:, None] * shape[1] + self.topics[slate]
        counts = np.bincount(cells[slate > 0], minlength=shape[0] * shape[1]).reshape(shape)
        excess = np.maximum(counts - self.tolerated, 0) / self._slate_size
        self._boredom[rows] = BOREDOM_KEPT * self._boredom[rows] + excess
        self._slates_without_click[rows] = np.where(clicks > 0, 0, self._slates_without_click[rows] + 1)
        return np.asarray(rng.random(len(rows)) < LEAVING * (self._slates_without_click[rows] - PATIENCE))
