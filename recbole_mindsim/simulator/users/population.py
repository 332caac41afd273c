"""Users as they arrive, before they are shown anything."""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.ragged import Ragged

_STORED = ("history_values", "history_offsets", "users", "user_numbers")


@dataclass(frozen=True, eq=False)
class Population:
    histories: Ragged
    vectors: np.ndarray  # [users, size], the user model's summary of each
    numbers: np.ndarray  # in the model's own table of users, or 0 for one whom it never saw

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> "Population":
        values, offsets, vectors, numbers = (arrays[prefix + name] for name in _STORED)
        return cls(Ragged(values, offsets), vectors, numbers)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        values = self.histories.values, self.histories.offsets, self.vectors, self.numbers
        return {prefix + name: value for name, value in zip(_STORED, values, strict=True)}

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> "Population":
        return Population(self.histories.take(rows), self.vectors[rows], self.numbers[rows])

    def drawn(self, count: int, rng: np.random.Generator) -> "Population":
        """In random order, and nobody again before all have come."""
        return self.take(np.resize(rng.permutation(len(self)), count))
