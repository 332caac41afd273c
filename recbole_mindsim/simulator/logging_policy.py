"""An imitation of the recommender that produced a log. The site plays it as the policy ``"logged"``.

It sees what a recommender sees: an article's recent counts, age, section and attributes, how often this reader was
shown it, and how it relates to their latest clicks. From those it gives each candidate two scores. A slate is drawn by
the first, and put in order by the second, both with Gumbel noise. So it is as sure of its choices as the log allows.

On the site, click-through rates come from the site's own traffic, so the policy reacts to simulated readers. An
article's *exposure*, which is how often it was shown lately, comes from the real log. Exposure stands for decisions
that no other input explains, such as an editor's. Counted on the site, it would only repeat the policy's own accidents.
``fit_logging_policy.py`` fits it.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.slates import dots, unit, vector_sums
from recbole_mindsim.simulator.users.catalogue import Catalogue

HISTORY_LENGTH = 50
"""The policy reads this many of a reader's latest clicks."""
EXPOSURE_SIGNALS = ("showings, last ten minutes", "showings, last hour", "showings, last day")
ARTICLE_INPUT_COUNT = 12
_READER_INPUT_COUNT = 5
_WIDTH = 16
_PRIOR_CLICK_RATE = 0.1
_PRIOR_TOPIC_COUNT = 10


def article_inputs(counts: np.ndarray, log_exposures: np.ndarray, age_hours: np.ndarray) -> np.ndarray:
    """Return the inputs [..., articles, ARTICLE_INPUT_COUNT] that are the same for all readers at a moment.

    ``counts`` [..., articles, 4] has the site's showings and clicks in the last hour, and then in the last day.
    ``log_exposures`` [..., articles, 3] has the real log's ``EXPOSURE_SIGNALS``. All live articles have to be given.
    """
    showings_1h, clicks_1h, showings_24h, clicks_24h = np.moveaxis(counts, -1, 0)
    exposures = np.expm1(log_exposures)
    log_exposure_shares = np.log((exposures + 0.1) / (exposures.sum(axis=-2, keepdims=True) + 100))

    def log_click_rate(clicks: np.ndarray, showings: np.ndarray, prior_clicks: float) -> np.ndarray:
        return np.asarray(np.log((clicks + prior_clicks) / (showings + prior_clicks / _PRIOR_CLICK_RATE)))

    columns = [
        log_click_rate(clicks_1h, showings_1h, prior_clicks=1),
        *(log_click_rate(clicks_24h, showings_24h, prior_clicks) for prior_clicks in (0.5, 2, 8)),
        np.log1p(age_hours),
        np.exp(-age_hours),
    ]
    return np.concatenate(
        [log_exposures, log_exposure_shares, np.stack(columns, axis=-1)], axis=-1, dtype=np.float32
    )


def reader_inputs(
    catalogue: Catalogue, articles: np.ndarray, times_shown: np.ndarray, histories: np.ndarray
) -> np.ndarray:
    """Return the inputs [requests, candidates, _READER_INPUT_COUNT] that relate ``articles`` to their request's reader.

    ``articles`` and ``times_shown`` are [requests, candidates], and ``histories`` is [requests, clicks]. Articles are
    given by their numbers, and padded with 0.
    """
    read = Ragged.from_padded(histories)
    topic_clicks = np.zeros((len(articles), catalogue.topics.max() + 1), np.float32)
    np.add.at(topic_clicks, (read.owners(), catalogue.topics[read.values]), 1)
    log_topic_shares = np.log((topic_clicks + 1) / (read.lengths[:, None] + _PRIOR_TOPIC_COUNT))
    profiles = unit(vector_sums(catalogue.news_vectors, histories)) / catalogue.news_vectors.shape[1] ** 0.5
    columns = [
        np.log1p(times_shown, dtype=np.float32),
        times_shown > 0,
        np.take_along_axis(log_topic_shares, catalogue.topics[articles], axis=1),
        dots(catalogue.news_vectors, articles, profiles),
        np.broadcast_to(np.log1p(read.lengths)[:, None], articles.shape),
    ]
    return np.stack(columns, axis=-1, dtype=np.float32)


class Candidates(NamedTuple):
    """All that the policy sees of some requests' candidates. Each array is [requests, candidates, ...]."""

    inputs: Tensor  # the ``article_inputs``, the ``reader_inputs``, and the codes of both sides' attributes
    topics: Tensor

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        articles: np.ndarray,
        inputs: tuple[np.ndarray, np.ndarray],
        user_codes: np.ndarray,
    ) -> "Candidates":
        """Join the article's and the reader's ``inputs`` with the attributes. ``user_codes`` is [requests, codes]."""
        user_codes = np.broadcast_to(user_codes[:, None], (*articles.shape, user_codes.shape[1]))
        joined = np.concatenate([*inputs, catalogue.attribute_codes[articles], user_codes], axis=2)
        return cls(torch.from_numpy(joined), torch.from_numpy(catalogue.topics[articles]))


class LoggingPolicy(nn.Module):
    """A linear model with a small network beside it, for the articles and the attributes of ``catalogue``."""

    # An input is clamped to the range that the log showed, and then standardised.
    low: Tensor
    high: Tensor
    centre: Tensor
    deviation: Tensor

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__()
        input_count = (
            ARTICLE_INPUT_COUNT + _READER_INPUT_COUNT + sum(coder.code_count for coder in catalogue.coders)
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.hidden = nn.Linear(input_count, _WIDTH)
        # Each of these has a column for the score of selection, and one for the score of order.
        self.by_input = nn.Parameter(torch.zeros(input_count, 2))
        self.by_hidden = nn.Parameter(torch.zeros(_WIDTH, 2))
        self.by_topic = nn.Parameter(torch.zeros(int(catalogue.topics.max()) + 1, 2))
        for name in ("low", "high", "centre", "deviation"):
            self.register_buffer(name, torch.ones(input_count))

    @property
    def knows_order(self) -> bool:
        """Whether the log had positions, from which the score of order was learned."""
        return bool(self.by_input[:, 1].any())

    def standardised(self, candidates: Candidates) -> Candidates:
        """Return ``candidates`` in the form that ``forward`` takes."""
        inputs = candidates.inputs.clamp(self.low, self.high)
        return candidates._replace(inputs=inputs.sub_(self.centre).div_(self.deviation))

    def forward(self, candidates: Candidates) -> Tensor:
        """Return the scores [..., 2] of selection and of order, for ``standardised`` candidates."""
        by_network: Tensor = self.hidden(candidates.inputs).relu_() @ self.by_hidden
        # Selecting along the last axis has a gradient that is ten times faster than that of an embedding.
        by_topic = self.by_topic.T.index_select(1, candidates.topics.ravel()).T.reshape(by_network.shape)
        return by_network + by_topic + candidates.inputs @ self.by_input


@dataclass(frozen=True)
class Imitation:
    """How well the policy imitates the slates of the log's test days, when it has the log's own counts.

    The first three are shares of a logged slate's articles that a rule has among as many of its own first choices.
    """

    overlap: Estimate
    most_shown_overlap: Estimate  # the rule shows what was shown most in the last hour
    random_overlap: Estimate
    order_agreement: (
        Estimate  # the share of a slate's pairs that it puts in the logged order; NaN without positions
    )

    @classmethod
    def read(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self | None:
        """Return the figures that ``arrays`` hold under ``prefix``, or None if there are none."""
        if f"{prefix}imitation" not in arrays:
            return None
        stored = arrays[f"{prefix}imitation"]
        return cls(*(Estimate(*row) for row in np.where(np.isinf(stored), np.nan, stored).tolist()))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their names after ``prefix``. Infinity stands for NaN, which no file holds."""
        rows = [[estimate.value, estimate.low, estimate.high] for estimate in vars(self).values()]
        return {f"{prefix}imitation": np.nan_to_num(np.array(rows), nan=np.inf)}
