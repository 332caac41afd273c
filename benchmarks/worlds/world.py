"""The synthetic world: readers with known rules, for the bundled sample, the benchmarks and the tests.

It shares no code with the models. A reader clicks each shown news independently, with log-odds that rise
with their interest in its topic and with its appeal, and fall with its age, with boredom, and with each
time that they have ignored it. Interests drift towards what is clicked.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import expit

from recbole_mindsim.data.formats.mind_writer import write_mind
from recbole_mindsim.data.log import DAY, NEWS_COLUMNS, Log
from recbole_mindsim.data.ragged import Ragged, positions
from worlds.entities import CIRCLES, Entities
from worlds.titles import TOPICS, make_titles

START = 1_704_067_200  # 1 January 2024
_LIFETIME = 1.5 * DAY


@dataclass(frozen=True)
class WorldSettings:
    users: int = 1200
    impressions_per_user: float = 6.0
    news: int = 8000  # half of it from before the log, for the histories
    candidates: float = 20.0
    history: float = 20.0
    days: int = 7
    drift: float = 0.3
    """The share of a reader's interest that has moved to a new topic between their history and the log."""
    entities: int = 0
    """With some, each news is about one that its title does not name. A reader follows one *circle* of them."""
    seed: int = 0


@dataclass
class Readers:
    """The hidden state of some readers, a row each."""

    interests: np.ndarray  # [readers, topics], summing to 1
    boredom: np.ndarray  # [readers, topics]
    ignored: np.ndarray  # [readers, news number]: showings without a click, or -1 once clicked
    circle: np.ndarray  # of entities, that they follow


class World:
    def __init__(self, settings: WorldSettings) -> None:
        self.settings = settings
        rng = np.random.default_rng([settings.seed, 0])
        count, self._old = settings.news + 1, settings.news // 2
        shares = 1 / np.sqrt(np.arange(len(TOPICS)) + 2)
        self._topic_shares = shares / shares.sum()
        self.topic = rng.integers(len(TOPICS), size=count)
        self.hooked = hooked = rng.random(count) < 0.2
        self.appeal = 0.6 * hooked + rng.normal(0, 0.3, count)
        self.titles = make_titles(self.topic[1:], hooked[1:], rng)
        self.published = np.full(count, -np.inf)
        first, last = START - _LIFETIME, START + settings.days * DAY
        self.published[self._old + 1 :] = np.linspace(first, last, count - self._old - 1)
        self.entities = Entities(settings.entities, count, np.random.default_rng([settings.seed, 3]))
        self._live = int((count - self._old - 1) * _LIFETIME / (last - first)) - 1

    def new_readers(self, count: int, rng: np.random.Generator) -> tuple[Readers, Ragged]:
        """Readers as the log finds them, and their histories."""
        rows, topics = np.arange(count), len(TOPICS)
        before = np.zeros((count, topics))
        for weight in rng.dirichlet([3, 1.5, 0.7], count).T:
            before[rows, rng.choice(topics, count, p=self._topic_shares)] += weight
        lengths = rng.geometric(1 / (self.settings.history + 1), count) - 1
        reading = np.repeat(0.85 * before + 0.15 / topics, lengths, axis=0).cumsum(axis=1)
        read_topics = np.minimum((reading < rng.random((len(reading), 1))).sum(axis=1), topics - 1)
        by_topic = np.argsort(self.topic[1 : self._old + 1], kind="stable") + 1
        bounds = np.searchsorted(self.topic[by_topic], np.arange(topics + 1))
        places = bounds[read_topics] + rng.random(len(read_topics)) * np.diff(bounds)[read_topics]
        history = by_topic[np.minimum(places.astype(int), len(by_topic) - 1)].astype(np.int32)

        interests = before * (1 - self.settings.drift)
        interests[rows, rng.choice(topics, count, p=self._topic_shares)] += self.settings.drift
        circle = np.full(count, -1)
        if self.settings.entities:
            circle = rng.integers(CIRCLES, size=count)
            history = self._mostly_of(np.repeat(circle, lengths), history, rng)
        readers = Readers(
            interests, np.zeros_like(interests), np.zeros((count, len(self.topic)), np.int8), circle
        )
        return readers, Ragged.from_lengths(history, lengths)

    def _mostly_of(self, circles: np.ndarray, news: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Half of the old ``news`` is swapped for one of the same topic in its reader's circle."""
        keys = (self.topic * CIRCLES + self.entities.circle_of_news)[1 : self._old + 1]
        order, wanted = np.argsort(keys, kind="stable"), self.topic[news] * CIRCLES + circles
        low, high = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
        other = order[np.minimum(low + rng.random(len(news)) * (high - low), len(order) - 1).astype(int)] + 1
        return np.where((high > low) & (rng.random(len(news)) < 0.5), other, news).astype(np.int32)

    def chances(self, readers: Readers, rows: np.ndarray, shown: Ragged, times: np.ndarray) -> np.ndarray:
        """The chance of a click on each news of ``shown``, which has a list for each of the readers ``rows``."""
        owner, news = shown.owners(), shown.values
        reader, topic = rows[owner], self.topic[news]
        ignored = readers.ignored[reader, news]
        age = np.clip((times[owner] - self.published[news]) / _LIFETIME, 0, 2)
        log_odds = (
            -3.9
            + 4.6 * np.sqrt(readers.interests[reader, topic])
            + self.appeal[news]
            + 2.0 * (self.entities.circle_of_news[news] == readers.circle[reader])
            - 0.5 * age
            - 0.8 * readers.boredom[reader, topic]
            - 0.7 * ignored
            - 0.7 * np.log(np.maximum(shown.lengths[owner], 10) / 10)  # a long list is not read to its end
        )
        return np.where(ignored < 0, 0, expit(log_odds))

    def react(self, readers: Readers, rows: np.ndarray, shown: Ragged, clicked: np.ndarray) -> None:
        """Move the readers ``rows`` on, past the lists ``shown`` and their clicks."""
        owner, news = shown.owners(), shown.values
        cells, shape = owner * len(TOPICS) + self.topic[news], (len(rows), len(TOPICS))
        seen, read = (
            np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape) for weights in (None, clicked)
        )
        moved = readers.interests[rows] + 0.05 * read
        readers.interests[rows] = moved / moved.sum(axis=1, keepdims=True)
        readers.boredom[rows] = 0.7 * readers.boredom[rows] + 0.3 * seen / shown.lengths[:, None]
        before = readers.ignored[rows[owner], news]
        readers.ignored[rows[owner], news] = np.where(clicked | (before < 0), -1, np.minimum(before, 99) + 1)

    def lists(self, times: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> Ragged:
        """The logging policy: distinct news at random among those that have not expired."""
        lengths = np.minimum(lengths, self._live)
        strides = np.flatnonzero(np.gcd(np.arange(self._live), self._live) == 1)
        start, stride = rng.integers(self._live, size=len(times)), rng.choice(strides, len(times))
        back = (np.repeat(start, lengths) + np.repeat(stride, lengths) * positions(lengths)) % self._live
        newest = np.searchsorted(self.published, times) - 1
        return Ragged.from_lengths((np.repeat(newest, lengths) - back).astype(np.int32), lengths)

    def news_table(self) -> pa.Table:
        cells = {
            "item_id": [f"N{number}" for number in range(1, len(self.topic))],
            "category": np.array(list(TOPICS))[self.topic[1:]].tolist(),
            "title": self.titles,
            "title_entities": self.entities.cells(),
        }
        return pa.table({name: cells.get(name, [""] * len(self.titles)) for name in NEWS_COLUMNS})

    def log(self) -> Log:
        """A log like MIND's, which holds only impressions with a click."""
        rng, users = np.random.default_rng([self.settings.seed, 1]), self.settings.users
        step = max(1, (1 << 28) // len(self.topic))  # bounds the table of what each reader has ignored
        histories, visits = [], []
        for first in range(0, users, step):
            readers, history = self.new_readers(min(step, users - first), rng)
            histories.append(history)
            visits += [(first + rows, *rest) for rows, *rest in self._visits(readers, rng)]
        reader, times, shown, clicked = zip(*visits, strict=True)
        log = Log.generated(
            "synthetic-world",
            self.news_table(),
            Ragged.concatenate(histories),
            np.concatenate(reader),
            np.concatenate(times),
            Ragged.concatenate(list(shown)),
            np.concatenate(clicked),
        )
        return replace(log, entity_vectors=self.entities.vectors)

    def _visits(
        self, readers: Readers, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Ragged, np.ndarray]]:
        """Everyone's first impression, then everyone's second, and so on."""
        counts = 1 + rng.poisson(
            rng.gamma(2, (self.settings.impressions_per_user - 1) / 2, len(readers.interests))
        )
        moments = Ragged.from_lengths(
            START + rng.integers(self.settings.days * DAY, size=counts.sum()), counts
        )
        moments = moments.sorted_by(moments.values)
        for turn in range(counts.max()):
            rows = np.flatnonzero(counts > turn)
            times = moments.values[moments.offsets[rows] + turn].astype(float)
            lengths = 2 + rng.gamma(1.5, (self.settings.candidates - 1.5) / 1.5, len(rows)).astype(int)
            shown = self.lists(times, np.minimum(lengths, 300), rng)
            clicked = _at_least_one(shown.like(self.chances(readers, rows, shown, times)), rng)
            self.react(readers, rows, shown, clicked)
            yield rows, times, shown, clicked


def _at_least_one(chances: Ragged, rng: np.random.Generator) -> np.ndarray:
    """Independent clicks, given that each list has one: draw where the first falls, then the rest freely."""
    padded = chances.padded(np.arange(len(chances)))
    inside = np.arange(padded.shape[1]) < chances.lengths[:, None]
    some_yet = 1 - np.cumprod(1 - np.maximum(padded, 1e-9) * inside, axis=1)
    first = (some_yet < rng.random((len(padded), 1)) * some_yet[:, -1:]).sum(axis=1, keepdims=True)
    columns = np.arange(padded.shape[1])
    return np.asarray((columns == first) | ((columns > first) & (rng.random(padded.shape) < padded)))[inside]


def write_world(folder: Path, settings: WorldSettings) -> None:
    """Write a log of the world in MIND's raw format."""
    folder.mkdir(parents=True, exist_ok=True)
    world = World(settings)
    write_mind(world.log(), folder, {"made_by": "the synthetic world", **asdict(settings)})
    if settings.entities:
        world.entities.write(folder)
