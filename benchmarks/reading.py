"""Time the reading of a synthetic log of clicks in many files, and the encoding of its titles.

    python benchmarks/reading.py FOLDER

The titles are encoded twice: from an empty cache, and again after 1% of them have changed. Each step runs in a new
process, whose time and peak memory include the libraries.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from command_line import add_text_model_flag, make_parser, text_model_setting
from measure import describe_machine
from processes import call_in_new_process, measure_in_new_process
from worlds.titles import TOPICS, make_titles
from worlds.world import START

LOG_DAYS = 16
SECONDS_PER_DAY = 86_400
ARTICLES_PER_LIVE_ARTICLE = 50  # at any moment, the clicks fall on a window of 2% of the articles
HOOKED_SHARE = 0.2
TITLE_SUFFIXES = 997  # the stock phrases alone would give many equal titles, which are encoded only once


def write_log(folder: Path, arguments: argparse.Namespace) -> None:
    """Write random clicks, in order of time, into many CSV files, and the articles' titles into ``items.csv``."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    live_articles = arguments.articles // ARTICLES_PER_LIVE_ARTICLE
    elapsed_share = np.sort(rng.random(arguments.clicks))
    times = START + (elapsed_share * LOG_DAYS * SECONDS_PER_DAY).astype(int)
    oldest_live_article = (elapsed_share * (arguments.articles - live_articles)).astype(int)
    clicks = pd.DataFrame(
        {
            "user_id": rng.integers(arguments.users, size=arguments.clicks),
            "timestamp": pd.to_datetime(times, unit="s"),
            "article_id": oldest_live_article + rng.integers(live_articles, size=arguments.clicks),
        }
    )
    for number, rows in enumerate(np.array_split(np.arange(arguments.clicks), arguments.files)):
        clicks.iloc[rows].to_csv(folder / f"part-{number:03}.csv", index=False)

    topics = rng.integers(len(TOPICS), size=arguments.articles)
    has_hook = rng.random(arguments.articles) < HOOKED_SHARE
    stock_titles = make_titles(topics, has_hook, rng)
    titles = [f"{title}, day {number % TITLE_SUFFIXES}" for number, title in enumerate(stock_titles)]
    articles = pd.DataFrame({"article_id": range(arguments.articles), "title": titles})
    articles.to_csv(folder / "items.csv", index=False)


def prepare_conversion(folder: Path) -> Callable[[], object]:
    """Return a function that converts the log into atomic files."""
    from recbole_mindsim import convert

    return lambda: convert(folder / "log" / "part-*.csv", folder / "atomic", overwrite=True)


def time_encoding(folder: Path, changed_count: int, text_settings: dict[str, str]) -> float:
    """Return the seconds that the titles take, when the first ``changed_count`` have been edited.

    Loading the text model counts.
    """
    import pyarrow as pa

    from recbole_mindsim.core.resolve import defaults, resolve
    from recbole_mindsim.core.settings import Settings
    from recbole_mindsim.features.fitted import text_model_of
    from recbole_mindsim.features.text.cache import text_vectors

    titles = pd.read_csv(folder / "log" / "items.csv").title.tolist()
    titles[:changed_count] = [f"Updated: {title}" for title in titles[:changed_count]]
    overrides = {"cache_dir": folder / "cache", "show_progress": False, **text_settings}
    settings = resolve(Settings, defaults(), overrides)
    started = time.perf_counter()
    log_with_titles_only = SimpleNamespace(news=pa.table({"title": titles}))
    text_vectors(log_with_titles_only, text_model_of(settings), settings)
    return time.perf_counter() - started


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clicks", type=int, default=3_000_000, help="in the log")
    parser.add_argument("--files", type=int, default=400, help="that hold the clicks")
    parser.add_argument("--users", type=int, default=300_000, help="in the log")
    parser.add_argument("--articles", type=int, default=100_000, help="in the log; at least 100")
    add_text_model_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder
    call_in_new_process(write_log, folder / "log", arguments)
    cost = measure_in_new_process(prepare_conversion, folder)
    print(describe_machine())
    print(
        f"{arguments.clicks:,} synthetic clicks in {arguments.files} files: "
        f"{cost.seconds:.0f} s, {cost.peak_gib:.2f} GiB",
        flush=True,
    )

    shutil.rmtree(folder / "cache", ignore_errors=True)
    text_settings = text_model_setting(arguments)
    first_seconds = call_in_new_process(time_encoding, folder, 0, text_settings)
    second_seconds = call_in_new_process(time_encoding, folder, arguments.articles // 100, text_settings)
    print(
        f"{arguments.articles:,} titles: {first_seconds:.0f} s; "
        f"with 1% changed: {second_seconds:.1f} s, {second_seconds / first_seconds:.1%} of that"
    )


if __name__ == "__main__":
    main()
