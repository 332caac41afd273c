"""The command ``augment``."""

import logging
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt

from recbole_mindsim.augmentation.added_users import AddedUsers
from recbole_mindsim.commands.add_users import user_count
from recbole_mindsim.data.formats.atomic import write_atomic
from recbole_mindsim.data.sources import fingerprint, read_log
from recbole_mindsim.data.splits import Split, sample_training_users, split_log
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.intervals import over_seeds_and_users
from recbole_mindsim.integration.workers import Workers
from recbole_mindsim.jobs.entries import Models, entries_of, listed_models, own_section
from recbole_mindsim.jobs.grid import (
    Grid,
    Job,
    per_impression,
    require_resumable,
    rules_of_earlier_work,
    run_folder,
)
from recbole_mindsim.jobs.pipeline import simulator_for
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.report.augment import KINDS, WHOLE, write_report
from recbole_mindsim.report.tables import write_csv
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.settings.resolve import PER_MODEL, checked
from recbole_mindsim.settings.schema import AddedCount, Folder, Listed, RayWorkers, Seeds, Settings
from recbole_mindsim.storage import staged, write_json

SUMMARY = "augment.json"
METRIC = "ndcg@10"


@checked
def augment(
    dataset: Folder | None = None,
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
    """Does adding ``simulated_users`` to ``real_users`` help ``models``? Returns the content of ``augment.json``.

    Each seed draws its own real users and, without a ``simulator``, trains one on them. ``curve`` lists other
    numbers of simulated users for the plot; by default there is one, half of ``simulated_users``.
    """
    given, dataset = gather(config_files, settings, dataset)
    given = rules_of_earlier_work(output) | given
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
    counts = sorted({simulated_users // 2} if curve is None else set(curve) - {0})
    counts = [count for count in counts if count not in (0, simulated_users)]

    # A simulator that saw all of this log has to be held against training on all of it.
    saw = common.simulator and RunFolder.open(common.simulator).result["dataset"]["fingerprint"]
    larger = {WHOLE: whole} if real_users and saw == fingerprint(whole.log) else {}

    runs: dict[str, dict[str, list[RunFolder | None]]] = {entry.label: {} for entry in entries}
    _sample(whole, real_users, common.seed)  # refuses too many users before any worker starts
    with Workers(ray_workers, ray_address, common.use_gpu) as workers:
        grid, shared = Grid(dataset, workers), workers.put(whole)
        own = [workers.settings(common.model_copy(update={"seed": seed})) for seed in seeds]
        for trained in workers.map(
            _simulator, [(shared, real_users, each) for each in own if simulated_users and not saw]
        ):
            trained()
        for number, seed in enumerate(seeds, 1):
            logging.getLogger(__name__).info("Seed %d of %d", number, num_seeds)
            sample = _sample(whole, real_users, seed)
            splits = (
                _kinds(sample, simulated_users, counts, common.model_copy(update={"seed": seed})) | larger
            )
            if seed == seeds[0]:
                example = splits["augmented"]
            cells = [(entry, kind) for entry in entries for kind in splits]
            jobs = [
                Job(entry, seed, splits[kind], run_folder(output, f"{entry.label}-{kind}", seed))
                for entry, kind in cells
            ]
            for (entry, kind), run in zip(cells, grid.run(jobs), strict=True):
                runs[entry.label].setdefault(kind, []).append(run)
    done = {
        label: {kind: [run for run in own if run] for kind, own in kinds.items()}
        for label, kinds in runs.items()
        if all(all(own) for own in kinds.values())
    }
    if not done:
        raise InputError(next(iter(grid.failures.values())))

    first = next(iter(done.values()))["original"][0].result
    summary = {
        "format": 1,
        **{key: first[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "real_users": first["split"]["train"]["users"],
        "simulated_users": simulated_users,
        "simulator": common.simulator and str(common.simulator),
        "curve": counts,
        "seeds": seeds,
        "metric": METRIC,
        "impressions": int(whole.log.rankable[whole.rows("test")].sum()),
        "models": {label: _compare(kinds, whole, common.metric_names) for label, kinds in done.items()},
        "failures": grid.failures,
    }
    with staged(output, SUMMARY, ["augmented/augmented.ent"]) as draft:
        lines = (
            [label, kind, run.result["seed"], *run.result["test"].values()]
            for label, kinds in done.items()
            for kind in [*KINDS, *larger]
            for run in kinds[kind]
        )
        write_csv(draft / "augment.csv", ["model", "data", "seed", *common.metric_names], lines)
        (draft / "augmented").mkdir()
        write_atomic(example.log, draft / "augmented", "augmented")
        write_report(draft, summary)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _sample(whole: Split, real_users: int | None, seed: int) -> Split:
    return sample_training_users(whole, real_users, np.random.default_rng([seed, 0]))


def _simulator(whole: Split, real_users: int | None, settings: Settings) -> None:
    """Train one seed's simulator into the cache."""
    simulator_for(_sample(whole, real_users, settings.seed), settings)


def _kinds(sample: Split, count: int, others: list[int], settings: Settings) -> dict[str, Split]:
    splits, rng = dict.fromkeys(KINDS, sample), np.random.default_rng([settings.seed, 1])
    if count or others:
        simulator = simulator_for(sample, settings)
        splits |= {
            f"augmented_{n}": AddedUsers.simulated(sample, simulator, n, settings).added_to(sample)
            for n in others
        }
    if count:
        added = AddedUsers.simulated(sample, simulator, count, settings)
        splits["augmented"] = added.added_to(sample)
        splits["resampled"] = AddedUsers.resampled(sample, count, rng).added_to(sample)
        splits["random_clicks"] = added.clicking_at_random(rng).added_to(sample)
    return splits


def _compare(runs: dict[str, list[RunFolder]], split: Split, names: list[str]) -> dict[str, Any]:
    test = split.rows("test")
    users = split.log.user[test[split.log.rankable[test]]]
    values = {kind: per_impression(own, split, [METRIC])[METRIC] for kind, own in runs.items()}

    def difference(kind: str, other: str) -> dict[str, Any]:
        return over_seeds_and_users(values[kind] - values[other], users)[0].json()

    over = {
        kind: difference("augmented", kind) for kind in (*KINDS, WHOLE) if kind in runs.keys() - {"augmented"}
    }
    helps = all((over[kind]["low"] or 0) > 0 for kind in ("original", "resampled"))
    return {
        "verdict": "helps" if helps else "hurts" if (over["original"]["high"] or 0) < 0 else "cannot tell",
        "augmented_over": over,
        "over_original": {kind: difference(kind, "original") for kind in runs},
        **{
            part: {
                kind: {name: float(np.mean([run.result[part][name] for run in own])) for name in names}
                for kind, own in runs.items()
            }
            for part in ("valid", "test")
        },
    }
