"""Pair a simulator with the held-out data that the fidelity checks compare it with."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_mindsim.data.splits import Split, held_out_readers
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.features.inputs import TRAFFIC
from recbole_mindsim.runs.folder import SIMULATOR
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.fit import fit_simulator
from recbole_mindsim.simulator.hidden_states import with_filtered_states
from recbole_mindsim.simulator.reader.filtered import StateHistory
from recbole_mindsim.simulator.reader.fit_reading import with_reading_times
from recbole_mindsim.simulator.reader.hidden import ARTICLE_STATE_SIZE
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS

SLATE_SIZE = 10
WHOLE_LIST = 10**6
"""This slate size exceeds any impression's length, so a slate of this size keeps all the candidates."""

_MAX_POOL_SIZE = 100
_TARGET_IMPRESSIONS = 30_000
"""With more held-out impressions than this, readers are sampled so that about this many remain."""


@dataclass(frozen=True, eq=False)
class Study:
    """Hold a simulator, its log, and the held-out impressions on which it is checked."""

    simulator: Simulator
    data: NewsDataset
    part: str  # which part of the split is held out, such as "test"
    rows: np.ndarray  # the held-out impressions; in a large log, those of a sample of the readers
    readers: Population  # every reader of the log, as they were when it began

    @classmethod
    def of(cls, run: Run, split: Split, part: str) -> Self:
        """Build the study of a run's simulator on one part of the split.

        A run that only ranks has no stored simulator, so one that models clicks alone is fitted for it.
        """
        # This returns the run's model, and the dataset that gives it the split's log.
        _, data = run.restore(split)
        rows = split.rows(part)
        # ``SIMULATOR`` is the name of the simulator's file, and ``clicks_alone`` leaves out visits and generated users.
        is_stored = run.folder.holds(SIMULATOR)
        simulator = load_simulator(run) if is_stored else fit_simulator(run, data, clicks_alone=True)

        reader_count = len(split.log.histories)
        # The seed is fixed, so that all studies of one split keep the same readers.
        is_sampled = np.random.default_rng(0).random(reader_count) < _TARGET_IMPRESSIONS / len(rows)
        sampled_rows = rows[is_sampled[split.log.reader[rows]]]
        # This adds reading times to what is known of each reader's past.
        data, _ = with_reading_times(data, simulator.reading)
        # The stored hidden states have seen the held-out clicks, so they give way to those of earlier events.
        simulator = with_filtered_states(simulator, data, sampled_rows)
        readers = logged_users(simulator.user_model, data, np.arange(reader_count))
        return cls(simulator, data, part, sampled_rows, readers)

    def sample_impressions(self, min_length: int, max_count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample up to ``max_count`` held-out impressions of at least ``min_length`` candidates, in the log's order."""
        return np.sort(rng.permutation(self._rows_with_length(min_length))[:max_count])

    def has_enough_lists_of(self, min_length: int) -> bool:
        """Return whether enough users for a verdict have a held-out impression of ``min_length`` candidates or more.

        ``MIN_HELD_OUT_USERS`` is the smallest number of users on which a check gives a verdict.
        """
        return self.user_count(self._rows_with_length(min_length)) >= MIN_HELD_OUT_USERS

    def _rows_with_length(self, min_length: int) -> np.ndarray:
        """Return the held-out impressions that have at least ``min_length`` candidates."""
        return self.rows[self.data.log.candidates.lengths[self.rows] >= min_length]

    @property
    def usual_slate_size(self) -> int:
        """Return the median number of candidates in a held-out impression, capped at ``SLATE_SIZE``."""
        if not len(self.rows):
            return SLATE_SIZE
        median_length = np.median(self.data.log.candidates.lengths[self.rows])
        return int(min(SLATE_SIZE, median_length))

    def without_popularity(self) -> Self:
        """Return a copy whose simulator ignores what other readers have just clicked, as the paper's does."""
        choice, response = copy.deepcopy((self.simulator.choice, self.simulator.response))
        # Popularity enters a logit through these weights, through the click network, and through the hidden appeal.
        choice.popularity_weights.zero_()
        # These inputs of the click network are the popularity signals, and a gain of zero switches an input off.
        response.clicks.gain[TRAFFIC.columns] = 0
        assert self.simulator.filtered
        filtered = replace(self.simulator.filtered, articles=StateHistory.of([], [], ARTICLE_STATE_SIZE))
        return replace(
            self, simulator=replace(self.simulator, choice=choice, response=response, filtered=filtered)
        )

    @property
    def period(self) -> Period:
        """Return the simulator's record of the held-out days: their users, and the articles on offer at each moment."""
        return self.simulator.period(self.part)

    @property
    def pool_size(self) -> int:
        """Return how many candidates a policy chooses from when a check plays episodes.

        ``largest_pool`` is the largest pool for which the log has enough articles at every moment of the held-out days.
        """
        return min(_MAX_POOL_SIZE, self.period.largest_pool())

    def comparison_groups(self, rng: np.random.Generator) -> tuple[Population, Population, Population]:
        """Return the three groups of real users with which generated users are compared, each in random order.

        They are the users who were held out from the generator, the users from whom it learned, and the users who first
        appear after training. If the generator saw all training users, the new users serve as the held-out group, and
        the third group is empty.
        """
        log = self.data.log
        train_rows = self.data.split.rows("train")
        is_of_new_user = ~np.isin(log.user[self.rows], log.user[train_rows])
        new_readers = np.unique(log.reader[self.rows[is_of_new_user]])
        # The flag says whether some training users were kept from the generator. ``held_out_readers`` names them.
        if not self.simulator.has_held_out_users:
            held_out = new_readers
            new_readers = new_readers[:0]
        else:
            held_out = held_out_readers(self.data.split)
        training_readers = np.setdiff1d(log.reader[train_rows], held_out)
        return (
            self.readers.take(rng.permutation(held_out)),
            self.readers.take(rng.permutation(training_readers)),
            self.readers.take(rng.permutation(new_readers)),
        )

    def user_count(self, rows: np.ndarray) -> int:
        """Return the number of distinct users among the impressions ``rows``."""
        return len(np.unique(self.data.log.user[rows]))

    def random_half(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a mask over the impressions ``rows`` that selects those of a random half of their users."""
        users, user_index = np.unique(self.data.log.user[rows], return_inverse=True)
        return np.asarray(rng.permutation(len(users))[user_index] % 2 == 0)
