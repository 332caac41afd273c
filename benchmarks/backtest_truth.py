"""How far are the forecasts of ``backtest`` from the truth, with the arms' recommenders and without them?

    python benchmarks/backtest_truth.py FOLDER [--worlds=factors,cascade] [--seed=1]

In each synthetic newsroom, production and its ten challengers serve equal shares of the readers on the log's last
three days. Each arm counts its own traffic. The truth is the mean of further futures, in which an arm serves all
readers. It is in clicks per reader for the mode "site", and in clicks per slate for the mode "replay".
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import add_config_files_flag, make_parser
from newsroom_truth import world_names
from newsrooms.clock import LOG_END, TEST_START
from newsrooms.log_files import EVENTS_FILE, VECTORS_FILE, write_log
from newsrooms.site import Impressions
from newsrooms.truth import BASELINE, Past, play_until_test

import recbole_mindsim as rm


def write_past_test(folder: Path, past: Past, arms: list[str], seed: int) -> None:
    """Write a log in whose test days each reader is in the arm of their number, modulo the number of arms."""
    batches = list(past.batches)
    for number, arm in enumerate(arms):
        site = past.site.branch(1, np.random.default_rng([seed, number]))
        for impressions in site.serve(past.recommenders[arm], until=LOG_END):
            is_in_arm = impressions.readers % len(arms) == number
            batches.append(Impressions(*(array[is_in_arm] for array in impressions)))
    folder.mkdir(parents=True, exist_ok=True)
    write_log(folder, past.articles, past.first_histories, batches)

    events = pd.read_csv(folder / EVENTS_FILE)
    readers = events["user"].str[1:].astype(int)
    events["arm"] = np.where(events["time"] >= TEST_START, np.take(arms, readers % len(arms)), "")
    events.to_csv(folder / EVENTS_FILE, index=False)


def true_gains(past: Past, arms: list[str], plays: int) -> pd.DataFrame:
    """Return a row for each challenger, with the true gain that each mode should find."""
    rows = {}
    for arm in arms:
        clicks = 0
        slates = 0
        for impressions in past.futures(past.recommenders[arm], plays):
            clicks += int(impressions.clicked.sum())
            slates += len(impressions.clicked)
        rows[arm] = {"site": clicks, "replay": clicks / slates}
    figures = pd.DataFrame.from_dict(rows, orient="index")
    return (figures / figures.loc[BASELINE] - 1).drop(BASELINE)


def backtest_world(world: str, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return a row for each mode and treated arm of one newsroom, with the result of ``backtest`` and the truth."""
    folder = arguments.folder / f"{world}-{arguments.seed}"
    past = play_until_test(world, arguments.seed, arguments.readers)
    arms = past.names(arguments.challengers)
    write_past_test(folder / "log", past, arms, arguments.seed)
    truth = true_gains(past, arms, arguments.plays)

    tables = []
    for mode, policies in {"site": {arm: past.recommenders[arm] for arm in arms}, "replay": None}.items():
        result = rm.backtest(
            folder / "log",
            BASELINE,
            policies,
            output=folder / mode,
            config_files=arguments.config_files,
            news_vectors=str(folder / "log" / VECTORS_FILE),
            replications=arguments.replications,
            overwrite=True,
            show_progress=False,
        )
        table = result.table.query("figure == 'clicks'")
        tables.append(table.assign(world=world, mode=mode, truth=table["arm"].map(truth[mode])))
    return pd.concat(tables)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--worlds", type=world_names, default="factors,cascade")
    parser.add_argument("--seed", type=int, default=1, help="of the worlds")
    parser.add_argument("--readers", type=int, default=3300, help="in each world, over all arms")
    parser.add_argument("--plays", type=int, default=8, help="of the test days, whose mean is the truth")
    parser.add_argument("--challengers", type=int, help="plays only the first so many of each world")
    parser.add_argument("--replications", type=int, default=10, help="of the forecast")
    add_config_files_flag(parser)
    arguments = parser.parse_args()

    table = pd.concat([backtest_world(world, arguments) for world in arguments.worlds], ignore_index=True)
    columns = ["world", "mode", "arm", "truth", "gain", "gain_low", "gain_high", "adjusted", "miss"]
    print(table[columns].round(3).to_string(index=False))
    for mode, rows in table.groupby("mode"):
        forecast_error = 100 * (rows["gain"] - rows["truth"]).abs().mean()
        test_error = 100 * (rows["adjusted"] - rows["truth"]).abs().mean()
        covered = rows["truth"].between(rows["gain_low"], rows["gain_high"]).sum()
        print(
            f"{mode}: over {len(rows)} arms of synthetic tests, the forecast is {forecast_error:.1f} points from the "
            f"truth, and the test itself {test_error:.1f}. It covers {covered}, with {rows['miss'].sum()} missed."
        )


if __name__ == "__main__":
    main()
