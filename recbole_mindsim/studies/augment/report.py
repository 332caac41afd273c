"""The augmentation study's tables and page, from its summary."""

from pathlib import Path
from typing import Any

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.benchmark.report import failure_tables
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, conditions, write_tables

KINDS = ("original", "augmented", "resampled", "random_clicks")
WHOLE = "whole_log"
"""A further kind, where the simulator has seen more of the log than the real users."""


def verdict_table(summary: dict[str, Any]) -> Table:
    controls, metric = list(next(iter(summary["models"].values()))["augmented_over"]), summary["metric"]
    rows = [
        [
            name,
            own["verdict"],
            f"{own['test']['original'][metric]:.4f}",
            *(f"{Estimate.read(own['augmented_over'][kind]):+.4f}" for kind in controls),
            f"{own['valid']['augmented'][metric] - own['valid']['original'][metric]:+.4f}",
            ", ".join(f"{weight:g}" for weight in own["weights"]["augmented"] if weight is not None),
            f"{sum(map(bool, own['projections']['augmented']))} of {len(summary['seeds'])}",
        ]
        for name, own in summary["models"].items()
    ]
    return Table(
        f"{summary['simulated_users']:,} simulated users (synthetic) added to "
        f"{summary['real_users']:,} users of {conditions(summary)}",
        [
            "Model",
            "Verdict",
            f"Original {metric}",
            *(f"Gain over {kind}" for kind in controls),
            "Validation gain",
            "Weight, by seed",
            "Seeds with new news vectors",
        ],
        rows,
        f"Paired 95% intervals over {len(summary['seeds'])} seeds and {summary['impressions']:,} test impressions. "
        "Helps: the gains over original and over resampled are both clearly above zero. Hurts: that over original "
        "is clearly below.",
    )


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    models, metric = summary["models"], summary["metric"]
    names = [name for name in next(iter(models.values()))["test"]["original"] if name.endswith(("@1", "@10"))]
    rows = [
        [
            name * (kind == "original"),
            kind,
            *(f"{own['test'][kind][key]:.3f}" for key in names),
            f"{Estimate.read(own['over_original'][kind]):+.4f}" * (kind != "original"),
        ]
        for name, own in models.items()
        for kind in (*KINDS, WHOLE)
        if kind in own["test"]
    ]
    note = "resampled adds real users drawn again. random_clicks adds users with random clicks and histories."
    note += f" {WHOLE} is all the training users, whom the simulator saw." * any(
        row[1] == WHOLE for row in rows
    )
    layout = Table(
        "Test results, laid out as the paper's Table 2",
        ["Model", "Data", *names, f"Gain in {metric}"],
        rows,
        note,
    )
    tables = [*failure_tables(summary), verdict_table(summary), layout]
    write_tables(folder, "augment", tables)

    points = {0: "original", summary["simulated_users"]: "augmented"} | {
        n: f"augmented_{n}" for n in summary["curve"]
    }
    figure, (axes,) = figures.panels()
    series = {
        name: [Estimate.read(own["over_original"][points[n]]) for n in sorted(points)]
        for name, own in models.items()
    }
    figures.curves(axes, sorted(points), series, "simulated users", f"gain in test {metric}")
    axes.axhline(0, color="grey", linewidth=1)
    parts: list[Part] = [*tables, Plot(figure, "The gain over the original data, with paired 95% intervals.")]
    write_page(folder / "report.html", "Do simulated users help?", parts)
