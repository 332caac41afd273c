"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model.

``view.users`` is the number of all users, and ``view.rows`` picks those whom the observation is of. ``view.catalogue``
holds the simulator's articles. A ``Served`` records a site's slates, with their ``articles`` and 0/1 ``clicks``
[slates, positions], and with the ``reader`` and the ``time`` of each.
"""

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
from recbole_mindsim.features.signals import AttributeCodes, signals_of
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.runs.trained import TrainedModel
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import checked_article_numbers, latest_articles
from recbole_mindsim.simulator.users.ranker import score_lists

# These bound the number of slates to retrain on. Only slates with both a click and an unclicked article count.
_MIN_RETRAINING_SLATES = 100
_MAX_RETRAINING_SLATES = 20_000
_MAX_RETRAINING_EPOCHS = 3
_MIN_USERS_FOR_TIE_CHECK = 20
"""If at least this many users have a history, equal scores for all candidates are taken as a fault."""


class RankerChooser(Chooser):
    """Ranks each pool by the scores of a trained run's model.

    If the model reads popularity, an environment gives it the log's traffic at the episode's moment, and a site
    gives it the site's own traffic.
    """

    learns = True

    def __init__(self, run: TrainedModel, view: EnvView) -> None:
        super().__init__(view)
        self._news_vectors: np.ndarray | None = None
        self._load_model(run)
        self._observed_clicks = ObservedClicks(view.users, run.settings.MAX_ITEM_LIST_LENGTH)
        # This tells the model that its traffic signals were counted without clicks.
        self._hides_labels = view.hides_labels or not run.settings.earlier_clicks
        self._signal_names = self._model.signal_names(run.settings)
        self._has_scored = False
        # ``catalogue.facts`` holds what traces need to know of the articles, such as their vectors and topics.
        self._memory = Memory(view.catalogue.facts, view.users)  # each user's traces
        self._last_slate_times = np.zeros(view.users)
        # This has each user's history [users, length] as it was before the first of the ``_pending`` slates.
        self._histories_before_pending = view.first_histories()
        self._pending: list[Served] = []  # the slates that have not been learned from yet

    def _load_model(self, run: TrainedModel) -> None:
        """Restore the model of ``run`` for the simulator's articles, and score with it from now on."""
        # ``as_split`` presents the articles as a split of a log. The vectors are None at first, and are then reused.
        model, data = run.restore(self.view.catalogue.as_split(), self._news_vectors)
        self._run = run
        self._model = model.requires_grad_(False)
        self._news_vectors = data.news_vectors
        self._article_codes = data.signals.codes.articles
        if self.view.user_ids is None:
            self._user_numbers = np.zeros(self.view.users, np.int64)  # to the model, 0 is an unknown user
        else:
            self._user_numbers = data.numbers("user", pa.array(self.view.user_ids, pa.string()))

    def learn(self, served: Served) -> None:
        """Add ``served`` to the pending slates and, once there are enough, fine-tune the model on them.

        Only *rankable* slates count, which have both a clicked and an unclicked article.
        """
        self._pending.append(served)
        served = Served.joined(self._pending)
        is_rankable = np.ptp(served.clicks, axis=1) > 0
        if is_rankable.sum() < _MIN_RETRAINING_SLATES:
            return
        settings = self._run.settings
        # These keep retraining short. A model is given only those that are among its settings.
        overrides = {
            "epochs": min(settings.epochs, _MAX_RETRAINING_EPOCHS),
            # This skips the training of MINDSim's auto-encoder of histories.
            "history_epochs": 0,
            # This skips MINDSim's GAN and the rest of its simulator, which no ranking uses.
            "ranking_only": True,
            "show_progress": False,
        }
        settings = settings.model_copy(
            update={key: overrides[key] for key in overrides.keys() & dict(settings).keys()}
        )
        split = self._as_split(served, is_rankable)
        with tempfile.TemporaryDirectory() as work:
            # ``kind`` says which model the run has, and ``start`` is the trained run that training goes on from.
            retrained = fit_model(
                self._run.kind, settings, split, Path(work), start=self._run, news_vectors=self._news_vectors
            )
            self._load_model(retrained)

        max_length = settings.MAX_ITEM_LIST_LENGTH
        reader_of_click = served.reader.repeat(served.clicks.sum(axis=1))
        clicked_articles = Ragged.grouped(
            reader_of_click, served.articles[served.clicks > 0], self.view.users
        )
        self._histories_before_pending = latest_articles(
            max_length, self._histories_before_pending, clicked_articles.fixed_width(max_length)
        )
        self._pending = []

    def _as_split(self, served: Served, is_rankable: np.ndarray) -> Split:
        """Return the latest slates of ``served`` as a log to train on, whose last tenth is for validation.

        ``is_rankable`` [slates] marks those with both a clicked and an unclicked article. Only they count towards
        that tenth and towards ``_MAX_RETRAINING_SLATES``.
        """
        catalogue = self.view.catalogue
        log = Log.generated(
            name="the site",
            news=catalogue.news,
            histories=Ragged.from_padded(self._histories_before_pending),
            reader=served.reader,
            time=served.time,
            candidates=Ragged.from_padded(served.articles),
            labels=served.clicks.ravel(),
        )
        log = replace(
            log,
            user_ids=pa.array(self.view.user_ids, pa.string()),
            entity_vectors=catalogue.entity_vectors,
            user_attributes=self.view.user_attributes(served),
        )
        rankable_count = is_rankable.sum()
        validation_count = min(rankable_count, _MAX_RETRAINING_SLATES) // 10
        is_validation = is_rankable.cumsum() > rankable_count - validation_count
        rankable_from_here_on = is_rankable[::-1].cumsum()[::-1]
        latest = np.flatnonzero(rankable_from_here_on <= _MAX_RETRAINING_SLATES)
        # A split numbers its parts: 0 is training, and 1 is validation.
        return Split(log, is_validation.astype(np.int8)).take(latest)

    def slates(self, observation: Observation) -> np.ndarray:
        """Return each user's ranking [users, view.ranking_length], as indices into the pool.

        The model's scores are standardised within each pool. Each earlier showing of an article to the user then
        takes ``choosers.REPEAT_PENALTY`` from its score, so it ranks lower but can be shown again.
        """
        pools = observation["pool"]
        # These [users, length] are the articles read before the episode, and those clicked in it.
        history, clicked_articles, _ = self._observed_clicks.update(observation, self.view.rows)
        users = self._user_numbers[self.view.rows]
        signals = self._signals(observation, history)
        scores = score_lists(
            self._model,
            self._model.predict,
            history,
            clicked_articles,
            users,
            pools,
            signals,
            self._hides_labels,
        )
        if not self._has_scored:
            self._has_scored = True
            _require_distinct_scores(scores, history)
        return self.best_with_repeat_penalty(scores, observation)

    def _signals(self, observation: Observation, history: np.ndarray) -> np.ndarray:
        """Return the signals [users, pool, signals] that the model reads, from what a recommender could know.

        If the model reads more than traffic, this also adds each user's last slate to their traces. A new episode's
        traces start from ``history`` [users, length]. The slate is not chosen yet, so the signals that compare a
        candidate with the rest of its slate get an empty one. Outside a site, all times are 0.
        """
        traffic = self.view.signals()
        if set(self._signal_names) <= set(STORED_SIGNALS):
            return traffic[..., [STORED_SIGNALS.index(name) for name in self._signal_names]]
        # Compiled code checks no index, and the observation may be one that the user made.
        vectors = self.view.catalogue.facts.vectors
        pools = checked_article_numbers(observation["pool"], vectors)
        history = checked_article_numbers(history, vectors)
        rows = np.arange(self.view.users)[self.view.rows]
        times = self.view.clocks()[0] if self.view.is_site else np.zeros(len(rows))
        has_last_slate = observation["slate"].any(axis=1)
        self._memory.start(rows[~has_last_slate], Ragged.from_padded(history[~has_last_slate]))
        continuing_rows = rows[has_last_slate]
        clicked_articles = checked_article_numbers(observation["slate"] * observation["clicks"], vectors)[
            has_last_slate
        ]
        # A slate without a click is not counted, and only lets time pass.
        self._memory.add_slates(
            continuing_rows,
            self._last_slate_times[continuing_rows],
            clicked_articles,
            is_counted=clicked_articles.any(axis=1),
        )
        self._last_slate_times[rows] = times
        # ``listed`` is the rest of the slate, which is empty. The memory knows only the traces, so three more inputs
        # are filled in: each candidate's traffic signals, its showings to this user, and the pool's mean traffic.
        inputs = self._memory.inputs(rows, times, pools, listed=pools[:, :0])
        inputs.candidates[..., TRAFFIC.columns] = traffic
        inputs.candidates[..., SHOWINGS.start] = np.log1p(observation["shown"])
        inputs.reader[:, MEAN_TRAFFIC.columns] = traffic.mean(axis=1, where=pools[..., None] > 0)
        user_codes = self._run.fitted.coders.users.codes(self.view.user_attributes(), len(rows))
        return signals_of(inputs, AttributeCodes(user_codes, self._article_codes[pools]), self._signal_names)


def _require_distinct_scores(scores: np.ndarray, histories: np.ndarray) -> None:
    """Raise an ``InputError`` if the ``scores`` [users, pool] are all equal within every pool.

    Ties are natural for a user without a history, so enough of the ``histories`` [users, length] must be non-empty.
    """
    has_enough_users = histories.any(axis=1).sum() >= _MIN_USERS_FOR_TIE_CHECK
    if has_enough_users and scores.shape[1] > 1 and not np.ptp(scores, axis=1).any():
        raise InputError(
            "The policy gives all articles of the pool one score, so its slates would be random. "
            "Does it need titles or popularity that this simulator lacks, or know only another log's ids?"
        )
