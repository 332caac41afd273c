"""A synthetic world of readers with known rules, for the bundled sample, the benchmarks and the tests.

It shares no code with the models. A reader clicks each shown article independently, with log-odds that rise
with their interest in its topic and with its appeal, and fall with its age, with boredom, and with each
time that they have ignored it. Interests drift towards what is clicked.

Articles are numbered from 1, and 0 is padding. The first half is the *archive*, from before the log, which fills the
histories. The second half is published at an even pace, and each of these is *live* for a day and a half.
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
from worlds.entities import ENTITY_CLUSTERS, Entities
from worlds.titles import TOPICS, make_titles

START = 1_704_067_200  # 1 January 2024
CLICKED = -1
"""What ``times_ignored`` holds for an article that the reader has clicked."""
_MOST_TIMES_IGNORED = 100  # so that the count fits in an int8

# A world has a random stream for each purpose, so that one setting does not change unrelated draws.
_ARTICLE_STREAM = 0
_LOG_STREAM = 1
_ENTITY_STREAM = 3

# Articles
_LIFETIME = 1.5 * DAY
_HOOKED_SHARE = 0.2  # of titles, those that begin with a clickbait word
_HOOK_APPEAL = 0.6
_APPEAL_DEVIATION = 0.3

# Readers and their histories
_FAVOURITE_TOPIC_CONCENTRATIONS = [
    3,
    1.5,
    0.7,
]  # of the Dirichlet weights on a reader's three favourite topics
_HISTORY_BY_INTEREST = 0.85  # the share of a history that follows the reader's interests
_HISTORY_AT_RANDOM = 0.15
_HISTORY_FROM_CLUSTER = 0.5  # the share that is about the entities that the reader follows
_NO_CLUSTER = -1

# The terms of the log-odds of a click
_BASE_LOG_ODDS = -3.9
_INTEREST_WEIGHT = 4.6
_FOLLOWED_ENTITY_BONUS = 2.0
_AGE_PENALTY = 0.5  # for each lifetime
_OLDEST_AGE = 2  # in lifetimes; an older article is penalised no more
_BOREDOM_PENALTY = 0.8
_IGNORED_PENALTY = 0.7
_LONG_LIST_PENALTY = 0.7  # a long list is not read to its end
_FULLY_READ_LENGTH = 10

# What an impression does to its reader
_INTEREST_PER_CLICK = 0.05
_OLD_BOREDOM_WEIGHT = 0.7
_NEW_BOREDOM_WEIGHT = 0.3

# The log
_IMPRESSION_RATE_SHAPE = 2  # of the gamma distribution of readers' mean numbers of impressions
_LIST_LENGTH_SHAPE = 1.5  # of the gamma distribution of the candidates beyond the fewest
_FEWEST_CANDIDATES = 2
_MOST_CANDIDATES = 300
_MOST_READER_ARTICLE_PAIRS = 1 << 28  # bounds the memory of ``times_ignored``


@dataclass(frozen=True)
class WorldSettings:
    """The size of a world and of its log."""

    users: int = 1200
    impressions_per_user: float = 6.0
    news: int = 8000  # the number of articles, of which half are the archive
    candidates: float = 20.0  # the mean number in an impression
    history: float = 20.0  # the mean number of articles in a history
    days: int = 7
    drift: float = 0.3
    """The share of a reader's interest that has moved to a new topic between their history and the log."""
    entities: int = 0
    """If above 0, each article is about one entity, which its title does not name. A reader follows one cluster."""
    seed: int = 0


@dataclass
class Readers:
    """The hidden state of a batch of readers, with a row for each."""

    interests: np.ndarray  # [readers, topics], summing to 1
    boredom: np.ndarray  # [readers, topics]: a moving average of the topic's share of their impressions
    times_ignored: np.ndarray  # [readers, article number]: showings without a click, or CLICKED
    entity_cluster: np.ndarray  # [readers]: the cluster of entities that they follow


class World:
    """The articles of a world, and the rules by which its readers click them.

    ``topic``, ``has_hook``, ``appeal`` and ``published`` are indexed by article number. ``titles`` starts at article 1.
    """

    def __init__(self, settings: WorldSettings) -> None:
        self.settings = settings
        rng = np.random.default_rng([settings.seed, _ARTICLE_STREAM])
        table_size = settings.news + 1  # with the padding
        self._archive_size = settings.news // 2
        topic_popularity = 1 / np.sqrt(np.arange(len(TOPICS)) + 2)
        self._topic_shares = topic_popularity / topic_popularity.sum()

        self.topic = rng.integers(len(TOPICS), size=table_size)
        self.has_hook = rng.random(table_size) < _HOOKED_SHARE
        self.appeal = _HOOK_APPEAL * self.has_hook + rng.normal(0, _APPEAL_DEVIATION, table_size)
        self.titles = make_titles(self.topic[1:], self.has_hook[1:], rng)
        entity_rng = np.random.default_rng([settings.seed, _ENTITY_STREAM])
        self.entities = Entities(settings.entities, table_size, entity_rng)

        # Publishing begins a lifetime early, so that the log's first moment has as many live articles as any other.
        first_time = START - _LIFETIME
        last_time = START + settings.days * DAY
        published_count = settings.news - self._archive_size
        self.published = np.full(table_size, -np.inf)
        self.published[self._archive_size + 1 :] = np.linspace(first_time, last_time, published_count)
        self._live_count = int(published_count * _LIFETIME / (last_time - first_time)) - 1

    def new_readers(self, count: int, rng: np.random.Generator) -> tuple[Readers, Ragged]:
        """Draw ``count`` readers as they are at the start of the log, and their histories."""
        rows = np.arange(count)
        past_interests = np.zeros((count, len(TOPICS)))
        for weights in rng.dirichlet(_FAVOURITE_TOPIC_CONCENTRATIONS, count).T:
            favourite_topics = rng.choice(len(TOPICS), count, p=self._topic_shares)
            past_interests[rows, favourite_topics] += weights
        histories = self._draw_histories(past_interests, rng)

        interests = past_interests * (1 - self.settings.drift)
        new_topics = rng.choice(len(TOPICS), count, p=self._topic_shares)
        interests[rows, new_topics] += self.settings.drift

        clusters = np.full(count, _NO_CLUSTER)
        if self.settings.entities:
            clusters = rng.integers(ENTITY_CLUSTERS, size=count)
            cluster_of_click = np.repeat(clusters, histories.lengths)
            histories = histories.like(self._swap_into_clusters(histories.values, cluster_of_click, rng))

        readers = Readers(
            interests=interests,
            boredom=np.zeros_like(interests),
            times_ignored=np.zeros((count, len(self.topic)), np.int8),
            entity_cluster=clusters,
        )
        return readers, histories

    def _draw_histories(self, interests: np.ndarray, rng: np.random.Generator) -> Ragged:
        """Draw a history for each row of ``interests`` [readers, topics].

        Its length is geometric. Each click first draws a topic, and then any article of that topic from the archive.
        """
        topic_count = len(TOPICS)
        lengths = rng.geometric(1 / (self.settings.history + 1), len(interests)) - 1
        topic_probabilities = _HISTORY_BY_INTEREST * interests + _HISTORY_AT_RANDOM / topic_count
        cumulative = np.repeat(topic_probabilities, lengths, axis=0).cumsum(axis=1)  # [clicks, topics]
        clicked_topics = (cumulative < rng.random((len(cumulative), 1))).sum(axis=1)
        clicked_topics = np.minimum(clicked_topics, topic_count - 1)

        archive_by_topic = np.argsort(self.topic[1 : self._archive_size + 1], kind="stable") + 1
        topic_starts = np.searchsorted(self.topic[archive_by_topic], np.arange(topic_count + 1))
        topic_sizes = np.diff(topic_starts)
        offsets_in_topic = rng.random(len(clicked_topics)) * topic_sizes[clicked_topics]
        indices = (topic_starts[clicked_topics] + offsets_in_topic).astype(int)
        articles = archive_by_topic[np.minimum(indices, len(archive_by_topic) - 1)]
        return Ragged.from_lengths(articles.astype(np.int32), lengths)

    def _swap_into_clusters(
        self, articles: np.ndarray, clusters: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return ``articles``, with a random half swapped for archive articles about the reader's entity cluster.

        Both arrays have an entry for each click of the histories. A substitute has the topic of the article that it
        replaces. Where the archive has no such article, the click stays as it is.
        """
        # A key stands for a pair of a topic and a cluster.
        all_keys = self.topic * ENTITY_CLUSTERS + self.entities.cluster_of_article
        archive_keys = all_keys[1 : self._archive_size + 1]
        order = np.argsort(archive_keys, kind="stable")
        wanted_keys = self.topic[articles] * ENTITY_CLUSTERS + clusters
        match_starts = np.searchsorted(archive_keys[order], wanted_keys, "left")
        match_counts = np.searchsorted(archive_keys[order], wanted_keys, "right") - match_starts

        indices = match_starts + rng.random(len(articles)) * match_counts
        substitutes = order[np.minimum(indices, len(order) - 1).astype(int)] + 1
        is_swapped = (match_counts > 0) & (rng.random(len(articles)) < _HISTORY_FROM_CLUSTER)
        return np.where(is_swapped, substitutes, articles).astype(np.int32)

    def click_probabilities(
        self, readers: Readers, rows: np.ndarray, shown: Ragged, times: np.ndarray
    ) -> np.ndarray:
        """Return the probability of a click on each article of ``shown``, in the order of ``shown.values``.

        ``shown`` has a list of articles, and ``times`` a time, for each of the readers ``rows``. No article is clicked
        twice.
        """
        list_index = shown.owners()
        article = shown.values
        reader = rows[list_index]
        topic = self.topic[article]

        times_ignored = readers.times_ignored[reader, article]
        age = np.clip((times[list_index] - self.published[article]) / _LIFETIME, 0, _OLDEST_AGE)
        follows_entity = self.entities.cluster_of_article[article] == readers.entity_cluster[reader]
        relative_length = np.maximum(shown.lengths[list_index], _FULLY_READ_LENGTH) / _FULLY_READ_LENGTH
        log_odds = (
            _BASE_LOG_ODDS
            + _INTEREST_WEIGHT * np.sqrt(readers.interests[reader, topic])
            + self.appeal[article]
            + _FOLLOWED_ENTITY_BONUS * follows_entity
            - _AGE_PENALTY * age
            - _BOREDOM_PENALTY * readers.boredom[reader, topic]
            - _IGNORED_PENALTY * times_ignored
            - _LONG_LIST_PENALTY * np.log(relative_length)
        )
        return np.where(times_ignored == CLICKED, 0, expit(log_odds))

    def update_readers(self, readers: Readers, rows: np.ndarray, shown: Ragged, clicked: np.ndarray) -> None:
        """Update the interests, boredom and ignored articles of the readers ``rows``, after an impression each.

        ``shown`` has a list of articles for each of ``rows``, and ``clicked`` a flag for each of ``shown.values``.
        """
        list_index = shown.owners()
        article = shown.values
        shape = (len(rows), len(TOPICS))
        cell_count = len(rows) * len(TOPICS)
        cell = list_index * len(TOPICS) + self.topic[article]
        showings_by_topic = np.bincount(cell, minlength=cell_count).reshape(shape)
        clicks_by_topic = np.bincount(cell, weights=clicked, minlength=cell_count).reshape(shape)

        interests = readers.interests[rows] + _INTEREST_PER_CLICK * clicks_by_topic
        readers.interests[rows] = interests / interests.sum(axis=1, keepdims=True)
        new_boredom = _NEW_BOREDOM_WEIGHT * showings_by_topic / shown.lengths[:, None]
        readers.boredom[rows] = _OLD_BOREDOM_WEIGHT * readers.boredom[rows] + new_boredom
        record_showings(readers.times_ignored, rows[list_index], article, clicked)

    def draw_live_articles(self, times: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> Ragged:
        """Return a random list of distinct live articles for each of ``times``. This is the logging policy.

        A list has its entry of ``lengths``, or else all live articles, if those are fewer.
        """
        live_count = self._live_count
        lengths = np.minimum(lengths, live_count)
        # A list walks round the live articles. With a stride that is coprime to their number, it meets none twice.
        coprime_strides = np.flatnonzero(np.gcd(np.arange(live_count), live_count) == 1)
        starts = rng.integers(live_count, size=len(times))
        strides = rng.choice(coprime_strides, len(times))
        walked = np.repeat(starts, lengths) + np.repeat(strides, lengths) * positions(lengths)
        newest_articles = np.searchsorted(self.published, times) - 1
        articles = np.repeat(newest_articles, lengths) - walked % live_count
        return Ragged.from_lengths(articles.astype(np.int32), lengths)

    def news_table(self) -> pa.Table:
        """Return the articles as a log's table of news. The columns that the world does not fill are blank."""
        columns = {
            "item_id": [f"N{number}" for number in range(1, len(self.topic))],
            "category": np.array(list(TOPICS))[self.topic[1:]].tolist(),
            "title": self.titles,
            "title_entities": self.entities.title_entities_column(),
        }
        blank_column = [""] * len(self.titles)
        return pa.table({name: columns.get(name, blank_column) for name in NEWS_COLUMNS})

    def log(self) -> Log:
        """Generate a log like MIND's, which holds only impressions with a click."""
        rng = np.random.default_rng([self.settings.seed, _LOG_STREAM])
        user_count = self.settings.users
        batch_size = max(1, _MOST_READER_ARTICLE_PAIRS // len(self.topic))
        histories = []
        rounds = []
        for first_user in range(0, user_count, batch_size):
            readers, batch_histories = self.new_readers(min(batch_size, user_count - first_user), rng)
            histories.append(batch_histories)
            for rows, times, shown, clicked in self._rounds_of_impressions(readers, rng):
                rounds.append((first_user + rows, times, shown, clicked))

        users_by_round, times_by_round, shown_by_round, clicked_by_round = zip(*rounds, strict=True)
        log = Log.generated(
            "synthetic-world",
            self.news_table(),
            Ragged.concatenate(histories),
            np.concatenate(users_by_round),
            np.concatenate(times_by_round),
            Ragged.concatenate(list(shown_by_round)),
            np.concatenate(clicked_by_round),
        )
        return replace(log, entity_vectors=self.entities.vectors)

    def _rounds_of_impressions(
        self, readers: Readers, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Ragged, np.ndarray]]:
        """Yield every reader's first impression, then every reader's second, and so on, and update ``readers``.

        A round has the rows of the readers who take part, their times, their candidates and the click flags.
        """
        settings = self.settings
        rate_scale = (settings.impressions_per_user - 1) / _IMPRESSION_RATE_SHAPE
        rates = rng.gamma(_IMPRESSION_RATE_SHAPE, rate_scale, len(readers.interests))
        impression_counts = 1 + rng.poisson(rates)
        all_times = START + rng.integers(settings.days * DAY, size=impression_counts.sum())
        times_by_reader = Ragged.from_lengths(all_times, impression_counts).sorted_by(all_times)

        # Rounding down loses half a candidate on average, which the gamma's mean makes up for.
        mean_extra_candidates = settings.candidates - (_FEWEST_CANDIDATES - 0.5)
        length_scale = mean_extra_candidates / _LIST_LENGTH_SHAPE
        for round_number in range(impression_counts.max()):
            rows = np.flatnonzero(impression_counts > round_number)
            times = times_by_reader.values[times_by_reader.offsets[rows] + round_number].astype(float)
            lengths = _FEWEST_CANDIDATES + rng.gamma(_LIST_LENGTH_SHAPE, length_scale, len(rows)).astype(int)
            shown = self.draw_live_articles(times, np.minimum(lengths, _MOST_CANDIDATES), rng)
            probabilities = self.click_probabilities(readers, rows, shown, times)
            clicked = _at_least_one(shown.like(probabilities), rng)
            self.update_readers(readers, rows, shown, clicked)
            yield rows, times, shown, clicked


def record_showings(
    times_ignored: np.ndarray, rows: np.ndarray, articles: np.ndarray, clicked: np.ndarray
) -> None:
    """Count one showing of ``articles`` to the readers ``rows`` in ``times_ignored`` [readers, article number].

    The other three arrays broadcast together. An article that is clicked now, or was before, is marked ``CLICKED``.
    """
    old_counts = times_ignored[rows, articles]
    new_counts = np.minimum(old_counts, _MOST_TIMES_IGNORED - 1) + 1
    times_ignored[rows, articles] = np.where(clicked | (old_counts == CLICKED), CLICKED, new_counts)


def _at_least_one(probabilities: Ragged, rng: np.random.Generator) -> np.ndarray:
    """Draw independent clicks, given that each list has at least one. Return a flag for each probability.

    The position of a list's first click is drawn first. The later positions are then free of the condition.
    """
    padded = probabilities.padded(np.arange(len(probabilities)))  # [lists, positions]
    position = np.arange(padded.shape[1])
    is_in_list = position < probabilities.lengths[:, None]

    # The floor lets a list have a first click even if all its probabilities are 0.
    no_click_probability = 1 - np.maximum(padded, 1e-9) * is_in_list
    first_click_cdf = 1 - np.cumprod(no_click_probability, axis=1)
    any_click_probability = first_click_cdf[:, -1:]
    quantile = rng.random((len(padded), 1)) * any_click_probability
    first_click = (first_click_cdf < quantile).sum(axis=1, keepdims=True)

    is_later_click = (position > first_click) & (rng.random(padded.shape) < padded)
    return np.asarray((position == first_click) | is_later_click)[is_in_list]


def write_world(folder: Path, settings: WorldSettings) -> None:
    """Write a log of the world in MIND's raw format."""
    folder.mkdir(parents=True, exist_ok=True)
    world = World(settings)
    write_mind(world.log(), folder, {"made_by": "the synthetic world", **asdict(settings)})
    if settings.entities:
        world.entities.write(folder)
