"""Holds users as they arrive in a simulator, before they are shown anything."""

from dataclasses import dataclass

import numpy as np

from recbole_mindsim.data.ragged import Ragged


@dataclass(frozen=True, eq=False)
class Population:
    """A group of users, real or generated. Each field has one entry for each user."""

    histories: Ragged  # the numbers of the articles that each user has read, oldest first
    vectors: np.ndarray  # [users, size]: the user model's summary of each user
    numbers: np.ndarray  # [users]: the row in the model's table of users, or 0 for a user whom it never saw

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> "Population":
        """Rebuild the population that the method ``arrays`` stored under ``prefix``."""
        histories = Ragged(arrays[f"{prefix}history_values"], arrays[f"{prefix}history_offsets"])
        return cls(histories, arrays[f"{prefix}users"], arrays[f"{prefix}user_numbers"])

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, under names that begin with ``prefix``."""
        return {
            f"{prefix}history_values": self.histories.values,
            f"{prefix}history_offsets": self.histories.offsets,
            f"{prefix}users": self.vectors,
            f"{prefix}user_numbers": self.numbers,
        }

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> "Population":
        """Return the users ``rows``, in that order."""
        return Population(self.histories.take(rows), self.vectors[rows], self.numbers[rows])

    def drawn(self, count: int, rng: np.random.Generator) -> "Population":
        """Return ``count`` users in random order. Nobody comes a second time before everybody has come once."""
        return self.take(np.resize(rng.permutation(len(self)), count))
