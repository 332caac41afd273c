"""Do a site's readers spread their attention as real ones do?

    python benchmarks/site_real.py RUN

The test days' impressions are replayed for their simulated readers. An article's appeal, which is what its recent
popularity adds to its logit, comes from earlier events alone. Then the same readers run free on the site.
"""

import argparse

import numpy as np
from command_line import make_parser
from policy_order import BOOTSTRAP_DRAWS
from scipy.stats import variation
from site_experiment import site_experiment

import recbole_mindsim as rm
from recbole_mindsim.data.ragged import positions
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.exposure import gini
from recbole_mindsim.simulator.borrowed_lists import BorrowedLists, shuffled, simulated_labels
from recbole_mindsim.simulator.replay import logged_users
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.site import play_arm


class Replay:
    """The test days' impressions, sorted by reader and time.

    A *showing* is one candidate of one impression. Every array of clicks here has an entry for each showing.
    """

    def __init__(self, simulator: Simulator, dataset: NewsDataset) -> None:
        self.simulator = simulator
        self.dataset = dataset
        log = dataset.log
        test_rows = dataset.split.rows("test")
        self.rows = test_rows[np.lexsort((log.time[test_rows], log.reader[test_rows]))]
        self.readers, self.reader_of_impression = np.unique(log.reader[self.rows], return_inverse=True)
        self.candidates = log.candidates.take(self.rows)
        self.real_labels = log.labels.take(self.rows)
        self.article_of_showing = self.candidates.values
        self.impression_of_showing = self.candidates.owners()
        self.reader_of_showing = self.reader_of_impression[self.impression_of_showing]

    def clicks_by_appeal(self, rng: np.random.Generator) -> np.ndarray:
        """Draw as many clicks on each impression as it really had, by the articles' appeal alone."""
        articles = self.article_of_showing
        times = self.dataset.log.time[self.rows][self.impression_of_showing]
        signals = self.dataset.traffic.appeal_signals(articles[:, None], times)
        appeal = self.simulator.choice.popularity_logits(signals).cpu().numpy()[:, 0]
        # The best few under Gumbel noise are a sample from the softmax, without replacement.
        order = self.candidates.order(-appeal - rng.gumbel(size=len(articles)))
        ranks = np.empty(len(articles), int)
        ranks[order] = positions(self.candidates.lengths)
        return ranks < self.real_labels.sums()[self.impression_of_showing]

    def simulated_clicks(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the clicks of the simulated readers, who go through their real impressions in order."""
        population = logged_users(self.simulator.user_model, self.dataset, self.readers)
        impressions = BorrowedLists(self.reader_of_impression, self.rows)
        return simulated_labels(self.simulator, self.dataset, population, impressions, rng).values

    def section_mixes(self, clicks: np.ndarray) -> np.ndarray:
        """Return [readers, sections]: each reader's clicks by section, scaled to unit length."""
        section_of_article = self.dataset.log.topics
        section_count = section_of_article.max() + 1
        cells = self.reader_of_showing * section_count + section_of_article[self.article_of_showing]
        counts = np.bincount(cells, clicks, len(self.readers) * section_count)
        return unit(counts.reshape(len(self.readers), section_count))

    def agreement(self, clicks: np.ndarray, reader_weights: np.ndarray, min_showings: int) -> np.ndarray:
        """Return three measures of how ``clicks`` agree with the real ones, with each reader counted by their weight.

        They are the correlation of articles' click-through rates, the mean cosine between a reader's two mixes of
        sections, and the Gini coefficient of clicks over articles less the real one.
        """
        articles = self.article_of_showing
        real_clicks = self.real_labels.values
        showing_weights = reader_weights[self.reader_of_showing]
        showings = np.bincount(articles, showing_weights)
        click_counts = np.bincount(articles, showing_weights * clicks)
        real_click_counts = np.bincount(articles, showing_weights * real_clicks)

        is_often_shown = np.bincount(articles) >= min_showings
        rates = click_counts[is_often_shown] / showings[is_often_shown]
        real_rates = real_click_counts[is_often_shown] / showings[is_often_shown]
        correlation = np.corrcoef(rates, real_rates)[0, 1]

        cosines = (self.section_mixes(clicks) * self.section_mixes(real_clicks)).sum(axis=1)
        mean_cosine = np.average(cosines, weights=reader_weights)
        gini_difference = gini(click_counts[showings > 0]) - gini(real_click_counts[showings > 0])
        return np.array([correlation, mean_cosine, gini_difference])


def print_replay(replay: Replay, resamples: int, min_showings: int, rng: np.random.Generator) -> None:
    """Print how simulated clicks, and those of two controls, agree with the real ones."""
    clicks_by_appeal = replay.clicks_by_appeal(rng)
    clicks_by_source = {
        "simulated": replay.simulated_clicks(rng),
        "by appeal alone": clicks_by_appeal,
        "at random": shuffled(replay.real_labels, rng).values,
    }
    # The first row counts each reader once. The other rows are a Poisson bootstrap over readers.
    reader_count = len(replay.readers)
    weight_rows = np.vstack([np.ones(reader_count), rng.poisson(1, (resamples, reader_count))])
    measures = {}
    for source, clicks in clicks_by_source.items():
        measures[source] = np.array(
            [replay.agreement(clicks, weights, min_showings) for weights in weight_rows]
        )
    measures["simulated, less by appeal"] = measures["simulated"] - measures["by appeal alone"]

    print(
        "The correlation of articles' click rates; the cosine of each reader's sections; the Gini less the real one"
    )
    for source, table in measures.items():
        estimates = [intervals.around(value, np.std(resampled), np.inf) for value, *resampled in table.T]
        print(f"{source:26}", *(f"{estimate:.3f}" for estimate in estimates))
    real_click_counts = np.bincount(replay.article_of_showing, replay.real_labels.values)
    was_shown = np.bincount(replay.article_of_showing) > 0
    print(f"The real Gini is {gini(real_click_counts[was_shown]):.3f}")


def print_free_run(simulator: Simulator, rng: np.random.Generator) -> None:
    """Print how unevenly clicks are spread over readers: in the log, and on the site under two policies."""
    experiment = site_experiment(simulator, {"random": "random", "popular": "popular"}, split="test")
    days = experiment.plan.days
    clicks_by_source = {"real": experiment.plan.requests.totals("clicks", days.begin, days.day_count)}
    for policy in experiment.arms:
        # This is a single replication, since a mean over several would even the readers out.
        clicks_by_source[policy] = play_arm(experiment, policy, 0).reader_totals["clicks"]

    for source, all_clicks in clicks_by_source.items():
        clicks = all_clicks[all_clicks > 0]
        resampled = rng.choice(clicks, (BOOTSTRAP_DRAWS, len(clicks)))
        spread = intervals.from_draws(variation(clicks), variation(resampled, axis=1))
        print(
            f"{source}: {clicks.mean():.1f} clicks a reader who clicks, with a deviation of {spread:.2f} of that"
        )


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument(
        "--resamples", type=int, default=100, help="of the readers, for the replay's intervals"
    )
    parser.add_argument("--min_showings", type=int, default=100, help="of an article whose click rate counts")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    run = rm.load(arguments.run)
    simulator = load_simulator(run)
    _, dataset = run.restore(run.training_split())
    rng = np.random.default_rng(0)
    print_replay(Replay(simulator, dataset), arguments.resamples, arguments.min_showings, rng)
    print_free_run(simulator, rng)


if __name__ == "__main__":
    main()
