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
from recbole_mindsim.studies.compare.figures import FEWEST_USERS_OF_A_SEGMENT
from recbole_mindsim.studies.compare.verdict import (
    label_with_remark,
    main_figure,
    simulator_name,
    simulator_title,
)
from recbole_mindsim.studies.report.tables import Table


class FigureStyle(NamedTuple):
    """How a figure is shown in a report."""

    title: str
    number_format: str


SITE_FIGURES = {
    "clicks": FigureStyle("Clicks per reader", ".2f"),
    "seconds": FigureStyle("Seconds of reading per reader", ".0f"),
    "visits": FigureStyle("Visits per reader", ".2f"),
    "slates": FigureStyle("Lists seen per reader", ".2f"),
    "came_back": FigureStyle("Share who came back", ".1%"),
    "breadth": FigureStyle("Breadth of sections read", ".3f"),
    "likeness": FigureStyle("Likeness of readers' sections", ".3f"),
    "gini": FigureStyle("Clicks on few articles (Gini)", ".3f"),
    "age_hours": FigureStyle("Age of the articles shown", ".1f"),
}
SITE_FIGURES_NOTE = (
    "Breadth is the chance that two of one reader's clicks are in different sections. Likeness is the mean cosine "
    "between two readers' mixes of sections. The Gini is 0 when all articles on offer are clicked alike, and near 1 "
    "when one takes every click; it is higher in a small audience. Ages are in hours."
)


def main_table(summary: dict[str, Any], simulator: dict[str, Any]) -> Table:
    """Return a table with a row for each policy, which has its main figure and its gain in each segment."""
    segments = simulator["segments"]
    header = ["Policy", main_figure(summary).capitalize()]
    header += [f"Gain, {segment} ({count_of(size['users'], 'user')})" for segment, size in segments.items()]
    rows = []
    for label, policy in simulator["policies"].items():
        mean = Estimate.read(policy["all"]["return"]["mean"])
        gain_cells = [_gain_cell(policy, segment) for segment in segments]
        rows.append([label_with_remark(summary, label), f"{mean:.2f}", *gain_cells])
    note = (
        f"Gains are over {summary['policies'][0]}, and paired. New users have no history; the others are split at the "
        "median of their activity, and those at the median count as light. Each 95% interval covers luck, what the "
        "log leaves open, the assumed constants and the model's usual error. The intervals are not corrected for "
        "the number of policies."
    )
    if any(size["users"] < FEWEST_USERS_OF_A_SEGMENT for size in segments.values()):
        note += f" A segment of fewer than {FEWEST_USERS_OF_A_SEGMENT} users has no gain."
    return Table(_main_title(summary, simulator), header, rows, note)


def _main_title(summary: dict[str, Any], simulator: dict[str, Any]) -> str:
    """Return a title that names the simulator, its log, and the site or the environment that was played."""
    settings = summary["settings"]
    prefix = f"{simulator_name(summary, simulator)}. " if len(summary["simulators"]) > 1 else ""
    # The summary's "env" is None if the site was played.
    if summary["env"]:
        played = f"{env_in_words(summary['env'])}, {settings['split']} days"
    else:
        played = f"{count_of(simulator['days'], 'day')} of the site, from {simulator['first_day']}"
    return f"{prefix}Simulated from {simulator_title(simulator)}: {played}"


def _gain_cell(policy: dict[str, Any], segment: str) -> str:
    """Format the policy's relative gain in the main figure within ``segment``. The baseline's cell is empty."""
    if policy["outcome"] == "baseline":
        return ""
    return _format_estimate(Estimate.read(policy[segment]["return"]["gain"]), "+.1%")


def pair_tables(summary: dict[str, Any], simulator: dict[str, Any]) -> list[Table]:
    """Return a table that compares the challengers with each other, or none if there is only one."""
    rows = [
        [pair["policy"], pair["against"], _format_estimate(Estimate.read(pair["gain"]), "+.1%")]
        for pair in simulator["pairs"]
    ]
    header = ["Policy", "Against", f"Gain in {main_figure(summary)}"]
    return [Table("The other pairs", header, rows, "Brackets hold 95% intervals.")] if rows else []


def site_tables(summary: dict[str, Any], simulator: dict[str, Any]) -> list[Table]:
    """Return the tables that a test on the site has besides the main one."""
    baseline = next(iter(simulator["policies"].values()))
    figure_names = baseline["all"].keys()
    styles = {name: style for name, style in SITE_FIGURES.items() if name in figure_names}
    tables = [
        _level_table(simulator),
        _figures_table(summary, simulator, "All figures", styles, SITE_FIGURES_NOTE),
    ]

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


def _level_table(simulator: dict[str, Any]) -> Table:
    """Return the real log's figures beside the simulated ones under the policy "logged"."""
    level = simulator["level"]
    rows = []
    for name, figure in level["figures"].items():
        style = SITE_FIGURES[name]
        row = [style.title, format(figure["real"], style.number_format), "", ""]
        if figure["simulated"] is not None and figure["real"]:
            row[2:] = (
                format(figure["simulated"], style.number_format),
                f"{figure['simulated'] / figure['real'] - 1:+.1%}",
            )
        rows.append(row)
    note = (
        f"These are the {level['readers']:,} logged readers who came in {count_of(round(level['days'], 2), 'day')}, "
        f"and {count_of(level['replications'], 'replication')} of them. "
        "Visits are counted as the log would record them."
    )
    return Table(
        "The real log beside the simulation", ["", "Real", "Simulated under logged", "Off by"], rows, note
    )


def _figures_table(
    summary: dict[str, Any], simulator: dict[str, Any], title: str, styles: dict[str, FigureStyle], note: str
) -> Table:
    """Return a table with a row for each policy in each figure that ``styles`` names."""
    rows = []
    for name, style in styles.items():
        for number, (label, policy) in enumerate(simulator["policies"].items()):
            figure = policy["all"][name]
            mean = _format_estimate(Estimate(Estimate.read(figure["mean"]).value), style.number_format)
            # A "note" says why there is no gain.
            gain = figure.get("note") or _format_estimate(Estimate.read(figure["gain"]), "+.1%")
            rows.append(
                [
                    "" if number else style.title,
                    label_with_remark(summary, label),
                    mean,
                    gain if number else "",
                ]
            )
    header = ["Figure", "Policy", "Simulated", f"Change from {summary['policies'][0]}"]
    return Table(title, header, rows, f"Changes are relative, and brackets hold 95% intervals. {note}")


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
