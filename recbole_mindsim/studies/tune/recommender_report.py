"""The result of tuning a recommender, in words, as a table and as a page.

``summary`` is the content of ``tune.json``. Its "trials" have each trial's settings and its gains in the search, which
flatter the winner. Its "winner" has the gains from fresh replications, or is None if no trial kept the constraints.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.ticker import PercentFormatter

from recbole_mindsim.core.errors import printable
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Bullets, Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, write_frame


class Tuning(dict[str, Any]):
    """The content of ``tune.json`` for a recommender.

    Example:
        >>> recommender = MyRecommender(**result.best)
    """

    @property
    def best(self) -> dict[str, Any] | None:
        """The winner's arguments, or None if no trial kept the constraints."""
        return self["winner"] and self["winner"]["settings"]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each trial, with its arguments and, as ``FIGURE_gain``, its gains in the search."""
        records = [
            {
                **trial["settings"],
                **{f"{name}_gain": trial["gains"].get(name) for name in self["figures"]},
                **{key: trial[key] for key in ("replications", "keeps_constraints", "error")},
            }
            for trial in self["trials"]
        ]
        return pd.DataFrame(records).rename_axis("trial").reset_index(allow_duplicates=True)

    def __repr__(self) -> str:
        """Return the sentences of the verdict, each on a line."""
        return "\n".join(map(printable, self["verdict"]))


def verdict(summary: dict[str, Any]) -> list[str]:
    """Return sentences on the winner, and on each of its gains in the fresh replications."""
    winner = summary["winner"]
    if not winner:
        return [f"None of the {len(summary['trials'])} trials met the constraints. Loosen them."]
    arguments = ", ".join(f"{key}={value}" for key, value in winner["settings"].items())
    sentences = [
        f"The best of {len(summary['trials'])} trials of {summary['policy']} has {arguments}. Its gains over "
        f"{summary['baseline']} come from {summary['settings']['replications']} simulated replications that the search "
        "did not use."
    ]
    for name, stored_gain in winner["gains"].items():
        gain = Estimate.read(stored_gain)
        sentence = (
            f"In {name} it gains {gain.value:+.1%} (95% interval: {gain.low:+.1%} to {gain.high:+.1%})."
        )
        low, high = summary["constraints"].get(name, (None, None))
        if (low is not None and gain.value < low) or (high is not None and gain.value > high):
            sentence += " That breaks its constraint, which it met in the search."
        elif name in summary["constraints"]:
            sentence += " That estimate meets its constraint."
        sentences.append(sentence)
    return sentences


def trials_table(summary: dict[str, Any]) -> Table:
    """Return a table of the trials: those with most replications first, and then by their gain."""
    names = summary["figures"]
    trials = sorted(
        summary["trials"], key=lambda trial: (-trial["replications"], -trial["gains"].get(names[0], 0))
    )
    rows = [
        [
            str(trial["trial"]),
            *map(str, trial["settings"].values()),
            *(f"{trial['gains'][name]:+.1%}" if trial["gains"] else "" for name in names),
            str(trial["replications"]),
            trial["error"] or ("yes" if trial["keeps_constraints"] else "no"),
        ]
        for trial in trials
    ]
    header = ["Trial", *trials[0]["settings"], *(f"Gain in {name}" for name in names)]
    note = "The search chose by these gains, so they flatter the best trials."
    return Table("Trials", [*header, "Replications", "Keeps the constraints"], rows, note)


def write_report(folder: Path, result: Tuning) -> None:
    """Write ``report.html``, ``trials.csv`` and the plot of the trade-off to ``folder``."""
    plot = _plot_trade_off(result)
    plot.figure.savefig(folder / "trade-off.png", dpi=150)
    write_frame(folder / "trials.csv", result.table)
    parts: list[Part] = [Bullets(result["verdict"], is_prominent=True), plot, trials_table(result)]
    write_page(
        folder / "report.html", f"Which settings of {result['policy']} gain most {result['metric']}?", parts
    )


def _plot_trade_off(summary: dict[str, Any]) -> Plot:
    """Plot each trial's gain in the metric against its gain in each constrained figure, or else its number."""
    metric = summary["metric"]
    names = list(summary["constraints"]) or [None]
    trials = [trial for trial in summary["trials"] if trial["gains"]]
    figure, panels = figures.panels(len(names), width=min(5.5 * len(names), 11), height=4)
    for axes, name in zip(panels, names, strict=True):
        axes.scatter(
            [trial["gains"][name] if name else trial["trial"] for trial in trials],
            [trial["gains"][metric] for trial in trials],
            s=[15 * trial["replications"] for trial in trials],
            c=["tab:blue" if trial["keeps_constraints"] else "tab:grey" for trial in trials],
            alpha=0.6,
        )
        if winner := summary["winner"]:
            x_value = winner["gains"][name]["value"] if name else winner["trial"]
            axes.scatter(x_value, winner["gains"][metric]["value"], s=160, c="tab:orange", marker="*")
        for bound in summary["constraints"].get(name, ()):
            if bound is not None:
                axes.axvline(bound, color="black", linestyle="--", linewidth=1)
        axes.set(
            xlabel=figures.label(f"Gain in {name}" if name else "Trial"),
            ylabel=figures.label(f"Gain in {metric}"),
        )
        for axis in (axes.xaxis, axes.yaxis) if name else (axes.yaxis,):
            axis.set_major_formatter(PercentFormatter(xmax=1))
    caption = (
        f"Each dot is a trial's gain over {summary['baseline']}, and is larger if it had more replications. Grey ones "
        "break a constraint, which is a dashed line. The star is the winner in fresh replications."
    )
    return Plot(figure, caption)
