"""The time of ``run.recommend`` for 100 headlines and a history of 50, against the text model's own.

python benchmarks/recommend_speed.py RUN [RUN ...]
"""

import sys
import time
from collections.abc import Iterator

from measure import machine, median_seconds
from worlds.world import World, WorldSettings

import recbole_mindsim as rm
from recbole_mindsim.features.text.encoder import TextModel


def main(folder: str) -> None:
    titles = list(dict.fromkeys(World(WorldSettings(seed=1)).titles))
    history, known, run = titles[:50], titles[50:150], rm.load(folder, show_progress=False)
    fresh: Iterator[list[str]] = (titles[start : start + 100] for start in range(150, len(titles), 100))
    started = time.perf_counter()
    run.recommend(history, known)
    first, encoder = time.perf_counter() - started, TextModel.find(run.settings.text_model).load()
    alone = median_seconds(lambda: list(encoder.encode(next(fresh), "cpu")), 15)
    new = median_seconds(lambda: run.recommend(history, next(fresh)), 15)
    again = median_seconds(lambda: run.recommend(history, known), 15)
    print(f"{run.result['model']}: the first call {first:.1f} s; the text model alone {1000 * alone:.0f} ms")
    for name, seconds in (("new", new), ("known", again)):
        print(f"  {name} headlines: {1000 * seconds:.1f} ms, {seconds / alone:.2f} of that")


if __name__ == "__main__":
    print(machine())
    for each in sys.argv[1:]:
        main(each)
