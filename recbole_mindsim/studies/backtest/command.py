"""The command ``backtest``. A *treated* arm of the past test is any but the control."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator

from recbole_mindsim.core.errors import InputError, excerpt
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import checked, defaults, resolve
from recbole_mindsim.core.settings import MACHINE_SETTINGS, Folder, Settings, by_commas
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.formats.attribute_columns import canonical
from recbole_mindsim.data.sources import Dataset, fingerprint, read_log
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.rl.policy import LOGGED
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.reader.replications import plan_replications
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.backtest.actual import Units, reader_units
from recbole_mindsim.studies.backtest.past_test import PastTest
from recbole_mindsim.studies.backtest.replayed import replayed_gains
from recbole_mindsim.studies.backtest.report import CHECKED_FIGURES, Backtest, notes, verdict, write_report
from recbole_mindsim.studies.compare.arms import Arm, open_arms
from recbole_mindsim.studies.compare.evidence import BACKTEST_REPORT
from recbole_mindsim.studies.compare.site import SiteExperiment, SiteSettings, on_site
from recbole_mindsim.studies.entries import one_model
from recbole_mindsim.studies.train import train_run

_SIMULATOR_FOLDER = "simulator"
_FORECAST_SETTINGS = {
    "replications",
    "retrain_hours",
    "slate_size",
    "pool_size",
    "history_length",
    "position_bias",
    "no_click_leaving",
    "single_click",
}
"""These settings are those of ``compare``. All others are for training the simulator."""


def _arm_name(arm: Any) -> str:
    """Return the name of an arm as a log spells it. So 2.0 becomes "2", and True becomes "true"."""
    return str(canonical(pa.array([str(arm)]))[0].as_py())


def _by_arm(given: Any) -> Any:
    """Turn text such as ``a=popular,b=module:Class`` into a dict."""
    if isinstance(given, str):
        pairs = [pair.split("=", maxsplit=1) for pair in by_commas(given)]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError("it should be pairs such as a=popular,b=module:Class")
        given = dict(pairs)
    return {_arm_name(arm): policy for arm, policy in given.items()} if isinstance(given, dict) else given


@checked
def backtest(
    dataset: Dataset,
    control: Annotated[str, BeforeValidator(_arm_name)],
    policies: Annotated[dict[str, Any], BeforeValidator(_by_arm)] | None = None,
    model: str | type | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> Backtest:
    """Forecast an A/B test that has already run, and put the forecast beside what really happened.

    The simulator is trained on the days before the test. Of the test itself, it sees only the control arm.

    Args:
        dataset: A log whose column ``arm`` names the arm of each row during the test.
        control: The name of the control arm.
        policies: The recommender of each arm, by the arm's name, as ``compare`` takes them. The control's is
            ``"logged"`` by default. Without any, each arm's logged slates are replayed, which checks clicks alone.
        model: The simulator's user model, as for ``train``; by default MINDSim.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: Those of ``train``, and ``replications``, ``retrain_hours`` and the slates' of ``compare``.

    Returns:
        The content of ``backtest.json``, with the DataFrame ``table``.

    Example:
        >>> recbole_mindsim.backtest(log, control="a", policies={"b": MyRecommender}).table
    """
    given, _ = gather(config_files, settings, dataset)
    forecast_values = {key: given.pop(key) for key in _FORECAST_SETTINGS & given.keys()}
    if not policies and (site_keys := sorted(forecast_values.keys() - {"replications"})):
        raise InputError(
            f"{site_keys[0]} applies only with policies. Without them, the logged slates are replayed."
        )
    kind = one_model(model, given, flags=settings.keys() - _FORECAST_SETTINGS)
    training = kind.settings(given | {"build_simulator": True})
    output = output_folder(output, "backtest")
    require_free(output, training.overwrite)
    log = read_log(dataset, training)
    test = PastTest.of(log, control, training.test_start.timestamp() if training.test_start else None)
    site_settings = _site_settings(test, training, forecast_values)
    arms = open_arms(_policies_in_order(test, policies), site_settings, model) if policies else None

    run = _train_simulator(test, kind, training, output / _SIMULATOR_FOLDER)
    rows = (
        _rows_on_site(test, run, arms, site_settings) if arms else _rows_by_replay(test, run, site_settings)
    )
    result = Backtest(
        format=1,
        log=log.title,
        # A later forecast quotes this backtest if it uses this simulator, or another of the same log.
        log_fingerprint=fingerprint(log),
        simulator=run.folder.fingerprint(),
        mode="site" if arms else "replay",
        control=control,
        first_day=f"{datetime.fromtimestamp(test.start, UTC):%Y-%m-%d}",
        days=test.day_count,
        readers=test.reader_counts,
        has_unequal_arms=test.has_unequal_arms,
        rows=rows,
    )
    result["verdict"] = verdict(result)
    result["notes"] = notes(result)
    with staged(output, BACKTEST_REPORT, overwrite=True) as draft:
        write_report(draft, result)
        write_json(draft / BACKTEST_REPORT, result)
    result["output"] = str(output)
    return result


def _site_settings(test: PastTest, training: Settings, forecast_values: dict[str, Any]) -> SiteSettings:
    """Return the settings for playing the test's days."""
    values = training.model_dump(include={"seed", *(MACHINE_SETTINGS & SiteSettings.model_fields.keys())})
    values |= {"split": "test", "days": test.day_count, "skip_checks": training.skip_checks}
    return resolve(SiteSettings, defaults(), values | forecast_values)


def _policies_in_order(test: PastTest, policies: dict[str, Any]) -> dict[str, Any]:
    """Return the policy of each arm, in the order of the test's arms."""
    policies = {test.control: LOGGED} | policies
    for arm in sorted(policies.keys() ^ test.rows_by_arm.keys()):
        problem = (
            "names it, and the log has no such arm" if arm in policies else "has no recommender for this arm"
        )
        raise InputError(f"{excerpt(arm)}: policies {problem}. The arms are {', '.join(test.rows_by_arm)}.")
    return {arm: policies[arm] for arm in test.rows_by_arm}


def _train_simulator(test: PastTest, kind: ModelKind, training: Settings, output: Path) -> Run:
    """Train a simulator on what may be known of ``test``. The control arm's days of the test are its test days."""
    cuts = {
        "valid_start": training.valid_start or datetime.fromtimestamp(test.valid_start, UTC),
        "test_start": datetime.fromtimestamp(test.start, UTC),
    }
    training = kind.settings(dict(training) | cuts)
    if not training.makes_simulator or training.protocol != "time":
        raise InputError(
            "A backtest needs a simulator that is split by time. Leave out ranking_only and protocol."
        )
    known_log = test.known_log()
    return train_run(kind, training, split_log(known_log, training), known_log, output, training.overwrite)


def _rows_on_site(
    test: PastTest, run: Run, arms: dict[str, Arm], settings: SiteSettings
) -> list[dict[str, Any]]:
    """Let each arm's recommender serve the control's readers on the simulated site, and return the result's rows."""
    simulator = load_simulator(run)
    experiment = SiteExperiment.prepared(run.folder, simulator, arms, settings)
    forecast = on_site(experiment, Workers(None, None, use_gpu=False)).summary["policies"]
    units, values_by_figure = reader_units(test)
    # A log without empty slates has not recorded all slates and visits.
    names = CHECKED_FIGURES if simulator.response.has_empty_slates else ("clicks", "seconds")
    rows = []
    for name in names:
        gains = [Estimate.read(forecast[arm]["all"].get(name, {}).get("gain", {})) for arm in list(arms)[1:]]
        if name == "clicks" or np.isfinite([gain.value for gain in gains]).any():
            rows += _rows(test, name, gains, units, values_by_figure[name])
    return rows


def _rows_by_replay(test: PastTest, run: Run, settings: SiteSettings) -> list[dict[str, Any]]:
    """Replay each arm's logged slates, and return the result's rows."""
    gains, units = replayed_gains(test, run, plan_replications(settings.replications, settings.seed))
    clicks = test.log.clicks.lengths[test.rows]
    return _rows(test, "clicks", gains, units, clicks.astype(float))


def _rows(
    test: PastTest, figure: str, forecasts: list[Estimate], units: Units, values: np.ndarray
) -> list[dict[str, Any]]:
    """Return a row for each treated arm, which puts its forecast beside the gain in the real ``values`` [units]."""
    _, *treated = test.rows_by_arm
    estimates = zip(treated, forecasts, units.gains(values), units.gains(units.adjusted(values)), strict=True)
    return [
        {
            "arm": arm,
            "figure": figure,
            "forecast": forecast.json(),
            "actual": actual.json(),
            "adjusted": adjusted.json(),
            "is_miss": bool(
                abs(forecast.value - adjusted.value) > math.hypot(forecast.margin, adjusted.margin)
            ),
        }
        for arm, forecast, actual, adjusted in estimates
    ]
