"""Names the synthetic newsrooms, and plays one to get its log and each recommender's true clicks."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from newsrooms import cascade, factors, held_out
from newsrooms.articles import Articles, draw_articles
from newsrooms.clock import LOG_END, TEST_START
from newsrooms.log_files import write_log
from newsrooms.readers import Readers
from newsrooms.recommender import Recommender
from newsrooms.site import Impressions, Site

BASELINE = "production"
_TRUTH_FILE = "truth.json"


class Newsroom(NamedTuple):
    """The rules of a world's readers, and a function that returns its recommenders by name, ``BASELINE`` first."""

    readers: type[Readers]
    recommenders: Callable[[Articles], dict[str, Recommender]]


NEWSROOMS = {
    "factors": Newsroom(factors.FactorReaders, factors.recommenders),
    "cascade": Newsroom(cascade.CascadeReaders, cascade.recommenders),
    "held_out": Newsroom(held_out.ScreenReaders, held_out.recommenders),
}


class Past(NamedTuple):
    """A newsroom whose production recommender has served it until the test days begin."""

    articles: Articles
    site: Site
    recommenders: dict[str, Recommender]
    first_histories: np.ndarray
    batches: list[Impressions]
    future_seed: int

    def names(self, challenger_count: int | None) -> list[str]:
        """Return the names of the baseline and of the first so many challengers, or of all for None."""
        return list(self.recommenders)[: None if challenger_count is None else 1 + challenger_count]

    def futures(self, recommender: Recommender, plays: int) -> Iterator[Impressions]:
        """Let ``recommender`` serve the test days of so many futures, which are the same for every recommender."""
        return self.site.branch(plays, np.random.default_rng(self.future_seed)).serve(
            recommender, until=LOG_END
        )

    def write_production_log(self, folder: Path) -> None:
        """Let production serve the test days too, and write the whole log. No future can be played after this."""
        batches = [*self.batches, *self.site.serve(self.recommenders[BASELINE], until=LOG_END)]
        write_log(folder, self.articles, self.first_histories, batches)


def new_site(world: str, seed: int, reader_count: int) -> tuple[Articles, Site, np.random.Generator]:
    """Draw a newsroom's articles and readers. Return the articles, the site at its start, and the generator."""
    # The world's name is part of the seed, so that two worlds do not share their articles.
    rng = np.random.default_rng([seed, *world.encode()])
    articles = draw_articles(rng)
    return articles, Site(NEWSROOMS[world].readers(articles, reader_count, rng), rng), rng


def play_until_test(world: str, seed: int, reader_count: int) -> Past:
    """Draw a newsroom, and let its production recommender serve it until the test days begin."""
    articles, site, rng = new_site(world, seed, reader_count)
    recommenders = NEWSROOMS[world].recommenders(articles)
    first_histories = site.history[0].copy()
    batches = list(site.serve(recommenders[BASELINE], until=TEST_START))
    return Past(articles, site, recommenders, first_histories, batches, int(rng.integers(2**63)))


def write_log_and_truth(
    folder: Path, world: str, seed: int, reader_count: int, plays: int, challenger_count: int | None
) -> None:
    """Write the log that the production recommender serves, and each recommender's true clicks on its test days.

    Every recommender takes over the site as production left it, and serves the same ``plays`` futures. The log's own
    test days are a further one. A ``challenger_count`` of None stands for all challengers.
    """
    past = play_until_test(world, seed, reader_count)
    true_clicks = {}
    for name in past.names(challenger_count):
        clicks = np.zeros(plays, np.int64)
        for impressions in past.futures(past.recommenders[name], plays):
            np.add.at(clicks, impressions.plays, impressions.clicked.sum(axis=1))
        true_clicks[name] = clicks.tolist()

    past.write_production_log(folder)
    (folder / _TRUTH_FILE).write_text(json.dumps(true_clicks) + "\n")


def read_truth(folder: Path) -> pd.DataFrame:
    """Return a row for each recommender, with its mean ``clicks``, its ``gain`` and that gain's ``standard_error``."""
    clicks = pd.DataFrame(json.loads((folder / _TRUTH_FILE).read_text()))  # [plays, recommenders]
    baseline_clicks = clicks[BASELINE].mean()
    differences = clicks.sub(clicks[BASELINE], axis=0)
    columns = {
        "clicks": clicks.mean(),
        "gain": differences.mean() / baseline_clicks,
        "standard_error": differences.sem() / baseline_clicks,
    }
    return pd.DataFrame(columns)
