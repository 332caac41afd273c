"""Time ``run.recommend`` for 100 headlines and a history of 50, against the text model alone.

python benchmarks/recommend_speed.py RUN [RUN ...]
"""

import argparse
import time

from command_line import make_parser
from measure import describe_machine, median_seconds
from worlds.world import World, WorldSettings

import recbole_mindsim as rm
from recbole_mindsim.features.text.encoder import TextModel

HISTORY_LENGTH = 50


def time_run(folder: str, headline_count: int, repeats: int) -> None:
    """Print the times of the run in ``folder``: its first call, and later calls with new and with known headlines."""
    titles = list(dict.fromkeys(World(WorldSettings(seed=1)).titles))
    history = titles[:HISTORY_LENGTH]
    # A run remembers the vectors of titles that it has seen, so each call with new headlines takes another batch.
    batch_starts = range(HISTORY_LENGTH, len(titles), headline_count)
    unseen_batches = (titles[start : start + headline_count] for start in batch_starts)
    known_headlines = next(unseen_batches)

    run = rm.load(folder, show_progress=False)
    started = time.perf_counter()
    run.recommend(history, known_headlines)
    first_seconds = time.perf_counter() - started

    encoder = TextModel.find(run.settings.text_model).load()
    encoder_seconds = median_seconds(lambda: list(encoder.encode(next(unseen_batches), "cpu")), repeats)
    new_seconds = median_seconds(lambda: run.recommend(history, next(unseen_batches)), repeats)
    known_seconds = median_seconds(lambda: run.recommend(history, known_headlines), repeats)
    print(
        f"{run.result['model']}: the first call {first_seconds:.1f} s; "
        f"the text model alone {1000 * encoder_seconds:.0f} ms"
    )
    for name, seconds in (("new", new_seconds), ("known", known_seconds)):
        print(f"  {name} headlines: {1000 * seconds:.1f} ms, {seconds / encoder_seconds:.2f} of that")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--headlines", type=int, default=100, help="that each call ranks")
    parser.add_argument("--repeats", type=int, default=15, help="the timed calls behind each median")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    print(describe_machine())
    for folder in arguments.runs:
        time_run(folder, arguments.headlines, arguments.repeats)


if __name__ == "__main__":
    main()
