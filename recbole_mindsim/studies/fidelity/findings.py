"""Define what a fidelity check returns, and how its figures become a verdict.

``MIN_HELD_OUT_USERS`` is the smallest sample on which a check gives a verdict.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS


@dataclass(frozen=True)
class Verdict:
    """Hold the outcome of one check, and the sentence that explains it in the report."""

    outcome: Literal["pass", "fail", "unclear", "too little data"]
    words: str  # the explanation, with the measured figures; ``fidelity.json`` stores it under this name


def within(figure: Estimate, low: float = -np.inf, high: float = np.inf) -> bool | None:
    """Return whether the figure's 95% interval lies between the limits, or None if it spans one of them.

    The limit ``low`` is exclusive, and ``high`` is inclusive.
    """
    if figure.high <= low or figure.low > high:
        return False
    if low < figure.low and figure.high <= high:
        return True
    return None


def make_verdict(conditions: list[bool | None], pass_text: str, fail_text: str, facts: str) -> Verdict:
    """Return the verdict of a check that passes only if all ``conditions`` are true.

    One false condition fails the check. Otherwise, a condition that is None, because the data cannot settle it, leaves
    the check unclear. The verdict's sentence always ends with ``facts``, which states the measured figures.
    """
    settled_conditions = [condition for condition in conditions if condition is not None]
    if not all(settled_conditions):
        return Verdict("fail", f"{fail_text}: {facts}")
    if None in conditions:
        return Verdict("unclear", f"The data cannot settle this: {facts}")
    return Verdict("pass", f"{pass_text}: {facts}")


@dataclass
class Findings:
    """Hold the results of one or more checks. ``first | second`` merges two of them.

    ``figures`` and ``verdicts`` go into ``fidelity.json``, while ``extras`` are only shown in the report. A figure's
    name has no suffix for the simulator, ``_real`` for the real reference and ``_trivial`` for a control without skill.
    """

    figures: dict[str, Estimate] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.figures | other.figures, self.verdicts | other.verdicts, self.extras | other.extras
        )


def too_little_data(count: int, description: str, *check_names: str) -> Findings:
    """Return the verdict "too little data" for each named check.

    ``description`` says what there are only ``count`` of, such as "held-out users".
    """
    verdict = Verdict(
        "too little data",
        f"No verdict: there are {count} {description}, and this check needs {MIN_HELD_OUT_USERS}.",
    )
    return Findings(verdicts=dict.fromkeys(check_names, verdict))


def summarise_verdicts(findings: Findings) -> str:
    """Summarise all verdicts in a few sentences, which name the checks that did not pass."""
    passed = _checks_with_outcome(findings, "pass")
    failed = _checks_with_outcome(findings, "fail")
    unclear = _checks_with_outcome(findings, "unclear")
    lacking_data = _checks_with_outcome(findings, "too little data")
    verdict_count = len(passed) + len(failed) + len(unclear)
    if not verdict_count:
        return "There is too little held-out data to say whether this simulator can be trusted."

    summary = f"This simulator passes {len(passed)} of {verdict_count} checks"
    if lacking_data:
        summary += " that could be run"
    if failed:
        summary += f", and fails on {', '.join(failed)}"
    summary += "."
    if unclear:
        summary += f" It is unclear on {', '.join(unclear)}."
    if lacking_data:
        summary += f" There is too little data to judge {', '.join(lacking_data)}."
    return summary


def _checks_with_outcome(findings: Findings, outcome: str) -> list[str]:
    """Return the names of the checks that had this outcome, with spaces in place of underscores."""
    return [
        name.replace("_", " ") for name, verdict in findings.verdicts.items() if verdict.outcome == outcome
    ]
