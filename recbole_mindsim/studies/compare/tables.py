"""Builds the tables of an A/B test.

``summary`` is the content of ``compare.json``, and a ``simulator`` is one entry of its list "simulators". A ``policy``
is one policy's results in a simulator, by segment of readers ("all" is everyone) and then by *figure*, which is a
metric. The figure "return" is the main one, by which the policies are judged.

A figure holds three estimates: its "mean", and its "difference" and relative "gain" against the first policy, whose
"outcome" is "baseline". ``main_figure`` gives the main figure's name, and ``label_with_remark`` marks a policy that
has an advantage over any live recommender.
"""

import math
from typing import Any, NamedTuple

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import env_in_words
from recbole_mindsim.studies.compare.verdict import label_with_remark, main_figure
from recbole_mindsim.studies.report.tables import UNCALIBRATED, Table


class FigureStyle(NamedTuple):
    """How a figure is shown in a report."""

    title: str
    number_format: str


SITE_FIGURES = {
    "clicks": FigureStyle("Clicks a reader", ".2f"),
    "seconds": FigureStyle("Seconds of reading a reader", ".0f"),
    "visits": FigureStyle("Visits a reader", ".2f"),
    "slates": FigureStyle("Slates a reader", ".2f"),
    "came_back": FigureStyle("Share who came back", ".1%"),
    "breadth": FigureStyle("Breadth of reading", ".3f"),
    "likeness": FigureStyle("Likeness of readers", ".3f"),
    "gini": FigureStyle("Gini of clicks", ".3f"),
    "age_hours": FigureStyle("Age of what is shown, in hours", ".1f"),
}
SITE_FIGURES_NOTE = (
    "Breadth is the chance that two of one reader's clicks are in different sections. Likeness is the mean cosine "
    "between two readers' mixes of sections. The Gini is 0 when all news on offer is clicked alike, and near 1 when "
    "one takes every click; it is higher in a small audience."
)


def main_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    """Return a table with a row for each policy, which has its main figure and its gain in each segment."""
    segments = simulator["segments"]
    header = ["Policy", main_figure(summary).capitalize()]
    header += [f"Gain, {segment} ({size['users']:,} users)" for segment, size in segments.items()]
    rows = []
    for label, policy in simulator["policies"].items():
        mean = Estimate.read(policy["all"]["return"]["mean"])
        gain_cells = [_gain_cell(policy, segment) for segment in segments]
        rows.append([label_with_remark(summary, label), f"{mean:.2f}", *gain_cells])
    note = (
        f"Gains are over {summary['policies'][0]}, and paired. New users have no history; the others are split at the "
        "median of their activity. Each 95% interval covers luck, what the log leaves open, the assumed constants "
        "and the model's usual error. It stands alone: of twenty equal policies, one will seem to differ."
    )
    return Table(_main_title(summary, simulator), header, rows, note)


def _main_title(summary: dict[str, Any], simulator: dict[str, Any]) -> str:
    """Return a title that names the simulator, its log, and the site or the environment that was played."""
    settings = summary["settings"]
    log_name = simulator["trained_on"]
    # Such a log recorded no unclicked candidates, and ``UNCALIBRATED`` warns that its click rates are not real ones.
    if simulator["clicks_only"]:
        log_name += f", {UNCALIBRATED}"
    # The summary's "env" is None if the site was played.
    if summary["env"]:
        played = f"{env_in_words(summary['env'])}, {settings['split']} days"
    else:
        played = f"{count_of(simulator['days'], 'day')} of the site, from {simulator['first_day']}"
    return f"{simulator['run']}, a simulator of {log_name}: {played} (synthetic data)"


def _gain_cell(policy: dict[str, Any], segment: str) -> str:
    """Format the policy's relative gain in the main figure within ``segment``. The baseline's cell is empty."""
    if policy["outcome"] == "baseline":
        return ""
    return _format_estimate(Estimate.read(policy[segment]["return"]["gain"]), "+.1%")


def site_tables(summary: dict[str, Any], simulator: dict[str, Any]) -> list[Table]:
    """Return the tables that a test on the site has besides the main one."""
    baseline = next(iter(simulator["policies"].values()))
    figure_names = baseline["all"].keys()
    styles = {name: style for name, style in SITE_FIGURES.items() if name in figure_names}
    tables = [_figures_table(summary, simulator, "Beyond the verdict", styles, SITE_FIGURES_NOTE)]

    # A figure whose name starts with "share of" is one section's share of the clicks or of the showings.
    section_styles = {
        name: FigureStyle(name[0].upper() + name[1:], ".1%")  # ``capitalize`` would lower the section's name
        for name in figure_names
        if name.startswith("share of")
    }
    if section_styles:
        note = "These are the sections that the log showed most."
        tables.append(_figures_table(summary, simulator, "Sections", section_styles, note))
    if simulator["live_test"]:
        tables.append(_live_test_table(summary, simulator))
    return tables


def _figures_table(
    summary: dict[str, Any], simulator: dict[str, Any], title: str, styles: dict[str, FigureStyle], note: str
) -> Table:
    """Return a table with a column for each policy, and a row for each figure that ``styles`` names."""
    policies = simulator["policies"]
    header = ["", *(label_with_remark(summary, label) for label in policies)]
    rows = []
    for name, style in styles.items():
        cells = [_figure_cell(policy, name, style.number_format) for policy in policies.values()]
        rows.append([style.title, *cells])
    note = f"After each colon stands the difference from {summary['policies'][0]}. {note}"
    return Table(f"{title} (synthetic data)", header, rows, note)


def _figure_cell(policy: dict[str, Any], name: str, number_format: str) -> str:
    """Format the baseline's mean with its interval, or another policy's bare mean and its difference."""
    figure = policy["all"][name]
    mean = Estimate.read(figure["mean"])
    if policy["outcome"] == "baseline":
        return _format_estimate(mean, number_format)
    bare_mean = _format_estimate(Estimate(mean.value), number_format)
    if "note" in figure:  # it says why there is no difference
        return f"{bare_mean}: the difference {figure['note']}"
    difference = _format_estimate(Estimate.read(figure["difference"]), "+" + number_format)
    return f"{bare_mean}: {difference}"


def _format_estimate(estimate: Estimate, number_format: str) -> str:
    """Format the estimate with its interval, or return "too few" if there was too little data to give it a value."""
    return "too few" if math.isnan(estimate.value) else format(estimate, number_format)


def _live_test_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    """Return the readers that a live test needs, with a row for each gain and a column for each length of test."""
    # Each test holds the readers needed to detect each policy's forecast gain ("policies"), and each of a few fixed
    # relative gains ("gains").
    tests = simulator["live_test"]
    header = ["To detect"]
    for test in tests:
        header.append(f"In {count_of(test['days'], 'day')} (the log had {test['logged_readers']:,} readers)")
    rows = []
    for label in tests[0]["policies"]:
        cells = [_reader_count_cell(test["policies"][label]) for test in tests]
        rows.append([f"The forecast for {label_with_remark(summary, label)}", *cells])
    for gain in tests[0]["gains"]:
        cells = [_reader_count_cell(test["gains"][gain]) for test in tests]
        rows.append([f"A gain of {float(gain):.0%}", *cells])
    note = (
        f"For a power of 80% in a two-sided test at 5% on {main_figure(summary)}, from the spread between the log's "
        "real readers. It counts the readers who come in those days."
    )
    return Table("Readers that a live test would need in each arm", header, rows, note)


def _reader_count_cell(reader_count: int | None) -> str:
    """Format the readers that a live test needs. None means that no size of test could be worked out."""
    return f"{reader_count:,}" if reader_count else "no number is enough"
