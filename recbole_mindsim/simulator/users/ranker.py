"""Any trained ranker as the user model. A user is their list of clicks, and is scored afresh for each slate."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.batch import Batch
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import Source, UserModel, Users, as_tensor
from recbole_mindsim.simulator.users.population import Population

_TYPICAL_NEWS = 32


class RankerUserModel(UserModel):
    state_size = 2

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        super().__init__(source, catalogue)
        machine: dict[str, Any] = {
            "use_gpu": self.device.type == "cuda",
            "gpu_id": str(self.device.index or 0),
        }
        self.ranker = source.trained().restore(
            catalogue.as_split(), catalogue.news_vectors.copy(), **machine
        )[0]
        self.ranker.requires_grad_(False)
        showings = self.catalogue.shown_counts.cumsum()
        places = (np.arange(_TYPICAL_NEWS) + 0.5) / _TYPICAL_NEWS * showings[-1]
        self.typical_news = np.searchsorted(showings, places)
        """An even sample of what training showed."""

    def users(self, count: int) -> Users:
        return RankerUsers(self.ranker, self.typical_news, count)


class RankerUsers(Users):
    """A ranker orders one user's news, and the level of its scores may differ from user to user for no reason.

    So a score is measured from the user's mean score for some typical news. The ranker's popularity and context
    terms are left out, since the choice model has its own.
    """

    def __init__(self, ranker: NewsRecommender, typical_news: np.ndarray, count: int) -> None:
        self._ranker, self._typical_news = ranker, typical_news
        self._histories = np.zeros((count, ranker.settings.MAX_ITEM_LIST_LENGTH), np.int32)
        self._clicks = np.zeros((count, 16), np.int32)
        self._numbers = np.zeros(count, np.int64)
        self._levels = np.full(count, np.nan, np.float32)  # NaN until it is needed

    def start(self, rows: np.ndarray, population: Population) -> None:
        self._histories[rows] = population.histories.fixed_width(self._histories.shape[1])
        self._clicks[rows], self._numbers[rows], self._levels[rows] = 0, population.numbers, np.nan

    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        if len(changed := rows[np.isnan(self._levels[rows])]):
            typical = np.tile(self._typical_news, (len(changed), 1))
            self._levels[changed] = self._raw_scores(changed, typical).mean(axis=1)
        return as_tensor(self._raw_scores(rows, news) - self._levels[rows, None], self._ranker.device)

    def states(self, rows: np.ndarray) -> Tensor:
        """How much the ranker knows of each user."""
        known = np.count_nonzero(self._histories[rows], axis=1) + np.count_nonzero(self._clicks[rows], axis=1)
        known = np.minimum(known, self._histories.shape[1])
        return as_tensor(np.column_stack([np.log1p(known) - 3, known == 0]), self._ranker.device)

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        joined = Ragged.from_padded(np.concatenate([self._clicks[rows], clicks], axis=1))
        if (longest := joined.lengths.max(initial=0)) > self._clicks.shape[1]:
            self._clicks = np.pad(self._clicks, ((0, 0), (0, longest)))
        self._clicks[rows], self._levels[rows] = joined.fixed_width(self._clicks.shape[1]), np.nan

    def _raw_scores(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        past = self._histories[rows], self._clicks[rows], self._numbers[rows]
        no_signals = np.zeros(
            (*news.shape, len(self._ranker.signal_names(self._ranker.settings))), np.float32
        )
        return score_lists(self._ranker, self._ranker.score, *past, news, no_signals, labels_hidden=False)


@torch.no_grad()
def score_lists(
    ranker: NewsRecommender,
    score: Callable[[Batch], Tensor],
    histories: np.ndarray,
    clicks: np.ndarray,
    numbers: np.ndarray,
    news: np.ndarray,
    signals: np.ndarray,
    labels_hidden: bool,
) -> np.ndarray:
    """[users, news]: ``score``, a method of ``ranker``, for users with these histories and clicks since."""
    settings, scores = ranker.settings, np.zeros(news.shape, np.float32)
    before, since = Ragged.from_padded(histories), Ragged.from_padded(clicks)
    both = Ragged.from_padded(np.concatenate([histories, clicks], axis=1))
    order, size = np.argsort(both.lengths), max(1, 32 * settings.eval_batch_size // news.shape[1])
    for group in (order[start : start + size] for start in range(0, len(order), size)):
        batch = Batch.of(
            user=numbers[group],
            history=both.padded(group, settings.MAX_ITEM_LIST_LENGTH),
            prior_history=before.padded(group, settings.MAX_ITEM_LIST_LENGTH),
            log_clicks=since.padded(group),
            candidates=news[group],
            signals=signals[group],
            labels_hidden=np.full(len(group), labels_hidden),
        )
        scores[group] = score(batch.to(ranker.device)).float().cpu().numpy()
    scores[news == 0] = 0
    if not np.isfinite(scores).all():
        raise InputError(f"{type(ranker).__name__} gave scores that are not finite for simulated users.")
    return scores
