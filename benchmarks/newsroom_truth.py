"""Does ``compare`` forecast small changes to a recommender, from a log in which that recommender never explored?

    python benchmarks/newsroom_truth.py FOLDER [--worlds=factors,cascade] [--seeds=1,2,3]

Each synthetic newsroom and seed goes through three stages, which are kept in FOLDER/WORLD-SEED:

    log         twelve days that production served, and each challenger's true clicks on the last three
    run         a simulator with default settings, for which those three days are the test days
    forecast    what ``compare`` says of the challengers, with default settings

A stage that has finished before is skipped, whatever the flags say. The world ``held_out`` is played only if it is
named: keep it for one last test, after the simulator and its intervals are fixed.
"""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import add_config_files_flag, make_parser
from newsrooms.clock import TEST_DAYS, TEST_START, VALID_START
from newsrooms.log_files import VECTORS_FILE, read_articles
from newsrooms.truth import BASELINE, NEWSROOMS, read_truth, write_log_and_truth
from scipy.stats import kendalltau

import recbole_mindsim as rm

FORECAST_FILE = "gains.csv"
CLEAR_SIGN = 2  # A true gain has a clear sign if it is so many standard errors from zero.


@contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes ``folder`` on success, so that an interrupted stage is not skipped later."""
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(folder)


def train_simulator(log: Path, run: Path, arguments: argparse.Namespace) -> None:
    """Train a simulator on ``log``, and write it into ``run``."""
    rm.train(
        dataset=log,
        output=run,
        config_files=arguments.config_files,
        news_vectors=str(log / VECTORS_FILE),
        valid_start=datetime.fromtimestamp(VALID_START, UTC).date().isoformat(),
        test_start=datetime.fromtimestamp(TEST_START, UTC).date().isoformat(),
        show_progress=False,
    )


def write_forecast(world: str, log: Path, run: Path, output: Path, replications: int | None) -> None:
    """Compare the recommenders whose truth is in ``log``, and write their clicks and gains beside the report."""
    recommenders = NEWSROOMS[world].recommenders(read_articles(log))
    policies = {name: recommenders[name] for name in read_truth(log).index}
    settings = {} if replications is None else {"replications": replications}
    result = rm.compare(run, policies, days=TEST_DAYS, output=output, show_progress=False, **settings)

    table = result.table
    click_rows = table[(table["figure"] == "clicks") & (table["segment"] == "all")].set_index("policy")
    audience = result.readers["reader"].nunique()
    forecast = click_rows[["gain", "gain_low", "gain_high"]].assign(clicks=click_rows["mean"] * audience)
    forecast.to_csv(output / FORECAST_FILE)


def run_stages(world: str, seed: int, arguments: argparse.Namespace) -> pd.DataFrame:
    """Run the stages that are missing, and return a row for each recommender.

    Its columns are those of the truth, which begin with "true_", and those of the forecast if that stage is reached.
    """
    folder = arguments.folder.resolve() / f"{world}-{seed}"
    log = folder / "log"
    run = folder / "run"
    forecast = folder / "forecast"
    if not log.exists():
        with draft_of(log) as draft:
            write_log_and_truth(draft, world, seed, arguments.readers, arguments.plays, arguments.challengers)
    truth = read_truth(log).add_prefix("true_")
    if arguments.stop_after != "log" and not (run / "result.json").exists():
        train_simulator(log, run, arguments)
    if arguments.stop_after != "forecast":
        return truth
    if not forecast.exists():
        with draft_of(forecast) as draft:
            write_forecast(world, log, run, draft, arguments.replications)
    gains = truth.join(pd.read_csv(forecast / FORECAST_FILE, index_col="policy"))
    gains.loc[BASELINE, "gain"] = 0
    return gains


def print_gains(gains: pd.DataFrame) -> None:
    """Print each challenger's true gain with its standard error, and its forecast if there is one."""
    for name, row in gains.drop(BASELINE).iterrows():
        line = f"  {name:22}true {row['true_gain']:+6.1%} (standard error {row['true_standard_error']:.1%})"
        if "gain" in row:
            line += f"   forecast {row['gain']:+6.1%} [{row['gain_low']:+.1%}, {row['gain_high']:+.1%}]"
        print(line, flush=True)


def agreement(gains_by_seed: list[pd.DataFrame]) -> dict[str, str]:
    """Return one world's row of the final table, by its headings.

    Tau orders the baseline too. It and the ratio of clicks are means over the seeds, and the rest pool the challengers.
    """
    taus = [kendalltau(gains["true_gain"], gains["gain"]).statistic for gains in gains_by_seed]
    click_ratios = [
        gains.at[BASELINE, "clicks"] / gains.at[BASELINE, "true_clicks"] for gains in gains_by_seed
    ]

    challengers = pd.concat([gains.drop(BASELINE) for gains in gains_by_seed], ignore_index=True)
    true_gains = challengers["true_gain"].to_numpy()
    lows = challengers["gain_low"].to_numpy()
    highs = challengers["gain_high"].to_numpy()
    errors = np.abs(challengers["gain"].to_numpy() - true_gains)
    is_covered = (lows <= true_gains) & (true_gains <= highs)
    has_clear_sign = np.abs(true_gains) > CLEAR_SIGN * challengers["true_standard_error"].to_numpy()
    is_on_wrong_side = has_clear_sign & np.where(true_gains > 0, highs < 0, lows > 0)
    return {
        "tau": f"{np.mean(taus):.2f}",
        "mean error (points)": f"{100 * errors.mean():.1f}",
        "inside the 95% interval": f"{is_covered.sum()} of {len(challengers)}",
        "wrong side of zero": str(is_on_wrong_side.sum()),
        "median half-width (points)": f"{100 * np.median(highs - lows) / 2:.1f}",
        "baseline's clicks (simulated / true)": f"{np.mean(click_ratios):.2f}",
    }


def world_names(text: str) -> list[str]:
    """Return the names between the commas of ``text``, each of which must be a newsroom's."""
    names = text.split(",")
    for name in names:
        if name not in NEWSROOMS:
            raise argparse.ArgumentTypeError(f"{name!r} is not among the worlds: {', '.join(NEWSROOMS)}")
    return names


def seed_list(text: str) -> list[int]:
    """Return the whole numbers between the commas of ``text``."""
    return [int(seed) for seed in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--worlds", type=world_names, default="factors,cascade", help=f"of {', '.join(NEWSROOMS)}"
    )
    parser.add_argument("--seeds", type=seed_list, default="1,2,3", help="of the worlds, between commas")
    parser.add_argument(
        "--stop_after", choices=["log", "run", "forecast"], default="forecast", help="a stage"
    )
    parser.add_argument("--readers", type=int, default=1500, help="in each world")
    parser.add_argument("--plays", type=int, default=16, help="of the test days, whose mean is the truth")
    parser.add_argument("--challengers", type=int, help="plays only the first so many of each world")
    parser.add_argument("--replications", type=int, help="of the forecast, in place of compare's default")
    add_config_files_flag(parser)
    arguments = parser.parse_args()
    if arguments.plays < 2:
        parser.error("--plays must be at least 2, so that the true gains have a standard error")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    gains_by_world: dict[str, list[pd.DataFrame]] = {world: [] for world in arguments.worlds}
    for world, gains_by_seed in gains_by_world.items():
        for seed in arguments.seeds:
            print(f"{world}, seed {seed} (synthetic data)", flush=True)
            gains = run_stages(world, seed, arguments)
            print_gains(gains)
            gains_by_seed.append(gains)
    if arguments.stop_after == "forecast":
        rows = {world: agreement(gains_by_seed) for world, gains_by_seed in gains_by_world.items()}
        print(f"\nSynthetic newsrooms, seeds {', '.join(map(str, arguments.seeds))}")
        print(pd.DataFrame.from_dict(rows, orient="index").to_string())


if __name__ == "__main__":
    main()
