"""A trained agent as a recommender, outside any simulator."""

from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.core.settings import Folder
from recbole_mindsim.core.storage import read_versioned
from recbole_mindsim.data.log import Log, news_table
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.news_source import NewsSource
from recbole_mindsim.features.traffic import SHARED_SIGNALS, window_signals
from recbole_mindsim.rl.agent import FORMAT, SUMMARY, Agent
from recbole_mindsim.rl.feature_kernel import KnownNews, Requests
from recbole_mindsim.rl.features import blank_memory, features_of, known_news
from recbole_mindsim.rl.recommender import COUNTS
from recbole_mindsim.runs.folder import RunSource
from recbole_mindsim.runs.run import load
from recbole_mindsim.simulator.stored import load_simulator

_OF_NEWS, _RANKED = ["item", "title", "category"], 100


class AgentRecommender:
    """An agent with a recommender's ``score``. It keeps no state, so it takes each request for an episode's first.

    Args:
        agent: The folder that the command ``agent`` wrote.
        run: The simulator that it was trained in. It turns titles into vectors, those of new news too.
        model: The class of that run's model, if it is your own.
        **settings: As for ``load``.

    Example:
        >>> scores = AgentRecommender("saved/ppo", "saved/mindsim").score(candidates, history)
    """

    @checked
    def __init__(
        self, agent: Folder, run: RunSource, model: str | type | None = None, **settings: Any
    ) -> None:
        self._settings = read_versioned(agent / SUMMARY, FORMAT)["settings"]
        self._agent, self._run = Agent.load(agent, self._settings["slate_size"]), load(run, model, **settings)
        simulator = load_simulator(self._run)
        self._by_text = simulator.reading.by_text if simulator.reading else None
        self._usual_rate = simulator.catalogue.click_counts.sum() / simulator.catalogue.shown_counts.sum()

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        """Rank the candidates of each request, which may be any number.

        Args:
            candidates: With the columns that the site gives. ``time`` is not read.
            history: ``user``, ``item``, ``title`` and ``category``, the oldest click first.

        Returns:
            A number for each row of ``candidates``. The agent's slate has the highest, in its order.

        Example:
            >>> slates = candidates.assign(score=agent.score(candidates, history)).sort_values("score", ascending=False)
        """
        needed = {
            "candidates": ["request", "user", *_OF_NEWS, "age_hours", *COUNTS, "times_shown"],
            "history": ["user", *_OF_NEWS],
        }
        for (name, columns), table in zip(needed.items(), (candidates, history), strict=True):
            if missing := [column for column in columns if column not in table]:
                raise InputError(f"{name} lacks the columns {', '.join(missing)}.")
        scores = np.zeros(len(candidates))
        if not len(candidates):
            return scores
        (news, numbers), signals = self._news(candidates, history), self._signals(candidates)
        users = pd.factorize(np.concatenate([candidates.user.astype(str), history.user.astype(str)]))[0]
        read = Ragged.grouped(users[len(candidates) :], numbers[len(candidates) :], users.max() + 1)
        by_request = Ragged.grouped(
            pd.factorize(candidates.request, use_na_sentinel=False)[0], np.arange(len(candidates))
        )
        for size in np.unique(by_request.lengths).tolist():
            rows = by_request.padded(np.flatnonzero(by_request.lengths == size))
            count, nothing = len(rows), np.zeros((len(rows), 1), np.int32)
            requests = Requests(
                user=np.arange(count),
                has_stepped=np.ones(count, bool),
                slate=nothing,
                clicks=nothing,
                history=read.take(users[rows[:, 0]]).fixed_width(self._settings["history_length"]),
                pool=numbers[rows],
                shown=candidates.times_shown.to_numpy(np.int32)[rows],
                now=np.zeros(count),
                share_left=np.ones(count),
                signal_rows=rows,
                signals=signals,
            )
            seen = features_of(news, blank_memory(news, count), requests)
            ranking = self._agent.ranking(seen, min(size, self._settings["slate_size"]), min(size, _RANKED))
            np.maximum.at(
                scores,
                np.take_along_axis(rows, ranking, axis=1),
                ranking.shape[1] - np.indices(ranking.shape)[1],
            )
        return scores

    def _news(self, candidates: pd.DataFrame, history: pd.DataFrame) -> tuple[KnownNews, np.ndarray]:
        """With the number of each row of the two."""
        rows = (
            pd.DataFrame({name: [*candidates[name], *history[name]] for name in _OF_NEWS})
            .fillna("")
            .astype(str)
        )
        distinct = rows.drop_duplicates("item")
        log = Log.of_news(news_table(distinct.item, title=distinct.title, category=distinct.category))
        fitted = self._run.with_text_model if self._run.settings.reads_text else self._run.fitted
        vectors = NewsSource(Split.whole(log, "test"), self._run.settings, fitted).news_vectors
        lengths = np.zeros(len(vectors)) if self._by_text is None else vectors @ self._by_text
        return known_news(vectors, log.topics, lengths), pd.factorize(rows.item)[0].astype(np.int32) + 1

    def _signals(self, candidates: pd.DataFrame) -> np.ndarray:
        """The counts of six hours are taken to lie between the hour's and the day's."""
        numbers = (
            candidates[[*COUNTS, "age_hours", "times_shown"]]
            .apply(pd.to_numeric, errors="coerce")
            .to_numpy(float)
            .T
        )
        if not (np.isfinite(numbers) & (numbers >= 0)).all():
            raise InputError("The counts and ages of candidates should be numbers from 0 up.")
        hour, day, found = numbers[:2], numbers[2:4], {"age": np.log1p(numbers[4])}
        for window, (shown, clicks) in {
            "hour": hour,
            "six hours": hour + (day - hour) * 5 / 23,
            "day": day,
        }.items():
            found |= window_signals(window, np.array([shown, clicks, shown * self._usual_rate]))
        return np.stack([found[name] for name in SHARED_SIGNALS], axis=1, dtype=np.float32)
