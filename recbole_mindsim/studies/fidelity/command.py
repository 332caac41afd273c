"""Implement the command ``fidelity``, which runs every check of a simulator and writes the report.

A ``Study`` pairs a simulator with its log's held-out impressions, ``study.rows``. Each check returns ``Findings``,
which are figures and verdicts by name, and ``|`` merges them.
"""

import logging
import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.core.settings import Folder, Listed, Settings
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.data.splits import Split
from recbole_mindsim.runs.folder import RunFolder, RunSource
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.simulator.stored import require_simulator
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.entries import entries_of
from recbole_mindsim.studies.fidelity.clicks import check_lists, check_slates
from recbole_mindsim.studies.fidelity.decisions import check_decisions
from recbole_mindsim.studies.fidelity.exploits import check_exploits
from recbole_mindsim.studies.fidelity.findings import Findings, summarise_verdicts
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
from recbole_mindsim.studies.report import console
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
    overrides, dataset = gather(config_files, settings, dataset, for_training=False)
    overrides.pop("model", None)  # a config file must not make this command import the class that it names
    trained = load(RunFolder.open(run, model, **overrides))
    output = output_folder(output, "fidelity")
    run_settings = trained.settings
    require_simulator(trained.folder)
    if ablations and not run_settings.ablations():
        raise InputError(
            f"ablations are MINDSim's NO Encoder and NO Decoder, and {trained.path} is a run of {trained.kind.name}."
        )
    # An entry is a model with its label and settings. Each gets the run's settings on data, so it sees the same log.
    policy_entries = entries_of(trained_policies, data_settings(run_settings)) if trained_policies else []
    require_free(output, run_settings.overwrite)
    split_log = trained.training_split(dataset)
    study = Study.of(trained, split_log, split)

    policy_runs: dict[str, Run] = {}
    second_seed_study = None
    ablation_studies: dict[str, Study] = {}
    # With too few held-out users, the checks that need these models give no result, so none is trained.
    if study.user_count(study.rows) >= MIN_HELD_OUT_USERS:
        for entry in policy_entries:
            policy_runs[entry.label] = cached_run(entry.kind, entry.settings, split_log)
        if second_seed:
            # The second simulator only has to click, so ``for_ranking`` skips the training that the rest of one needs.
            reseeded = run_settings.for_ranking().model_copy(update={"seed": run_settings.seed + 1})
            second_seed_study = _retrained_study(trained, reseeded, split_log, split)
        if ablations:
            for name, changes in run_settings.ablations().items():
                ablated = run_settings.model_copy(update=changes)
                ablation_studies[name] = _retrained_study(trained, ablated, split_log, split)

    findings = _run_checks(study, policy_runs, second_seed_study, ablation_studies, run_settings.seed)
    summary = _summarise(trained, split_log, split, findings)
    # The files are written into a draft folder, and move into ``output`` only if all of them succeed.
    with staged(output, SUMMARY, run_settings.overwrite) as draft:
        write_report(draft / "report.html", summary, findings)
        write_json(draft / SUMMARY, summary)
    return console.Summary(summary | {"output": str(output)}, console.fidelity)


def _retrained_study(run: Run, settings: Settings, split_log: Split, part: str) -> Study:
    """Return the study of the run's model under other ``settings``. It is trained unless the cache holds it."""
    return Study.of(cached_run(run.kind, settings, split_log), split_log, part)


def _run_checks(
    study: Study,
    policy_runs: dict[str, Run],
    second_seed_study: Study | None,
    ablation_studies: dict[str, Study],
    seed: int,
) -> Findings:
    """Run every group of checks in turn, log how long each took, and return their merged findings.

    ``policy_runs`` are the trained models to rank. The other studies are of the same simulator, trained with another
    seed or without one of its parts. They are None or empty if those were not trained.
    """

    def rng(stream: int) -> np.random.Generator:
        """Return a separate random stream for one check, so that no check's draws depend on another's."""
        return np.random.default_rng([seed, stream])

    checks = {
        "decisions": lambda: check_decisions(study, policy_runs, rng(0)),
        "generated users": lambda: check_generator(study, rng(1)),
        "clicks": lambda: check_slates(study, rng(2)) | check_lists(study, rng(3)),
        "slices": lambda: check_slices(study, rng(10)),
        "whole visits": lambda: check_free_run(study, rng(11)) | response_slopes(study, rng(12)),
        "likeness": lambda: check_likeness(study, ablation_studies, rng(4)),
        "exploits": lambda: check_exploits(study, second_seed_study, rng(5)) | sample_episodes(study, rng(6)),
        "visits": lambda: check_visits(study, rng(7)),
        "histories": lambda: check_histories(study, rng(8)),
        "long exploits": lambda: check_optimiser(study, rng(9)),
    }
    findings = Findings()
    for number, (name, check) in enumerate(checks.items(), 1):
        started = time.perf_counter()
        findings = findings | check()
        logger.info("Checked %s, %d of %d (%.1f s)", name, number, len(checks), time.perf_counter() - started)
    return findings


def _summarise(run: Run, split_log: Split, part: str, findings: Findings) -> dict[str, Any]:
    """Return the content of ``fidelity.json``: what was checked, the verdicts, and every figure with its interval.

    ``verdict`` is the overall summary as text. ``verdicts`` holds each check's ``outcome``, and its explanation as
    ``words``. ``part`` is "valid" or "test".
    """
    overall_verdict = summarise_verdicts(findings)
    # Such a log does not record what was shown and ignored. ``UNCALIBRATED`` warns that click rates are then unknown.
    if split_log.log.clicks_only:
        overall_verdict += f" Its log is {UNCALIBRATED}."
    return {
        "format": 1,
        # "protocol" is how the log was split, and "earlier_clicks" whether a model saw earlier held-out clicks.
        **{key: run.result[key] for key in ("dataset", "protocol", "earlier_clicks")},
        "split": part,
        "simulator": run.folder.fingerprint(),
        "verdict": overall_verdict,
        "verdicts": {name: asdict(verdict) for name, verdict in findings.verdicts.items()},
        # The two headline figures are always present. They stay empty unless a check has measured them.
        **{name: {"value": None, "low": None, "high": None} for name in ("classifier_auc", "policy_tau")},
        **{name: estimate.json() for name, estimate in findings.figures.items()},
    }
