"""The command ``augment`` measures whether simulated users improve models that are trained on a small log.

A *data variant* is one version of the training data. ``DATA_VARIANTS`` names the real users alone, and with
simulated, resampled or randomly clicking users added. ``WHOLE_LOG`` names the variant with all training users.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import PositiveInt

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import staged
from recbole_mindsim.core.resolve import PER_MODEL, checked
from recbole_mindsim.core.settings import AddedCount, Folder, Listed, RayWorkers, Seeds, Settings
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.augment.add_users import simulated_user_count
from recbole_mindsim.studies.augment.report import DATA_VARIANTS, WHOLE_LOG, write_report
from recbole_mindsim.studies.augment.study import AugmentationStudy, RunsByModel
from recbole_mindsim.studies.entries import Models, entries_of, listed_models, per_model_settings
from recbole_mindsim.studies.grid import Grid, require_resumable
from recbole_mindsim.studies.report import console
from recbole_mindsim.studies.report.tables import write_csv

SUMMARY = "augment.json"
_DEFAULT_MODELS = ["FM", "DeepFM", "BPR", "NCF", "SASRec"]


@checked
def augment(
    dataset: Dataset | None = None,
    real_users: PositiveInt | None = None,
    simulated_users: AddedCount | None = None,
    models: Models | None = None,
    num_seeds: Seeds = 5,
    curve: Annotated[tuple[AddedCount, ...], Listed] | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    ray_workers: RayWorkers | None = None,
    ray_address: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Find out whether simulated users help a small log, beside two controls.

    It tries two methods. One lets validation weigh the simulated users, and the paper's pools them with the real ones.
    The controls add real users who are drawn again, and users who click at random. Each seed draws its own real
    users and, without a ``simulator``, trains one on them.

    Args:
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        real_users: How many training users to keep; by default all.
        simulated_users: How many simulated users to add; by default 1,000.
        models: Names or classes. ``NAME+key=value`` has a setting of its own.
        num_seeds: How many seeds each model is trained with.
        curve: Other numbers of simulated users, for the plot; by default half as many.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        ray_workers: How many Ray workers share the work.
        ray_address: A running Ray cluster, as ``HOST:PORT``.
        **settings: Any of ``properties/overall.yaml`` and of the model's own file, such as ``epochs=5``.

    Returns:
        The content of ``augment.json``.

    Example:
        >>> recbole_mindsim.augment(real_users=200, models=["FM"], num_seeds=2)["models"]["FM"]["verdict"]
    """
    given, dataset = gather(config_files, settings, dataset)
    # A study that an earlier release began in ``output`` continues with that release's behaviour.
    given = migrations.study(output) | given
    configured_models = listed_models(given, _DEFAULT_MODELS)
    simulated_users = simulated_user_count(simulated_users, given)
    given["simulated_users"] = 0  # The study adds the users to each run's data, so no run may add more.
    # An entry is a model with its settings. ``also`` accepts MINDSim's settings too, since the simulator takes them.
    entries = entries_of(models or configured_models, given, also=[find_model("MINDSim")])
    study_settings = _simulator_settings(given)
    output = output_folder(output, "augment")
    require_resumable(output, study_settings.overwrite)

    whole_split = split_log(read_log(dataset, study_settings), study_settings)
    seeds = [study_settings.seed + offset for offset in range(num_seeds)]
    requested_counts = {simulated_users // 2} if curve is None else set(curve)
    curve_counts = sorted(requested_counts - {0, simulated_users})  # The study has those two points anyway.
    study = AugmentationStudy(whole_split, real_users, simulated_users, curve_counts, study_settings, seeds)
    study.sample_real_users(study_settings.seed)  # This checks real_users before any worker starts.

    # The grid trains the runs that are not finished yet, and keeps the cause of each failure in ``failures``.
    with Workers(ray_workers, ray_address, study_settings.use_gpu) as workers:
        grid = Grid(dataset, workers)
        study.train_simulators(workers)
        runs, first_augmented_split = study.train_models(entries, grid, output)
    if not runs:
        first_failure = next(iter(grid.failures.values()))
        raise InputError(first_failure)

    summary = study.summary(runs) | {"failures": grid.failures}
    # An earlier study may have left the atomic file of entities, which this log may not have.
    with staged(output, SUMMARY, overwrite=True, stale=["augmented/augmented.ent"]) as draft:
        _write_test_metrics(draft / "augment.csv", runs, study_settings.metric_names)
        (draft / "augmented").mkdir()
        # RecBole expects atomic files to be named after their folder.
        write_atomic(first_augmented_split.log, draft / "augmented", "augmented")
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return console.Summary(summary | {"output": str(output)}, console.augment)


def _simulator_settings(given: dict[str, Any]) -> Settings:
    """Return MINDSim's settings, from those of the user's settings ``given`` that apply to it.

    They also hold what all models of the study share, such as the seed and the split.
    """
    mindsim = find_model("MINDSim")
    known_keys = mindsim.cls.schema().model_fields
    applicable = {key: value for key, value in given.items() if key in known_keys}
    # Under the key ``PER_MODEL``, a config file may have a section of settings for each model.
    return mindsim.settings(applicable | per_model_settings(given.get(PER_MODEL, {}), mindsim))


def _write_test_metrics(path: Path, runs: RunsByModel, metric_names: list[str]) -> None:
    """Write a CSV file with the test metrics of each model, data variant and seed, without the curve's variants."""
    rows = []
    for label, runs_by_variant in runs.items():
        for variant in (*DATA_VARIANTS, WHOLE_LOG):
            for run in runs_by_variant.get(variant, ()):
                rows.append([label, variant, run.result["seed"], *run.result["test"].values()])
    write_csv(path, ["model", "data", "seed", *metric_names], rows)
