"""The command ``augment``."""

from typing import Annotated, Any

from pydantic import PositiveInt

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import PER_MODEL, checked
from recbole_mindsim.core.settings import AddedCount, Folder, Listed, RayWorkers, Seeds
from recbole_mindsim.core.storage import staged, write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.augment.add_users import user_count
from recbole_mindsim.studies.augment.report import KINDS, WHOLE, write_report
from recbole_mindsim.studies.augment.study import AugmentationStudy
from recbole_mindsim.studies.entries import Models, entries_of, listed_models, own_section
from recbole_mindsim.studies.grid import Grid, require_resumable
from recbole_mindsim.studies.report.tables import write_csv

SUMMARY = "augment.json"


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

    Each seed draws its own real users and, without a ``simulator``, trains one on them.

    Args:
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        real_users: How many training users to keep; by default all.
        simulated_users: How many to add; by default 1,000.
        models: Names or classes. ``NAME+key=value`` has a setting of its own.
        num_seeds: How often each is trained.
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
    given = migrations.study(output) | given
    listed = listed_models(given, ["FM", "DeepFM", "BPR", "NCF", "SASRec"])
    simulated_users = user_count(simulated_users, given)
    given |= {"simulated_users": 0}
    entries = entries_of(models or listed, given, also=[find_model("MINDSim")])
    schema = find_model("MINDSim").cls.schema()
    common = find_model("MINDSim").settings(
        {key: value for key, value in given.items() if key in schema.model_fields}
        | own_section(given.get(PER_MODEL, {}), find_model("MINDSim"))
    )
    output = output_folder(output, "augment")
    require_resumable(output, common.overwrite)
    whole = split_log(read_log(dataset, common), common)
    seeds = [common.seed + offset for offset in range(num_seeds)]
    counts = sorted(({simulated_users // 2} if curve is None else set(curve)) - {0, simulated_users})
    study = AugmentationStudy(whole, real_users, simulated_users, counts, common, seeds)
    study.sample(common.seed)  # refuses too many users before any worker starts
    with Workers(ray_workers, ray_address, common.use_gpu) as workers:
        grid = Grid(dataset, workers)
        study.train_simulators(workers)
        runs, example = study.train_models(entries, grid, output)
    if not runs:
        raise InputError(next(iter(grid.failures.values())))
    summary = study.summary(runs) | {"failures": grid.failures}
    with staged(output, SUMMARY, overwrite=True, stale=["augmented/augmented.ent"]) as draft:
        lines = (
            [label, kind, run.result["seed"], *run.result["test"].values()]
            for label, kinds in runs.items()
            for kind in (*KINDS, WHOLE)
            for run in kinds.get(kind, ())
        )
        write_csv(draft / "augment.csv", ["model", "data", "seed", *common.metric_names], lines)
        (draft / "augmented").mkdir()
        write_atomic(example.log, draft / "augmented", "augmented")
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}
