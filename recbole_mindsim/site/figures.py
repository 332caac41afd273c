"""Counts the slates of one site as they are served, and works out its figures. ``docs/forecast.md`` defines them.

The audience is divided into *segments* (new, light and heavy readers, and by attributes). An *item number* identifies
an article, and tells a new one from the logged one whose text it has.
"""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from recbole_mindsim.data.log import DAY
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.rl.served import Served
from recbole_mindsim.site.audience import COMPARED_SLATES, Figures, Tally
from recbole_mindsim.site.site import Site

_MAX_SECTIONS = 12
"""Only this many of the most shown sections get figures of their own."""
_MAX_COMPARED_READERS = 2000


class SiteCounter:
    """Keeps what the figures need of each tick, by day."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._audience = site.audience
        self._topics = site.simulator.catalogue.topics
        self._topic_count = int(self._topics.max()) + 1
        self._sections = self._main_sections()
        day_count = int(np.ceil((site.end - site.begin) / DAY))
        self._daily_totals = {
            name: np.zeros((day_count, len(self._audience)))
            for name in ("clicks", "seconds", "visits", "slates", "age_hours")
        }
        # Readers who are in the same segments form a cell.
        memberships = np.column_stack(list(self._audience.segments.values()))
        _, cells = np.unique(np.packbits(memberships, axis=1), axis=0, return_inverse=True)
        self._cell_of_reader = cells.ravel()
        self._topic_showings = np.zeros((day_count, self._cell_of_reader.max() + 1, self._topic_count))
        self._last_recorded_times = np.full(len(self._audience), -np.inf)
        self._recorded_visits = 0
        # For each day, this has an array [3, clicks] for each tick, with each click's reader, topic and item number.
        self._clicks = [[np.zeros((3, 0), np.int32)] for _ in range(day_count)]
        self._live_items: list[set[int]] = [set() for _ in range(day_count)]
        # One reader in so many has their first slates kept.
        self._compared_stride = len(self._audience) // _MAX_COMPARED_READERS + 1
        self._compared_readers = [np.zeros(0, np.int64)]
        self._compared_slates = [np.zeros((0, site.options.slate_size), np.int32)]

    def add(self, served: Served) -> None:
        """Count the slates of the site's present tick."""
        site = self._site
        day = int((site.now - site.begin) // DAY)
        readers = served.reader
        by_slate = {
            "clicks": served.clicks.sum(axis=1, dtype=float),
            "seconds": served.seconds.sum(axis=1, dtype=float),
            "visits": served.begins_visit.astype(float),
            "slates": np.ones(len(readers)),
            "age_hours": served.age_hours.mean(axis=1, dtype=float),
        }
        for name, values in by_slate.items():
            np.add.at(self._daily_totals[name][day], readers, values)

        topics = self._topics[served.articles]
        cell_and_topic = self._cell_of_reader[readers, None] * self._topic_count + topics
        np.add.at(self._topic_showings[day].reshape(-1), cell_and_topic.ravel(), 1.0)
        clicked = served.clicks.nonzero()
        self._clicks[day].append(
            np.array([readers[clicked[0]], topics[clicked], served.items[clicked]], np.int32)
        )
        self._live_items[day].update(site.articles.item_numbers(site.live_slots).tolist())
        is_compared = readers % self._compared_stride == 0
        self._compared_readers.append(readers[is_compared] // self._compared_stride)
        self._compared_slates.append(served.items[is_compared])
        self._count_recorded_visits(served)

    def _count_recorded_visits(self, served: Served) -> None:
        """Count the visits that a log of this tick would show. Some logs hold only the slates with a click."""
        is_recorded = served.clicks.any(axis=1) | bool(self._site.simulator.response.has_empty_slates)
        readers = served.reader[is_recorded]
        times = served.time[is_recorded]
        self._recorded_visits += len(
            np.unique(readers[times - self._last_recorded_times[readers] >= VISIT_GAP])
        )
        np.maximum.at(self._last_recorded_times, readers, times)

    def tally(self, faults: Mapping[str, int] = {}) -> Tally:
        """Return the figures of all that has been counted, with the ``faults`` of the recommender's lists.

        They include the number of *unfamiliar* slates, which gave the response networks an input outside the log's
        range.
        """
        days = range(len(self._clicks))
        with np.errstate(invalid="ignore", divide="ignore"):  # a figure without data is NaN
            by_segment = {segment: self._figures(days, segment) for segment in self._audience.segments}
            by_day = [self._figures(range(day, day + 1), "all") for day in days]
        return Tally(
            self._reader_totals(days),
            by_segment,
            by_day,
            self._site.unfamiliar_slates,
            self._first_slates(),
            recorded_visits=self._recorded_visits / len(self._audience),
            faults=dict(faults),
        )

    def _first_slates(self) -> np.ndarray:
        """Return the item numbers [compared readers, COMPARED_SLATES, positions] of those readers' first slates."""
        readers = np.concatenate(self._compared_readers)
        order = np.argsort(readers, kind="stable")
        slate_numbers = positions(np.bincount(readers))
        is_early = slate_numbers < COMPARED_SLATES
        reader_count = (len(self._audience) - 1) // self._compared_stride + 1
        slates = np.zeros((reader_count, COMPARED_SLATES, self._site.options.slate_size), np.int32)
        early = order[is_early]
        slates[readers[early], slate_numbers[is_early]] = np.concatenate(self._compared_slates)[early]
        return slates

    def _reader_totals(self, days: range) -> dict[str, np.ndarray]:
        """Return each reader's clicks, seconds, visits and slates over ``days``.

        Seconds are left out if the simulator has no model of reading, and visits if it has no model of visits.
        """
        simulator = self._site.simulator
        is_modelled = {
            "clicks": True,
            "seconds": simulator.reading,
            "visits": simulator.visits,
            "slates": True,
        }
        return {name: self._daily_totals[name][days].sum(axis=0) for name in is_modelled if is_modelled[name]}

    def _figures(self, days: range, segment: str) -> Figures:
        """Return every metric for the readers of ``segment`` over ``days``."""
        in_segment = self._audience.segments[segment]
        by_reader = self._reader_totals(days)
        if "visits" in by_reader:
            # A reader came back if these days hold a visit that was not their first on the site.
            came_earlier = self._daily_totals["visits"][: days[0]].any(axis=0)
            by_reader["came_back"] = np.where(came_earlier, by_reader["visits"] > 0, by_reader["visits"] > 1)
        figures = {name: values[in_segment].mean() for name, values in by_reader.items()}

        clicks = np.hstack([tick_clicks for day in days for tick_clicks in self._clicks[day]])
        readers, topics, items = clicks[:, in_segment[clicks[0]]]
        live_items = np.array(sorted(set().union(*(self._live_items[day] for day in days))))
        figures["gini"] = _gini_of_clicks(items, live_items)
        total_age = self._daily_totals["age_hours"][days].sum(axis=0)
        figures["age_hours"] = total_age[in_segment].sum() / by_reader["slates"][in_segment].sum()
        if len(self._sections) > 1:
            shape = (len(self._audience), self._topic_count)
            topic_clicks = csr_array((np.ones(len(readers)), (readers, topics)), shape)
            figures["breadth"] = _breadth(topic_clicks)
            figures["likeness"] = _likeness(topic_clicks)
            showings = self._topic_showings[days].sum(axis=0)
            topic_showings = showings[np.unique(self._cell_of_reader[in_segment])].sum(axis=0)
            for kind, totals in {"clicks": topic_clicks.sum(axis=0), "showings": topic_showings}.items():
                for name, topic in self._sections.items():
                    figures[f"share of {kind}: {name}"] = totals[topic] / totals.sum()
        return figures

    def _main_sections(self) -> dict[str, int]:
        """Return a dict from name to topic number for the sections that the log showed most in the site's period."""
        simulator = self._site.simulator
        period = simulator.period(self._site.plan.days.period_name)
        names = np.unique(simulator.catalogue.categories)
        # ``period.weights`` says how much the log was showing each article of ``period.news`` at each moment.
        showings = np.bincount(self._topics[period.news].ravel(), period.weights.ravel())
        most_shown = np.argsort(-showings)[:_MAX_SECTIONS]
        return {str(names[topic]) or "none": int(topic) for topic in most_shown if showings[topic]}


def _gini_of_clicks(clicked_items: np.ndarray, live_items: np.ndarray) -> float:
    """Return the Gini coefficient of the clicks per article, among the sorted ``live_items``. It may be NaN."""
    if not len(clicked_items):
        return np.nan
    return float(gini(np.bincount(np.searchsorted(live_items, clicked_items), minlength=len(live_items))))


def _breadth(topic_clicks: csr_array) -> float:
    """Return the probability that two clicks of one reader differ in topic, from counts [readers, topics].

    It is the mean over the readers who have at least two clicks.
    """
    clicks = topic_clicks.sum(axis=1)
    mixed_pairs = clicks**2 - (topic_clicks * topic_clicks).sum(axis=1)
    probabilities = mixed_pairs / np.maximum(clicks * (clicks - 1), 1)
    return float(probabilities.sum() / (clicks > 1).sum())


def _likeness(topic_clicks: csr_array) -> float:
    """Return the cosine between two readers' click counts by topic, from ``topic_clicks`` [readers, topics].

    It is the mean over all pairs of readers who both have a click.
    """
    lengths = np.sqrt((topic_clicks * topic_clicks).sum(axis=1))
    sum_of_unit_rows = (1 / np.maximum(lengths, 1)) @ topic_clicks
    reader_count = (lengths > 0).sum()
    if reader_count < 2:
        return np.nan
    # The squared length of the sum is the sum of the cosines of all ordered pairs, plus 1 for each reader.
    return float((np.square(sum_of_unit_rows).sum() - reader_count) / (reader_count * (reader_count - 1)))
