"""This module turns the summary of a benchmark into tables and an HTML page.

``summary`` is the content of ``benchmark.json`` throughout. Its ``models`` are in order of their validation score,
the best first.

A model's "exposure" holds the coverage and the Gini index of the articles that it ranks in the first ``TOP``
positions. Its "difference" is its paired test difference from the best model, and "p" the p-value of that.
``conditions`` names the dataset, and how it was split and scored.
"""

from pathlib import Path
from typing import Any

from recbole_mindsim.model.evaluator.exposure import TOP
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Mark, Table, conditions, write_tables

MIND_METRICS = {"auc": "AUC", "mind_mrr": "MIND's MRR", "ndcg@5": "nDCG@5", "ndcg@10": "nDCG@10"}
"""These are the official metrics of the MIND data set, with their column headings."""
SIGNIFICANCE_LEVEL = 0.05
_MODELS_IN_HISTORY_PLOT = 5
_MIN_USERS_IN_PLOT = 30
"""With fewer users than this, a bucket of history lengths has no reliable interval, and is not plotted."""


def _results_by_display_name(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each model's results under its name, marked if it had popularity signals (P) or simulated users."""
    models = {}
    for name, results in summary["models"].items():
        if results["popularity"]:
            name += " (P)"
        if results["simulated_users"]:
            name += " (with synthetic users)"
        models[name] = results
    return models


def main_table(summary: dict[str, Any]) -> Table:
    """Return the table of each model's test results: MIND's official metrics, coverage and the Gini index."""
    rows = []
    for name, results in _results_by_display_name(summary).items():
        metric_cells = [f"{Estimate.read(results['test'][metric]):.3f}" for metric in MIND_METRICS]
        exposure_cells = [f"{Estimate.read(estimate):.2f}" for estimate in results["exposure"].values()]
        rows.append([name, *metric_cells, *exposure_cells])

    seed_count = len(summary["seeds"])
    interval_scope = f"them and {seed_count} seeds" if seed_count > 1 else "them alone, for one seed"
    note = (
        f"Means of {summary['impressions']:,} impressions, with 95% intervals over {interval_scope}. "
        f"Coverage is the share of the offered news that reaches a top {TOP}, and the Gini is 0 if all do so equally "
        "often; their intervals are over the seeds alone. "
        "(P) reads what other readers did in the last 24 hours, by popularity or context."
    )
    if summary["trials"]:
        note += f" Each trained model had {summary['trials']} trials of tuning."
    header = ["Model", *MIND_METRICS.values(), f"Coverage@{TOP}", f"Gini@{TOP}"]
    return Table(f"Test results on {conditions(summary)}", header, rows, note, _marks(summary))


def _marks(summary: dict[str, Any]) -> dict[tuple[int, int], Mark]:
    """Return the marks of ``main_table``: for each metric the best model, and those that are level with it."""
    labels = list(summary["models"])
    marks: dict[tuple[int, int], Mark] = {}
    for column, metric in enumerate(MIND_METRICS, start=1):
        best, *level = summary["leaders"][metric]
        marks[labels.index(best), column] = "best"
        for label in level:
            marks[labels.index(label), column] = "level"
    return marks


def paired_table(summary: dict[str, Any]) -> Table:
    """Return the table of each model's paired test difference from the best on validation, and its running times."""
    metric = summary["metric"]
    rows = []
    for name, results in _results_by_display_name(summary).items():
        # The best model is not compared with itself, so these two of its cells stay empty.
        difference = f"{Estimate.read(results['difference']):+.3f}" if "difference" in results else ""
        p_value = _format_p_value(results["p"]) if "p" in results else ""
        seconds = [f"{results['seconds'][phase]:.2f}" for phase in ("training", "scoring")]
        rows.append([name, f"{results['valid']:.3f}", difference, p_value, *seconds])
    return Table(
        f"Against {summary['best']}, the best on validation",
        ["Model", f"Validation {metric}", f"Difference in test {metric}", "p", "Training (s)", "Scoring (s)"],
        rows,
        "Differences are paired by impression and seed. The p-values have Holm's correction, the intervals none.",
    )


def _format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def failure_tables(summary: dict[str, Any]) -> list[Table]:
    """Return a list with the table of the failed runs and their errors, or an empty list if none failed."""
    rows = [[run_name, error] for run_name, error in summary["failures"].items()]
    if not rows:
        return []
    return [Table("Runs that failed", ["Run", "Error"], rows, "Run the command again to retry them.")]


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    """Write the tables as ``benchmark.md`` and ``benchmark.tex``, and with plots as ``report.html``."""
    leading_tables = [
        *failure_tables(summary),
        main_table(summary),
        paired_table(summary),
        _history_table(summary),
    ]
    recbole_table = _recbole_metrics_table(summary)
    write_tables(folder, "benchmark", [*leading_tables, recbole_table])
    parts: list[Part] = [
        _headline(summary),
        _scores_plot(summary),
        *leading_tables,
        *_history_plots(summary),
        recbole_table,
    ]
    write_page(folder / "report.html", f"Benchmark on {conditions(summary)}", parts)


def _history_table(summary: dict[str, Any]) -> Table:
    """Return the table of each model's main test metric in each bucket of history lengths."""
    impressions_by_bucket = summary["history_lengths"]
    headings = [f"{bucket} clicks (n={count:,})" for bucket, count in impressions_by_bucket.items()]
    rows = []
    for name, results in _results_by_display_name(summary).items():
        cells = [f"{results['by_history'][bucket]['value']:.3f}" for bucket in impressions_by_bucket]
        rows.append([name, *cells])
    return Table(f"Test {summary['metric']} by length of history", ["Model", *headings], rows)


def _recbole_metrics_table(summary: dict[str, Any]) -> Table:
    """Return the table of the test metrics that are not among MIND's official ones."""
    models = _results_by_display_name(summary)
    first_model = next(iter(models.values()))
    metric_names = [metric for metric in first_model["test"] if metric not in MIND_METRICS]
    rows = []
    for name, results in models.items():
        cells = [f"{results['test'][metric]['value']:.3f}" for metric in metric_names]
        rows.append([name, *cells])
    note = "This MRR counts the first click alone, as the MINDSim paper's does."
    return Table("RecBole's metrics", ["Model", *metric_names], rows, note)


def _headline(summary: dict[str, Any]) -> str:
    """Return the page's opening: the best model on validation, and how many are significantly worse on test."""
    models = _results_by_display_name(summary)
    worse_count = 0
    for results in models.values():
        # The best model has no p-value.
        is_significant = "p" in results and results["p"] < SIGNIFICANCE_LEVEL
        if is_significant and results["difference"]["value"] < 0:
            worse_count += 1
    return (
        f"{summary['best']} is best on validation data. On the test data {worse_count} of the other "
        f"{len(models) - 1} rows are worse than it, at a corrected p below {SIGNIFICANCE_LEVEL}."
    )


def _scores_plot(summary: dict[str, Any]) -> Plot:
    """Plot each model's main test metric on the left, and its paired difference from the best model on the right."""
    models = _results_by_display_name(summary)
    metric = summary["metric"]
    scores = {name: Estimate.read(results["test"][metric]) for name, results in models.items()}
    no_difference = {"value": 0}  # This stands in for the best model's difference from itself.
    differences = {
        name: Estimate.read(results.get("difference", no_difference)) for name, results in models.items()
    }
    figure, (left, right) = figures.panels(2, width=10.5, height=1 + 0.25 * len(models))
    figures.dots(left, scores, f"test {metric}")
    figures.dots(right, differences, "paired difference", reference_line=0)
    right.set_yticklabels([])
    return Plot(figure, "Means with 95% intervals over seeds and users. Differences are from the first row.")


def _history_plots(summary: dict[str, Any]) -> list[Plot]:
    """Plot the main test metric by history length, for the best models and Random. Small buckets are left out."""
    buckets = [bucket for bucket, users in summary["history_users"].items() if users >= _MIN_USERS_IN_PLOT]
    if not buckets:
        return []
    series = {}
    for rank, (name, results) in enumerate(_results_by_display_name(summary).items()):
        if rank < _MODELS_IN_HISTORY_PLOT or name == "Random":
            series[name] = [Estimate.read(results["by_history"][bucket]) for bucket in buckets]
    figure, (axes,) = figures.panels()
    figures.curves(axes, buckets, series, "clicks in the history", f"test {summary['metric']}")
    caption = (
        "The five best models on validation data, and Random, with 95% intervals. "
        f"Lengths that fewer than {_MIN_USERS_IN_PLOT} users have are left out."
    )
    return [Plot(figure, caption)]
