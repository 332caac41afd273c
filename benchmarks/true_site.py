"""This site has a synthetic world's readers. A recommender gets from it what the simulated site would give."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
from worlds.sardine_world import SECONDS_PER_SLATE, SLATES_PER_VISIT, SardineReaders
from worlds.visit_world import VisitWorld
from worlds.world import CLICKED, START

from recbole_mindsim.data.attributes import Coder
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.features.traffic import TICK, Traffic
from recbole_mindsim.site.frames import ItemColumns, Lists, candidate_frame
from recbole_mindsim.site.traffic import SiteTraffic

POOL_SIZE = 100
SLATE_SIZE = 10
HISTORY_LENGTH = 50  # the latest clicks of a reader that a recommender sees
WARM_UP_SECONDS = 4 * DAY


class Audience(Protocol):
    """The readers of a world, with a row for each. Articles have the numbers that the world's log gives them."""

    user_ids: np.ndarray  # as in the log
    next_request: np.ndarray  # the time of each reader's next slate
    histories: list[list[int]]

    def remember(self, times_shown: np.ndarray, is_clicked: np.ndarray) -> None:
        """Let the readers have seen and read what the log says. Both arrays are [readers, articles]."""

    def draw_pools(self, rows: np.ndarray) -> np.ndarray:
        """Return the candidates [rows, pool] for the next slates of the readers ``rows``."""

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        """Return the click flags for ``slates`` [rows, slate], and move the readers' ``next_request`` on."""


class VisitWorldAudience:
    """The logged readers of our world with visits, at the time ``start``, after a few days of random slates."""

    def __init__(self, world: VisitWorld, start: float, seed: int) -> None:
        self.world = world
        self.rng = np.random.default_rng(seed)
        user_count = world.settings.users
        self.readers, histories = world.new_readers(user_count, START, world.log_rng())
        self.readers.time += start - WARM_UP_SECONDS - START
        for _ in world.play(self.readers, self._random_scores, start, self.rng):
            pass

        self.user_ids = np.array([f"U{row + 1}" for row in range(user_count)], object)
        self.next_request = self.readers.time  # the world updates this array in place
        self.histories = [list(histories[row]) for row in range(user_count)]

    def _random_scores(self, _readers: object, _rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        return self.rng.random(pools.shape)

    def remember(self, times_shown: np.ndarray, is_clicked: np.ndarray) -> None:
        self.readers.times_ignored[:] = np.where(is_clicked, CLICKED, times_shown.astype(int))

    def draw_pools(self, rows: np.ndarray) -> np.ndarray:
        return self.world.draw_pools(self.next_request[rows], self.rng)

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        return self.world.show(self.readers, rows, slates, self.rng).clicked


class SardineAudience:
    """The logged readers of one of SARDINE's worlds. Those who came after ``start`` make that visit again.

    SARDINE numbers its articles from 0, and the log from 1.
    """

    def __init__(self, readers: SardineReaders, log: Log, start: float, seed: int) -> None:
        self.readers = readers
        self.rng = np.random.default_rng(seed)
        readers.rng = self.rng
        readers.reset()

        user_count = len(readers.envs)
        self.user_ids = np.arange(user_count).astype(str).astype(object)
        self.histories = [list(history + 1) for history in readers.histories]
        self.slates_left = np.full(user_count, SLATES_PER_VISIT)
        self.next_request = np.full(user_count, np.inf)
        reader_of_impression = np.array(log.user_ids.to_pylist(), int)[log.user]
        is_after_start = log.time >= start
        np.minimum.at(self.next_request, reader_of_impression[is_after_start], log.time[is_after_start])

    def remember(self, times_shown: np.ndarray, is_clicked: np.ndarray) -> None:
        """Do nothing, since SARDINE's readers begin each visit afresh."""

    def draw_pools(self, rows: np.ndarray) -> np.ndarray:
        sort_keys = self.rng.random((len(rows), len(self.readers.vectors)))
        return np.argsort(sort_keys, axis=1)[:, :POOL_SIZE] + 1

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        self.slates_left[rows] -= 1
        self.next_request[rows] += np.where(self.slates_left[rows] > 0, SECONDS_PER_SLATE, np.inf)
        return self.readers.show(rows, slates - 1) > 0


class TrueSite:
    """Lets ``recommender`` serve ``audience`` from the time ``start``. No reader is shown a clicked article again."""

    def __init__(self, recommender: Any, audience: Audience, log: Log, start: float) -> None:
        self.recommender = recommender
        self.audience = audience
        self.start = start
        self.learns = hasattr(recommender, "learn")
        self.item_columns = ItemColumns(log.news, Coder())
        self.traffic = SiteTraffic(log.topics)
        self.published = Traffic(log).published

        reader_count = len(audience.user_ids)
        self.times_shown = np.zeros((reader_count, log.news_count), np.uint8)
        self.is_clicked = np.zeros((reader_count, log.news_count), bool)
        self.click_totals = np.zeros(reader_count)
        self.request_count = 0
        self.unlearned_events: list[pd.DataFrame] = []
        self._add_readers_past(log)
        self._add_logged_traffic(log)

    def _add_readers_past(self, log: Log) -> None:
        """Record what each reader was shown and clicked before the start, and append the clicks to their history."""
        reader_of_id = {user_id: reader for reader, user_id in enumerate(self.audience.user_ids)}
        impressions = np.flatnonzero(log.time < self.start)
        for impression in impressions[np.argsort(log.time[impressions], kind="stable")]:
            reader = reader_of_id[log.user_ids[log.user[impression]].as_py()]
            self.audience.histories[reader].extend(log.clicks[impression])
            self.times_shown[reader, log.candidates[impression]] += 1
        for reader, history in enumerate(self.audience.histories):
            self.is_clicked[reader, history] = True
        self.audience.remember(self.times_shown, self.is_clicked)

    def _add_logged_traffic(self, log: Log) -> None:
        """Count the showings and clicks of the log's last day before the start."""
        for tick_start in np.arange(self.start - DAY, self.start, TICK):
            rows = np.flatnonzero((log.time >= tick_start) & (log.time < tick_start + TICK))
            # Each showing counts as a slate of one, which changes only counts that no recommender gets.
            self.traffic.add_tick(
                log.candidates.take(rows).values[:, None], log.labels.take(rows).values[:, None]
            )

    def play(self, hours: int, retrain_hours: int, earlier_events: pd.DataFrame) -> np.ndarray:
        """Serve for ``hours``, and return each reader's clicks. A learner first gets the log's ``earlier_events``."""
        self.unlearned_events = [earlier_events]
        for tick in range(hours * HOUR // TICK):
            is_retraining_due = tick * TICK % (retrain_hours * HOUR) == 0
            if self.learns and is_retraining_due and self.unlearned_events:
                self.recommender.learn(pd.concat(self.unlearned_events, ignore_index=True))
                self.unlearned_events = []
            self._play_tick(end=self.start + (tick + 1) * TICK)
        return self.click_totals

    def _play_tick(self, end: float) -> None:
        """Serve every request before ``end``. As on the simulated site, the traffic's counts change only afterwards."""
        # These are [articles, 4]: the showings and the clicks of the last hour, and then those of the last day.
        counts = np.concatenate([self.traffic.counts(window)[:2] for window in (HOUR, DAY)]).T
        tick_slates = [np.zeros((0, SLATE_SIZE), int)]
        tick_clicks = [np.zeros((0, SLATE_SIZE), int)]
        while len(rows := np.flatnonzero(self.audience.next_request < end)):
            slates, clicked = self._serve(rows, counts)
            tick_slates.append(slates)
            tick_clicks.append(clicked)
        self.traffic.add_tick(np.concatenate(tick_slates), np.concatenate(tick_clicks))

    def _serve(self, rows: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Show one slate to each of the readers ``rows``. Return the slates and the clicks, both [rows, slate]."""
        reader = rows[:, None]
        pools = self.audience.draw_pools(rows)
        candidates = self._candidate_table(rows, pools, counts)
        scores = np.asarray(self.recommender.score(candidates, self._history_table(rows))).reshape(
            pools.shape
        )
        sort_keys = np.where(self.is_clicked[reader, pools], np.inf, -scores)
        chosen_columns = np.argsort(sort_keys, axis=1)[:, :SLATE_SIZE]
        slates = np.take_along_axis(pools, chosen_columns, axis=1)
        clicked = self.audience.show(rows, slates)

        self.request_count += len(rows)
        self.times_shown[reader, slates] += 1
        self.is_clicked[reader, slates] = clicked
        self.click_totals[rows] += clicked.sum(axis=1)
        for row, slate, slate_clicks in zip(rows, slates, clicked, strict=True):
            self.audience.histories[row].extend(slate[slate_clicks])
        if self.learns:
            shown_table_rows = chosen_columns + POOL_SIZE * np.arange(len(rows))[:, None]
            events = candidates.take(shown_table_rows.ravel()).assign(clicked=clicked.ravel().astype(int))
            self.unlearned_events.append(events)
        return slates, clicked

    def _candidate_table(self, rows: np.ndarray, pools: np.ndarray, counts: np.ndarray) -> pd.DataFrame:
        """Return a recommender's ``candidates``, with a row for each article of ``pools`` [rows, pool]."""
        times = self.audience.next_request[rows]
        age_hours = np.maximum(times[:, None] - self.published[pools], 0) / HOUR
        request_numbers = self.request_count + np.arange(len(rows))
        return candidate_frame(
            Lists("request", request_numbers, {"user": self.audience.user_ids[rows]}, times, POOL_SIZE),
            self.item_columns(pools.ravel()),
            age_hours,
            counts[pools],
            self.times_shown[rows[:, None], pools],
        )

    def _history_table(self, rows: np.ndarray) -> pd.DataFrame:
        """Return a recommender's ``history``, with a row for each of the latest clicks of the readers ``rows``."""
        histories = [self.audience.histories[row][-HISTORY_LENGTH:] for row in rows]
        users = self.audience.user_ids[rows].repeat([len(history) for history in histories])
        articles = np.concatenate(histories).astype(int)
        return pd.DataFrame({"user": users} | self.item_columns(articles))
