"""Does ``tune`` find settings of a recommender that are truly good, and that truly keep a floor on breadth?

    python benchmarks/tuning_truth.py FOLDER [--seed=1] [--floor=-0.02]

It tunes three settings of the production recommender of the synthetic newsroom "factors". The winner and a grid over
the same settings then serve the true site. *Breadth* is the chance that two clicks of one reader are in different
sections. All gains are relative to production.
"""

import argparse
import itertools
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from command_line import add_config_files_flag, make_parser
from newsroom_truth import train_simulator
from newsrooms.articles import SECTIONS
from newsrooms.clock import TEST_DAYS
from newsrooms.recommender import Recommender
from newsrooms.truth import BASELINE, Past, play_until_test

import recbole_mindsim as rm

WORLD = "factors"
RANGES = {"section_weight": (0.0, 1.0), "age_penalty": (0.0, 0.6), "repeat_penalty": (0.0, 1.5)}
GRID_RANGES = {"section_weight": (0.0, 0.3), "age_penalty": (0.0, 0.2), "repeat_penalty": (0.4, 1.2)}
"""The true grid covers only the part of the ranges that can gain clicks and keep the floor, so that it is fine."""


def true_figures(past: Past, recommender: Recommender, plays: int) -> pd.Series:
    """Return the clicks and the breadth of ``recommender`` on the true site."""
    clicks = np.zeros((plays, past.site.history.shape[1], len(SECTIONS)))  # by play, reader and section
    for impressions in past.futures(recommender, plays):
        slates, positions = impressions.clicked.nonzero()
        sections = past.articles.sections[impressions.articles[slates, positions]]
        np.add.at(clicks, (impressions.plays[slates], impressions.readers[slates], sections), 1)
    clicks = clicks.reshape(-1, len(SECTIONS))
    totals = clicks.sum(axis=1)
    has_pair = totals >= 2
    same_section = (clicks * (clicks - 1)).sum(axis=1)[has_pair] / (totals * (totals - 1))[has_pair]
    return pd.Series({"clicks": totals.sum(), "breadth": 1 - same_section.mean()})


def tuned_settings(past: Past, arguments: argparse.Namespace) -> dict[str, float] | None:
    """Train a simulator on the newsroom's log, and return the settings that ``tune`` finds on it."""
    log = arguments.folder / "log"
    run = arguments.folder / "run"
    if not (run / "result.json").exists():
        log.mkdir(parents=True, exist_ok=True)
        play_until_test(WORLD, arguments.seed, arguments.readers).write_production_log(log)
        train_simulator(log, run, arguments)

    production = past.recommenders[BASELINE]
    started = time.perf_counter()
    result = rm.tune(
        run=run,
        policy=partial(type(production), past.articles),  # type: ignore[call-arg]
        baseline=production,
        search_space={name: {"uniform": list(bounds)} for name, bounds in RANGES.items()},
        constraints={"breadth": arguments.floor},
        trials=arguments.trials,
        days=TEST_DAYS,
        output=arguments.folder / "tuned",
        show_progress=False,
    )
    print(result)
    print(f"Tuning took {time.perf_counter() - started:.0f} s.", flush=True)
    best: dict[str, float] | None = result.best
    return best


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1, help="of the world")
    parser.add_argument("--floor", type=float, default=-0.02, help="the lowest gain in breadth")
    parser.add_argument("--readers", type=int, default=1500)
    parser.add_argument("--plays", type=int, default=8, help="of the test days, whose mean is the truth")
    parser.add_argument(
        "--grid", type=int, default=5, help="the true grid's number of values for each setting"
    )
    parser.add_argument("--trials", type=int, help="in place of tune's default")
    add_config_files_flag(parser)
    arguments = parser.parse_args()

    past = play_until_test(WORLD, arguments.seed, arguments.readers)
    winner = tuned_settings(past, arguments)
    production = past.recommenders[BASELINE]
    baseline = true_figures(past, production, arguments.plays)

    def with_true_gains(settings: dict[str, float]) -> dict[str, float]:
        recommender = replace(production, **settings)  # type: ignore[type-var]
        return settings | dict(true_figures(past, recommender, arguments.plays) / baseline - 1)

    axes = [np.linspace(*bounds, arguments.grid).tolist() for bounds in GRID_RANGES.values()]
    grid = pd.DataFrame(
        with_true_gains(dict(zip(RANGES, point, strict=True))) for point in itertools.product(*axes)
    )
    rows = {"the grid's best, without the floor": grid.loc[grid["clicks"].idxmax()]}
    if len(allowed := grid[grid["breadth"] >= arguments.floor]):
        rows["the grid's best"] = allowed.loc[allowed["clicks"].idxmax()]
    if winner:
        rows["the winner"] = pd.Series(with_true_gains(winner))
    print("True gains over production, in a synthetic newsroom:")
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
