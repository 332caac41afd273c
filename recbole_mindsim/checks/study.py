"""A simulator, and the held-out data that it is held against."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mindsim.data.splits import Split
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.model.mindsim import MINDSim
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.trainer.mindsim import user_vectors

SLATE = 10
_IMPRESSIONS = 30_000


@dataclass(frozen=True, eq=False)
class Study:
    simulator: Simulator
    model: MINDSim
    data: NewsDataset
    part: str
    rows: np.ndarray  # the held-out impressions; in a large log, those of a sample of the readers
    users: np.ndarray  # [readers, size]

    @classmethod
    def of(cls, run: Run, split: Split, part: str) -> Self:
        simulator, (model, data) = Simulator(run.path), run.on(split)
        assert isinstance(model, MINDSim)
        rows = split.rows(part)
        kept = np.random.default_rng(0).random(len(split.log.histories)) < _IMPRESSIONS / len(rows)
        return cls(
            simulator,
            model,
            data,
            part,
            rows[kept[split.log.reader[rows]]],
            user_vectors(model, data).cpu().numpy(),
        )

    def lists_of(self, length: int, most: int, rng: np.random.Generator) -> np.ndarray:
        """At ``most`` so many held-out impressions with at least ``length`` candidates."""
        return np.sort(
            rng.permutation(self.rows[self.data.log.candidates.lengths[self.rows] >= length])[:most]
        )

    def without_appeal(self) -> Self:
        """The simulator as the paper has it, blind to what other readers have just clicked."""
        simulator = copy.deepcopy(self.simulator)
        simulator.stop.by_buzz.zero_()
        return replace(self, simulator=simulator)

    def user_count(self, rows: np.ndarray) -> int:
        return len(np.unique(self.data.log.user[rows]))

    def halves(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """True for the impressions ``rows`` of a random half of their users."""
        users, index = np.unique(self.data.log.user[rows], return_inverse=True)
        return np.asarray(rng.permutation(len(users))[index] % 2 == 0)
