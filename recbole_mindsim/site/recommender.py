"""Plays a user's recommender that has ``score``. It gets DataFrames, and nothing hidden.

Each article of the site has a *slot*, and slot 0 pads a pool. In an observation, "shown" is how often the reader has
been shown each candidate.
"""

import logging
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.site.frames import Lists, candidate_frame
from recbole_mindsim.site.row_order import scores_ignore_their_rows
from recbole_mindsim.site.user_code import UserCodeChooser

_PROBE_HISTORY_LENGTH = 10
_PROBE_POOL_SIZE = 100


class RecommenderChooser(UserCodeChooser):
    """Shows each reader the candidates that the recommender scores highest."""

    def slates(self, observation: Observation) -> np.ndarray:
        """Have the recommender score the waiting readers' pools, and return each ranking as indices into its pool."""
        site = self._site
        is_offered = site.pool_slots > 0
        pool_sizes = is_offered.sum(axis=1)
        slots = site.pool_slots[is_offered]
        candidates = candidate_frame(
            self._waiting_requests(pool_sizes),
            self._item_columns(site.articles.item_numbers(slots)),
            site.articles.age_hours(slots, site.request_times.repeat(pool_sizes)),
            site.counts.take(slots, axis=0),
            observation["shown"][is_offered],
        )
        result = self._call(
            "failed in score", self._recommender.score, candidates, self._history_frame(site.rows)
        )
        scores = np.zeros(is_offered.shape)
        scores[is_offered] = self._as_scores(result, candidates, len(slots))
        return self.best(scores)

    def require_scores_in_row_order(self, earlier_events: pd.DataFrame | None) -> None:
        """Raise an ``InputError`` if the recommender returns its scores in another order than the candidates' rows.

        It learns the real log's ``earlier_events``, unless they are None, and then gets a made-up request for each
        reader. If it fails on those, it may yet work on a site, so that is only a warning. It also learns made-up
        clicks, so this chooser must not play afterwards.
        """
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(self._user_ids))
        users = self._user_columns(
            rows, self._site.plan.latest_requests(rows, np.full(len(rows), self._site.begin))
        )
        site_articles = self._site.plan.slots.articles[1:]
        read_articles = rng.choice(site_articles, len(rows) * _PROBE_HISTORY_LENGTH)
        history = pd.DataFrame(
            {"user": users["user"].repeat(_PROBE_HISTORY_LENGTH)} | self._item_columns(read_articles)
        )
        candidates = self._made_up_candidates(users, rng)

        def score(table: pd.DataFrame) -> np.ndarray:
            """Return the recommender's score for each row of ``table``, given the made-up histories."""
            result = self._call("failed", self._recommender.score, table, history.copy())
            return self._as_scores(result, table, len(table))

        try:
            with warnings.catch_warnings(action="ignore"):
                if self.learns and earlier_events is not None and len(earlier_events):
                    self.learn_earlier(earlier_events)
                if self.learns:
                    self.learn_earlier(_with_made_up_clicks(candidates, rng))
                other_candidates = self._made_up_candidates(users, rng)
                is_misordered = scores_ignore_their_rows(score, candidates, other_candidates, rng)
        except InputError as error:
            logging.getLogger(__name__).warning(
                "The order of its scores could not be checked, since %s", error
            )
            return
        if is_misordered:
            raise InputError(
                f"{self._name}.score returns its scores in another order than the rows of candidates, as happens "
                'after a merge or a sort. Use candidates.merge(other, how="left"), or return a Series with the '
                "index of candidates. If the scores are right as they are, pass --skip_checks=order."
            )

    def _made_up_candidates(self, users: dict[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        """Return a request for each row of the columns ``users``, with random articles and random counts."""
        count = len(users["user"])
        articles = self._site.plan.slots.articles
        choices = np.flatnonzero(articles > 0)
        # If all pools held the same articles, scores that are sorted by article would seem to ignore the content.
        pool_size = min(self.view.options.pool_size, (len(choices) + 1) // 2, _PROBE_POOL_SIZE)
        pools = np.concatenate([rng.choice(choices, pool_size, replace=False) for _ in range(count)])
        showings_1h = rng.integers(100, size=len(articles))
        showings_24h = showings_1h + rng.integers(1000, size=len(articles))
        clicks_1h = rng.binomial(showings_1h, 0.1)
        clicks_24h = clicks_1h + rng.binomial(showings_24h - showings_1h, 0.1)
        return candidate_frame(
            Lists("request", np.arange(count), users, np.full(count, self._site.begin), pool_size),
            self._item_columns(articles[pools]),
            age_hours=rng.uniform(0, 48, len(articles))[pools],
            counts=np.column_stack([showings_1h, clicks_1h, showings_24h, clicks_24h])[pools],
            times_shown=rng.poisson(0.5, len(pools)),
        )

    def _as_scores(self, result: Any, candidates: pd.DataFrame, row_count: int) -> np.ndarray:
        """Turn the ``result`` of ``score`` into a number for each row, or raise an ``InputError``.

        ``candidates`` had ``row_count`` rows before ``score``, which may have sorted it in place or returned a
        sorted Series. The index is used to put the numbers back into the original order of the rows.
        """
        method = self._place_of("score")
        try:
            scores = np.asarray(result.detach().cpu().double() if torch.is_tensor(result) else result, float)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{method} should return numbers: {error}") from error
        if scores.shape != (row_count,):
            returned = "None" if result is None else f"the shape {scores.shape}"
            raise InputError(
                f"{method} returned {returned}. It should be ({row_count},): a number for each row of candidates."
            )
        index = (result if isinstance(result, pd.Series) else candidates).index
        if not isinstance(index, pd.RangeIndex) or index.step < 0:
            if not np.array_equal(np.sort(index), np.arange(row_count)):
                raise InputError(
                    f"{method} changed the index of candidates, so its scores cannot be matched with their rows."
                )
            scores = scores[np.argsort(index)]
        if np.isnan(scores).any():
            raise InputError(
                f"{method} returned NaN for {np.isnan(scores).sum()} of {row_count} rows. "
                "Ids are text, and some articles and users are new."
            )
        return scores


def _with_made_up_clicks(candidates: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Turn a table of candidates into one of events, in which all were shown and a random fifth was clicked."""
    events = candidates.rename(columns={"request": "impression"})
    events["position"] = events.groupby("impression").cumcount()
    events["clicked"] = (rng.random(len(events)) < 0.2).astype(np.int64)
    events["seconds"] = np.where(events["clicked"], rng.exponential(60, len(events)), np.nan)
    return events
