"""A synthetic world whose readers make visits, spend time reading and come back. It shares no code with the models.

An article whose title begins with a clickbait word is *bait*: it is clicked more and barely read. Five long-term
effects are planted:

- a slate without a click, and each click on bait, make the reader likelier to leave;
- bait lengthens the time until the next visit, and reading other articles shortens it;
- reading a topic tires the reader of it for some hours;
- articles of one topic compete within a slate;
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
from worlds.world import CLICKED, START, World, WorldSettings, record_showings

HOUR = 3600
VISIT_GAP = 1800
"""A visit ends after this many seconds without a slate, so a reader who leaves stays away at least so long."""

# A world has a random stream for each purpose.
_READING_LENGTH_STREAM = 2
_LOG_STREAM = 3

_INTEREST_DRIFT = 0.2

# The terms of the log-odds of a click
_BASE_LOG_ODDS = -4.3
_INTEREST_WEIGHT = 4.2
_AGE_PENALTY = 0.3  # for each day
_BAIT_BONUS = 0.4
_IGNORED_PENALTY = 0.9
_FATIGUE_PENALTY = 0.15
_COMPETITION_PENALTY = 0.4
_SECOND_CLICK_LOG_ODDS = -30  # in effect, no article is clicked twice

# The terms of the log of the seconds of reading
_BASE_LOG_SECONDS = 3.8
_READER_PACE_DEVIATION = 0.4
_ARTICLE_LENGTH_DEVIATION = 0.4
_BAIT_SHORTENING = 1.8
_LOG_SECONDS_NOISE = 0.6
_LONGEST_READ_SECONDS = 1500
_SHORTEST_SCAN_SECONDS = 5  # of looking at a slate, besides any reading
_LONGEST_SCAN_SECONDS = 40

# The terms of the log-odds of staying for another slate
_BASE_STAY_LOG_ODDS = 0.7
_STAY_ACTIVITY_WEIGHT = 0.5
_STAY_SLATES_PENALTY = 0.3
_STAY_NO_CLICK_PENALTY = 0.7
_STAY_BAIT_PENALTY = 0.8

# The time between visits. The weights act on its log.
_MEDIAN_ABSENCE = 22 * HOUR
_ABSENCE_ACTIVITY_WEIGHT = -0.5
_ABSENCE_NOISE = 0.7
_ABSENCE_BAIT_WEIGHT = 0.35
_ABSENCE_READING_WEIGHT = -0.15
_MOST_COUNTED_CLICKS = 4  # of either kind, in a visit
_BAIT_BEFORE_A_BREAK = 3
_BREAK_SECONDS = 2 * DAY
_NIGHT_SECONDS = 6 * HOUR  # from midnight
_ASLEEP_SHARE = 0.8

# The time constants with which a reader forgets
_FATIGUE_FADING_SECONDS = 8 * HOUR
_BAIT_FADING_SECONDS = 2 * DAY

# The twin's confounding
_TOPICS_OF_HEAVY_READERS = 4
_HEAVY_INTEREST_MEAN = 0.47  # roughly, of a reader's interest in those topics together
_HEAVY_INTEREST_DEVIATION = 0.32
_CONFOUNDING = 0.7
_LOGGING_INTEREST_WEIGHT = 2


@dataclass(frozen=True)
class VisitWorldSettings:
    """The size of a world with visits, and of its log."""

    users: int = 1000
    days: int = 21
    news: int = 8000  # the number of articles; half are from before the log, for the histories
    history: float = 20.0  # the mean number of articles in a history
    slate: int = 10  # the articles that are shown at once
    pool: int = 100  # the candidates from which a policy picks a slate
    twin: bool = False
    valid_days: int = 0  # with test_days, the last days, which the log marks as held out
    test_days: int = 0
    newcomers: int = 0  # of the users, those who first come in the validation days
    seed: int = 0


BUNDLED = VisitWorldSettings(users=650, days=18, slate=16, valid_days=2, test_days=7, newcomers=150)


@dataclass
class ReaderStates:
    """The hidden state of a batch of readers, with a row for each."""

    interests: np.ndarray  # [readers, topics], summing to 1
    activity: np.ndarray  # standard normal; a heavy reader comes sooner and stays longer
    pace: np.ndarray  # added to the log of their seconds of reading
    bait_liking: np.ndarray  # added to the log-odds of clicking bait
    times_ignored: np.ndarray  # [readers, article number]: showings without a click, or CLICKED
    fatigue: np.ndarray  # [readers, topics]: clicks, fading with time
    recent_bait: np.ndarray  # clicks on bait, fading with time
    slates_in_visit: np.ndarray
    bait_clicks_in_visit: np.ndarray
    other_clicks_in_visit: np.ndarray
    time: np.ndarray  # of their next slate


@dataclass(frozen=True)
class Reaction:
    """What the readers ``rows`` did with one slate each."""

    rows: np.ndarray
    time: np.ndarray  # [rows]: when the slate was shown
    slates: np.ndarray  # [rows, slate]
    clicked: np.ndarray  # [rows, slate]
    seconds: np.ndarray  # [rows, slate]: of reading, or NaN without a click
    visit_ended: np.ndarray  # [rows]


SlatePolicy = Callable[[ReaderStates, np.ndarray, np.ndarray], np.ndarray]
"""From the readers, the rows to serve and their pools [rows, pool], it gives scores. The best articles are shown."""


class VisitWorld:
    """The rules by which readers click, read, leave and come back.

    The articles and the readers' interests come from a plain ``World``, which is ``news``. ``bait`` and ``topic`` are
    indexed by article number.
    """

    def __init__(self, settings: VisitWorldSettings) -> None:
        self.settings = settings
        self._effect_strength = 0.0 if settings.twin else 1.0  # multiplies each of the five planted effects
        self.news = World(
            WorldSettings(
                drift=_INTEREST_DRIFT,
                days=settings.days,
                news=settings.news,
                history=settings.history,
                seed=settings.seed,
            )
        )
        self.bait = self.news.has_hook
        self.topic = self.news.topic
        rng = np.random.default_rng([settings.seed, _READING_LENGTH_STREAM])
        self._log_reading_length = rng.normal(0, _ARTICLE_LENGTH_DEVIATION, len(self.topic))

    def new_readers(self, count: int, start: float, rng: np.random.Generator) -> tuple[ReaderStates, Ragged]:
        """Draw ``count`` readers who first come some time after ``start``, and their histories."""
        plain_readers, histories = self.news.new_readers(count, rng)
        activity = rng.standard_normal(count)
        bait_liking = np.zeros(count)
        if self.settings.twin:
            heavy_interest = plain_readers.interests[:, :_TOPICS_OF_HEAVY_READERS].sum(axis=1)
            centred_interest = heavy_interest - _HEAVY_INTEREST_MEAN
            activity = _CONFOUNDING * activity + _CONFOUNDING * centred_interest / _HEAVY_INTEREST_DEVIATION
            bait_liking = -_CONFOUNDING * activity
        pace = rng.normal(0, _READER_PACE_DEVIATION, count)

        # At ``start``, each reader is at a random point of an absence.
        remaining_share = rng.random(count)
        first_visit = start + remaining_share * _draw_usual_absences(activity, rng)
        readers = ReaderStates(
            interests=plain_readers.interests,
            activity=activity,
            pace=pace,
            bait_liking=bait_liking,
            times_ignored=plain_readers.times_ignored,
            fatigue=np.zeros((count, len(TOPICS))),
            recent_bait=np.zeros(count),
            slates_in_visit=np.zeros(count),
            bait_clicks_in_visit=np.zeros(count),
            other_clicks_in_visit=np.zeros(count),
            time=_postpone_night_visits(first_visit, rng),
        )
        return readers, histories

    def log_odds(self, readers: ReaderStates, rows: np.ndarray, articles: np.ndarray) -> np.ndarray:
        """Return the log-odds that the readers ``rows`` click each of their ``articles`` [rows, candidates] now.

        Each article is taken to be the only one of its topic on the slate.
        """
        reader = rows[:, None]
        topic = self.topic[articles]
        times_ignored = readers.times_ignored[reader, articles]
        age_days = (readers.time[reader] - self.news.published[articles]) / DAY
        log_odds = (
            _BASE_LOG_ODDS
            + _INTEREST_WEIGHT * np.sqrt(readers.interests[reader, topic])
            + self.news.appeal[articles]
            - _AGE_PENALTY * age_days
        )
        bait_bonus = self.bait[articles] * (_BAIT_BONUS + readers.bait_liking[reader])
        ignored_penalty = _IGNORED_PENALTY * np.log1p(np.maximum(times_ignored, 0))
        log_odds += bait_bonus - ignored_penalty
        log_odds -= self._effect_strength * _FATIGUE_PENALTY * readers.fatigue[reader, topic]
        return np.where(times_ignored == CLICKED, _SECOND_CLICK_LOG_ODDS, log_odds)

    def show(
        self, readers: ReaderStates, rows: np.ndarray, slates: np.ndarray, rng: np.random.Generator
    ) -> Reaction:
        """Show ``slates`` [rows, slate] to the readers ``rows``, and move them on to the time of their next slate."""
        now = readers.time[rows]
        clicked = self._draw_clicks(readers, rows, slates, rng)
        seconds = self._draw_reading_seconds(readers, rows, slates, rng)
        bait_clicks = (clicked & self.bait[slates]).sum(axis=1)
        other_clicks = (clicked & ~self.bait[slates]).sum(axis=1)

        record_showings(readers.times_ignored, rows[:, None], slates, clicked)
        np.add.at(readers.fatigue, (rows[:, None], self.topic[slates]), clicked)
        readers.recent_bait[rows] += bait_clicks
        readers.slates_in_visit[rows] += 1
        readers.bait_clicks_in_visit[rows] += bait_clicks
        readers.other_clicks_in_visit[rows] += other_clicks

        scan_seconds = rng.integers(_SHORTEST_SCAN_SECONDS, _LONGEST_SCAN_SECONDS, len(rows))
        busy_seconds = (seconds * clicked).sum(axis=1) + scan_seconds
        leaves = rng.random(len(rows)) >= self._stay_probabilities(readers, rows, bait_clicks, other_clicks)
        visit_ended = leaves | (busy_seconds >= VISIT_GAP)

        done_time = now + busy_seconds
        next_visit = _postpone_night_visits(done_time + self._draw_absences(readers, rows, rng), rng)
        _advance_time(readers, rows, np.where(visit_ended, next_visit, done_time), visit_ended)
        return Reaction(rows, now, slates, clicked, np.where(clicked, seconds, np.nan), visit_ended)

    def play(
        self, readers: ReaderStates, policy: SlatePolicy, end: float, rng: np.random.Generator
    ) -> Iterator[Reaction]:
        """Yield the reactions to every reader's first slate, then to every reader's second, and so on until ``end``."""
        while True:
            rows = np.flatnonzero(readers.time < end)
            if not len(rows):
                return
            pools = self.draw_pools(readers.time[rows], rng)
            best_columns = np.argsort(-policy(readers, rows, pools), axis=1)[:, : self.settings.slate]
            yield self.show(readers, rows, np.take_along_axis(pools, best_columns, axis=1), rng)

    def draw_pools(self, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return [times, pool]: distinct candidates, drawn at random from the articles that are live at each time."""
        pools = self.news.draw_live_articles(times, np.full(len(times), self.settings.pool), rng)
        return pools.values.reshape(len(times), -1)

    def log_rng(self) -> np.random.Generator:
        """Return the generator that ``log`` uses. Given to ``new_readers``, it draws the logged readers again."""
        return np.random.default_rng([self.settings.seed, _LOG_STREAM])

    def log(self) -> Log:
        """Generate a log of every slate, clicked or not.

        The world's logging policy is random, and the twin's is personalised.
        """
        settings = self.settings
        rng = self.log_rng()
        readers, histories = self.new_readers(settings.users, START, rng)
        test_start = START + (settings.days - settings.test_days) * DAY
        valid_start = test_start - settings.valid_days * DAY
        readers.time[: settings.newcomers] += valid_start - START

        def logging_policy(readers: ReaderStates, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
            """Score ``pools`` [rows, pool] by Gumbel noise, and in the twin also by what each reader likes."""
            noise = rng.gumbel(size=pools.shape)
            if not settings.twin:
                return noise
            reader = rows[:, None]
            topic_liking = _LOGGING_INTEREST_WEIGHT * np.sqrt(readers.interests[reader, self.topic[pools]])
            bait_liking = self.bait[pools] * readers.bait_liking[reader]
            return np.asarray(topic_liking + bait_liking + noise)

        reactions = list(self.play(readers, logging_policy, START + settings.days * DAY, rng))
        rows = np.concatenate([reaction.rows for reaction in reactions])
        times = np.concatenate([reaction.time for reaction in reactions])
        slates = Ragged.from_padded(np.concatenate([reaction.slates for reaction in reactions]))
        clicked = np.concatenate([reaction.clicked for reaction in reactions])
        seconds = np.concatenate([reaction.seconds for reaction in reactions])

        name = "synthetic-twin" if settings.twin else "synthetic-visits"
        log = Log.generated(name, self.news.news_table(), histories, rows, times, slates, clicked.ravel())
        log = replace(
            log, seconds=slates.like(seconds.ravel().astype(np.float32)), in_dev=times >= test_start
        )
        if settings.valid_days:
            log = replace(log, in_valid=(times >= valid_start) & ~log.in_dev)
        return log.take(np.argsort(times, kind="stable"))

    def _draw_clicks(
        self, readers: ReaderStates, rows: np.ndarray, slates: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return whether each article of ``slates`` [rows, slate] is clicked. Articles of one topic compete."""
        topic = self.topic[slates]
        articles_of_same_topic = (topic[:, :, None] == topic[:, None]).sum(axis=2)
        competition = self._effect_strength * _COMPETITION_PENALTY * np.log(articles_of_same_topic)
        probabilities = expit(self.log_odds(readers, rows, slates) - competition)
        return np.asarray(rng.random(slates.shape) < probabilities)

    def _draw_reading_seconds(
        self, readers: ReaderStates, rows: np.ndarray, slates: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the whole seconds for which each article of ``slates`` [rows, slate] would be read, if clicked."""
        mean_log_seconds = (
            _BASE_LOG_SECONDS
            + readers.pace[rows[:, None]]
            + self._log_reading_length[slates]
            - _BAIT_SHORTENING * self.bait[slates]
        )
        seconds = np.ceil(rng.lognormal(mean_log_seconds, _LOG_SECONDS_NOISE))
        return np.asarray(np.minimum(seconds, _LONGEST_READ_SECONDS))

    def _stay_probabilities(
        self, readers: ReaderStates, rows: np.ndarray, bait_clicks: np.ndarray, other_clicks: np.ndarray
    ) -> np.ndarray:
        """Return the probability that each of the readers ``rows`` asks for another slate in this visit.

        ``bait_clicks`` and ``other_clicks`` [rows] count their clicks on the slate that they have just seen.
        """
        log_odds = (
            _BASE_STAY_LOG_ODDS
            + _STAY_ACTIVITY_WEIGHT * readers.activity[rows]
            - _STAY_SLATES_PENALTY * np.log(readers.slates_in_visit[rows])
        )
        has_no_click = bait_clicks + other_clicks == 0
        disappointment = _STAY_NO_CLICK_PENALTY * has_no_click + _STAY_BAIT_PENALTY * bait_clicks
        return np.asarray(expit(log_odds - self._effect_strength * disappointment))

    def _draw_absences(self, readers: ReaderStates, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the seconds that each of the readers ``rows`` would stay away, if their visit ended now."""
        bait_clicks = np.minimum(readers.bait_clicks_in_visit[rows], _MOST_COUNTED_CLICKS)
        other_clicks = np.minimum(readers.other_clicks_in_visit[rows], _MOST_COUNTED_CLICKS)
        log_stretch = _ABSENCE_BAIT_WEIGHT * bait_clicks + _ABSENCE_READING_WEIGHT * other_clicks
        stretch = np.exp(self._effect_strength * log_stretch)
        takes_break = readers.recent_bait[rows] > _BAIT_BEFORE_A_BREAK
        break_seconds = self._effect_strength * _BREAK_SECONDS * takes_break
        usual_seconds = _draw_usual_absences(readers.activity[rows], rng)
        return np.asarray(VISIT_GAP + usual_seconds * stretch + break_seconds)


def _draw_usual_absences(activity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the seconds between two visits of readers with this ``activity``, apart from any planted effect."""
    return np.asarray(_MEDIAN_ABSENCE * rng.lognormal(_ABSENCE_ACTIVITY_WEIGHT * activity, _ABSENCE_NOISE))


def _postpone_night_visits(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round ``times`` up to whole seconds, and move most of those before six in the morning six hours on."""
    is_night = times % DAY < _NIGHT_SECONDS
    is_asleep = is_night & (rng.random(len(times)) < _ASLEEP_SHARE)
    return np.asarray(np.ceil(times + _NIGHT_SECONDS * is_asleep))


def _advance_time(
    readers: ReaderStates, rows: np.ndarray, next_times: np.ndarray, visit_ended: np.ndarray
) -> None:
    """Move the readers ``rows`` on to ``next_times``: their memories fade, and an ended visit's counts are cleared."""
    elapsed = next_times - readers.time[rows]
    readers.fatigue[rows] *= np.exp(-elapsed / _FATIGUE_FADING_SECONDS)[:, None]
    readers.recent_bait[rows] *= np.exp(-elapsed / _BAIT_FADING_SECONDS)
    readers.time[rows] = next_times

    leaving_rows = rows[visit_ended]
    readers.slates_in_visit[leaving_rows] = 0
    readers.bait_clicks_in_visit[leaving_rows] = 0
    readers.other_clicks_in_visit[leaving_rows] = 0


def write_visit_world(folder: Path, settings: VisitWorldSettings) -> None:
    """Write a log of the world as atomic files, since MIND's format has no column for seconds of reading."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(VisitWorld(settings).log(), folder, folder.resolve().name)
