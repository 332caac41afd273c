"""Writes the page, the plots and the tables of an A/B test.

``summary`` is the content of ``compare.json``, and a ``simulator`` is one entry of its list "simulators". In a policy's
results, "all" is the segment of all readers, and "return" is the metric by which the policies are judged. The
summary's "env" is None if the site was played.
"""

import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import env_in_words
from recbole_mindsim.studies.compare.first_screen import first_screen, question
from recbole_mindsim.studies.compare.result import Comparison
from recbole_mindsim.studies.compare.tables import (
    SITE_FIGURES,
    SITE_FIGURES_NOTE,
    main_table,
    pair_tables,
    site_tables,
)
from recbole_mindsim.studies.compare.verdict import caveats, label_with_remark, main_figure, simulator_name
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Bullets, Heading, Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, write_frame, write_tables

Curve = list[dict[str, float | None]]
"""A curve has an estimate for each day or each step, in the form that ``Estimate.json`` gives."""

_MAX_PANELS_IN_ROW = 5
_MAX_MARKED_POINTS = 7  # a longer curve is clear enough as a plain line


def write_report(folder: Path, comparison: Comparison) -> None:
    """Write ``report.html`` to ``folder``, and each of its plots and tables as files too."""
    is_site = not comparison["env"]
    simulators = comparison["simulators"]
    # "played" is a paragraph on how the test was set up.
    parts: list[Part] = [*first_screen(comparison), Heading("Method"), comparison["played"]]
    parts.append(Bullets([sentence for sentence in caveats(comparison) if not _is_on_page(sentence, parts)]))
    for number, simulator in enumerate(simulators, start=1):
        plots = {
            "gains": _plot_gains(comparison, simulator),
            "curves": _plot_by_day(simulator) if is_site else _plot_by_step(simulator),
        }
        heading = f"Tables: {simulator_name(comparison, simulator)}" if len(simulators) > 1 else "Tables"
        parts += [Heading(heading), main_table(comparison, simulator), *pair_tables(comparison, simulator)]
        if is_site:
            parts += site_tables(comparison, simulator)
        parts.append(plots["curves"])
        # ``env_in_words`` adds a remark if an environment's rules are assumed, and ``label`` escapes text for
        # Matplotlib.
        title = "Simulated " + figures.label(
            f"episodes of {env_in_words(comparison['env'])}" if comparison["env"] else "site"
        )
        suffix = f"-{number}" if number > 1 else ""
        for name, plot in plots.items():
            plot.figure.suptitle(title, fontsize="small")
            for extension in ("png", "pdf"):
                plot.figure.savefig(folder / f"{name}{suffix}.{extension}", dpi=150)
    write_frame(folder / "compare.csv", comparison.table)
    write_frame(folder / "by_day.csv", comparison.by_day)
    write_tables(folder, "compare", [part for part in parts if isinstance(part, Table)])
    write_page(folder / "report.html", question(comparison), parts)


def _is_on_page(sentence: str, parts: list[Part]) -> bool:
    """Return whether one of the lists among ``parts`` already has ``sentence``."""
    return any(sentence in part.points for part in parts if isinstance(part, Bullets))


def _plot_gains(summary: dict[str, Any], simulator: dict[str, Any]) -> Plot:
    """Plot each policy's gain over the baseline as a dot with its interval."""
    baseline, *challengers = summary["policies"]
    gains = {}
    for label in challengers:
        gain = simulator["policies"][label]["all"]["return"]["gain"]
        # The remark says if the policy has an advantage that no live recommender has.
        gains[label_with_remark(summary, label)] = Estimate.read(gain)
    height = 1.2 + 0.3 * len(challengers)  # in inches
    figure, (axes,) = figures.panels(count=1, width=7, height=height)
    figures.dots(
        axes, gains, figures.label(f"Gain in {main_figure(summary)} over {baseline}"), reference_line=0
    )
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    return Plot(figure, "A bar that crosses zero means that the simulator cannot tell the two apart.")


def _plot_by_day(simulator: dict[str, Any]) -> Plot:
    """Plot each policy's metrics on the site against the day, with a panel for each metric."""
    # ``SITE_FIGURES`` gives the title of each metric that the site may have, by its name.
    curves = {}
    for label, policy in simulator["policies"].items():
        curves[label] = {
            style.title: [day[name]["mean"] for day in policy["by_day"]]
            for name, style in SITE_FIGURES.items()
            if name in policy["all"] and name != "slates"
        }
    return Plot(
        _draw_panels(curves, x_label="day"),
        f"Each day on its own, over the whole audience. The last may be part of one. {SITE_FIGURES_NOTE}",
    )


def _plot_by_step(simulator: dict[str, Any]) -> Plot:
    """Plot each policy's metrics against the step, for the episodes' first slates, with a panel for each metric."""
    curves = {label: policy["by_step"] for label, policy in simulator["policies"].items()}
    return Plot(
        _draw_panels(curves, x_label="slate"),
        "Among the users who get that far. Diversity is one minus the mean cosine within a slate. Coverage is the "
        "share of the news offered so far that a user was shown. Concentration is the share of all showings that go "
        "to the top 1% of the news.",
    )


def _draw_panels(curves: dict[str, dict[str, Curve]], x_label: str) -> Figure:
    """Draw panels with a line for each policy. ``curves`` is keyed by the policy, and then by the panel's title."""
    titles = list(next(iter(curves.values())))
    row_count = math.ceil(len(titles) / _MAX_PANELS_IN_ROW)
    column_count = math.ceil(len(titles) / row_count)
    width = 2.8 * column_count  # in inches
    height = 0.8 + 2.3 * row_count
    figure, panels = figures.panels(len(titles), width, height, row_count)
    for axes, title in zip(panels, titles, strict=True):
        for policy_curves in curves.values():
            _draw_curve(axes, policy_curves[title])
        axes.set_xlabel(x_label)
        axes.set_title(title, fontsize="medium")
        axes.locator_params("x", integer=True)
    legend_labels = [figures.label(label) for label in curves]
    figure.legend(panels[0].get_lines(), legend_labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_curve(axes: Axes, curve: Curve) -> None:
    """Draw a line through the curve's values, within a band for their intervals."""
    points = [Estimate.read(point) for point in curve]
    x_values = range(1, len(points) + 1)
    marker = "." if len(points) <= _MAX_MARKED_POINTS else None
    axes.plot(x_values, [point.value for point in points], marker=marker)
    axes.fill_between(x_values, [point.low for point in points], [point.high for point in points], alpha=0.2)
