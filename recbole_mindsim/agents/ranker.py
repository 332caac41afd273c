"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model."""

import logging

import numpy as np

from recbole_mindsim.agents.fixed import ObservedClicks, Scorer
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.envs.view import EnvView
from recbole_mindsim.errors import InputError
from recbole_mindsim.inputs.context import FATIGUE_CLICKS, SHARED_SIGNALS, own_signals, shared_signals
from recbole_mindsim.inputs.popularity import Popularity
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.users.ranker import ranker_on, score_lists


class RankerScorer(Scorer):
    """A model that reads popularity is given what it was trained on: the 24 hours before the episode's moment."""

    def __init__(self, view: EnvView, run: Run) -> None:
        super().__init__(view)
        self._model = ranker_on(run, view.catalogue)
        self._memory = ObservedClicks(view.users, run.settings.MAX_ITEM_LIST_LENGTH)
        self._has_scored = False
        simulator = view.catalogue.folder.result
        self._labels_hidden = not (run.settings.earlier_clicks and simulator["earlier_clicks"])
        reads_popularity = run.kind.cls.reads_popularity(run.settings)
        self._counts_are_stored = reads_popularity and simulator["format"] > 1
        self._log_counts = (
            _counts_of_log(view, run) if reads_popularity and simulator["format"] == 1 else None
        )

    def interest(self, observation: Observation) -> np.ndarray:
        pool, (history, clicks, _) = observation["pool"], self._memory.update(observation)
        strangers, counts = np.zeros(len(pool), int), self._recent_counts(pool)
        context = self._context(observation, history, clicks) if self._model.settings.context else None
        scores = score_lists(
            self._model,
            self._model.predict,
            history,
            clicks,
            strangers,
            pool,
            counts,
            self._labels_hidden,
            context,
        )
        if not self._has_scored and not np.ptp(scores, axis=1).any() and pool.shape[1] > 1:
            logging.getLogger(__name__).warning(
                "The policy gives all news of the pool one score, so its slates are random. "
                "Does it need titles that this simulator's log lacks, or know only another log's ids?"
            )
        self._has_scored = True
        return scores

    def _context(self, observation: Observation, history: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        """A pool is no list, so no news counts as like its list. It sees no clock, so no click has faded."""
        pool, topics = observation["pool"], self.view.catalogue.topics
        if self._counts_are_stored:
            shared = self.view.shared_signals()
        elif self._log_counts:
            shared = shared_signals(self._log_counts, pool, self.view.times())
        else:
            shared = np.zeros((*pool.shape, len(SHARED_SIGNALS)), np.float32)
        latest = Ragged.from_padded(clicks).fixed_width(FATIGUE_CLICKS)
        fatigue = ((topics[pool][:, :, None] == topics[latest][:, None]) & (latest > 0)[:, None]).sum(axis=2)
        is_read = (pool[:, :, None] == history[:, None]).any(axis=2)  # what is clicked leaves the pool
        return np.concatenate([shared, own_signals(observation["shown"], is_read, 0 * pool, fatigue)], axis=2)

    def _recent_counts(self, pool: np.ndarray) -> np.ndarray:
        if self._counts_are_stored:
            return self.view.recent_counts()
        if self._log_counts:
            return self._log_counts.of_lists(pool, self.view.times()).transpose(1, 0, 2)
        return np.zeros((len(pool), 3, pool.shape[1]), np.float32)


def _counts_of_log(view: EnvView, policy: Run) -> Popularity | None:
    """A simulator of format 1 stores no counts, so they come from its log, if that is still there."""
    try:
        simulator = load(view.catalogue.folder.path, cache_dir=policy.settings.cache_dir)
        return Popularity(simulator.own_split(None).log)
    except InputError as error:
        logging.getLogger(__name__).warning(
            "The policy reads popularity, and gets none: this simulator of format 1 needs its log for that. %s",
            error,
        )
        return None
