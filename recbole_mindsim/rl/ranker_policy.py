"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model."""

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.inputs import APPEAL, HOUR_SINE, ON_OFFER, SHOWINGS
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.signals import signals_of
from recbole_mindsim.features.traffic import STORED_SIGNALS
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
        self._traces = Memory(view.catalogue.facts, view.users)

    def slates(self, observation: Observation) -> np.ndarray:
        pool, (history, clicks, _) = observation["pool"], self._memory.update(observation)
        past = (history, clicks, np.zeros(len(pool), int))
        signals = self._signals(observation, history)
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

    def _signals(self, observation: Observation, history: np.ndarray) -> np.ndarray:
        """A pool is no list, so no news counts as like its list. It sees no clock, so no click has faded."""
        pool, rows, now = observation["pool"], np.arange(self.view.users), np.zeros(self.view.users)
        if set(self._names) <= set(STORED_SIGNALS):
            return self.view.signals()[..., [STORED_SIGNALS.index(name) for name in self._names]]
        slate, traces = observation["slate"], self._traces
        begins, goes_on = np.flatnonzero(~slate.any(axis=1)), np.flatnonzero(slate.any(axis=1))
        traces.start(begins, Ragged.from_padded(history[begins]))
        read = (slate * observation["clicks"])[goes_on]
        traces.take_in(goes_on, now[goes_on], read, counts=read.any(axis=1))
        inputs = traces.inputs(rows, now, pool, pool[:, :0])
        inputs.candidates[..., APPEAL:SHOWINGS] = appeal = self.view.signals()
        inputs.reader[:, ON_OFFER:HOUR_SINE] = appeal.mean(axis=1)
        inputs.candidates[..., SHOWINGS] = np.log1p(observation["shown"])
        return signals_of(inputs, self._names)
