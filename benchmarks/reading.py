"""Reading a synthetic log of clicks in many files, and encoding its titles again after a few have changed.

    python benchmarks/reading.py FOLDER

Each step runs in a process of its own, whose time and peak memory include the libraries.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import machine
from scale import apart, timed
from worlds.titles import TOPICS, make_titles

ROWS, FILES, USERS, NEWS = 3_000_000, 400, 300_000, 100_000


def write_log(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    share = np.sort(rng.random(ROWS))
    clicks = pd.DataFrame(
        {
            "user_id": rng.integers(USERS, size=ROWS),
            "timestamp": pd.to_datetime(1_704_067_200 + (share * 16 * 86_400).astype(int), unit="s"),
            "article_id": (share * (NEWS - 2000)).astype(int) + rng.integers(2000, size=ROWS),
        }
    )
    for number, start in enumerate(range(0, ROWS, ROWS // FILES)):
        clicks[start : start + ROWS // FILES].to_csv(folder / f"part-{number:03}.csv", index=False)
    titles = make_titles(rng.integers(len(TOPICS), size=NEWS), rng.random(NEWS) < 0.2, rng)
    titles = [f"{title}, day {number % 997}" for number, title in enumerate(titles)]
    pd.DataFrame({"article_id": range(NEWS), "title": titles}).to_csv(folder / "items.csv", index=False)


def conversion(folder: Path):
    from recbole_mindsim import convert

    return lambda: convert(folder / "log" / "part-*.csv", folder / "atomic", overwrite=True)


def encoding(folder: Path, changed: int) -> float:
    """The seconds that the titles take, of which the first ``changed`` are new. Loading the model counts."""
    from types import SimpleNamespace

    import pyarrow as pa

    from recbole_mindsim.core.resolve import defaults, resolve
    from recbole_mindsim.core.settings import Settings
    from recbole_mindsim.features.fitted import text_model_of
    from recbole_mindsim.features.text.cache import text_vectors

    titles = pd.read_csv(folder / "log" / "items.csv").title.tolist()
    titles[:changed] = [f"Updated: {title}" for title in titles[:changed]]
    settings = resolve(Settings, defaults(), {"cache_dir": folder / "cache", "show_progress": False})
    started = time.perf_counter()
    text_vectors(SimpleNamespace(news=pa.table({"title": titles})), text_model_of(settings), settings)
    return time.perf_counter() - started


def main(folder: Path) -> None:
    apart(write_log, folder / "log")
    seconds, memory = apart(timed, conversion, folder)
    print(
        f"{machine()}\n{ROWS:,} synthetic clicks in {FILES} files: {seconds:.0f} s, {memory:.2f} GiB",
        flush=True,
    )
    shutil.rmtree(folder / "cache", ignore_errors=True)
    first, again = (apart(encoding, folder, changed) for changed in (0, NEWS // 100))
    print(f"{NEWS:,} titles: {first:.0f} s; with 1% changed: {again:.1f} s, {again / first:.1%} of that")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
