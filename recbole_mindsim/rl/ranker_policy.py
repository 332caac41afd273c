"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model."""

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.signals import FATIGUE_CLICKS, fatigue_with, own_signals
from recbole_mindsim.features.traffic import STORED_SIGNALS, stacked
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.users.ranker import score_lists


class RankerChooser(Chooser):
    """A model that reads signals is given the log's, as of the episode's moment."""

    def __init__(self, run: TrainedModel, view: EnvView) -> None:
        super().__init__(view)
        self._model = run.restore(view.catalogue.as_split())[0].requires_grad_(False)
        self._memory = ObservedClicks(view.users, run.settings.MAX_ITEM_LIST_LENGTH)
        self._labels_hidden = view.hides_labels or not run.settings.earlier_clicks
        self._names, self._has_scored = self._model.signal_names(run.settings), False

    def slates(self, observation: Observation) -> np.ndarray:
        pool, (history, clicks, _) = observation["pool"], self._memory.update(observation)
        past = (history, clicks, np.zeros(len(pool), int))
        signals = self._signals(observation, history, clicks)
        scores = score_lists(self._model, self._model.predict, *past, pool, signals, self._labels_hidden)
        if (
            not self._has_scored
            and history.any(axis=1).sum() >= 20
            and not np.ptp(scores, axis=1).any()
            and pool.shape[1] > 1
        ):
            raise InputError(
                "The policy gives all news of the pool one score, so its slates would be random. "
                "Does it need titles or popularity that this simulator lacks, or know only another log's ids?"
            )
        self._has_scored = True
        return self.best_unseen(scores, observation)

    def _signals(self, observation: Observation, history: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        """A pool is no list, so no news counts as like its list. It sees no clock, so no click has faded."""
        pool, topics = observation["pool"], self.view.catalogue.topics
        if not self._names:
            return np.zeros((*pool.shape, 0), np.float32)
        found = dict(zip(STORED_SIGNALS, np.moveaxis(self.view.signals(), 2, 0), strict=True))
        if not set(self._names) <= found.keys():
            latest = Ragged.from_padded(clicks).fixed_width(FATIGUE_CLICKS)
            is_read = (pool[:, :, None] == history[:, None]).any(axis=2)  # what is clicked leaves the pool
            found |= own_signals(
                observation["shown"], is_read, 0 * pool, fatigue_with(topics, pool, latest, 0 * latest)
            )
        return stacked(found, self._names)
