"""Users as they arrive, before they are shown anything."""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Population:
    histories: Ragged
    vectors: np.ndarray  # [users, size], the user model's summary of each
    numbers: np.ndarray  # in the model's own table of users, or 0 for one whom it never saw

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> "Population":
        return Population(self.histories.take(rows), self.vectors[rows], self.numbers[rows])

    def drawn(self, count: int, rng: np.random.Generator) -> "Population":
        """In random order, and nobody again before all have come."""
        return self.take(np.resize(rng.permutation(len(self)), count))
