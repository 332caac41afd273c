"""An A/B test's tables, from its summary."""

import math
from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import env_in_words
from recbole_mindsim.studies.compare.verdict import main_figure, marked
from recbole_mindsim.studies.report.tables import UNCALIBRATED, Table

FIGURES = {
    "clicks": ("Clicks a reader", ".2f"),
    "seconds": ("Seconds of reading a reader", ".0f"),
    "visits": ("Visits a reader", ".2f"),
    "slates": ("Slates a reader", ".2f"),
    "came_back": ("Share who came back", ".1%"),
    "breadth": ("Breadth of reading", ".3f"),
    "likeness": ("Likeness of readers", ".3f"),
    "gini": ("Gini of clicks", ".3f"),
    "age_hours": ("Age of what is shown, in hours", ".1f"),
}
"""Of the site: each one's words, and its format."""
MEANINGS = (
    "Breadth is the chance that two of one reader's clicks are in different sections. Likeness is the mean cosine "
    "between two readers' mixes of sections. The Gini is 0 when all news on offer is clicked alike, and near 1 when "
    "one takes every click; it is higher in a small audience."
)


def _shown(estimate: Estimate, spec: str) -> str:
    return "too few" if math.isnan(estimate.value) else format(estimate, spec)


def main_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    def row(label: str, own: dict[str, Any]) -> list[str]:
        gains = (Estimate.read(own[name]["return"]["gain"]) for name in simulator["segments"])
        cells = [_shown(each, "+.1%") * (own["outcome"] != "baseline") for each in gains]
        return [marked(summary, label), f"{Estimate.read(own['all']['return']['mean']):.2f}", *cells]

    origin = simulator["trained_on"] + f", {UNCALIBRATED}" * simulator["clicks_only"]
    place = (
        env_in_words(summary["env"])
        if summary["env"]
        else f"{count_of(summary['settings']['days'], 'day')} of the site"
    )
    return Table(
        f"{simulator['run']}, a simulator of {origin}: {place}, {summary['settings']['split']} days (synthetic data)",
        ["Policy", main_figure(summary).capitalize()]
        + [f"Gain, {name} ({own['users']:,} users)" for name, own in simulator["segments"].items()],
        [row(label, own) for label, own in simulator["policies"].items()],
        f"Gains are over {summary['policies'][0]}, and paired. New users have no history; the others are split at the "
        "median of their activity. Each 95% interval covers the luck of the readers and of the fitted responses, and "
        "stands alone: of twenty equal policies, one will seem to differ.",
    )


def site_tables(summary: dict[str, Any], simulator: dict[str, Any]) -> list[Table]:
    """Those beside the main one."""
    policies = simulator["policies"]

    def table(title: str, figures: dict[str, tuple[str, str]], note: str) -> Table:
        def cell(own: dict[str, Any], name: str, spec: str) -> str:
            mean, difference = (Estimate.read(own["all"][name][kind]) for kind in ("mean", "difference"))
            return (
                _shown(mean, spec)
                if own["outcome"] == "baseline"
                else f"{_shown(Estimate(mean.value), spec)}: {_shown(difference, '+' + spec)}"
            )

        rows = [
            [words, *(cell(own, name, spec) for own in policies.values())]
            for name, (words, spec) in figures.items()
        ]
        note = f"After each colon stands the difference from {summary['policies'][0]}. {note}"
        return Table(
            f"{title} (synthetic data)", ["", *(marked(summary, label) for label in policies)], rows, note
        )

    names = next(iter(policies.values()))["all"]
    tables = [
        table("Beyond the verdict", {name: own for name, own in FIGURES.items() if name in names}, MEANINGS)
    ]
    if shares := {name: (name[0].upper() + name[1:], ".1%") for name in names if name.startswith("share of")}:
        tables.append(table("Sections", shares, "These are the sections that the log showed most."))
    return [*tables, live_test_table(summary, simulator)] if simulator["live_test"] else tables


def live_test_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    tests = simulator["live_test"]

    def row(words: str, kind: str, key: str) -> list[str]:
        return [words, *(f"{own[kind][key]:,}" if own[kind][key] else "no number is enough" for own in tests)]

    return Table(
        "Readers that a live test would need in each arm",
        [
            "To detect",
            *(
                f"In {count_of(own['days'], 'day')} (the log had {own['logged_readers']:,} readers)"
                for own in tests
            ),
        ],
        [
            row(f"The forecast for {marked(summary, label)}", "policies", label)
            for label in tests[0]["policies"]
        ]
        + [row(f"A gain of {float(gain):.0%}", "gains", gain) for gain in tests[0]["gains"]],
        f"For a power of 80% in a two-sided test at 5% on {main_figure(summary)}, from the spread between the log's "
        "real readers. It counts the readers who come in those days.",
    )
