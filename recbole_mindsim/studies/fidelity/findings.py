"""What a check returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from recbole_mindsim.model.evaluator.intervals import Estimate

ENOUGH = 100
"""With fewer held-out users than this, a check gives no verdict."""


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["pass", "fail", "too little data"]
    words: str


def judge(passed: bool, good: str, bad: str) -> Verdict:
    return Verdict("pass", good) if passed else Verdict("fail", bad)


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
    if not passed and not failed:
        return "There is too little held-out data to say whether this simulator can be trusted."
    words = f"This simulator passes {len(passed)} of {len(passed) + len(failed)} checks"
    words += f", and fails on {', '.join(failed)}." if failed else "."
    return words + (f" There is too little data to judge {', '.join(unknown)}." if unknown else "")
