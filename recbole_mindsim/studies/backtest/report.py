"""The result of ``backtest``, in words, as a table and as a page.

``summary`` is the content of ``backtest.json``. Its "rows" have an entry for each treated arm and figure, with three
estimates of the gain over the control: the simulator's "forecast", the "actual" one, and that one "adjusted" for which
readers fell into the arm. A row's "is_miss" says that the first and the last clearly differ.
"""

import html
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from recbole_mindsim.core.errors import count_of, printable
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Bullets, Heading, Note, Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, log_in_words, write_frame, write_tables

CHECKED_FIGURES = ("clicks", "seconds", "slates", "visits")
"""A backtest on the site checks these figures, as far as the log supports them."""

_NEEDS_OF_FIGURE = {
    "seconds": "reading times",
    "slates": "the lists without a click, and evidence that recommendations affect how many lists are seen",
    "visits": "the lists without a click, and evidence that recommendations affect who comes back",
}
_COLUMN_OF_ESTIMATE = {"forecast": "gain", "actual": "actual", "adjusted": "adjusted"}
_LEGEND = {
    "forecast": "Forecast",
    "actual": "What happened",
    "adjusted": "The same, adjusted for the readers",
}


class Backtest(dict[str, Any]):
    """The content of ``backtest.json``, and its figures as a DataFrame.

    Example:
        >>> result.table[["arm", "figure", "gain", "actual", "miss"]]
    """

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each treated arm and figure. ``gain`` is the forecast, and ``actual`` is what happened."""
        records = []
        for row in self["rows"]:
            record = {"arm": row["arm"], "figure": row["figure"]}
            for key, column in _COLUMN_OF_ESTIMATE.items():
                estimate = Estimate.read(row[key])
                record |= {
                    column: estimate.value,
                    f"{column}_low": estimate.low,
                    f"{column}_high": estimate.high,
                }
            records.append(record | {"miss": row["is_miss"]})
        return pd.DataFrame(records)

    def _repr_html_(self) -> str:
        """Return the verdict and the table as HTML, which a notebook shows."""
        paragraphs = [f"<p>{html.escape(line)}</p>" for line in (self["verdict"], *self["notes"])]
        return "".join(paragraphs) + main_table(self).html()

    def __repr__(self) -> str:
        """Return the verdict and the notes, each on a line."""
        return "\n".join(printable(line) for line in (self["verdict"], *self["notes"]))


def verdict(summary: dict[str, Any]) -> str:
    """Return the result in a few sentences, which a later forecast quotes."""
    click_rows = [row for row in summary["rows"] if row["figure"] == "clicks"]
    noise = np.mean([Estimate.read(row["adjusted"]).margin for row in click_rows])
    sentences = [
        f"A past A/B test in {log_in_words(summary['log'])} began on {summary['first_day']} (UTC), with a control "
        f"and {count_of(len(click_rows), 'other arm')}.",
        _error_sentence(click_rows),
        f"The test's own margin of error was {100 * noise:.1f} percentage points.",
    ]
    misses = [
        f"the {row['figure']} of the arm {row['arm']} (forecast {row['forecast']['value']:+.0%}, "
        f"adjusted gain {row['adjusted']['value']:+.0%})"
        for row in summary["rows"]
        if row["is_miss"]
    ]
    sentences.append(
        f"The forecast was clearly off for {', and for '.join(misses)}."
        if misses
        else "No forecast was clearly off."
    )
    if summary["mode"] == "replay":
        sentences.append("The arms' logged slates were replayed, which checks clicks alone.")
    return " ".join(sentences)


def _error_sentence(click_rows: list[dict[str, Any]]) -> str:
    """Put one arm's forecast of clicks beside its adjusted gain or, for several arms, give their mean distance."""
    forecasts = np.array([Estimate.read(row["forecast"]).value for row in click_rows])
    adjusted = np.array([Estimate.read(row["adjusted"]).value for row in click_rows])
    if len(click_rows) == 1:
        return (
            f"That arm's gain in clicks was forecast at {forecasts[0]:+.1%}, and the test's adjusted gain "
            f"was {adjusted[0]:+.1%}."
        )
    return (
        f"On average, the forecast of a gain in clicks was {100 * np.abs(forecasts - adjusted).mean():.1f} "
        "percentage points from the test's adjusted gain."
    )


def notes(summary: dict[str, Any]) -> list[str]:
    """Return sentences on how the forecast was made, and on the arms' sizes."""
    sentences = [
        f"The simulator was trained on the days before the test. During the test's {count_of(summary['days'], 'day')}, "
        f"it saw only the arm {summary['control']}."
    ]
    if summary["mode"] == "replay":
        sentences.append(
            "Without the arms' recommenders, simulated readers were shown each arm's logged slates. So clicks are per "
            "slate, and nothing is checked about what a recommender would have learned, or about who stays or returns."
        )
    else:
        sentences.append(
            "Each arm's recommender then served its own simulated site, and all figures are per reader."
        )
        checked = {row["figure"] for row in summary["rows"]}
        sentences += [
            f"The gain in {name} was not checked. That needs readers who return often enough for a model of visits, "
            f"and a log with {needs}."
            for name, needs in _NEEDS_OF_FIGURE.items()
            if name not in checked
        ]
    sizes = ", ".join(f"{count:,} in {arm}" for arm, count in summary["readers"].items())
    sentences.append(f"The readers who came were {sizes}.")
    if summary["has_unequal_arms"]:
        sentences.append(
            "The arms are of unequal size, beyond what chance explains. Unless the test was split so on purpose, its "
            "assignment or its logging lost readers, and what happened may be biased."
        )
    return sentences


def main_table(summary: dict[str, Any]) -> Table:
    """Return a table with a row for each treated arm and figure."""
    rows = []
    for row in summary["rows"]:
        cells = [format(Estimate.read(row[key]), "+.1%") for key in _LEGEND]
        rows.append([row["arm"], row["figure"], *cells, "miss" if row["is_miss"] else ""])
    note = (
        "Brackets hold 95% intervals. The adjustment takes out the luck of which readers fell into which arm. A miss "
        "is a forecast whose difference from the adjusted gain has an interval that excludes zero. One in twenty "
        "misses by chance."
    )
    return Table(f"Gains over {summary['control']}", ["Arm", "Figure", *_LEGEND.values(), ""], rows, note)


def write_report(folder: Path, result: Backtest) -> None:
    """Write ``report.html`` to ``folder``, and its plot and its table as files too."""
    plot = _plot(result)
    plot.figure.savefig(folder / "backtest.png", dpi=150)
    table = main_table(result)
    write_frame(folder / "backtest.csv", result.table)
    write_tables(folder, "backtest", [table])
    parts: list[Part] = [result["verdict"], plot, table, Heading("Method"), Bullets(result["notes"])]
    parts.append(Note("The forecasts are simulated."))
    write_page(folder / "report.html", "Would the simulator have predicted this A/B test?", parts)


def _plot(summary: dict[str, Any]) -> Plot:
    """Plot the three estimates of each row, one under the other."""
    rows = summary["rows"]
    figure, (axes,) = figures.panels(width=6.5, height=1.4 + 0.55 * len(rows))
    for offset, (key, legend) in zip((-0.22, 0, 0.22), _LEGEND.items(), strict=True):
        values, bar_lengths = figures.error_bars([Estimate.read(row[key]) for row in rows])
        axes.errorbar(
            values, np.arange(len(rows)) + offset, xerr=bar_lengths, fmt="o", capsize=2, label=legend
        )
    axes.set_yticks(range(len(rows)), [figures.label(f"{row['arm']}: {row['figure']}") for row in rows])
    axes.set(xlabel=figures.label(f"Gain over {summary['control']}"), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    axes.axvline(0, color="grey", linewidth=1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return Plot(figure, "Each dot is a gain, and its bar is the 95% interval.")
