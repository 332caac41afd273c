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
from recbole_mindsim.features.inputs import MEAN_TRAFFIC, SHOWINGS, TRAFFIC
from recbole_mindsim.features.memory import Memory
from recbole_mindsim.features.signals import signals_of
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import latest_news, news_numbers
from recbole_mindsim.simulator.users.ranker import score_lists

# These bound the number of slates to retrain on. Only slates with both a click and an unclicked article count.
_MIN_RETRAINING_SLATES = 100
_MAX_RETRAINING_SLATES = 20_000
_MAX_RETRAINING_EPOCHS = 3
_MIN_USERS_TO_TELL_TIES = 20
"""With this many users who have a history, equal scores for all candidates are taken as a fault."""


class RankerChooser(Chooser):
    """Ranks each pool by the scores of a trained run's model.

    A model that reads popularity is given the log's as of the episode's moment or, on a site, that of the site.
    """

    learns = True

    def __init__(self, run: TrainedModel, view: EnvView) -> None:
        super().__init__(view)
        self._news_vectors: np.ndarray | None = None
        self._use(run)
        self._observed_clicks = ObservedClicks(view.users, run.settings.MAX_ITEM_LIST_LENGTH)
        self._hides_labels = view.hides_labels or not run.settings.earlier_clicks
        self._signal_names = self._model.signal_names(run.settings)
        self._has_scored = False
        self._memory = Memory(view.catalogue.facts, view.users)
        self._last_slate_times = np.zeros(view.users)
        self._histories_before_pending = view.first_histories()
        self._pending: list[Served] = []  # the slates that have not been learned from yet

    def _use(self, run: TrainedModel) -> None:
        """Restore the model of ``run`` for the simulator's articles, and score with it from now on."""
        model, data = run.restore(self.view.catalogue.as_split(), self._news_vectors)
        self._run = run
        self._model = model.requires_grad_(False)
        self._news_vectors = data.news_vectors
        if self.view.user_ids is None:
            self._user_numbers = np.zeros(self.view.users, np.int64)  # to the model, 0 is an unknown user
        else:
            self._user_numbers = data.numbers("user", pa.array(self.view.user_ids, pa.string()))

    def learn(self, served: Served) -> None:
        """Go on training the model on the site's latest slates, as ``start_from`` does, once there are enough."""
        self._pending.append(served)
        served = Served.joined(self._pending)
        is_rankable = np.ptp(served.clicks, axis=1) > 0
        if is_rankable.sum() < _MIN_RETRAINING_SLATES:
            return
        settings = self._run.settings
        shortcuts = {
            "epochs": min(settings.epochs, _MAX_RETRAINING_EPOCHS),
            "history_epochs": 0,
            "ranking_only": True,
            "show_progress": False,
        }
        settings = settings.model_copy(
            update={key: shortcuts[key] for key in shortcuts.keys() & dict(settings).keys()}
        )
        split = self._as_split(served, is_rankable)
        with tempfile.TemporaryDirectory() as work:
            retrained = fit_model(
                self._run.kind, settings, split, Path(work), start=self._run, news_vectors=self._news_vectors
            )
            self._use(retrained)

        max_length = settings.MAX_ITEM_LIST_LENGTH
        reader_of_click = served.reader.repeat(served.clicks.sum(axis=1))
        clicks = Ragged.grouped(reader_of_click, served.articles[served.clicks > 0], self.view.users)
        self._histories_before_pending = latest_news(
            max_length, self._histories_before_pending, clicks.fixed_width(max_length)
        )
        self._pending = []

    def _as_split(self, served: Served, is_rankable: np.ndarray) -> Split:
        """Return the latest of the slates as a log to train on, whose last tenth is for validation."""
        catalogue = self.view.catalogue
        log = Log.generated(
            "the site",
            catalogue.news,
            Ragged.from_padded(self._histories_before_pending),
            served.reader,
            served.time,
            Ragged.from_padded(served.articles),
            served.clicks.ravel(),
        )
        log = replace(
            log, user_ids=pa.array(self.view.user_ids, pa.string()), entity_vectors=catalogue.entity_vectors
        )
        rankable_count = is_rankable.sum()
        validation_count = min(rankable_count, _MAX_RETRAINING_SLATES) // 10
        is_validation = is_rankable.cumsum() > rankable_count - validation_count
        rankable_from_here_on = is_rankable[::-1].cumsum()[::-1]
        latest = np.flatnonzero(rankable_from_here_on <= _MAX_RETRAINING_SLATES)
        return Split(log, is_validation.astype(np.int8)).take(latest)

    def slates(self, observation: Observation) -> np.ndarray:
        """Rank each pool by the model's scores, less the penalty for earlier showings."""
        pools = observation["pool"]
        history, clicks, _ = self._observed_clicks.update(observation, self.view.rows)
        users = self._user_numbers[self.view.rows]
        signals = self._signals(observation, history)
        scores = score_lists(
            self._model, self._model.predict, history, clicks, users, pools, signals, self._hides_labels
        )
        if not self._has_scored:
            self._has_scored = True
            _require_distinct_scores(scores, history)
        return self.best_unseen(scores, observation)

    def _signals(self, observation: Observation, history: np.ndarray) -> np.ndarray:
        """Return the signals [users, pool, signals] that the model reads, from what a recommender could know.

        A pool is not a slate, so no candidate counts as similar to its list. Time passes only on a site.
        """
        traffic = self.view.signals()
        if set(self._signal_names) <= set(STORED_SIGNALS):
            return traffic[..., [STORED_SIGNALS.index(name) for name in self._signal_names]]
        # Compiled code checks no index, and the observation may be one that the user made.
        vectors = self.view.catalogue.facts.vectors
        pools = news_numbers(observation["pool"], vectors)
        history = news_numbers(history, vectors)
        rows = np.arange(self.view.users)[self.view.rows]
        times = self.view.clocks()[0] if self.view.is_site else np.zeros(len(rows))
        has_last_slate = observation["slate"].any(axis=1)
        self._memory.start(rows[~has_last_slate], Ragged.from_padded(history[~has_last_slate]))
        continuing_rows = rows[has_last_slate]
        clicks = news_numbers(observation["slate"] * observation["clicks"], vectors)[has_last_slate]
        self._memory.add_slates(
            continuing_rows, self._last_slate_times[continuing_rows], clicks, is_counted=clicks.any(axis=1)
        )
        self._last_slate_times[rows] = times
        inputs = self._memory.inputs(rows, times, pools, listed=pools[:, :0])
        inputs.candidates[..., TRAFFIC.columns] = traffic
        inputs.candidates[..., SHOWINGS.start] = np.log1p(observation["shown"])
        inputs.reader[:, MEAN_TRAFFIC.columns] = traffic.mean(axis=1)
        return signals_of(inputs, self._signal_names)


def _require_distinct_scores(scores: np.ndarray, histories: np.ndarray) -> None:
    """Refuse a model whose ``scores`` [users, pool] are all tied within each pool, though it has histories to go by."""
    has_enough_users = histories.any(axis=1).sum() >= _MIN_USERS_TO_TELL_TIES
    if has_enough_users and scores.shape[1] > 1 and not np.ptp(scores, axis=1).any():
        raise InputError(
            "The policy gives all articles of the pool one score, so its slates would be random. "
            "Does it need titles or popularity that this simulator lacks, or know only another log's ids?"
        )
