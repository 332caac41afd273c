"""Any trained ranker as the user model. A user is their list of clicks, and is scored afresh for each slate."""

from collections.abc import Callable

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

_TYPICAL_ARTICLE_COUNT = 32
_INITIAL_CLICK_CAPACITY = 16  # the array of each user's clicks starts this wide, and grows when it is full
_TYPICAL_LOG_HISTORY_LENGTH = 3  # subtracting this centres a user's state on a history of about 20 articles
_CANDIDATES_PER_IMPRESSION = 32  # converts ``eval_batch_size``, which counts impressions, into candidates


class RankerUserModel(UserModel):
    """The user model of any trained ranker. It has to load RecBole to restore the ranker."""

    state_size = 2  # see ``RankerUsers.states``

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        super().__init__(source, catalogue)
        self.ranker, _ = source.trained().restore(
            catalogue.as_split(),
            catalogue.news_vectors.copy(),
            use_gpu=self.device.type == "cuda",
            gpu_id=str(self.device.index or 0),
        )
        self.ranker.requires_grad_(False)
        self.typical_news = _typical_articles(catalogue)

    def users(self, count: int) -> Users:
        """Allocate empty histories and click lists for ``count`` users. Each has to be started before it is used."""
        return RankerUsers(self.ranker, self.typical_news, count)


def _typical_articles(catalogue: Catalogue) -> np.ndarray:
    """Return a systematic sample of articles, in proportion to how often the training impressions showed them."""
    cumulative_showings = catalogue.shown_counts.cumsum()
    quantiles = (np.arange(_TYPICAL_ARTICLE_COUNT) + 0.5) / _TYPICAL_ARTICLE_COUNT
    return np.searchsorted(cumulative_showings, quantiles * cumulative_showings[-1])


class RankerUsers(Users):
    """Keeps each user's history and clicks, and runs the ranker on them for every slate.

    A ranker only orders one user's candidates, so the level of its scores may differ between users for no reason.
    Scores are therefore measured from a baseline, the user's mean score for ``typical_news``. The ranker's popularity
    and context terms are left out, since the choice model has such terms too.
    """

    def __init__(self, ranker: NewsRecommender, typical_news: np.ndarray, count: int) -> None:
        self._ranker = ranker
        self._typical_news = typical_news
        self._histories = np.zeros((count, ranker.settings.MAX_ITEM_LIST_LENGTH), np.int32)
        self._clicks = np.zeros((count, _INITIAL_CLICK_CAPACITY), np.int32)
        self._user_numbers = np.zeros(count, np.int64)  # each user's row in the ranker's table of users
        self._baselines = np.full(count, np.nan, np.float32)  # NaN means that it has to be computed again

    def start(self, rows: np.ndarray, population: Population) -> None:
        """Replace the users ``rows`` with those of ``population``, who have their histories and no clicks yet."""
        self._histories[rows] = population.histories.fixed_width(self._histories.shape[1])
        self._clicks[rows] = 0
        self._user_numbers[rows] = population.numbers
        self._baselines[rows] = np.nan

    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        """Return the ranker's scores for the article numbers ``news`` [rows, articles], less each user's baseline."""
        stale_rows = rows[np.isnan(self._baselines[rows])]
        if len(stale_rows):
            typical_news = np.tile(self._typical_news, (len(stale_rows), 1))
            self._baselines[stale_rows] = self._raw_scores(stale_rows, typical_news).mean(axis=1)
        scores = self._raw_scores(rows, news) - self._baselines[rows, None]
        return as_tensor(scores, self._ranker.device)

    def states(self, rows: np.ndarray) -> Tensor:
        """Return how much the ranker knows about each user, as [rows, 2].

        The first feature grows with the number of read articles that the ranker sees. The second marks having none.
        """
        history_lengths = np.count_nonzero(self._histories[rows], axis=1)
        click_counts = np.count_nonzero(self._clicks[rows], axis=1)
        read_counts = np.minimum(history_lengths + click_counts, self._histories.shape[1])
        features = np.column_stack([np.log1p(read_counts) - _TYPICAL_LOG_HISTORY_LENGTH, read_counts == 0])
        return as_tensor(features, self._ranker.device)

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        """Append the article numbers ``clicks`` [rows, clicks], padded with 0, to what the users have clicked.

        That changes their scores, so their baselines have to be computed again.
        """
        all_clicks = Ragged.from_padded(np.concatenate([self._clicks[rows], clicks], axis=1))
        longest = all_clicks.lengths.max(initial=0)
        if longest > self._clicks.shape[1]:
            self._clicks = np.pad(self._clicks, ((0, 0), (0, longest)))  # this at least doubles the width
        self._clicks[rows] = all_clicks.fixed_width(self._clicks.shape[1])
        self._baselines[rows] = np.nan

    def _raw_scores(self, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """Return the ranker's scores [rows, articles], with the baseline still in them.

        The traffic signals are passed as zeros, since the choice model adds the effect of traffic itself.
        """
        signal_count = len(self._ranker.signal_names(self._ranker.settings))
        return score_lists(
            self._ranker,
            self._ranker.score,
            histories=self._histories[rows],
            clicks=self._clicks[rows],
            user_numbers=self._user_numbers[rows],
            news=news,
            signals=np.zeros((*news.shape, signal_count), np.float32),
            labels_hidden=False,
        )


@torch.no_grad()
def score_lists(
    ranker: NewsRecommender,
    score: Callable[[Batch], Tensor],
    histories: np.ndarray,
    clicks: np.ndarray,
    user_numbers: np.ndarray,
    news: np.ndarray,
    signals: np.ndarray,
    labels_hidden: bool,
) -> np.ndarray:
    """Score each user's candidates ``news`` [users, articles] with ``score``, which is a method of ``ranker``.

    ``histories`` has what each user had read at the start, and ``clicks`` the articles clicked since. These two and
    ``news`` are padded with 0, and padding gets a score of 0. ``user_numbers`` are rows of the ranker's table of users.
    ``signals`` is [users, articles, signals], and ``labels_hidden`` says that they were counted without clicks.

    The batch's ``prior_history`` is the history from before the log, its ``log_clicks`` are the clicks since, and its
    ``history`` is both together.
    """
    settings = ranker.settings
    prior_histories = Ragged.from_padded(histories)
    later_clicks = Ragged.from_padded(clicks)
    whole_histories = Ragged.from_padded(np.concatenate([histories, clicks], axis=1))

    # Users whose histories are about equally long share a batch, so that it has little padding.
    order = np.argsort(whole_histories.lengths)
    users_per_batch = max(1, _CANDIDATES_PER_IMPRESSION * settings.eval_batch_size // news.shape[1])
    scores = np.zeros(news.shape, np.float32)
    for start in range(0, len(order), users_per_batch):
        group = order[start : start + users_per_batch]
        batch = Batch.of(
            user=user_numbers[group],
            history=whole_histories.padded(group, settings.MAX_ITEM_LIST_LENGTH),
            prior_history=prior_histories.padded(group, settings.MAX_ITEM_LIST_LENGTH),
            log_clicks=later_clicks.padded(group),
            candidates=news[group],
            signals=signals[group],
            labels_hidden=np.full(len(group), labels_hidden),
        )
        scores[group] = score(batch.to(ranker.device)).float().cpu().numpy()
    scores[news == 0] = 0
    if not np.isfinite(scores).all():
        raise InputError(f"{type(ranker).__name__} gave scores that are not finite for simulated users.")
    return scores
