"""Measure time and peak memory on a synthetic log of MINDlarge's shape, and on parts of it.

    python benchmarks/scale.py FOLDER [SIZE ...] [STEP ...]

The sizes are tenth, small (MINDsmall's shape) and large. Each step runs in a new process, whose peak includes the
libraries and the loaded log. Logs and text vectors are kept in FOLDER for the next time.
"""

import argparse
import csv
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from command_line import add_text_model_flag, make_parser, text_model_setting
from processes import Cost, call_in_new_process, measure_in_new_process
from worlds.world import WorldSettings, write_world

# Each step imports what it needs itself, so that its peak memory holds no other step's libraries.

SHAPES = {
    "tenth": WorldSettings(users=75_000, impressions_per_user=3.47, news=13_000, candidates=37, history=33),
    "small": WorldSettings(users=94_000, impressions_per_user=2.45, news=65_000, candidates=37, history=33),
    "large": WorldSettings(users=750_000, impressions_per_user=3.47, news=130_000, candidates=37, history=33),
}

Work = Callable[[], object]
"""The part of a step that is timed."""


@dataclass(frozen=True)
class Case:
    """The folder of one size, whose log is in ``log``, and the settings that the command line changes."""

    folder: Path
    settings: dict[str, Any]


def make_config(case: Case) -> tuple[Any, Callable[[], Any]]:
    """Return MINDSim's configuration for one epoch, and a function that loads the log as its dataset."""
    from recbole_mindsim.data.sources import read_log
    from recbole_mindsim.data.splits import split_log
    from recbole_mindsim.features.dataset import NewsDataset
    from recbole_mindsim.model.lookup import find_model
    from recbole_mindsim.model.trainer.config import NewsConfig

    kind = find_model("MINDSim")
    overrides = {"cache_dir": case.folder / "cache", "epochs": 1, "history_epochs": 1, **case.settings}
    settings = kind.settings(overrides)
    config = NewsConfig(kind.cls, settings, checkpoint_dir=str(case.folder / "work"))

    def load_dataset() -> NewsDataset:
        return NewsDataset(config, split_log(read_log(case.folder / "log", settings), settings))

    return config, load_dataset


def make_trainer(case: Case) -> tuple[Any, Any]:
    """Return the trainer of an untrained MINDSim, and its dataset."""
    from recbole_mindsim.model.trainer.mindsim import MINDSimTrainer

    shutil.rmtree(case.folder / "work", ignore_errors=True)
    config, load_dataset = make_config(case)
    dataset = load_dataset()
    model = config.model_class(config, dataset).to(config["device"])
    return MINDSimTrainer(config, model), dataset


def prepare_read_csv(case: Case) -> Work:
    """Time pandas on the file of impressions, as a yardstick for the conversion."""
    import pandas as pd

    path = case.folder / "log" / "behaviors.tsv"
    return lambda: pd.read_csv(path, sep="\t", header=None, quoting=csv.QUOTE_NONE)


def prepare_conversion(case: Case) -> Work:
    """Time the conversion of the log into atomic files."""
    from recbole_mindsim import convert

    return lambda: convert(case.folder / "log", case.folder / "atomic", overwrite=True)


def prepare_loading(case: Case) -> Work:
    """Time the way from the log's files, or from the cache, to a dataset."""
    _, load_dataset = make_config(case)
    return load_dataset


def prepare_history_epoch(case: Case) -> Work:
    """Time an epoch of MINDSim's auto-encoder on the histories."""
    from recbole_mindsim.model.trainer.histories import HistoryTrainer

    trainer, dataset = make_trainer(case)
    return lambda: HistoryTrainer(trainer.config, trainer.model)._train_epoch(dataset.part("train"), 0)


def prepare_click_epoch(case: Case) -> Work:
    """Time an epoch of MINDSim's click model."""
    from recbole_mindsim.model.trainer.mindsim import user_vectors

    trainer, dataset = make_trainer(case)
    trainer.users = user_vectors(trainer.model, dataset.part("train"))
    return lambda: trainer._train_epoch(dataset.part("train"), 0)


def prepare_evaluation(case: Case) -> Work:
    """Time the scoring of the test days."""
    trainer, dataset = make_trainer(case)
    return lambda: trainer.evaluate(dataset.part("test"))


def prepare_simulator(case: Case) -> Work:
    """Time all that follows the click model: the user vectors, the GAN, the choice model and the simulator's files."""
    from recbole_mindsim.model.lookup import find_model
    from recbole_mindsim.model.trainer.mindsim import user_vectors
    from recbole_mindsim.runs.fit import Fit
    from recbole_mindsim.simulator.fit import fit_simulator
    from recbole_mindsim.simulator.stored import save_simulator

    trainer, dataset = make_trainer(case)
    kind = find_model("MINDSim")
    run_folder = case.folder / "work" / "run"
    run_folder.mkdir()

    def build_simulator() -> None:
        trainer.users = user_vectors(trainer.model, dataset.part("train"))
        trainer.after_clicks(dataset.part("train"), None, False)
        simulator = fit_simulator(Fit(kind, trainer, dataset, {}, 0), dataset)
        save_simulator(simulator, run_folder)

    return build_simulator


STEPS: dict[str, Callable[[Case], Work]] = {
    "read_csv": prepare_read_csv,
    "conversion": prepare_conversion,
    "loading": prepare_loading,
    "histories": prepare_history_epoch,
    "clicks": prepare_click_epoch,
    "evaluation": prepare_evaluation,
    "simulator": prepare_simulator,
}


def set_up_case(size: str, arguments: argparse.Namespace) -> Case:
    """Write the log of ``size`` unless it is there, and load it once to fill the cache."""
    shape = SHAPES[size]
    folder = arguments.folder / size
    if arguments.share != 1:
        shape = replace(
            shape, users=round(shape.users * arguments.share), news=round(shape.news * arguments.share)
        )
        folder = arguments.folder / f"{size}-{arguments.share:g}"
    settings: dict[str, Any] = text_model_setting(arguments)
    if arguments.gan_steps is not None:
        settings["gan_steps"] = arguments.gan_steps

    if not (folder / "log" / "synthetic.json").is_file():
        call_in_new_process(write_world, folder / "log", shape)
    case = Case(folder, settings)
    measure_in_new_process(prepare_loading, case)
    return case


def describe_cost(costs: dict[tuple[str, str], Cost], size: str, step: str) -> str:
    """Return the line for ``step`` at ``size``, with its ratios to those earlier ``costs`` that are comparable."""
    cost = costs[size, step]
    line = f"synthetic {size:6}{step:12}{cost.seconds:8.1f} s {cost.peak_gib:6.2f} GiB"
    if step == "conversion" and (size, "read_csv") in costs:
        line += f"  {cost.seconds / costs[size, 'read_csv'].seconds:.2f} times read_csv"
    if size == "large" and ("tenth", step) in costs:
        tenth_cost = costs["tenth", step]
        time_ratio = cost.seconds / tenth_cost.seconds
        memory_ratio = cost.peak_gib / tenth_cost.peak_gib
        line += f"  from a tenth: time x{time_ratio:.1f}, memory x{memory_ratio:.1f}"
    return line


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chosen", nargs="*", default=[], help=f"sizes, and steps among {', '.join(STEPS)}")
    parser.add_argument("--share", type=float, default=1, help="of each size's users and articles to keep")
    parser.add_argument("--gan_steps", type=int, help="in place of MINDSim's default")
    add_text_model_flag(parser)
    return parser.parse_intermixed_args()


def main() -> None:
    arguments = parse_arguments()
    sizes = [size for size in SHAPES if size in arguments.chosen] or list(SHAPES)
    steps = [step for step in STEPS if step in arguments.chosen] or list(STEPS)
    costs = {}
    for size in sizes:
        case = set_up_case(size, arguments)
        for step in steps:
            costs[size, step] = measure_in_new_process(STEPS[step], case)
            print(describe_cost(costs, size, step), flush=True)

    from measure import describe_machine  # this imports torch

    print(describe_machine())


if __name__ == "__main__":
    main()
