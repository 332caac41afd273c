"""The base of the newsrooms' recommenders, which serve both a true site and ``compare`` with one formula."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd

from newsrooms.articles import SECTIONS, Articles, article_numbers

HISTORY_LENGTH = 30  # of a reader's latest clicks, the most that a recommender uses
NO_ARTICLE = -1


class Requests(NamedTuple):
    """A batch of requests as tables, with a row for each request and a column for each article that any may get."""

    articles: np.ndarray  # [columns]
    history: np.ndarray  # [requests, HISTORY_LENGTH], oldest first and padded in front with NO_ARTICLE
    is_candidate: np.ndarray  # This and the rest are [requests, columns].
    age_hours: np.ndarray
    times_shown: np.ndarray
    showings_1h: np.ndarray
    clicks_1h: np.ndarray
    showings_24h: np.ndarray
    clicks_24h: np.ndarray


_FRAME_COLUMNS = ("age_hours", "times_shown", "showings_1h", "clicks_1h", "showings_24h", "clicks_24h")


class Recommender(ABC):
    """A subclass gives ``formula``. The true site calls ``score_table``, and ``compare`` calls ``score``."""

    @abstractmethod
    def formula(self, requests: Requests) -> np.ndarray:
        """Return scores [requests, columns]. Those of articles that are no candidates are ignored."""

    def score_table(self, requests: Requests) -> np.ndarray:
        """Return scores [requests, columns], with minus infinity for the articles that are no candidates."""
        return np.where(requests.is_candidate, self.formula(requests), -np.inf)

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        """Return a score for each row of ``candidates``, whose rows may come in any order."""
        # Sorted codes give the same tables for every order of the rows, and so the same random draws.
        rows, request_numbers = pd.factorize(candidates["request"], sort=True)
        columns, item_ids = pd.factorize(candidates["item"], sort=True)

        def as_table(values: np.ndarray | bool, dtype: type) -> np.ndarray:
            table: np.ndarray = np.zeros((len(request_numbers), len(item_ids)), dtype)
            table[rows, columns] = values
            return table

        row_of_request = np.empty(len(request_numbers), np.int64)
        row_of_request[rows] = np.arange(len(rows))
        requests = Requests(
            articles=article_numbers(item_ids),
            history=_latest_clicks(history, candidates["user"].to_numpy()[row_of_request]),
            is_candidate=as_table(True, bool),
            **{name: as_table(candidates[name].to_numpy(), np.float32) for name in _FRAME_COLUMNS},
        )
        return self.score_table(requests)[rows, columns]


def _latest_clicks(history: pd.DataFrame, users: np.ndarray) -> np.ndarray:
    """Return the table ``Requests.history`` for the ids ``users``. Each user's rows of ``history`` are oldest first."""
    user_codes, _ = pd.factorize(np.concatenate([users, history["user"].to_numpy()]))
    request_users = user_codes[: len(users)]
    click_users = user_codes[len(users) :]
    item_codes, item_ids = pd.factorize(history["item"])

    by_user = np.argsort(click_users, kind="stable")
    sorted_users = click_users[by_user]
    clicked_articles = article_numbers(item_ids)[item_codes[by_user]]
    later_clicks = np.searchsorted(sorted_users, sorted_users, side="right") - 1 - np.arange(len(by_user))
    is_recent = later_clicks < HISTORY_LENGTH

    table = np.full((user_codes.max() + 1, HISTORY_LENGTH), NO_ARTICLE)
    table[sorted_users[is_recent], -1 - later_clicks[is_recent]] = clicked_articles[is_recent]
    return table[request_users]


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's ``count`` highest scores, best first, or all columns if there are fewer."""
    count = min(count, scores.shape[1])
    rows = np.arange(len(scores))[:, None]
    columns = np.argpartition(scores, -count, axis=1)[:, -count:]
    return columns[rows, np.argsort(-scores[rows, columns], axis=1)]


def section_lifts(articles: Articles, history: np.ndarray) -> np.ndarray:
    """Return [requests, sections]: each section's smoothed share of ``history``, relative to an equal share."""
    section_count = len(SECTIONS)
    cells = np.arange(len(history))[:, None] * section_count + articles.sections[history]
    clicks = np.bincount(cells[history != NO_ARTICLE], minlength=len(history) * section_count)
    smoothed_clicks = clicks.reshape(-1, section_count).astype(np.float32) + 1
    return smoothed_clicks / smoothed_clicks.mean(axis=1, keepdims=True)


def history_vectors(articles: Articles, history: np.ndarray) -> np.ndarray:
    """Return [requests, clicks, VECTOR_SIZE]: the vector of each article in ``history``, and zeros for padding."""
    vectors = articles.vectors.take(history, axis=0)
    vectors[history == NO_ARTICLE] = 0
    return vectors
