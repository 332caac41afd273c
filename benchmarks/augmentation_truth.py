"""Do rankers earn more true clicks if they also learn from simulated users who see random live articles?

    python benchmarks/augmentation_truth.py FOLDER [--worlds=factors,cascade] [--seeds=1,2,3]

Each ranker learns from a synthetic newsroom's production log, and then serves the true site for three days. It is
trained on four versions of that log:

    original    the real readers alone
    simulated   with simulated users who see random live articles, and whose clicks do not depend on the position
    resampled   with copies of the real readers, as a control
    true        with true readers who see random live articles, which no publisher could have without exploring

The simulator learns from the rankers' training days alone. Finished newsrooms are kept in FOLDER.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from command_line import add_config_files_flag, make_parser
from newsroom_truth import seed_list, world_names
from newsrooms.articles import Articles, article_ids
from newsrooms.clock import DAY, TEST_START
from newsrooms.log_files import history_table, impression_table, item_table
from newsrooms.recommender import NO_ARTICLE, Recommender, Requests
from newsrooms.truth import Past, new_site, play_until_test
from site_experiment import site_experiment

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.choosers import REPEAT_PENALTY
from recbole_mindsim.rl.served import Served
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.simulator.users.ranker import score_lists
from recbole_mindsim.site.play import play_site
from recbole_mindsim.site.site import Site
from recbole_mindsim.site.view import SiteView

TRAINING_END = (
    TEST_START - 2 * DAY
)  # One day of validation and one of testing follow, before the rankers serve.
ADDED_PER_READER = 2


@dataclass(frozen=True)
class Users:
    """The rows of some users in a plain log's two tables."""

    events: pd.DataFrame
    history: pd.DataFrame

    def renamed(self, prefix: str) -> "Users":
        """Return the same users under ids that begin with ``prefix``."""
        return Users(*(table.assign(user=prefix + table["user"]) for table in (self.events, self.history)))

    def before(self, time: int) -> "Users":
        """Return the same users without their events from ``time`` on."""
        return Users(self.events[self.events["time"] < time], self.history)

    @staticmethod
    def joined(parts: list["Users"]) -> "Users":
        """Return the users of all ``parts``."""
        events = pd.concat([part.events for part in parts]).sort_values("time", kind="stable")
        return Users(events, pd.concat([part.history for part in parts]))


class RandomRecommender(Recommender):
    """Gives every live article the same chance."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def formula(self, requests: Requests) -> np.ndarray:
        return self.rng.random(requests.is_candidate.shape)


class RankerRecommender(Recommender):
    """Serves a true site with a trained ranker. Repeats are penalised as ``compare`` does it for a run."""

    def __init__(self, run: Run, articles: Articles) -> None:
        self.ranker, data = run.restore(run.training_split())
        logged_ids = pd.Index(data.log.news["item_id"].to_pylist())
        # The ranker numbers articles from 1. The appended 0 is the number of NO_ARTICLE, which indexes from the end.
        self.numbers = np.append(logged_ids.get_indexer(article_ids(np.arange(len(articles)))) + 1, 0)
        assert self.numbers[:-1].all() and self.numbers[NO_ARTICLE] == 0

    def formula(self, requests: Requests) -> np.ndarray:
        count = len(requests.history)
        candidates = np.tile(self.numbers[requests.articles], (count, 1))
        scores = score_lists(
            self.ranker,
            self.ranker.predict,
            histories=self.numbers[requests.history],
            clicks=np.zeros((count, 0), np.int64),
            user_numbers=np.zeros(count, np.int64),
            news=candidates,
            signals=np.zeros((*candidates.shape, 0), np.float32),
            labels_hidden=False,
        )
        standardised = (scores - scores.mean(axis=1, keepdims=True)) / (
            scores.std(axis=1, keepdims=True) + 1e-9
        )
        return standardised - REPEAT_PENALTY * requests.times_shown


def train(model: str, users: Users, articles: Articles, log_end: int, **settings: Any) -> Run:
    """Train ``model`` on ``users``, with the two days before ``log_end`` held out for validation and testing."""
    vectors = pd.DataFrame(articles.vectors, index=article_ids(np.arange(len(articles))))
    log = rm.Log.from_frames(users.events, item_table(articles), users.history, vectors)
    valid_start, test_start = (str(np.datetime64(log_end - days * DAY, "s")) for days in (2, 1))
    return rm.train(
        model, log, valid_start=valid_start, test_start=test_start, show_progress=False, **settings
    )


def simulated_users(run: Run, count: int, seed: int) -> Users:
    """Return what ``count`` readers do on the simulated site, under random slates and without position bias."""
    simulator = load_simulator(run)
    experiment = site_experiment(simulator, {"random": "random"}, count, position_bias=0, seed=seed)
    site = Site(experiment.plan, experiment.replications[0])
    view = SiteView(site, None)
    first_histories = view.first_histories().copy()
    served = Served.joined(list(play_site(site, rm.Policy("random", view, seed=seed), retrain_hours=0)))

    item_ids = np.array(["", *simulator.catalogue.news["item_id"].to_pylist()])
    slate_size = served.articles.shape[1]
    events = {
        "user": served.reader.astype(str).repeat(slate_size),
        "time": served.time.astype(np.int64).repeat(slate_size),
        "item": item_ids[served.articles.ravel()],
        "position": np.tile(np.arange(slate_size), len(served.reader)),
        "clicked": served.clicks.ravel().astype(np.int8),
    }
    readers, places = first_histories.nonzero()
    history = {"user": readers.astype(str), "item": item_ids[first_histories[readers, places]]}
    return Users(pd.DataFrame(events), pd.DataFrame(history))


def exploring_readers(world: str, seed: int, reader_count: int, copy: int) -> Users:
    """Return what the newsroom's true readers would have done under random slates."""
    _, site, rng = new_site(world, seed, reader_count)
    history = history_table(site.history[0])
    site = site.branch(1, rng.spawn(copy + 1)[copy])
    return Users(impression_table(list(site.serve(RandomRecommender(copy), TRAINING_END))), history)


def true_clicks(past: Past, recommender: Recommender, plays: int) -> int:
    """Return the clicks that ``recommender`` earns in so many futures of the true site."""
    return sum(int(impressions.clicked.sum()) for impressions in past.futures(recommender, plays))


def measure_newsroom(world: str, seed: int, scratch: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return the true clicks of each model and version in one newsroom."""
    past = play_until_test(world, seed, arguments.readers)
    real = Users(impression_table(past.batches), history_table(past.first_histories))
    settings = {"config_files": arguments.config_files, "seed": seed, "overwrite": True}
    training = real.before(TRAINING_END)
    simulator = train("MINDSim", training, past.articles, TRAINING_END, output=scratch / "sim", **settings)
    copies = range(ADDED_PER_READER)
    added_by_version = {
        "original": [],
        "simulated": [simulated_users(simulator, ADDED_PER_READER * arguments.readers, seed)],
        "resampled": [training for _ in copies],
        "true": [exploring_readers(world, seed, arguments.readers, copy) for copy in copies],
    }

    rows = []
    for version, added in added_by_version.items():
        renamed = [part.before(TRAINING_END).renamed(f"added{number}-") for number, part in enumerate(added)]
        users = Users.joined([real, *renamed])
        for model in arguments.models.split(","):
            run = train(model, users, past.articles, TEST_START, output=scratch / "ranker", **settings)
            clicks = true_clicks(past, RankerRecommender(run, past.articles), arguments.plays)
            rows.append({"model": model, "version": version, "clicks": clicks})
    random_clicks = true_clicks(past, RandomRecommender(seed), arguments.plays)
    return pd.DataFrame(rows).assign(world=world, seed=seed, random_clicks=random_clicks)


def print_gains(results: pd.DataFrame) -> None:
    """Print each version's gain in true clicks over the original, with an interval over the newsrooms."""
    clicks = results.pivot_table("clicks", ["model", "world", "seed", "random_clicks"], "version", sort=False)
    gains = clicks.drop(columns="original").div(clicks["original"], axis=0) - 1
    gains.insert(
        0, "original over random", clicks["original"] / clicks.index.get_level_values("random_clicks") - 1
    )
    table = gains.groupby("model", sort=False).agg(lambda values: f"{intervals.mean(values.to_numpy()):+.1%}")
    print("Gains in true clicks over the original version, in synthetic newsrooms:")
    print(table.to_string())


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--worlds", type=world_names, default="factors,cascade")
    parser.add_argument("--seeds", type=seed_list, default="1,2,3", help="of the worlds, between commas")
    parser.add_argument("--models", default="FM,BPR,NCF,DeepFM,SASRec")
    parser.add_argument("--readers", type=int, default=500, help="in each world")
    parser.add_argument("--plays", type=int, default=4, help="of the three days, whose sum is the truth")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    results = []
    for world in arguments.worlds:
        for seed in arguments.seeds:
            path = arguments.folder / f"{world}-{seed}.csv"
            if not path.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    measure_newsroom(world, seed, Path(scratch), arguments).to_csv(path, index=False)
            results.append(pd.read_csv(path))
    print_gains(pd.concat(results))


if __name__ == "__main__":
    main()
