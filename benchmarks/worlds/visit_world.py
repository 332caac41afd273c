"""A synthetic world whose readers have a life: visits, reading time and coming back. It shares no code with the models.

News with a lure in its title is *bait*: it is clicked more and barely read. Five long-term effects are planted:

- a slate without a click, and each bait that is read, make the reader likelier to leave;
- bait lengthens the time until the next visit, and reading other news shortens it;
- reading a topic tires the reader of it for some hours;
- news of one topic competes within a slate;
- a reader who has had too much bait lately takes a break of days. This has a threshold and a memory across
  visits, which no formula of the simulator has.

The *twin* has none of them, but seems to: light readers like bait, heavy readers like the first four topics, and
the logging policy shows readers what they like.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.log import DAY, Log
from recbole_mindsim.data.ragged import Ragged
from worlds.titles import TOPICS
from worlds.world import START, World, WorldSettings

HOUR = 3600
LONGEST_READ = 1500
VISIT_GAP = 1800
"""A visit ends after this many seconds without a slate, so a reader who leaves stays away at least so long."""
_LIKED_BY_HEAVY_READERS = 4


@dataclass(frozen=True)
class VisitWorldSettings:
    users: int = 1000
    days: int = 21
    news: int = 8000  # half of it from before the log, for the histories
    history: float = 20.0
    slate: int = 10
    pool: int = 100
    twin: bool = False
    valid_days: int = 0  # with test_days, the last days, which the log marks as held out
    test_days: int = 0
    newcomers: int = 0  # of the users, those who first come in the validation days
    seed: int = 0


BUNDLED = VisitWorldSettings(users=650, days=18, slate=16, valid_days=2, test_days=7, newcomers=150)


@dataclass
class Lives:
    """The hidden state of some readers, a row each."""

    interests: np.ndarray  # [readers, topics], summing to 1
    activity: np.ndarray  # standard normal; a heavy reader comes sooner and stays longer
    pace: np.ndarray  # added to the log of their seconds
    bait_liking: np.ndarray  # added to the log-odds of clicking bait
    ignored: np.ndarray  # [readers, news number]: showings without a click, or -1 once clicked
    fatigue: np.ndarray  # [readers, topics]: clicks, fading with time
    recent_bait: np.ndarray  # clicks on bait, fading with time
    visit: np.ndarray  # [readers, 3]: the slates, the bait and the other news read in this visit
    time: np.ndarray  # of their next slate


@dataclass(frozen=True)
class Reaction:
    """Of the readers ``rows`` to a slate each."""

    rows: np.ndarray
    time: np.ndarray
    slates: np.ndarray  # [rows, slate]
    clicked: np.ndarray
    seconds: np.ndarray  # NaN without a click
    visit_ended: np.ndarray


SlatePolicy = Callable[[Lives, np.ndarray, np.ndarray], np.ndarray]
"""From the readers, some rows of them and their pools [rows, pool], a score for each news. The best are shown."""


class VisitWorld:
    def __init__(self, settings: VisitWorldSettings) -> None:
        self.settings, self._effects = settings, float(not settings.twin)
        shared = {name: getattr(settings, name) for name in ("days", "news", "history", "seed")}
        self.news = World(WorldSettings(drift=0.2, **shared))
        self.bait, self.topic = self.news.hooked, self.news.topic
        self._length = np.random.default_rng([settings.seed, 2]).normal(0, 0.4, len(self.topic))

    def new_lives(self, count: int, start: float, rng: np.random.Generator) -> tuple[Lives, Ragged]:
        """Readers who first come some time after ``start``, and their histories."""
        readers, histories = self.news.new_readers(count, rng)
        activity, bait_liking = rng.standard_normal(count), np.zeros(count)
        if self.settings.twin:
            share = readers.interests[:, :_LIKED_BY_HEAVY_READERS].sum(axis=1)
            activity = (
                0.7 * activity + 0.7 * (share - 0.47) / 0.32
            )  # about the mean and deviation of that share
            bait_liking = -0.7 * activity
        lives = Lives(
            interests=readers.interests,
            activity=activity,
            pace=rng.normal(0, 0.4, count),
            bait_liking=bait_liking,
            ignored=readers.ignored,
            fatigue=np.zeros((count, len(TOPICS))),
            recent_bait=np.zeros(count),
            visit=np.zeros((count, 3)),
            time=_by_day(start + rng.random(count) * self._gaps(activity, rng), rng),
        )
        return lives, histories

    def log_odds(self, lives: Lives, rows: np.ndarray, news: np.ndarray) -> np.ndarray:
        """[rows, news]: of a click on each ``news`` now, were it the only one of its topic on the slate."""
        own, topic = rows[:, None], self.topic[news]
        ignored, days = lives.ignored[own, news], (lives.time[own] - self.news.published[news]) / DAY
        odds = -4.3 + 4.2 * np.sqrt(lives.interests[own, topic]) + self.news.appeal[news] - 0.3 * days
        odds += self.bait[news] * (0.4 + lives.bait_liking[own]) - 0.9 * np.log1p(np.maximum(ignored, 0))
        return np.where(ignored < 0, -30, odds - self._effects * 0.15 * lives.fatigue[own, topic])

    def show(self, lives: Lives, rows: np.ndarray, slates: np.ndarray, rng: np.random.Generator) -> Reaction:
        """Show each of the readers ``rows`` a slate, and move them on to the time of their next one."""
        own, topic, time = rows[:, None], self.topic[slates], lives.time[rows]
        crowding = self._effects * 0.4 * np.log((topic[:, :, None] == topic[:, None]).sum(axis=2))
        clicked = rng.random(slates.shape) < expit(self.log_odds(lives, rows, slates) - crowding)
        log_seconds = 3.8 + lives.pace[own] + self._length[slates] - 1.8 * self.bait[slates]
        seconds = np.minimum(np.ceil(rng.lognormal(log_seconds, 0.6)), LONGEST_READ)
        baits, reads = ((clicked & (self.bait[slates] == kind)).sum(axis=1) for kind in (True, False))

        before = lives.ignored[own, slates]
        lives.ignored[own, slates] = np.where(clicked | (before < 0), -1, np.minimum(before, 99) + 1)
        np.add.at(lives.fatigue, (own, topic), clicked)
        lives.recent_bait[rows] += baits
        lives.visit[rows] += np.column_stack([np.ones(len(rows)), baits, reads])

        staying = 0.7 + 0.5 * lives.activity[rows] - 0.3 * np.log(lives.visit[rows, 0])
        staying -= self._effects * (0.7 * (baits + reads == 0) + 0.8 * baits)
        wait = (seconds * clicked).sum(axis=1) + rng.integers(5, 40, len(rows))
        ended = (rng.random(len(rows)) >= expit(staying)) | (wait >= VISIT_GAP)
        later = np.where(ended, _by_day(time + wait + self._absences(lives, rows, rng), rng), time + wait)
        lives.fatigue[rows] *= np.exp((time - later) / (8 * HOUR))[:, None]
        lives.recent_bait[rows] *= np.exp((time - later) / (2 * DAY))
        lives.visit[rows[ended]], lives.time[rows] = 0, later
        return Reaction(rows, time, slates, clicked, np.where(clicked, seconds, np.nan), ended)

    def play(
        self, lives: Lives, policy: SlatePolicy, end: float, rng: np.random.Generator
    ) -> Iterator[Reaction]:
        """Everyone's first slate, then everyone's second, and so on until ``end``."""
        while len(rows := np.flatnonzero(lives.time < end)):
            lists = self.news.lists(lives.time[rows], np.full(len(rows), self.settings.pool), rng)
            pools = lists.values.reshape(len(rows), -1)
            best = np.argsort(-policy(lives, rows, pools), axis=1)[:, : self.settings.slate]
            yield self.show(lives, rows, np.take_along_axis(pools, best, axis=1), rng)

    def log(self) -> Log:
        """With every slate, clicked or not. The world's logging policy is random, and the twin's personalised."""
        settings, rng = self.settings, np.random.default_rng([self.settings.seed, 3])
        lives, histories = self.new_lives(settings.users, START, rng)
        test_start = START + (settings.days - settings.test_days) * DAY
        valid_start = test_start - settings.valid_days * DAY
        lives.time[: settings.newcomers] += valid_start - START

        def logging_policy(lives: Lives, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
            own = rows[:, None]
            liking = (
                2 * np.sqrt(lives.interests[own, self.topic[pools]])
                + self.bait[pools] * lives.bait_liking[own]
            )
            return np.asarray(settings.twin * liking + rng.gumbel(size=pools.shape))

        steps = list(self.play(lives, logging_policy, START + settings.days * DAY, rng))
        rows, time, slates, clicked, seconds = (
            np.concatenate([getattr(step, name) for step in steps])
            for name in ("rows", "time", "slates", "clicked", "seconds")
        )
        name, shown = "synthetic-twin" if settings.twin else "synthetic-visits", Ragged.from_padded(slates)
        log = Log.generated(name, self.news.news_table(), histories, rows, time, shown, clicked.ravel())
        log = replace(log, seconds=shown.like(seconds.ravel().astype(np.float32)), in_dev=time >= test_start)
        if settings.valid_days:
            log = replace(log, in_valid=(time >= valid_start) & ~log.in_dev)
        return log.take(np.argsort(time, kind="stable"))

    def _gaps(self, activity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(22 * HOUR * rng.lognormal(-0.5 * activity, 0.7))

    def _absences(self, lives: Lives, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The seconds that each reader would stay away, if their visit ended now."""
        _, baits, reads = lives.visit[rows].T
        by_visit = np.exp(self._effects * (0.35 * np.minimum(baits, 4) - 0.15 * np.minimum(reads, 4)))
        breaks = self._effects * 2 * DAY * (lives.recent_bait[rows] > 3)
        return np.asarray(VISIT_GAP + self._gaps(lives.activity[rows], rng) * by_visit + breaks)


def _by_day(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whole seconds. Most readers who would come before six in the morning come six hours later."""
    asleep = (times % DAY < 6 * HOUR) & (rng.random(len(times)) < 0.8)
    return np.asarray(np.ceil(times + 6 * HOUR * asleep))


def write_visit_world(folder: Path, settings: VisitWorldSettings) -> None:
    """As atomic files, since MIND's format has no place for seconds."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(VisitWorld(settings).log(), folder, folder.resolve().name)
