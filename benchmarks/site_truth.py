"""Does the site forecast what recommenders earn in a synthetic world whose truth is known?

    python benchmarks/site_truth.py RUN WORLD [SEED]

RUN is the simulator that ``visit_truth.py`` (WORLD is ``ours``) or ``sardine_truth.py`` left in its folder. Give the
SEED and the --logged_users that made it. The same recommenders serve the same readers on the site and, twice, in the
world: for a week in ours, and for a day in SARDINE's. Those worlds offer pools of 100, and so the site does too.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import make_parser
from policy_order import kendall_tau
from recommenders import RECOMMENDERS
from sardine_truth import DEFAULT_SEED, LOGGED_USERS
from true_site import POOL_SIZE, SLATE_SIZE, Audience, SardineAudience, TrueSite, VisitWorldAudience
from true_world import add_world_flags, world_settings
from worlds.sardine_world import WORLDS, SardineReaders
from worlds.visit_world import VisitWorld

import recbole_mindsim as rm
from recbole_mindsim.data.attributes import Coders
from recbole_mindsim.data.log import Log
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.site.frames import logged_events

BASELINE = "AtRandom"


class OurWorld:
    """The study in our world with visits, whose log lies beside the run."""

    hours = 7 * 24
    retrain_hours = 24

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.world = VisitWorld(world_settings(arguments))
        self.dataset = arguments.run.parent / "log"

    def new_audience(self, log: Log, start: float, seed: int) -> Audience:
        return VisitWorldAudience(self.world, start, seed)


class SardineWorld:
    """The study in one of SARDINE's worlds, whose log is generated again."""

    hours = 24
    retrain_hours = 4

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.dataset = self._logged_readers().log()

    def _logged_readers(self) -> SardineReaders:
        user_count = self.arguments.logged_users or LOGGED_USERS
        return SardineReaders(self.arguments.world, user_count, self.arguments.seed)

    def new_audience(self, log: Log, start: float, seed: int) -> Audience:
        return SardineAudience(self._logged_readers(), log, start, seed)


def play_in_world(world: OurWorld | SardineWorld, run: Path, hours: int, plays: int) -> dict[str, np.ndarray]:
    """Return, for each recommender, every reader's clicks from the start of the test days, summed over ``plays``."""
    split = rm.load(run).training_split(world.dataset)
    log = split.log
    start = log.time[split.rows("test")].min()
    earlier_events = logged_events(log, start, Traffic(log).published, Coders())
    clicks = {}
    for name, recommender_class in RECOMMENDERS.items():
        clicks_by_play = []
        for seed in range(plays):
            site = TrueSite(recommender_class(), world.new_audience(log, start, seed), log, start)
            clicks_by_play.append(site.play(hours, world.retrain_hours, earlier_events))
        clicks[name] = np.sum(clicks_by_play, axis=0)
    return clicks


def relative_gain(clicks: dict[str, np.ndarray], name: str, baseline: str) -> intervals.Estimate:
    """Return the gain in clicks of the recommender ``name`` over ``baseline``, paired by reader."""
    return intervals.ratio(clicks[name] - clicks[baseline], clicks[baseline])


def print_report(table: pd.DataFrame, readers: pd.DataFrame, true_clicks: dict[str, np.ndarray]) -> None:
    """Print the forecast's gains beside the true ones. ``table`` and ``readers`` are the forecast's DataFrames."""
    click_rows = table.query("figure == 'clicks' and segment == 'all'").set_index("policy")
    is_covered = []
    for name in RECOMMENDERS:
        if name == BASELINE:
            continue
        forecast_gain = intervals.Estimate(*click_rows.loc[name, ["gain", "gain_low", "gain_high"]])
        true_gain = relative_gain(true_clicks, name, BASELINE)
        is_covered.append(forecast_gain.low <= true_gain.value <= forecast_gain.high)
        print(f"  {name:16}site {forecast_gain:+.0%}, world {true_gain:+.0%}")

    clicks_by_reader = readers.pivot(index="reader", columns="policy", values="clicks")
    site_clicks = {name: clicks_by_reader[name].to_numpy() for name in RECOMMENDERS}
    tau = kendall_tau(np.array(list(site_clicks.values())), np.array(list(true_clicks.values())))
    print(f"tau {tau:.2f}; {sum(is_covered)} of {len(is_covered)} covered (synthetic data)")

    site_gain = relative_gain(site_clicks, "Explores", "NeverExplores")
    world_gain = relative_gain(true_clicks, "Explores", "NeverExplores")
    print(f"Exploring gains {site_gain:+.0%} (site) {world_gain:+.0%} (world)")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("world", choices=["ours", *WORLDS])
    parser.add_argument("seed", type=int, nargs="?", default=DEFAULT_SEED, help="of SARDINE's readers")
    parser.add_argument("--plays", type=int, default=2, help="how often each recommender serves the world")
    parser.add_argument("--hours", type=int, help="of serving, in place of the week or the day")
    parser.add_argument("--replications", type=int, default=10, help="of the forecast")
    add_world_flags(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    world = OurWorld(arguments) if arguments.world == "ours" else SardineWorld(arguments)
    hours = arguments.hours or world.hours
    with tempfile.TemporaryDirectory() as scratch:
        forecast = rm.compare(
            arguments.run,
            RECOMMENDERS,
            output=scratch,
            dataset=world.dataset,
            split="test",
            days=hours / 24,
            pool_size=POOL_SIZE,
            slate_size=SLATE_SIZE,
            replications=arguments.replications,
            retrain_hours=world.retrain_hours,
            # The scores of SpreadSections depend on the order of the rows, which the check takes for a mistake.
            skip_checks="order",
            show_progress=False,
        )
    true_clicks = play_in_world(world, arguments.run, hours, arguments.plays)
    print_report(forecast.table, forecast.readers, true_clicks)


if __name__ == "__main__":
    main()
