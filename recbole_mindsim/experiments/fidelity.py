"""The command ``fidelity``."""

import copy
import logging
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np

from recbole_mindsim.checks.clicks import check_lists, check_slates
from recbole_mindsim.checks.decisions import check_decisions
from recbole_mindsim.checks.exploits import check_exploits
from recbole_mindsim.checks.findings import ENOUGH, Findings
from recbole_mindsim.checks.likeness import check_likeness
from recbole_mindsim.checks.study import Study
from recbole_mindsim.checks.users import check_users
from recbole_mindsim.checks.visits import show_visits
from recbole_mindsim.experiments.request import ConfigFiles, gather, output_folder
from recbole_mindsim.experiments.rows import rows_of
from recbole_mindsim.experiments.training import cached_run, data_settings
from recbole_mindsim.report.fidelity import write_report
from recbole_mindsim.report.tables import UNCALIBRATED
from recbole_mindsim.runs.run import load
from recbole_mindsim.settings.resolve import checked
from recbole_mindsim.settings.schema import Folder, Listed
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.simulator.users import generate_users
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
    **settings: Any,
) -> dict[str, Any]:
    """Hold the simulator ``run`` against the held-out days of its log. Returns the content of ``fidelity.json``.

    ``trained_policies``, the simulator with a ``second_seed``, and NO Encoder and NO Decoder (``ablations``)
    are trained on the same split when first needed, and kept in the cache.
    """
    given, dataset = gather(config_files, settings, dataset)
    given.pop("model", None)
    Simulator(run)
    trained, output = load(run, **given), output_folder(output, "fidelity")
    own = trained.settings
    policies = rows_of(trained_policies, data_settings(own)) if trained_policies else []
    require_free(output, own.overwrite)
    data = trained.own_split(dataset)
    study = Study.of(trained, data, split)
    enough = study.user_count(study.rows) >= ENOUGH

    def variant(**changes: Any) -> Study:
        return Study.of(cached_run(trained.kind, own.model_copy(update=changes), data), data, split)

    def rng(check: int) -> np.random.Generator:
        return np.random.default_rng([own.seed, check])

    runs = {row.label: cached_run(row.kind, row.settings, data) for row in policies if enough}
    twin = variant(seed=own.seed + 1, gan_steps=0) if second_seed and enough else None
    ablated = {
        f"NO {part.title()}": variant(**{part: False})
        for part in ("encoder", "decoder")
        if ablations and enough
    }
    logger.info("Running the checks")
    found = (
        check_decisions(study, runs, rng(0))
        | _users(study, rng(1))
        | check_slates(study, rng(2))
        | check_lists(study, rng(3))
        | check_likeness(study, ablated, rng(4))
        | check_exploits(study, twin, rng(5))
        | show_visits(study, rng(6))
    )
    summary = {
        "format": 1,
        **{key: trained.result[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "split": split,
        "verdict": _in_short(found) + f" Its log is {UNCALIBRATED}." * data.log.clicks_only,
        "verdicts": {name: asdict(verdict) for name, verdict in found.verdicts.items()},
        **{name: {"value": None, "low": None, "high": None} for name in ("classifier_auc", "policy_tau")},
        **{name: estimate.json() for name, estimate in found.figures.items()},
    }
    with staged(output, SUMMARY) as draft:
        write_report(draft / "report.html", summary, found)
        write_json(draft / SUMMARY, summary)
    return summary | {"output": str(output)}


def _users(study: Study, rng: np.random.Generator) -> Findings:
    log = study.data.log
    train = study.data.split.rows("train")
    new = study.rows[~np.isin(log.user[study.rows], log.user[train])]
    held_out, training = (study.users[np.unique(log.reader[rows])] for rows in (new, train))
    generated, untrained = (
        generate_users(study.simulator, max(1, len(held_out)), rng),
        copy.deepcopy(study.simulator),
    )
    for weight in untrained.generator.network.parameters():
        weight.zero_()
    return check_users(
        generated, generate_users(untrained, len(generated), rng.spawn(1)[0]), held_out, training, rng
    )


def _in_short(found: Findings) -> str:
    def named(outcome: str) -> list[str]:
        return [
            name.replace("_", " ") for name, verdict in found.verdicts.items() if verdict.outcome == outcome
        ]

    passed, failed, unknown = named("pass"), named("fail"), named("too little data")
    if not passed and not failed:
        return "There is too little held-out data to say whether this simulator can be trusted."
    words = f"This simulator passes {len(passed)} of {len(passed) + len(failed)} checks"
    words += f", and fails on {', '.join(failed)}." if failed else "."
    return words + (f" There is too little data to judge {', '.join(unknown)}." if unknown else "")
