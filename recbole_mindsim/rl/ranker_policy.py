"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.inputs import APPEAL, HOUR_SINE, ON_OFFER, SHOWINGS
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.signals import signals_of
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.view import EnvView, SiteView
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.site import Served
from recbole_mindsim.simulator.slates import latest_news
from recbole_mindsim.simulator.users.ranker import score_lists

_FEWEST_SLATES, _MOST_SLATES = 100, 20_000
"""With a click, to retrain on."""


class RankerChooser(Chooser):
    """A model that reads signals is given the log's, as of the episode's moment, or else its site's own."""

    learns = True

    def __init__(self, run: TrainedModel, view: EnvView) -> None:
        super().__init__(view)
        self._news_vectors: np.ndarray | None = None
        self._play(run)
        self._memory = ObservedClicks(view.users, run.settings.MAX_ITEM_LIST_LENGTH)
        self._labels_hidden = view.hides_labels or not run.settings.earlier_clicks
        self._names, self._has_scored = self._model.signal_names(run.settings), False
        self._traces, self._times = Memory(view.catalogue.facts, view.users), np.zeros(view.users)
        self._read = view.site.episodes.arrays.history if view.site else np.zeros((0, 0), np.int32)
        self._unlearned: list[Served] = []

    def _play(self, run: TrainedModel) -> None:
        model, data = run.restore(self.view.catalogue.as_split(), self._news_vectors)
        self._run, self._model, self._news_vectors = run, model.requires_grad_(False), data.news_vectors
        self._numbers = np.zeros(self.view.users, np.int64)
        if isinstance(self.view, SiteView):
            self._numbers = data.numbers("user", pa.array(self.view.user_ids, pa.string()))

    def learn(self, served: Served) -> None:
        """As ``start_from`` does, on the latest slates. The last tenth of them choose the epoch."""
        assert isinstance(self.view, SiteView)
        self._unlearned.append(served)
        served = Served.joined(self._unlearned)
        is_rankable = np.ptp(served.clicks, axis=1) > 0
        if is_rankable.sum() < _FEWEST_SLATES:
            return
        slates = Ragged.from_padded(served.news)
        log = Log.generated(
            "the site",
            self.view.catalogue.news,
            Ragged.from_padded(self._read),
            served.reader,
            served.time,
            slates,
            served.clicks.ravel(),
        )
        log = replace(
            log,
            user_ids=pa.array(self.view.user_ids, pa.string()),
            entity_vectors=self.view.catalogue.entity_vectors,
        )
        is_valid = is_rankable.cumsum() > is_rankable.sum() - min(is_rankable.sum(), _MOST_SLATES) // 10
        split = Split(log, is_valid.astype(np.int8)).take(
            np.flatnonzero(is_rankable[::-1].cumsum()[::-1] <= _MOST_SLATES)
        )
        settings = self._run.settings
        quick = {
            "epochs": min(settings.epochs, 3),
            "history_epochs": 0,
            "ranking_only": True,
            "show_progress": False,
        }
        settings = settings.model_copy(
            update={key: quick[key] for key in quick.keys() & dict(settings).keys()}
        )
        with tempfile.TemporaryDirectory() as work:
            self._play(
                fit_model(
                    self._run.kind,
                    settings,
                    split,
                    Path(work),
                    start=self._run,
                    news_vectors=self._news_vectors,
                )
            )
        clicks = Ragged.grouped(
            served.reader.repeat(served.clicks.sum(axis=1)), served.news[served.clicks > 0], self.view.users
        )
        self._read = latest_news(
            settings.MAX_ITEM_LIST_LENGTH, self._read, clicks.fixed_width(settings.MAX_ITEM_LIST_LENGTH)
        )
        self._unlearned = []

    def slates(self, observation: Observation) -> np.ndarray:
        pool, (history, clicks, _) = observation["pool"], self._memory.update(observation, self.view.rows)
        past = (history, clicks, self._numbers[self.view.rows])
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
        """A pool is no list, so no news counts as like its list. Only on a site does it see a clock."""
        if set(self._names) <= set(STORED_SIGNALS):
            return self.view.signals()[..., [STORED_SIGNALS.index(name) for name in self._names]]
        pool, slate, traces = observation["pool"], observation["slate"], self._traces
        rows, now = np.arange(self.view.users)[self.view.rows], self.view.clocks()[0] * bool(self.view.site)
        begins, goes_on = np.flatnonzero(~slate.any(axis=1)), np.flatnonzero(slate.any(axis=1))
        traces.start(rows[begins], Ragged.from_padded(history[begins]))
        read = (slate * observation["clicks"])[goes_on]
        traces.take_in(rows[goes_on], self._times[rows[goes_on]], read, counts=read.any(axis=1))
        self._times[rows] = now
        inputs = traces.inputs(rows, now, pool, pool[:, :0])
        inputs.candidates[..., APPEAL:SHOWINGS] = appeal = self.view.signals()
        inputs.reader[:, ON_OFFER:HOUR_SINE] = appeal.mean(axis=1)
        inputs.candidates[..., SHOWINGS] = np.log1p(observation["shown"])
        return signals_of(inputs, self._names)
