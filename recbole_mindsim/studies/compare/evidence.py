"""Finds the reports of ``fidelity`` and of ``backtest`` that a forecast quotes.

A *fingerprint* is a digest that identifies a run, or a log, wherever it lies. A report's "verdict" is its result in a
sentence or two.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import finish_interrupted_swap
from recbole_mindsim.core.storage import read_versioned
from recbole_mindsim.runs.folder import RunFolder

BACKTEST_REPORT = "backtest.json"
_REPORT_FILES = {"fidelity": "fidelity.json", "backtest": BACKTEST_REPORT}


def quoted_verdicts(folders: list[RunFolder], named_reports: list[Path]) -> list[dict[str, str | None]]:
    """Return for each simulator the verdict of its "fidelity" report and of its "backtest", or None without one.

    A report that the user named counts, or else the newest in ``saved``, or in or beside a simulator. A backtest
    concerns the simulator that it trained, and any other of the same log. One that is named is quoted for all.
    """
    verdicts: list[dict[str, str | None]] = [dict.fromkeys(_REPORT_FILES) for _ in folders]
    for kind, report in _nearby_reports(folders):
        for folder, folder_verdicts in zip(folders, verdicts, strict=True):
            if _concerns(report, folder):
                folder_verdicts[kind] = str(report.get("verdict"))
    for named_path in named_reports:
        kind, report = _named_report(named_path)
        is_concerned = [kind == "backtest" or _concerns(report, folder) for folder in folders]
        if not any(is_concerned):
            raise InputError(
                f"{named_path} is not a backtest, or a fidelity report of one of these simulators. "
                "Run fidelity on it again."
            )
        for index in range(len(folders)):
            if is_concerned[index]:
                verdicts[index][kind] = str(report.get("verdict"))
    return verdicts


def _concerns(report: dict[str, Any], folder: RunFolder) -> bool:
    """Return whether ``report`` is about the simulator in ``folder``, or is a backtest on its log."""
    is_of_same_log = report.get("log_fingerprint") == folder.result["dataset"]["fingerprint"]
    return is_of_same_log or report.get("simulator") == folder.fingerprint()


def _nearby_reports(folders: list[RunFolder]) -> list[tuple[str, dict[str, Any]]]:
    """Return the kind and content of each report near the simulators, the oldest first. Damaged ones are skipped."""
    directories = {Path("saved")}
    for folder in folders:
        directories.update((folder.path, folder.path.parent))
    kind_of_path = {
        path: kind
        for kind, file_name in _REPORT_FILES.items()
        for directory in directories
        for pattern in (file_name, f"*/{file_name}")
        for path in directory.glob(pattern)
    }
    reports = []
    for path in sorted(kind_of_path, key=lambda path: path.stat().st_mtime):
        with suppress(InputError, OSError, KeyError, TypeError):
            reports.append((kind_of_path[path], read_versioned(path, newest=1)))
    return reports


def _named_report(named_path: Path) -> tuple[str, dict[str, Any]]:
    """Return the kind and the content of the report that the user named by file or by folder. It is empty if absent."""
    # A command may have been stopped while it moved the report into place.
    finish_interrupted_swap(named_path)
    for kind, file_name in _REPORT_FILES.items():
        if (named_path / file_name).is_file():
            return kind, read_versioned(named_path / file_name, newest=1)
    if not named_path.is_file():
        return "fidelity", {}
    report = read_versioned(named_path, newest=1)
    return "backtest" if "log_fingerprint" in report else "fidelity", report
