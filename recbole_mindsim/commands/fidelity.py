"""The command ``fidelity``."""

import logging
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np

from recbole_mindsim.checks.clicks import check_lists, check_slates
from recbole_mindsim.checks.decisions import check_decisions
from recbole_mindsim.checks.exploits import check_exploits
from recbole_mindsim.checks.findings import ENOUGH, in_short
from recbole_mindsim.checks.histories import check_histories
from recbole_mindsim.checks.likeness import check_likeness
from recbole_mindsim.checks.optimiser import check_optimiser
from recbole_mindsim.checks.samples import sample_episodes
from recbole_mindsim.checks.study import Study
from recbole_mindsim.checks.users import check_generator
from recbole_mindsim.checks.visits import check_visits
from recbole_mindsim.errors import InputError
from recbole_mindsim.jobs.entries import entries_of
from recbole_mindsim.jobs.pipeline import cached_run, data_settings
from recbole_mindsim.model.mindsim.settings import MINDSimSettings
from recbole_mindsim.report.fidelity import write_report
from recbole_mindsim.report.tables import UNCALIBRATED
from recbole_mindsim.runs.folder import class_if_own
from recbole_mindsim.runs.run import load
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.settings.resolve import checked
from recbole_mindsim.settings.schema import Folder, Listed
from recbole_mindsim.simulator.stored import require_simulator
from recbole_mindsim.storage import require_free, staged, write_json

SUMMARY = "fidelity.json"

logger = logging.getLogger(__name__)


@checked
def fidelity(
    run: Folder,
    dataset: Folder | None = None,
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
    """Hold the simulator ``run`` against the held-out days of its log. Returns the content of ``fidelity.json``.

    ``trained_policies``, the simulator with a ``second_seed``, and NO Encoder and NO Decoder (``ablations``)
    are trained on the same split when first needed, and kept in the cache. ``model`` is the
    simulator's class, if it is your own.
    """
    given, dataset = gather(config_files, settings, dataset)
    given.pop("model", None)
    model = class_if_own(run, model)
    trained, output = load(run, model, **given), output_folder(output, "fidelity")
    own = trained.settings
    require_simulator(trained.folder)
    is_mindsim = isinstance(own, MINDSimSettings)
    if ablations and not is_mindsim:
        raise InputError(
            f"ablations are MINDSim's NO Encoder and NO Decoder, and {run} is a run of {trained.kind.name}."
        )
    policies = entries_of(trained_policies, data_settings(own)) if trained_policies else []
    require_free(output, own.overwrite)
    data = trained.own_split(dataset)
    study = Study.of(trained, data, split)
    enough = study.user_count(study.rows) >= ENOUGH

    def variant(**changes: Any) -> Study:
        return Study.of(cached_run(trained.kind, own.model_copy(update=changes), data), data, split)

    def rng(check: int) -> np.random.Generator:
        return np.random.default_rng([own.seed, check])

    runs = {entry.label: cached_run(entry.kind, entry.settings, data) for entry in policies if enough}
    twin = (
        variant(seed=own.seed + 1, **({"gan_steps": 0} if is_mindsim else {}))
        if second_seed and enough
        else None
    )
    ablated = {
        f"NO {part.title()}": variant(**{part: False})
        for part in ("encoder", "decoder")
        if ablations and enough
    }
    logger.info("Running the checks")
    found = (
        check_decisions(study, runs, rng(0))
        | check_generator(study, rng(1))
        | check_slates(study, rng(2))
        | check_lists(study, rng(3))
        | check_likeness(study, ablated, rng(4))
        | check_exploits(study, twin, rng(5))
        | sample_episodes(study, rng(6))
        | check_visits(study, rng(7))
        | check_histories(study, rng(8))
        | check_optimiser(study, rng(9))
    )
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
    with staged(output, SUMMARY) as draft:
        write_report(draft / "report.html", summary, found)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}
