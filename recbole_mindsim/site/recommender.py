"""Plays a user's recommender, which has ``score`` and maybe ``learn``. It gets DataFrames, and nothing hidden.

Each article of the site has a *slot*, and slot 0 pads a pool. An *item number* tells a new article from the logged one
whose text it has. In an observation, "shown" is how often the reader has been shown each candidate, and "clicks" is 1
where their last slate was clicked. *Counts* are an article's showings and clicks among all readers, in the last hour
and then in the last day.
"""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_mindsim.core.errors import InputError, place_of
from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.signatures import makes_instances
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.site.copying import independent_copy
from recbole_mindsim.site.frames import ItemColumns, Lists, candidate_frame
from recbole_mindsim.site.row_order import scores_ignore_their_rows
from recbole_mindsim.site.site import Site

_PROBE_HISTORY_LENGTH = 10
_PROBE_POOL_SIZE = 100


class RecommenderChooser(Chooser):
    """Shows each reader of ``site`` the candidates that ``recommender`` scores highest.

    Each site gets a separate recommender: a new instance of a class, or a copy of an object. ``name`` is for messages,
    and ``user_ids`` has an id for each of the site's readers.
    """

    def __init__(self, recommender: Any, name: str, view: EnvView, site: Site, user_ids: np.ndarray) -> None:
        super().__init__(view)
        self._name = name
        self._site = site
        self._user_ids = user_ids
        self._item_columns = ItemColumns(view.catalogue.news)
        if makes_instances(recommender):
            self._recommender = self._call("could not be made", recommender)
        else:
            self._recommender = self._call(
                "cannot be copied for its site, so pass its class", independent_copy, recommender
            )
        self.learns = hasattr(self._recommender, "learn")
        # The site then records the counts with each slate that it serves, since ``learn`` passes them on.
        site.keeps_counts = self.learns
        # A logged article's item number is its article number.
        self._histories = view.first_histories()  # [readers, history_length] of item numbers

    def slates(self, observation: Observation) -> np.ndarray:
        """Have the recommender score the waiting readers' pools, and return each ranking as indices into its pool."""
        site = self._site
        is_offered = site.pool_slots > 0
        pool_sizes = is_offered.sum(axis=1)
        slots = site.pool_slots[is_offered]
        times = site.request_times
        request_numbers = site.slates_served + np.arange(len(times))
        candidates = candidate_frame(
            Lists("request", request_numbers, self._user_ids[site.rows], times, pool_sizes),
            self._item_columns(site.articles.item_numbers(slots)),
            site.articles.age_hours(slots, times.repeat(pool_sizes)),
            site.counts.take(slots, axis=0),
            observation["shown"][is_offered],
        )
        history = self._updated_history(observation)
        result = self._call("failed in score", self._recommender.score, candidates, history)
        scores = np.zeros(is_offered.shape)
        scores[is_offered] = self._as_scores(result, candidates, len(slots))
        return self.best(scores)

    def learn(self, served: Served) -> None:
        """Pass the site's slates to the recommender, with a row for each article that was shown.

        The column ``seconds`` is the reading time. It is NaN without a click, or if the simulator has no model of
        reading.
        """
        site = self._site
        slate_count, slate_size = served.articles.shape
        has_reading_time = (served.clicks > 0) & (site.simulator.reading is not None)
        events = candidate_frame(
            Lists("impression", served.request, self._user_ids[served.reader], served.time, slate_size),
            self._item_columns(served.items.ravel()),
            served.age_hours,
            served.counts,
            served.times_shown,
            position=np.tile(np.arange(slate_size), slate_count),
            clicked=served.clicks.astype(np.int64),
            seconds=np.where(has_reading_time, served.seconds.astype(float), np.nan),
        )
        self._call("failed in learn", self._recommender.learn, events)

    def learn_earlier(self, events: pd.DataFrame) -> None:
        """Pass a copy of the real log's events to the recommender."""
        self._call("failed in learn, on the real log's earlier days", self._recommender.learn, events.copy())

    def require_scores_in_row_order(self, earlier_events: pd.DataFrame | None) -> None:
        """Raise an ``InputError`` if the recommender returns its scores in another order than the candidates' rows.

        It learns the real log's ``earlier_events``, unless they are None, and then gets a made-up request for each
        reader. If it fails on those, it may yet work on a site, so that is only a warning. It also learns made-up
        clicks, so this chooser must not play afterwards.
        """
        rng = np.random.default_rng(0)
        users = rng.permutation(self._user_ids)
        site_articles = self._site.plan.slots.articles[1:]
        read_articles = rng.choice(site_articles, len(users) * _PROBE_HISTORY_LENGTH)
        history = pd.DataFrame(
            {"user": users.repeat(_PROBE_HISTORY_LENGTH)} | self._item_columns(read_articles)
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

    def _made_up_candidates(self, users: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        """Return a request for each of ``users``, with random articles of the site and random counts."""
        articles = self._site.plan.slots.articles
        choices = np.flatnonzero(articles > 0)
        # If all pools held the same articles, scores that are sorted by article would seem to ignore the content.
        pool_size = min(self.view.options.pool_size, (len(choices) + 1) // 2, _PROBE_POOL_SIZE)
        pools = np.concatenate([rng.choice(choices, pool_size, replace=False) for _ in users])
        showings_1h = rng.integers(100, size=len(articles))
        showings_24h = showings_1h + rng.integers(1000, size=len(articles))
        clicks_1h = rng.binomial(showings_1h, 0.1)
        clicks_24h = clicks_1h + rng.binomial(showings_24h - showings_1h, 0.1)
        return candidate_frame(
            Lists("request", np.arange(len(users)), users, np.full(len(users), self._site.begin), pool_size),
            self._item_columns(articles[pools]),
            age_hours=rng.uniform(0, 48, len(articles))[pools],
            counts=np.column_stack([showings_1h, clicks_1h, showings_24h, clicks_24h])[pools],
            times_shown=rng.poisson(0.5, len(pools)),
        )

    def _updated_history(self, observation: Observation) -> pd.DataFrame:
        """Add the waiting readers' clicks on their last slates to their histories, and return those as a table."""
        # These are the readers whose requests are waiting, in the order of ``observation``.
        rows = self._site.rows
        clicked_items = np.where(observation["clicks"], self._site.last_items[rows], 0)
        extended = Ragged.from_padded(np.hstack([self._histories[rows], clicked_items]))
        self._histories[rows] = extended.fixed_width(self._histories.shape[1])
        histories = Ragged.from_padded(self._histories[rows])
        users = self._user_ids[rows].repeat(histories.lengths)
        return pd.DataFrame({"user": users} | self._item_columns(histories.values), copy=False)

    def _as_scores(self, result: Any, candidates: pd.DataFrame, row_count: int) -> np.ndarray:
        """Turn the ``result`` of ``score`` into a number for each row, or raise an ``InputError``.

        ``candidates`` had ``row_count`` rows before ``score``, which may have sorted it in place or returned a
        sorted Series. The index is used to put the numbers back into the original order of the rows.
        """
        code = getattr(self._recommender.score, "__code__", None)
        method = f"{self._name}.score" + (
            f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
        )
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

    def _call(self, failure: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of the user's ``function``, and turn any error into an ``InputError``.

        ``failure`` is the phrase that follows the recommender's name in the message, such as "failed in score".
        """
        try:
            return function(*arguments)
        except Exception as error:
            day = int((self._site.now - self._site.begin) // DAY) + 1
            raise InputError(
                f"{self._name} {failure}{place_of(error)}, on day {day}: {type(error).__name__}: {error}"
            ) from error


def _with_made_up_clicks(candidates: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Turn a table of candidates into one of events, in which all were shown and a random fifth was clicked."""
    events = candidates.rename(columns={"request": "impression"})
    events["position"] = events.groupby("impression").cumcount()
    events["clicked"] = (rng.random(len(events)) < 0.2).astype(np.int64)
    events["seconds"] = np.where(events["clicked"], rng.exponential(60, len(events)), np.nan)
    return events
