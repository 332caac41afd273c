"""A recommender of the user's own, with ``score`` and ``learn``. It gets DataFrames, and nothing of the simulator."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_mindsim.core.errors import InputError, place_of
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.copying import independent_copy
from recbole_mindsim.rl.row_order import scores_ignore_their_rows
from recbole_mindsim.rl.signatures import makes_instances
from recbole_mindsim.rl.view import SiteView, numbered
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.site import Served

COUNTS = ("showings_1h", "clicks_1h", "showings_24h", "clicks_24h")
_EARLIER_ROWS = 2_000_000
_PROBE_REQUESTS = 32
_PROBE_HISTORY = 10


class Items:
    """The columns that describe news. Where the news has come round, the numbers go on after the catalogue's."""

    def __init__(self, news: Any) -> None:
        self._ids, self._titles, self._categories = (
            np.array(["", *news[name].to_pylist()], object) for name in ("item_id", "title", "category")
        )
        self.count = len(self._ids)

    def columns(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        while numbers.max(initial=0) >= len(self._ids):
            lap = len(self._ids) // self.count
            self._ids = np.append(
                self._ids, np.array([numbered(own, lap) for own in self._ids[: self.count]], object)
            )
        news = numbers % self.count
        return {"item": self._ids[numbers], "title": self._titles[news], "category": self._categories[news]}


def request_table(
    key: dict[str, np.ndarray],
    users: np.ndarray,
    times: np.ndarray,
    sizes: np.ndarray | int,
    items: dict[str, np.ndarray],
    hours_out: np.ndarray,
    counts: np.ndarray,
    shown: np.ndarray,
    **outcomes: np.ndarray,
) -> pd.DataFrame:
    """``key``, ``users`` and ``times`` have an entry for each list, of ``sizes`` news."""
    of_lists = key | {"user": users, "time": (times * 1000).astype("datetime64[ms]").astype("datetime64[ns]")}
    columns = {name: own.repeat(sizes) for name, own in of_lists.items()} | items
    columns["age_hours"] = hours_out.ravel().astype(float)
    columns |= zip(COUNTS, counts.reshape(-1, len(COUNTS)).T.astype(np.int64), strict=True)
    columns["times_shown"] = shown.ravel().astype(np.int64)
    return pd.DataFrame(columns | {name: own.ravel() for name, own in outcomes.items()}, copy=False)


def logged_events(log: Log, before: float) -> pd.DataFrame:
    """The latest rows of a real log before that time, with the columns of a site's. Impressions count up to -1."""
    rows = np.flatnonzero(log.real & (log.time < before))
    rows = rows[np.argsort(log.time[rows], kind="stable")]
    rows = rows[np.cumsum(log.candidates.lengths[rows][::-1])[::-1] <= _EARLIER_ROWS]
    lists, traffic = log.candidates.take(rows), Traffic(log, counted=log.time < before)
    news, times = lists.values[:, None], log.time[rows][lists.owners()]
    counts = np.concatenate([traffic.of_lists(news, times, seconds)[:2, :, 0] for seconds in (HOUR, DAY)])
    pairs = pd.Series(log.user[rows][lists.owners()].astype(np.int64) * log.news_count + lists.values)
    position, seconds = (
        np.full(len(news), np.nan) if own is None else own.take(rows).values.astype(float)
        for own in (log.positions, log.seconds)
    )
    return request_table(
        {"impression": np.arange(-len(rows), 0)},
        np.array(log.user_ids.to_pylist(), object)[log.user[rows]],
        log.time[rows],
        lists.lengths,
        Items(log.news).columns(lists.values),
        traffic.hours_out(news, times),
        counts.T,
        pairs.groupby(pairs).cumcount().to_numpy(),
        position=position,
        clicked=log.labels.take(rows).values.astype(np.int64),
        seconds=seconds,
    )


class RecommenderChooser(Chooser):
    """Each site has its own: a new instance of a class, or a copy of an object."""

    view: SiteView

    def __init__(self, recommender: Any, name: str, view: SiteView) -> None:
        super().__init__(view)
        self._name, self._site, self._items = name, view.site, Items(view.catalogue.news)
        if makes_instances(recommender):
            self._own = self._call("could not be made", recommender)
        else:
            self._own = self._call(
                "cannot be copied for its site, so pass its class", independent_copy, recommender
            )
        self.learns = self._site.keeps_counts = hasattr(self._own, "learn")
        self._read, self._laps = self._site.episodes.arrays.history.copy(), np.zeros(view.users, np.int32)

    def slates(self, observation: Observation) -> np.ndarray:
        site, rows, pool, times = self._site, self.view.rows, observation["pool"], self.view.clocks()[0]
        candidates = request_table(
            {"request": site.served + np.arange(len(rows))},
            self.view.user_ids[rows],
            times,
            pool.shape[1],
            self._items.columns(pool.ravel() + site.lap * self._items.count),
            site.hours_out(pool, times[:, None]),
            site.counts(pool),
            observation["shown"],
        )
        found = self._call("failed in score", self._own.score, candidates, self._history(observation))
        return self.best(self._checked(found, candidates, pool.size).reshape(pool.shape))

    def learn(self, served: Served) -> None:
        site, size = self._site, served.news.shape[1]
        laps = ((served.time - site.begin) // site.lap_seconds).astype(int)
        events = request_table(
            {"impression": served.request},
            self.view.user_ids[served.reader],
            served.time,
            size,
            self._items.columns((served.news + laps[:, None] * self._items.count).ravel()),
            served.hours_out,
            served.counts,
            served.shown,
            position=np.tile(np.arange(size), len(laps)),
            clicked=served.clicks.astype(np.int64),
            seconds=np.where(
                served.clicks & bool(site.simulator.reading), served.seconds.astype(float), np.nan
            ),
        )
        self._call("failed in learn", self._own.learn, events)

    def learn_earlier(self, events: pd.DataFrame) -> None:
        self._call("failed in learn, on the real log's earlier days", self._own.learn, events.copy())

    def require_scores_in_row_order(self) -> None:
        """Refuse a recommender whose scores do not follow their rows. This instance is of no use afterwards.

        It is tried on made-up requests. If it fails on those, it may yet work on the site, which reports any error.
        """
        rng = np.random.default_rng(0)
        users = np.array([f"reader-{number}" for number in rng.permutation(_PROBE_REQUESTS)], object)
        read = rng.choice(self._site.news[self._site.news > 0], len(users) * _PROBE_HISTORY)
        history = pd.DataFrame({"user": users.repeat(_PROBE_HISTORY)} | self._items.columns(read))
        candidates = self._made_up_candidates(users, rng)

        def score(table: pd.DataFrame) -> np.ndarray:
            return self._checked(
                self._call("failed", self._own.score, table, history.copy()), table, len(table)
            )

        is_misordered = False
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            if self.learns:
                events = candidates.rename(columns={"request": "impression"})
                events["position"] = events.groupby("impression").cumcount()
                events["clicked"] = (rng.random(len(events)) < 0.2).astype(np.int64)
                events["seconds"] = np.where(events["clicked"], rng.exponential(60, len(events)), np.nan)
                self.learn_earlier(events)
            is_misordered = scores_ignore_their_rows(
                score, candidates, self._made_up_candidates(users, rng), rng
            )
        if is_misordered:
            raise InputError(
                f"{self._name}.score returns its scores in another order than the rows of candidates, as happens "
                'after a merge or a sort. Use candidates.merge(other, how="left"), or return a Series with the '
                "index of candidates. If the scores are right as they are, pass --skip_checks=order."
            )

    def _made_up_candidates(self, users: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        """Return a request for each of ``users``, with random articles of the site and random counts."""
        pool_size = self.view.options.pool_size
        slots = np.flatnonzero(self._site.news > 0)
        pools = np.concatenate([rng.choice(slots, pool_size, replace=False) for _ in users])
        showings_1h = rng.integers(100, size=len(self._site.news))
        showings_24h = showings_1h + rng.integers(1000, size=len(showings_1h))
        clicks_1h = rng.binomial(showings_1h, 0.1)
        clicks_24h = clicks_1h + rng.binomial(showings_24h - showings_1h, 0.1)
        return request_table(
            {"request": np.arange(len(users))},
            users,
            np.full(len(users), self._site.begin),
            pool_size,
            self._items.columns(self._site.news[pools]),
            rng.uniform(0, 48, len(showings_1h))[pools],
            np.column_stack([showings_1h, clicks_1h, showings_24h, clicks_24h])[pools],
            rng.poisson(0.5, len(pools)),
        )

    def _history(self, observation: Observation) -> pd.DataFrame:
        rows = self.view.rows
        clicks = (observation["slate"] + self._laps[rows, None] * self._items.count) * observation["clicks"]
        self._read[rows] = Ragged.from_padded(np.hstack([self._read[rows], clicks])).fixed_width(
            self._read.shape[1]
        )
        self._laps[rows], read = self._site.lap, Ragged.from_padded(self._read[rows])
        users = self.view.user_ids[rows].repeat(read.lengths)
        return pd.DataFrame({"user": users} | self._items.columns(read.values), copy=False)

    def _checked(self, found: Any, candidates: pd.DataFrame, count: int) -> np.ndarray:
        """In the first order of ``candidates``, which ``score`` may have sorted."""
        code = getattr(self._own.score, "__code__", None)
        place = f"{self._name}.score" + (f" ({code.co_filename}, line {code.co_firstlineno})" if code else "")
        try:
            scores = np.asarray(found.detach().cpu().double() if torch.is_tensor(found) else found, float)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{place} should return numbers: {error}") from error
        if scores.shape != (count,):
            given = "None" if found is None else f"the shape {scores.shape}"
            raise InputError(
                f"{place} returned {given}. It should be ({count},): a number for each row of candidates."
            )
        index = (found if isinstance(found, pd.Series) else candidates).index
        if not isinstance(index, pd.RangeIndex) or index.step < 0:
            if not np.array_equal(np.sort(index), np.arange(count)):
                raise InputError(
                    f"{place} changed the index of candidates, so its scores cannot be matched with their rows."
                )
            scores = scores[np.argsort(index)]
        if np.isnan(scores).any():
            raise InputError(
                f"{place} returned NaN for {np.isnan(scores).sum()} of {count} rows. "
                "Ids are text, and some news and users are new."
            )
        return scores

    def _call(self, failure: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            day = int((self._site.now - self._site.begin) // DAY) + 1
            raise InputError(
                f"{self._name} {failure}{place_of(error)}, on day {day}: {type(error).__name__}: {error}"
            ) from error
