"""The benchmark's tables and page, from its summary."""

from pathlib import Path
from typing import Any

from recbole_mindsim.model.evaluator.exposure import TOP
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, conditions, write_tables

_OFFICIAL = {"auc": "AUC", "mind_mrr": "MIND's MRR", "ndcg@5": "nDCG@5", "ndcg@10": "nDCG@10"}


def _rows(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each model's figures under its name, with marks for what it had beyond the others."""
    return {
        name + " (P)" * row["popularity"] + " (with synthetic users)" * bool(row["simulated_users"]): row
        for name, row in summary["models"].items()
    }


def main_table(summary: dict[str, Any]) -> Table:
    rows, seeds = _rows(summary), len(summary["seeds"])
    covered = f"them and {seeds} seeds" if seeds > 1 else "them alone, for one seed"
    return Table(
        f"Test results on {conditions(summary)}",
        ["Model", *_OFFICIAL.values(), f"Coverage@{TOP}", f"Gini@{TOP}"],
        [
            [
                name,
                *(f"{Estimate.read(row['test'][key]):.3f}" for key in _OFFICIAL),
                *(f"{Estimate.read(figure):.2f}" for figure in row["exposure"].values()),
            ]
            for name, row in rows.items()
        ],
        f"Means of {summary['impressions']:,} impressions, with 95% intervals over {covered}. "
        f"Coverage is the share of the offered news that reaches a top {TOP}, and the Gini is 0 if all do so equally "
        "often; their intervals are over the seeds alone. "
        "(P) reads what other readers did in the last 24 hours, by popularity or context."
        + (f" Each trained model had {summary['trials']} trials of tuning." if summary["trials"] else ""),
    )


def paired_table(summary: dict[str, Any]) -> Table:
    metric = summary["metric"]
    rows = [
        [
            name,
            f"{row['valid']:.3f}",
            f"{Estimate.read(row['difference']):+.3f}" if "difference" in row else "",
            "" if "p" not in row else "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}",
            *(f"{row['seconds'][key]:.2f}" for key in ("training", "scoring")),
        ]
        for name, row in _rows(summary).items()
    ]
    return Table(
        f"Against {summary['best']}, the best on validation",
        ["Model", f"Validation {metric}", f"Difference in test {metric}", "p", "Training (s)", "Scoring (s)"],
        rows,
        "Differences are paired by impression and seed. The p-values have Holm's correction, the intervals none.",
    )


def failure_tables(summary: dict[str, Any]) -> list[Table]:
    rows = [list(failure) for failure in summary["failures"].items()]
    return (
        [Table("Runs that failed", ["Run", "Error"], rows, "Run the command again to retry them.")]
        if rows
        else []
    )


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    rows, metric, buckets = _rows(summary), summary["metric"], summary["history_lengths"]
    others = [key for key in next(iter(rows.values()))["test"] if key not in _OFFICIAL]
    tables = [
        *failure_tables(summary),
        main_table(summary),
        paired_table(summary),
        Table(
            f"Test {metric} by length of history",
            ["Model", *(f"{name} clicks (n={count:,})" for name, count in buckets.items())],
            [
                [name, *(f"{row['by_history'][each]['value']:.3f}" for each in buckets)]
                for name, row in rows.items()
            ],
        ),
        Table(
            "RecBole's metrics",
            ["Model", *others],
            [[name, *(f"{row['test'][key]['value']:.3f}" for key in others)] for name, row in rows.items()],
            "This MRR counts the first click alone, as the MINDSim paper's does.",
        ),
    ]
    write_tables(folder, "benchmark", tables)

    scores, (left, right) = figures.panels(2, 10.5, 1 + 0.25 * len(rows))
    figures.dots(
        left, {name: Estimate.read(row["test"][metric]) for name, row in rows.items()}, f"test {metric}"
    )
    differences = {name: Estimate.read(row.get("difference", {"value": 0})) for name, row in rows.items()}
    figures.dots(right, differences, "paired difference", line=0)
    right.set_yticklabels([])
    lengths, (axes,) = figures.panels()
    shown = {name: row for rank, (name, row) in enumerate(rows.items()) if rank < 5 or name == "Random"}
    series = {
        name: [Estimate(row["by_history"][each]["value"]) for each in buckets] for name, row in shown.items()
    }
    figures.curves(axes, list(buckets), series, "clicks in the history", f"test {metric}")

    worse = sum(row.get("p", 1) < 0.05 and row["difference"]["value"] < 0 for row in rows.values())
    parts: list[Part] = [
        f"{summary['best']} is best on validation data. On the test data {worse} of the other {len(rows) - 1} "
        "rows are worse than it, at a corrected p below 0.05.",
        Plot(scores, "Means with 95% intervals over seeds and users. Differences are from the first row."),
        *tables[:-1],
        Plot(lengths, "The five best on validation, and Random."),
        tables[-1],
    ]
    write_page(folder / "report.html", f"Benchmark on {conditions(summary)}", parts)
