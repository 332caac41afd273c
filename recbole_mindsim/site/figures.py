"""Counts the slates of one site as they are served, and works out its figures. ``docs/forecast.md`` defines them.

The audience is divided into *segments* (new, light and heavy readers) and, separately, into *cells*, which the
jackknife leaves out one at a time. An array [1 + cells] holds a value for all readers, and then that value without each
cell in turn. ``audience.totals`` and ``audience.means`` return such arrays for one segment, or for "all".
"""

import numpy as np
import scipy.sparse

from recbole_mindsim.data.log import DAY
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.rl.served import Served
from recbole_mindsim.site.audience import SEGMENTS, Figures, Tally, leave_one_out_totals
from recbole_mindsim.site.site import Site

_MAX_SECTIONS = 12
"""Only this many of the most shown sections get figures of their own."""


class SiteCounter:
    """Keeps what the figures need of each tick, by day."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._audience = site.audience
        self._catalogue = site.simulator.catalogue
        self._topic_count = int(self._catalogue.topics.max()) + 1
        day_count = int(np.ceil((site.end - site.begin) / DAY))
        cell_count = self._audience.cell.max() + 1
        self._daily_totals = {
            name: np.zeros((day_count, len(self._audience)), np.float32)
            for name in ("clicks", "seconds", "visits", "slates", "age_hours")
        }
        self._topic_showings = np.zeros((day_count, len(SEGMENTS), cell_count, self._topic_count))
        # For each day, this has an array [2, clicks] for each tick, with the reader and the article of each click.
        self._clicks = [[np.zeros((2, 0), np.int32)] for _ in range(day_count)]
        self._was_offered = np.zeros((day_count, len(self._catalogue)), bool)

    def add(self, served: Served, pools: np.ndarray) -> None:
        """Count the slates of the site's present tick, which were chosen from ``pools`` [slates, pool]."""
        day = int((self._site.now - self._site.begin) // DAY)
        readers = served.reader
        by_slate = {
            "clicks": served.clicks.sum(axis=1),
            "seconds": served.seconds.sum(axis=1),
            "visits": served.begins_visit,
            "slates": np.ones(len(readers)),
            "age_hours": served.age_hours.mean(axis=1),
        }
        for name, values in by_slate.items():
            np.add.at(self._daily_totals[name][day], readers, values.astype(np.float32))

        showings = self._topic_showings[day]
        segments = self._audience.segment[readers, None]
        cells = self._audience.cell[readers, None]
        flat_indices = np.ravel_multi_index(
            (segments, cells, self._catalogue.topics[served.articles]), showings.shape
        )
        np.add.at(showings.reshape(-1), flat_indices.ravel(), 1.0)  # this is much faster than three indices

        slates, positions = served.clicks.nonzero()
        self._clicks[day].append(np.array([readers[slates], served.articles[slates, positions]], np.int32))
        self._was_offered[day, pools] = True

    def tally(self) -> Tally:
        """Return the figures of all that has been counted.

        They include the number of *unfamiliar* slates, which gave the response networks an input outside the log's
        range.
        """
        days = range(len(self._was_offered))
        with np.errstate(invalid="ignore", divide="ignore"):  # a figure without data is NaN
            by_segment = {segment: self._figures(days, segment) for segment in self._audience.segments}
            by_day = [self._figures(range(day, day + 1), "all") for day in days]
        return Tally(
            self._audience, self._reader_totals(days), by_segment, by_day, self._site.unfamiliar_slates
        )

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
        return {name: self._total(name, days) for name in is_modelled if is_modelled[name]}

    def _total(self, name: str, days: range) -> np.ndarray:
        """Return each reader's sum of the daily totals ``name`` over ``days``, as [readers]."""
        return np.asarray(self._daily_totals[name][days].sum(axis=0, dtype=float))

    def _figures(self, days: range, segment: str) -> Figures:
        """Return every metric for the readers of ``segment`` over ``days``, with its jackknife values [1 + cells]."""
        audience = self._audience
        by_reader = self._reader_totals(days)
        if "visits" in by_reader:
            # A reader came back if these days hold a visit that was not their first on the site.
            came_earlier = self._daily_totals["visits"][: days[0]].any(axis=0)
            by_reader["came_back"] = np.where(came_earlier, by_reader["visits"] > 0, by_reader["visits"] > 1)
        figures = audience.means(by_reader, segment)

        clicks_by_day = [np.hstack(self._clicks[day]) for day in days]
        figures["gini"] = self._gini_of_clicks(days, clicks_by_day, segment)
        total_age = audience.totals(self._total("age_hours", days), segment)
        figures["age_hours"] = total_age / audience.totals(by_reader["slates"], segment)
        sections = self._main_sections()
        if len(sections) > 1:
            readers, articles = np.hstack(clicks_by_day)
            topic_clicks = _count_pairs(
                readers, self._catalogue.topics[articles], (len(audience), self._topic_count)
            )
            figures["breadth"] = self._breadth(topic_clicks, segment)
            figures["likeness"] = self._likeness(topic_clicks, segment)
            figures |= _section_shares("clicks", audience.totals(topic_clicks, segment), sections)
            figures |= _section_shares("showings", self._showings_by_topic(days, segment), sections)
        return figures

    def _gini_of_clicks(self, days: range, clicks_by_day: list[np.ndarray], segment: str) -> np.ndarray:
        """Return the Gini coefficient [1 + cells] of the clicks per article, among articles that were in any pool.

        ``clicks_by_day`` has an array [2, clicks] for each of ``days``, with each click's reader and article. A *lap*
        is one replay of the log's days, and an article counts as a new item in each lap.
        """
        # ``logged.days`` is the number of days in one lap.
        laps = np.array(days) // self._site.logged.days
        laps -= laps[0]
        was_offered = np.concatenate(
            [self._was_offered[days][laps == lap].any(axis=0) for lap in np.unique(laps)]
        )
        item_numbers = was_offered.cumsum() - 1  # by lap and article, among those that were offered
        readers, articles = np.hstack(clicks_by_day)
        lap_of_click = laps.repeat([clicks.shape[1] for clicks in clicks_by_day])
        items = item_numbers[lap_of_click * len(self._catalogue) + articles]
        item_clicks = _count_pairs(readers, items, (len(self._audience), was_offered.sum()))
        return gini(self._audience.totals(item_clicks, segment))

    def _breadth(self, topic_clicks: scipy.sparse.csr_array, segment: str) -> np.ndarray:
        """Return the probability that two clicks of one reader differ in topic, from counts [readers, topics].

        The result [1 + cells] is the mean over the readers of ``segment`` who have at least two clicks.
        """
        clicks = topic_clicks.sum(axis=1)
        mixed_pairs = clicks**2 - (topic_clicks * topic_clicks).sum(axis=1)
        probabilities = mixed_pairs / np.maximum(clicks * (clicks - 1), 1)
        return np.asarray(
            self._audience.totals(probabilities, segment) / self._audience.totals(clicks > 1, segment)
        )

    def _likeness(self, topic_clicks: scipy.sparse.csr_array, segment: str) -> np.ndarray:
        """Return the cosine between two readers' click counts by topic, from ``topic_clicks`` [readers, topics].

        The result [1 + cells] is the mean over all pairs of readers of ``segment`` who both have a click.
        """
        lengths = np.sqrt((topic_clicks * topic_clicks).sum(axis=1))
        unit_rows = scipy.sparse.csr_array(topic_clicks / np.maximum(lengths, 1)[:, None])
        reader_counts = self._audience.totals(lengths > 0, segment)
        # The squared length of the sum is the sum of the cosines of all ordered pairs, plus 1 for each reader.
        sum_of_cosines = np.square(self._audience.totals(unit_rows, segment)).sum(axis=1) - reader_counts
        return np.asarray(sum_of_cosines / (reader_counts * (reader_counts - 1)))

    def _showings_by_topic(self, days: range, segment: str) -> np.ndarray:
        """Return each topic's showings to ``segment`` over ``days``: in all, and then without each cell in turn."""
        by_segment = self._topic_showings[days].sum(axis=0)
        return leave_one_out_totals(
            by_segment.sum(axis=0) if segment == "all" else by_segment[SEGMENTS.index(segment)]
        )

    def _main_sections(self) -> dict[str, int]:
        """Return a dict from name to topic number for the sections that the log showed most in the site's period."""
        period = self._site.period
        names = np.unique(self._catalogue.categories)
        # ``period.weights`` says how much the log was showing each article of ``period.news`` at each moment.
        showings = np.bincount(self._catalogue.topics[period.news].ravel(), period.weights.ravel())
        most_shown = np.argsort(-showings)[:_MAX_SECTIONS]
        return {str(names[topic]) or "none": int(topic) for topic in most_shown if showings[topic]}


def _section_shares(kind: str, totals: np.ndarray, sections: dict[str, int]) -> Figures:
    """Return each section's share of the ``totals`` [1 + cells, topics], which are of clicks or of showings."""
    return {
        f"share of {kind}: {name}": totals[:, topic] / totals.sum(axis=1) for name, topic in sections.items()
    }


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    """Return a sparse matrix that counts how often each pair of a row and a column occurs."""
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
