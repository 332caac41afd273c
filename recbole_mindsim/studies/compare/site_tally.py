"""From the slates of one site to its figures: for all readers, and without each group of them in turn."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from recbole_mindsim.data.log import DAY
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.simulator.site import Served, Site
from recbole_mindsim.studies.compare.outcomes import segments_of

Figures = dict[str, np.ndarray]
"""By name, [1 + groups]: as ``from_jackknife`` takes them."""
_SUMMED = ("clicks", "seconds", "visits", "slates", "hours_out")
_SECTIONS = 12


@dataclass(frozen=True, eq=False)
class SiteOutcome:
    by_segment: dict[str, Figures]
    by_day: list[Figures]
    readers: dict[str, np.ndarray]  # each one's segment, logged reader and totals
    responses: np.ndarray  # of each group
    unfamiliar: int  # slates


class Tally:
    def __init__(self, site: Site) -> None:
        self._site, self._catalogue = site, site.simulator.catalogue
        days, readers = int(np.ceil((site.end - site.begin) / DAY)), len(site.group)
        history = site.episodes.population.histories.lengths[site.logged_reader]
        self._segments = segments_of({"history": history, "activity": site.activity})
        self._segment = np.argmax(list(self._segments.values())[1:], axis=0)
        self._groups, self._topics = int(site.group.max()) + 1, int(self._catalogue.topics.max()) + 1
        self._sums = {name: np.zeros((days, readers), np.float32) for name in _SUMMED}
        self._shown = np.zeros((days, len(self._segments) - 1, self._groups, self._topics))
        self._clicks: list[list[np.ndarray]] = [
            [np.zeros((2, 0), np.int32)] for _ in range(days)
        ]  # reader, news
        self._offered = np.zeros((days, len(self._catalogue)), bool)

    def add(self, served: Served, pools: np.ndarray) -> None:
        """One tick."""
        site, reader = self._site, served.reader
        day = int((site.now - site.begin) // DAY)
        values = served.clicks.sum(1), served.seconds.sum(1), served.begins_visit, 1, served.hours_out.mean(1)
        for name, own in zip(_SUMMED, values, strict=True):
            np.add.at(self._sums[name][day], reader, np.asarray(own, np.float32))
        cells = (self._segment[reader] * self._groups + site.group[reader])[:, None] * self._topics
        np.add.at(self._shown[day].reshape(-1), (cells + self._catalogue.topics[served.news]).ravel(), 1.0)
        row, place = served.clicks.nonzero()
        self._clicks[day].append(np.array([reader[row], served.news[row, place]], np.int32))
        self._offered[day, pools] = True

    def outcome(self) -> SiteOutcome:
        site, days, names = self._site, range(len(self._offered)), list(self._segments)[1:]
        with np.errstate(invalid="ignore", divide="ignore"):
            by_segment = {name: self._figures(days, name) for name in self._segments}
            by_day = [self._figures(range(day, day + 1), "all") for day in days]
        readers = {"segment": np.array(names)[self._segment], "user": site.logged_reader}
        readers |= {name: self._sums[name].sum(axis=0) for name in _SUMMED if name in by_day[0]}
        responses = site.responses % site.simulator.response.count
        return SiteOutcome(by_segment, by_day, readers, responses[: self._groups], site.unfamiliar)

    def _figures(self, days: range, segment: str) -> Figures:
        among, simulator = self._segments[segment], self._site.simulator
        members = scipy.sparse.csr_array((among * 1.0, (self._site.group, np.arange(len(among)))))

        def total(by_reader: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
            by_group = members @ by_reader
            return _without_each(by_group.toarray() if scipy.sparse.issparse(by_group) else by_group)

        sums, readers = (
            {name: own[days].sum(axis=0, dtype=float) for name, own in self._sums.items()},
            total(among),
        )
        has = {"seconds": simulator.reading, "visits": simulator.visits}
        figures = {name: total(sums[name]) / readers for name in _SUMMED[:4] if has.get(name, True)}
        if simulator.visits:
            came_before = self._sums["visits"][: days[0]].any(axis=0)
            figures["came_back"] = total(sums["visits"] + came_before > 1) / readers

        reader, news = np.hstack([own for day in days for own in self._clicks[day]])
        laps = np.array(days) // self._site.logged.days
        lap = (laps - laps[0]).repeat([sum(own.shape[1] for own in self._clicks[day]) for day in days])
        offered = np.concatenate([self._offered[days][laps == each].any(axis=0) for each in np.unique(laps)])
        items = (offered.cumsum() - 1)[news + lap * len(self._catalogue)]
        figures["gini"] = gini(total(_counts(reader, items, (len(among), offered.sum()))))
        figures["age_hours"] = total(sums["hours_out"]) / total(sums["slates"])

        if len(sections := self._sections()) > 1:
            read = _counts(reader, self._catalogue.topics[news], (len(among), self._topics))
            count, squares = read.sum(axis=1), (read * read).sum(axis=1)
            figures["breadth"] = total((count**2 - squares) / np.maximum(count * (count - 1), 1)) / total(
                count > 1
            )
            mixes, reading = (
                total(scipy.sparse.csr_array(read / np.maximum(squares, 1)[:, None] ** 0.5)),
                total(count > 0),
            )
            figures["likeness"] = (np.square(mixes).sum(axis=1) - reading) / (reading * (reading - 1))
            shown = self._shown[days].sum(axis=0)[np.unique(self._segment[among])].sum(axis=0)
            for kind, own in (("clicks", total(read)), ("showings", _without_each(shown))):
                figures |= {
                    f"share of {kind}: {name}": own[:, topic] / own.sum(axis=1)
                    for name, topic in sections.items()
                }
        return figures

    def _sections(self) -> dict[str, int]:
        """Those that the split's days showed most, each with its number."""
        period, names = self._site.episodes.period, np.unique(self._catalogue.categories)
        shown = np.bincount(self._catalogue.topics[period.news].ravel(), period.weights.ravel())
        return {
            str(names[topic]) or "none": int(topic)
            for topic in np.argsort(-shown)[:_SECTIONS]
            if shown[topic]
        }


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _without_each(by_group: np.ndarray) -> np.ndarray:
    """[1 + groups, ...]: the total, and then the total without each group."""
    total = by_group.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - by_group])
