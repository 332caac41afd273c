"""What a check returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.users.realism import ENOUGH


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["pass", "fail", "unclear", "too little data"]
    words: str


def within(figure: Estimate, low: float = -np.inf, high: float = np.inf) -> bool | None:
    """Whether the figure lies between the limits, or None if its interval spans one."""
    if figure.high <= low or figure.low > high:
        return False
    return True if low < figure.low and figure.high <= high else None


def judge(conditions: list[bool | None], good: str, bad: str, facts: str) -> Verdict:
    """One condition that is false fails the check. Otherwise one that is None leaves it unclear."""
    if not all(own for own in conditions if own is not None):
        return Verdict("fail", f"{bad}: {facts}")
    if None in conditions:
        return Verdict("unclear", f"The data cannot settle this: {facts}")
    return Verdict("pass", f"{good}: {facts}")


@dataclass
class Findings:
    """``figures`` and ``verdicts`` go into ``fidelity.json``; ``extras`` are only drawn."""

    figures: dict[str, Estimate] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.figures | other.figures, self.verdicts | other.verdicts, self.extras | other.extras
        )


def too_little(count: int, what: str, *checks: str) -> Findings:
    verdict = Verdict(
        "too little data", f"No verdict: there are {count} {what}, and this check needs {ENOUGH}."
    )
    return Findings(verdicts=dict.fromkeys(checks, verdict))


def in_short(found: Findings) -> str:
    """All verdicts in a sentence or two."""

    def named(outcome: str) -> list[str]:
        return [
            name.replace("_", " ") for name, verdict in found.verdicts.items() if verdict.outcome == outcome
        ]

    passed, failed, unknown = named("pass"), named("fail"), named("too little data")
    if not (passed or failed or named("unclear")):
        return "There is too little held-out data to say whether this simulator can be trusted."
    words = (
        f"This simulator passes {len(passed)} of {len(passed) + len(failed) + len(named('unclear'))} checks"
    )
    words += f", and fails on {', '.join(failed)}." if failed else "."
    words += f" It is unclear on {', '.join(unclear)}." if (unclear := named("unclear")) else ""
    return words + (f" There is too little data to judge {', '.join(unknown)}." if unknown else "")
