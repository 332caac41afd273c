"""The command ``fidelity``."""

import logging
import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.core.settings import Folder, Listed, Settings
from recbole_mindsim.core.storage import require_free, staged, write_json
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.runs.folder import RunFolder, RunSource
from recbole_mindsim.runs.run import load
from recbole_mindsim.simulator.stored import require_simulator
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.entries import entries_of
from recbole_mindsim.studies.fidelity.clicks import check_lists, check_slates
from recbole_mindsim.studies.fidelity.decisions import check_decisions
from recbole_mindsim.studies.fidelity.exploits import check_exploits
from recbole_mindsim.studies.fidelity.findings import Findings, in_short
from recbole_mindsim.studies.fidelity.free_run import check_free_run
from recbole_mindsim.studies.fidelity.histories import check_histories
from recbole_mindsim.studies.fidelity.likeness import check_likeness
from recbole_mindsim.studies.fidelity.optimiser import check_optimiser
from recbole_mindsim.studies.fidelity.report import write_report
from recbole_mindsim.studies.fidelity.samples import sample_episodes
from recbole_mindsim.studies.fidelity.slices import check_slices
from recbole_mindsim.studies.fidelity.slopes import response_slopes
from recbole_mindsim.studies.fidelity.study import Study
from recbole_mindsim.studies.fidelity.users import check_generator
from recbole_mindsim.studies.fidelity.visits import check_visits
from recbole_mindsim.studies.report.tables import UNCALIBRATED
from recbole_mindsim.studies.train import cached_run, data_settings

SUMMARY = "fidelity.json"

logger = logging.getLogger(__name__)


@checked
def fidelity(
    run: RunSource,
    dataset: Dataset | None = None,
    output: Folder | None = None,
    split: Literal["valid", "test"] = "test",
    ablations: bool = False,
    trained_policies: Annotated[tuple[str | type, ...], Listed] | None = (
        "FM",
        "NAML",
        "STAMP",
        "BPR+popularity=true",
    ),
    second_seed: bool = True,
    config_files: ConfigFiles = (),
    model: str | type | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Hold a simulator against the held-out days of its log, and write a report.

    The models that it trains along the way are kept in the cache.

    Args:
        run: A simulator's run folder, or the loaded run.
        dataset: The run's own log, if it has moved or was given as DataFrames.
        split: Which held-out days.
        ablations: Also train MINDSim's NO Encoder and NO Decoder.
        trained_policies: Models to rank beside the untrained policies.
        second_seed: Also train the simulator with another seed.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        model: The class of a run folder's model, if it is your own.
        **settings: These go over the run's own.

    Returns:
        The content of ``fidelity.json``.

    Example:
        >>> recbole_mindsim.fidelity("saved/mindsim")["verdict"]
    """
    given, dataset = gather(config_files, settings, dataset, for_training=False)
    given.pop("model", None)
    trained, output = load(RunFolder.open(run, model, **given)), output_folder(output, "fidelity")
    own = trained.settings
    require_simulator(trained.folder)
    if ablations and not own.ablations():
        raise InputError(
            f"ablations are MINDSim's NO Encoder and NO Decoder, and {trained.path} is a run of {trained.kind.name}."
        )
    policies = entries_of(trained_policies, data_settings(own)) if trained_policies else []
    require_free(output, own.overwrite)
    data = trained.own_split(dataset)
    study = Study.of(trained, data, split)
    enough = study.user_count(study.rows) >= ENOUGH

    def variant(base: Settings, **changes: Any) -> Study:
        return Study.of(cached_run(trained.kind, base.model_copy(update=changes), data), data, split)

    def rng(check: int) -> np.random.Generator:
        return np.random.default_rng([own.seed, check])

    runs = {entry.label: cached_run(entry.kind, entry.settings, data) for entry in policies if enough}
    twin = variant(own.for_ranking(), seed=own.seed + 1) if second_seed and enough else None
    ablated = {
        name: variant(own, **changes) for name, changes in own.ablations().items() if ablations and enough
    }
    checks = {
        "decisions": lambda: check_decisions(study, runs, rng(0)),
        "generated users": lambda: check_generator(study, rng(1)),
        "clicks": lambda: check_slates(study, rng(2)) | check_lists(study, rng(3)),
        "slices": lambda: check_slices(study, rng(10)),
        "whole visits": lambda: check_free_run(study, rng(11)) | response_slopes(study, rng(12)),
        "likeness": lambda: check_likeness(study, ablated, rng(4)),
        "exploits": lambda: check_exploits(study, twin, rng(5)) | sample_episodes(study, rng(6)),
        "visits": lambda: check_visits(study, rng(7)),
        "histories": lambda: check_histories(study, rng(8)),
        "long exploits": lambda: check_optimiser(study, rng(9)),
    }
    found = Findings()
    for number, (name, check) in enumerate(checks.items(), 1):
        started, found = time.perf_counter(), found | check()
        logger.info("Checked %s, %d of %d (%.1f s)", name, number, len(checks), time.perf_counter() - started)
    summary = {
        "format": 1,
        **{key: trained.result[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "split": split,
        "simulator": trained.folder.fingerprint(),
        "verdict": in_short(found) + f" Its log is {UNCALIBRATED}." * data.log.clicks_only,
        "verdicts": {name: asdict(verdict) for name, verdict in found.verdicts.items()},
        **{name: {"value": None, "low": None, "high": None} for name in ("classifier_auc", "policy_tau")},
        **{name: estimate.json() for name, estimate in found.figures.items()},
    }
    with staged(output, SUMMARY, own.overwrite) as draft:
        write_report(draft / "report.html", summary, found)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}
