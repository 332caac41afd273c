"""Time and peak memory on a synthetic log of MINDlarge's shape, and on parts of it.

    python benchmarks/scale.py FOLDER [SIZE ...] [STEP ...]

The sizes are tenth, small (MINDsmall's shape) and large. Each step runs in a process of its own, whose peak
includes the libraries and the loaded log. Logs and text vectors are kept in FOLDER for the next time.
"""

import csv
import multiprocessing
import resource
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from worlds.world import WorldSettings, write_world

SHAPES = {
    "tenth": WorldSettings(users=75_000, impressions_per_user=3.47, news=13_000, candidates=37, history=33),
    "small": WorldSettings(users=94_000, impressions_per_user=2.45, news=65_000, candidates=37, history=33),
    "large": WorldSettings(users=750_000, impressions_per_user=3.47, news=130_000, candidates=37, history=33),
}


def read_csv(place: Path):
    import pandas as pd

    return lambda: pd.read_csv(place / "log" / "behaviors.tsv", sep="\t", header=None, quoting=csv.QUOTE_NONE)


def conversion(place: Path):
    from recbole_mindsim import convert

    return lambda: convert(place / "log", place / "atomic", overwrite=True)


def loader(place: Path):
    from recbole_mindsim.data.sources import read_log
    from recbole_mindsim.data.splits import split_log
    from recbole_mindsim.features.dataset import NewsDataset
    from recbole_mindsim.model.lookup import find_model
    from recbole_mindsim.model.trainer.config import NewsConfig

    kind = find_model("MINDSim")
    settings = kind.settings({"cache_dir": place / "cache", "epochs": 1, "history_epochs": 1})
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(place / "work"))
    return config, lambda: NewsDataset(config, split_log(read_log(place / "log", settings), settings))


def loading(place: Path):
    return loader(place)[1]


def trainer_and_data(place: Path):
    from recbole_mindsim.model.trainer.mindsim import MINDSimTrainer

    shutil.rmtree(place / "work", ignore_errors=True)
    config, load = loader(place)
    data = load()
    return MINDSimTrainer(config, config.model_class(config, data).to(config["device"])), data


def histories(place: Path):
    from recbole_mindsim.model.trainer.histories import HistoryTrainer

    trainer, data = trainer_and_data(place)
    return lambda: HistoryTrainer(trainer.config, trainer.model)._train_epoch(data.part("train"), 0)


def clicks(place: Path):
    from recbole_mindsim.model.trainer.mindsim import user_vectors

    trainer, data = trainer_and_data(place)
    trainer.users = user_vectors(trainer.model, data.part("train"))
    return lambda: trainer._train_epoch(data.part("train"), 0)


def evaluation(place: Path):
    trainer, data = trainer_and_data(place)
    return lambda: trainer.evaluate(data.part("test"))


def simulator(place: Path):
    """All that follows the clicks: the user vectors, the GAN, the choice model and the simulator's files."""
    from recbole_mindsim.model.lookup import find_model
    from recbole_mindsim.model.trainer.mindsim import user_vectors
    from recbole_mindsim.runs.fit import Fit
    from recbole_mindsim.simulator.fitting.fit import fit_simulator
    from recbole_mindsim.simulator.stored import save_simulator

    (trainer, data), kind, folder = trainer_and_data(place), find_model("MINDSim"), place / "work" / "run"
    folder.mkdir()

    def work():
        trainer.users = user_vectors(trainer.model, data.part("train"))
        trainer.after_clicks(data.part("train"), None, False)
        save_simulator(fit_simulator(Fit(kind, trainer, data, {}, 0), data), folder)

    return work


STEPS = [read_csv, conversion, loading, histories, clicks, evaluation, simulator]


def timed(step, place: Path) -> tuple[float, float]:
    work, started = step(place), time.perf_counter()
    work()
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def prepare(folder: Path, size: str) -> None:
    if not (folder / size / "log" / "synthetic.json").is_file():
        apart(write_world, folder / size / "log", SHAPES[size])
    apart(timed, loading, folder / size)  # fills the cache


def main(folder: Path, chosen: list[str]) -> None:
    found = {}
    for size in [size for size in SHAPES if size in chosen] or SHAPES:
        prepare(folder, size)
        for step in [step for step in STEPS if step.__name__ in chosen] or STEPS:
            found[size, step] = seconds, memory = apart(timed, step, folder / size)
            line = f"synthetic {size:6}{step.__name__:12}{seconds:8.1f} s {memory:6.2f} GiB"
            if step is conversion and (size, read_csv) in found:
                line += f"  {seconds / found[size, read_csv][0]:.2f} times read_csv"
            if size == "large" and ("tenth", step) in found:
                base = found["tenth", step]
                line += f"  from a tenth: time x{seconds / base[0]:.1f}, memory x{memory / base[1]:.1f}"
            print(line, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
    from measure import machine

    print(machine())
