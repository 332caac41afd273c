"""A simulator, and the held-out data that it is held against."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mindsim.data.splits import Split, strangers
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import APPEAL, SHOWINGS
from recbole_mindsim.runs.folder import SIMULATOR
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.fitting.fit import fit_simulator
from recbole_mindsim.simulator.fitting.reading import as_read
from recbole_mindsim.simulator.logged import logged_users
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.simulator.users.realism import ENOUGH

SLATE = 10
_IMPRESSIONS = 30_000


@dataclass(frozen=True, eq=False)
class Study:
    simulator: Simulator
    data: NewsDataset
    part: str
    rows: np.ndarray  # the held-out impressions; in a large log, those of a sample of the readers
    readers: Population  # all of the log's

    @classmethod
    def of(cls, run: Run, split: Split, part: str) -> Self:
        """A run that only ranks gets a simulator of clicks alone."""
        data, rows = run.restore(split)[1], split.rows(part)
        is_stored = run.folder.holds(SIMULATOR)
        simulator = load_simulator(run) if is_stored else fit_simulator(run, data, clicks_alone=True)
        kept = np.random.default_rng(0).random(len(split.log.histories)) < _IMPRESSIONS / len(rows)
        data = as_read(data, simulator.reading)[0]
        readers = logged_users(simulator.user_model, data, np.arange(len(split.log.histories)))
        return cls(simulator, data, part, rows[kept[split.log.reader[rows]]], readers)

    def lists_of(self, length: int, most: int, rng: np.random.Generator) -> np.ndarray:
        """At ``most`` so many held-out impressions with at least ``length`` candidates."""
        return np.sort(
            rng.permutation(self.rows[self.data.log.candidates.lengths[self.rows] >= length])[:most]
        )

    def has_lists_of(self, length: int) -> bool:
        """Whether enough held-out users have so long a list."""
        return self.user_count(self.rows[self.data.log.candidates.lengths[self.rows] >= length]) >= ENOUGH

    @property
    def usual_length(self) -> int:
        """Of a held-out list, up to a slate's."""
        return (
            int(min(SLATE, np.median(self.data.log.candidates.lengths[self.rows])))
            if len(self.rows)
            else SLATE
        )

    def without_popularity(self) -> Self:
        """The simulator as the paper has it, blind to what other readers have just clicked."""
        choice, response = copy.deepcopy((self.simulator.choice, self.simulator.response))
        choice.popularity_weights.zero_()
        response.clicks.gain[APPEAL:SHOWINGS] = 0
        return replace(self, simulator=replace(self.simulator, choice=choice, response=response))

    @property
    def period(self) -> Period:
        return self.simulator.period(self.part)

    @property
    def pool_size(self) -> int:
        return min(100, self.period.largest_pool)

    def judges(self, rng: np.random.Generator) -> tuple[Population, Population, Population]:
        """The strangers to its generator, the users whom that learned from, and those who are new after training.

        Where the generator saw all training users, the new ones have to serve as strangers.
        """
        log, train = self.data.log, self.data.split.rows("train")
        new = np.unique(log.reader[self.rows[~np.isin(log.user[self.rows], log.user[train])]])
        held_out, new = (
            (new, new[:0]) if self.simulator.failed_checks is None else (strangers(self.data.split), new)
        )
        groups = held_out, np.setdiff1d(log.reader[train], held_out), new
        first, second, third = (self.readers.take(rng.permutation(readers)) for readers in groups)
        return first, second, third

    def user_count(self, rows: np.ndarray) -> int:
        return len(np.unique(self.data.log.user[rows]))

    def halves(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """True for the impressions ``rows`` of a random half of their users."""
        users, index = np.unique(self.data.log.user[rows], return_inverse=True)
        return np.asarray(rng.permutation(len(users))[index] % 2 == 0)
