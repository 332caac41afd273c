"""An A/B test's page and files."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import env_in_words
from recbole_mindsim.studies.compare.result import Comparison
from recbole_mindsim.studies.compare.tables import FIGURES, MEANINGS, main_table, site_tables
from recbole_mindsim.studies.compare.verdict import main_figure, marked
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Heading, Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, write_csv, write_tables


def write_report(folder: Path, comparison: Comparison) -> None:
    parts: list[Part] = [comparison["played"], *comparison["verdict"]]
    for number, own in enumerate(comparison["simulators"], 1):
        on_site = not comparison["env"]
        plots = {
            "gains": gains(comparison, own),
            "curves": curves_by_day(own) if on_site else curves_by_step(own["policies"]),
        }
        parts += [Heading(own["run"]), main_table(comparison, own), *plots.values()]
        parts += site_tables(comparison, own) if on_site else []
        for name, plot in plots.items():
            plot.figure.suptitle(
                figures.label(env_in_words(comparison["env"] or "Simulated site")) + ", synthetic data",
                fontsize="small",
            )
            for kind in ("png", "pdf"):
                plot.figure.savefig(folder / f"{name}{f'-{number}' * (number > 1)}.{kind}", dpi=150)
    for name, frame in (("compare", comparison.table), ("by_day", comparison.by_day)):
        if len(frame):
            write_csv(
                folder / f"{name}.csv",
                list(frame),
                frame.astype(object).where(frame.notna(), None).to_numpy(),
            )
    write_tables(folder, "compare", [part for part in parts if isinstance(part, Table)])
    write_page(folder / "report.html", "Which policy is better, in simulation?", parts)


def gains(summary: dict[str, Any], simulator: dict[str, Any]) -> Plot:
    baseline, *others = summary["policies"]
    figure, (axes,) = figures.panels(1, 7, 1.2 + 0.3 * len(others))
    found = {
        marked(summary, label): Estimate.read(simulator["policies"][label]["all"]["return"]["gain"])
        for label in others
    }
    figures.dots(axes, found, figures.label(f"Gain in {main_figure(summary)} over {baseline}"), 0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return Plot(figure, "A bar that crosses zero means that the simulator cannot tell the two apart.")


def curves_by_day(simulator: dict[str, Any]) -> Plot:
    series = {
        label: {
            words: [day[name]["mean"] for day in own["by_day"]]
            for name, (words, _) in FIGURES.items()
            if name in own["all"] and name != "slates"
        }
        for label, own in simulator["policies"].items()
    }
    return Plot(
        _curves(series, "day"),
        f"Each day on its own, over the whole audience. The last may be part of one. {MEANINGS}",
    )


def curves_by_step(policies: dict[str, Any]) -> Plot:
    return Plot(
        _curves({label: own["by_step"] for label, own in policies.items()}, "slate"),
        "Among the users who get that far. Diversity is one minus the mean cosine within a slate. Coverage is the "
        "share of the news offered so far that a user was shown. Concentration is the share of all showings that go "
        "to the top 1% of the news.",
    )


def _curves(series: dict[str, dict[str, list[Any]]], unit: str) -> Figure:
    """``series`` is by policy, and then by panel."""
    names = list(next(iter(series.values())))
    rows = math.ceil(len(names) / 5)
    figure, panels = figures.panels(len(names), 2.8 * math.ceil(len(names) / rows), 0.8 + 2.3 * rows, rows)
    for axes, name in zip(panels, names, strict=True):
        for own in series.values():
            points = [Estimate.read(point) for point in own[name]]
            steps = range(1, len(points) + 1)
            axes.plot(steps, [each.value for each in points], marker="." if len(points) < 8 else None)
            axes.fill_between(steps, [each.low for each in points], [each.high for each in points], alpha=0.2)
        axes.set_xlabel(unit), axes.set_title(name, fontsize="medium")
        axes.locator_params("x", integer=True)
    labels = [figures.label(own) for own in series]
    figure.legend(panels[0].get_lines(), labels, loc="outside lower center", ncols=4, frameon=False)
    return figure
