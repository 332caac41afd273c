"""A trained agent as a recommender that scores DataFrames, for use outside any simulator.

An agent's folder has a JSON file ``SUMMARY``, in the version ``FORMAT``, with the settings of its training.
``COUNT_COLUMNS`` name an article's showings and clicks among all readers, in the last hour and in the last day.
"""

from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import finish_interrupted_swap
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.core.settings import Folder
from recbole_mindsim.core.storage import read_versioned
from recbole_mindsim.data.log import Log, news_table
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.news_source import NewsSource
from recbole_mindsim.features.traffic import SHARED_SIGNALS, window_signals
from recbole_mindsim.rl.agent import FORMAT, LONGEST_RANKING, SUMMARY, Agent
from recbole_mindsim.rl.feature_kernel import ArticleTables, Requests
from recbole_mindsim.rl.features import build_article_tables, empty_user_memory, features_of
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.runs.run import load
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.site.frames import COUNT_COLUMNS

_ARTICLE_COLUMNS = ["item", "title", "category"]
_CANDIDATE_COLUMNS = ["request", "user", *_ARTICLE_COLUMNS, "age_hours", *COUNT_COLUMNS, "times_shown"]
_HISTORY_COLUMNS = ["user", *_ARTICLE_COLUMNS]


class AgentRecommender:
    """A trained agent with the ``score`` method of a recommender.

    It keeps no state, so it treats each request as the first of an episode.

    Args:
        agent: The folder that the command ``agent`` wrote.
        run: The simulator that the agent was trained in. It turns titles into vectors, also for new articles.
        model: The class of that run's model, if it is your own.
        **settings: As for ``load``.

    Example:
        >>> scores = AgentRecommender("saved/ppo", "saved/mindsim").score(candidates, history)
    """

    @checked
    def __init__(
        self, agent: Folder, run: RunSource, model: str | type | None = None, **settings: Any
    ) -> None:
        finish_interrupted_swap(agent)  # A command may have been killed while it replaced this folder.
        self._training_settings = read_versioned(agent / SUMMARY, FORMAT)["settings"]
        self._agent = Agent.load(agent, self._training_settings["slate_size"])
        self._run = load(run, model, **settings)
        # This is the time of the last impression that the run learned from.
        self.training_until = self._run.result["training_until"]
        simulator = load_simulator(self._run)
        # These weights turn an article's vector into its effect on the log of the reading time.
        self._reading_time_weights = simulator.reading.by_text if simulator.reading else None
        catalogue = simulator.catalogue
        self._mean_click_rate = catalogue.click_counts.sum() / catalogue.shown_counts.sum()

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        """Rank the candidates of each request. A request may have any number of them.

        Args:
            candidates: A row for each candidate, with the columns that the site gives to a recommender.
                ``time`` is not read.
            history: The columns ``user``, ``item``, ``title`` and ``category``, with the oldest click first.

        Returns:
            A score for each row of ``candidates``. The agent's slate has the highest scores, in its order.

        Example:
            >>> slates = candidates.assign(score=agent.score(candidates, history)).sort_values("score", ascending=False)
        """
        _require_columns("candidates", candidates, _CANDIDATE_COLUMNS)
        _require_columns("history", history, _HISTORY_COLUMNS)
        scores = np.zeros(len(candidates))
        if not len(candidates):
            return scores

        articles, article_numbers = self._encode_articles(candidates, history)
        candidate_articles, history_articles = np.split(article_numbers, [len(candidates)])
        signals = self._popularity_signals(candidates)
        user_numbers, _ = pd.factorize(
            np.concatenate([candidates.user.astype(str), history.user.astype(str)])
        )
        candidate_users, history_users = np.split(user_numbers, [len(candidates)])
        histories = Ragged.grouped(history_users, history_articles, user_numbers.max() + 1)
        request_numbers, _ = pd.factorize(candidates.request, use_na_sentinel=False)
        rows_by_request = Ragged.grouped(request_numbers, np.arange(len(candidates)))

        # The agent takes pools of one size at a time, so requests are batched by their number of candidates.
        for pool_size in np.unique(rows_by_request.lengths).tolist():
            rows = rows_by_request.padded(np.flatnonzero(rows_by_request.lengths == pool_size))
            request_histories = histories.take(candidate_users[rows[:, 0]])
            requests = _first_requests(
                histories=request_histories.fixed_width(self._training_settings["history_length"]),
                pools=candidate_articles[rows],
                times_shown=candidates.times_shown.to_numpy(np.int32)[rows],
                signal_rows=rows,
                signals=signals,
            )
            ranking = self._rank(articles, requests)
            ranked_rows = np.take_along_axis(rows, ranking, axis=1)
            descending_scores = np.broadcast_to(np.arange(ranking.shape[1], 0, -1), ranking.shape)
            # A candidate can be both in the slate and in the longer ranking, and keeps the higher score.
            np.maximum.at(scores, ranked_rows, descending_scores)
        return scores

    def _rank(self, articles: ArticleTables, requests: Requests) -> np.ndarray:
        """Return each request's slate followed by a longer ranking, as indices into its pool. Others score 0."""
        request_count, pool_size = requests.pool.shape
        # The memory holds what a user has done in their episode. It starts empty, since no state is kept.
        features = features_of(articles, empty_user_memory(articles, request_count), requests)
        slate_size = min(pool_size, self._training_settings["slate_size"])
        return self._agent.ranking(features, slate_size, min(pool_size, LONGEST_RANKING))

    def _encode_articles(
        self, candidates: pd.DataFrame, history: pd.DataFrame
    ) -> tuple[ArticleTables, np.ndarray]:
        """Turn the distinct articles of both tables into vectors, with the run's text encoder.

        Return their tables, and the article number of each row of ``candidates`` and then of ``history``.
        Numbers start at 1, because 0 is padding.
        """
        columns = {name: [*candidates[name], *history[name]] for name in _ARTICLE_COLUMNS}
        rows = pd.DataFrame(columns).fillna("").astype(str)
        distinct = rows.drop_duplicates("item")
        # Vectors are computed for the articles of a log, so these articles become a log without impressions.
        log = Log.of_news(news_table(distinct.item, title=distinct.title, category=distinct.category))
        # ``fitted`` is what the run fitted on its training data. To encode new titles, it needs the text model too.
        fitted = self._run.with_text_model if self._run.settings.reads_text else self._run.fitted
        vectors = NewsSource(Split.whole(log, "test"), self._run.settings, fitted).news_vectors
        if self._reading_time_weights is None:
            log_reading_times = np.zeros(len(vectors))
        else:
            log_reading_times = vectors @ self._reading_time_weights
        article_numbers = pd.factorize(rows.item)[0].astype(np.int32) + 1
        return build_article_tables(vectors, log.topics, log_reading_times), article_numbers

    def _popularity_signals(self, candidates: pd.DataFrame) -> np.ndarray:
        """Return the features on age and popularity, as [candidates, SHARED_SIGNALS].

        ``candidates`` counts showings and clicks for the last hour and day only, so the counts for the last six
        hours are interpolated linearly between them.
        """
        numeric = candidates[[*COUNT_COLUMNS, "age_hours", "times_shown"]].apply(
            pd.to_numeric, errors="coerce"
        )
        columns = numeric.to_numpy(float).T
        if not (np.isfinite(columns) & (columns >= 0)).all():
            raise InputError("The counts and ages of candidates should be numbers from 0 up.")
        showings_1h, clicks_1h, showings_24h, clicks_24h, age_hours, _ = columns
        last_hour = np.array([showings_1h, clicks_1h])
        last_day = np.array([showings_24h, clicks_24h])
        last_six_hours = last_hour + (last_day - last_hour) * (6 - 1) / (24 - 1)

        # ``SHARED_SIGNALS`` are the age and, for each window, the showings and the clicks over expected clicks, all as
        # logarithms. ``window_signals`` returns those of one window by name.
        signals = {"age": np.log1p(age_hours)}
        counts_by_window = {"hour": last_hour, "six hours": last_six_hours, "day": last_day}
        for window, (showings, clicks) in counts_by_window.items():
            expected_clicks = showings * self._mean_click_rate
            signals |= window_signals(window, np.array([showings, clicks, expected_clicks]))
        return np.stack([signals[name] for name in SHARED_SIGNALS], axis=1, dtype=np.float32)


def _require_columns(name: str, table: pd.DataFrame, columns: list[str]) -> None:
    """Raise an ``InputError`` that calls the table ``name`` if it lacks any of ``columns``."""
    missing = [column for column in columns if column not in table]
    if missing:
        raise InputError(f"{name} lacks the columns {', '.join(missing)}.")


def _first_requests(
    histories: np.ndarray,
    pools: np.ndarray,
    times_shown: np.ndarray,
    signal_rows: np.ndarray,
    signals: np.ndarray,
) -> Requests:
    """Return a batch of requests that each begin an episode of a separate user.

    ``histories`` [requests, history] and ``pools`` [requests, pool] hold article numbers. ``times_shown`` and
    ``signal_rows``, each candidate's row in ``signals``, are [requests, pool].
    """
    request_count = len(pools)
    # An empty last slate is what marks the start of an episode.
    empty_slates = np.zeros((request_count, 1), np.int32)
    # ``has_stepped`` makes the features read the history. ``share_left`` is the share of the episode that is left.
    return Requests(
        user=np.arange(request_count),
        has_stepped=np.ones(request_count, bool),
        slate=empty_slates,
        clicks=empty_slates,
        history=histories,
        pool=pools,
        shown=times_shown,
        now=np.zeros(request_count),
        share_left=np.ones(request_count),
        signal_rows=signal_rows,
        signals=signals,
    )
