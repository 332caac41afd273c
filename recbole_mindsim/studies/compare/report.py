"""An A/B test's verdict, tables and page, from its summary."""

from pathlib import Path
from typing import Any

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import in_words
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Heading, Part, Plot, write_page
from recbole_mindsim.studies.report.tables import UNCALIBRATED, Table, write_csv

_WORDS = {"better": "earns more than", "worse": "earns less than", "cannot tell": "cannot be told from"}


def verdict(summary: dict[str, Any]) -> list[str]:
    """A sentence for each policy, one on agreement, and each simulator's limits."""
    simulators, (baseline, *others) = summary["simulators"], summary["policies"]
    lines, disputed, unsure = [], [], []
    for label in others:
        found = [own["policies"][label] for own in simulators]
        places = [f" in {own['run']}" * (len(simulators) > 1) for own in simulators]
        gains = [
            f"{Estimate.read(own['all']['return']['gain']):+.1%}{place}"
            for own, place in zip(found, places, strict=True)
        ]
        clear = {own["outcome"] for own in found} - {"cannot tell"}
        if len(clear) == 1 and any(own["outcome"] not in clear for own in found):
            unsure.append(label)
            lines.append(
                f"{label} {_WORDS[clear.pop()]} {baseline} where a simulator can tell: {'; '.join(gains)}."
            )
        elif len(clear) < 2:
            lines.append(f"{label} {_WORDS[found[0]['outcome']]} {baseline}: {'; '.join(gains)}.")
        else:
            disputed.append(label)
            lines.append(f"Whether {label} beats {baseline} depends on the simulator: {'; '.join(gains)}.")
    if len(simulators) == 1:
        lines.append(
            "This is one simulator's answer. Add one of another model to --run to see whether they agree."
        )
    elif disputed:
        lines.append(f"The simulators disagree on {', '.join(disputed)}.")
    elif unsure:
        lines.append(f"No simulator contradicts another, but not all can tell on {', '.join(unsure)}.")
    else:
        lines.append("The simulators agree.")
    for own in simulators:
        shares = {label: each["unfamiliar_slates"] for label, each in own["policies"].items()}
        lines += [f"{own['run']}: {line}" for line in in_words(own["assumed"])]
        if None not in shares.values():
            listed = ", ".join(f"{share:.0%} for {label}" for label, share in shares.items())
            lines.append(f"{own['run']}: Slates unlike any in the log were {listed}.")
        missing = f"no fidelity report was found. recbole-mindsim fidelity --run={own['run']} makes one."
        lines.append(f"Fidelity of {own['run']}: {own['fidelity'] or missing}")
    return lines


def main_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    def row(label: str, own: dict[str, Any]) -> list[str]:
        differences = (Estimate.read(own[name]["return"]["difference"]) for name in simulator["segments"])
        cells = [f"{each:+.2f}" * (own["outcome"] != "baseline") for each in differences]
        return [label, f"{Estimate.read(own['all']['return']['mean']):.2f}", *cells]

    origin = simulator["trained_on"] + f", {UNCALIBRATED}" * simulator["clicks_only"]
    return Table(
        f"{simulator['run']}, a simulator of {origin}: {summary['env']}, "
        f"{summary['settings']['split']} days (synthetic data)",
        ["Policy", f"{summary['settings'].get('reward', 'clicks').title()} an episode"]
        + [f"Difference, {name} ({own['users']:,} users)" for name, own in simulator["segments"].items()],
        [row(label, own) for label, own in simulator["policies"].items()],
        f"{summary['users']:,} episodes for each policy. Differences are from {summary['policies'][0]}, and paired. "
        "The 95% intervals are over users and fitted responses. "
        "Only the verdict's words are corrected for the number of policies (Holm).",
    )


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    kinds, ends = ("mean", "difference", "gain"), ("value", "low", "high")
    rows = [
        [simulator["run"], label, segment, name, *(found[kind][end] for kind in kinds for end in ends)]
        for simulator in summary["simulators"]
        for label, own in simulator["policies"].items()
        for segment in simulator["segments"]
        for name, found in own[segment].items()
    ]
    header = [f"{kind}_{end}".removesuffix("_value") for kind in kinds for end in ends]
    write_csv(folder / "compare.csv", ["simulator", "policy", "segment", "figure", *header], rows)
    parts: list[Part] = list(summary["verdict"])
    for own in summary["simulators"]:
        parts += [Heading(own["run"]), main_table(summary, own), curves_by_step(own["policies"])]
    write_page(folder / "report.html", "Which policy is better, in simulation?", parts)


def curves_by_step(policies: dict[str, Any]) -> Plot:
    names = list(next(iter(policies.values()))["by_step"])
    figure, panels = figures.panels(len(names), 2.8 * len(names), 3)
    for axes, name in zip(panels, names, strict=True):
        for label, own in policies.items():
            points = [Estimate.read(point) for point in own["by_step"][name]]
            steps = range(1, len(points) + 1)
            axes.plot(steps, [each.value for each in points], label=figures.label(label))
            axes.fill_between(steps, [each.low for each in points], [each.high for each in points], alpha=0.2)
        axes.set(xlabel="slate", title=name)
        axes.locator_params("x", integer=True)
    lines = panels[0].get_lines()
    figure.legend(
        lines, [figures.label(own) for own in policies], loc="outside lower center", ncols=4, frameon=False
    )
    return Plot(
        figure,
        "Among the users who get that far. Diversity is one minus the mean cosine within a slate. Coverage is the "
        "share of the news offered so far that a user was shown. Concentration is the share of all showings that go "
        "to the top 1% of the news.",
    )
