"""This module turns the summary of an augmentation study into tables and an HTML page.

``summary`` is the content of ``augment.json`` throughout. Its ``models`` hold each model's results, most of them by
data variant: the version of the training data that the model was trained on.
"""

from pathlib import Path
from typing import Any

from recbole_mindsim.core.errors import count_of
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.benchmark.report import failure_tables
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, conditions, write_tables

POOLED = "pooled"
POOLED_RESAMPLED = "pooled_resampled"
DATA_VARIANTS = ("original", "augmented", "resampled", "random_clicks", POOLED, POOLED_RESAMPLED)
"""These are the real users alone, and two ways of adding users with their controls. ``study.py`` explains them."""
NOT_USED = "not used"
"""This is the verdict if, for every seed, the simulated users got no weight and did not shape the news vectors."""
WHOLE_LOG = "whole_log"
"""This further variant has all training users. It is run if the simulator saw more of the log than the sample."""


def verdict_table(summary: dict[str, Any]) -> Table:
    """Return the table that says whether simulated users help, with a row for each model and method."""
    metric = summary["metric"]
    first_model = next(iter(summary["models"].values()))
    # "augmented_over" and "pooled_over" map each baseline to a method's test gain over it.
    baselines = list(first_model["augmented_over"])
    rows = []
    for name, results in summary["models"].items():
        original_score = f"{results['test']['original'][metric]:.4f}"
        methods = [
            ("augmented", results["verdict"], results["augmented_over"]),
            (POOLED, results["pooled_verdict"], results["pooled_over"]),
        ]
        for method, verdict, gains in methods:
            gain_cells = [_gain_cell(gains[baseline]) if baseline in gains else "" for baseline in baselines]
            rows.append([name, method, verdict, original_score, *gain_cells])

    # ``conditions`` names the dataset, and how it was split and scored.
    title = (
        f"{summary['simulated_users']:,} simulated users (synthetic) added to "
        f"{summary['real_users']:,} users of {conditions(summary)}"
    )
    gain_headings = [f"Gain over {baseline}" for baseline in baselines]
    header = ["Model", "Method", "Verdict", f"Original {metric}", *gain_headings]
    note = (
        "By default, augmented uses the simulated users only if they clearly help on validation data. pooled is the "
        "paper's method, and always trains on them. A method's controls are trained in the same way as it is. "
        f"The 95% intervals are paired, over {count_of(len(summary['seeds']), 'seed')} and "
        f"{summary['impressions']:,} test impressions. A method helps if its gains over original and over resampled "
        "are clearly above zero. It hurts if its gain over original is clearly below."
    )
    if unused := [name for name, results in summary["models"].items() if results["verdict"] == NOT_USED]:
        note += (
            f" For {', '.join(unused)}, augmented gave the simulated users no weight, so they were not used."
        )
    return Table(title, header, rows, note)


def _gain_cell(gain: dict[str, float | None]) -> str:
    """Format a gain with its interval, unless the two sides scored exactly alike."""
    return "exactly none" if set(gain.values()) == {0} else f"{Estimate.read(gain):+.4f}"


def _validation_table(summary: dict[str, Any]) -> Table:
    """Return the table of the weights that "augmented" gave the simulated users, for each model and seed."""
    metric = summary["metric"]
    rows = []
    for name, results in summary["models"].items():
        gain = results["valid"]["augmented"][metric] - results["valid"]["original"][metric]
        weights = [f"{weight:g}" for weight in results["weights"]["augmented"] if weight is not None]
        seeds_with_projection = sum(map(bool, results["projections"]["augmented"]))
        rows.append(
            [name, f"{gain:+.4f}", ", ".join(weights), f"{seeds_with_projection} of {len(summary['seeds'])}"]
        )
    header = ["Model", "Validation gain", "Weight, by seed", "Seeds with new news vectors"]
    return Table("How augmented used the simulated users", header, rows)


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    """Write the tables as ``augment.md`` and ``augment.tex``, and with a plot as ``report.html``."""
    tables = [
        *failure_tables(summary),
        verdict_table(summary),
        _validation_table(summary),
        _test_results_table(summary),
    ]
    write_tables(folder, "augment", tables)
    parts: list[Part] = [*tables, _gain_plot(summary)]
    write_page(folder / "report.html", "Do simulated users help?", parts)


def _test_results_table(summary: dict[str, Any]) -> Table:
    """Return the test metrics at 1 and at 10 for each model and data variant, laid out as the paper's Table 2."""
    models = summary["models"]
    first_model = next(iter(models.values()))
    metric_names = [name for name in first_model["test"]["original"] if name.endswith(("@1", "@10"))]
    rows = []
    for name, results in models.items():
        for variant in (*DATA_VARIANTS, WHOLE_LOG):
            if variant not in results["test"]:
                continue
            metric_cells = [f"{results['test'][variant][metric]:.3f}" for metric in metric_names]
            if variant == "original":  # Only a model's first row names it.
                rows.append([name, variant, *metric_cells, ""])
            else:
                # "over_original" holds each variant's test gain over the original data.
                rows.append(["", variant, *metric_cells, _gain_cell(results["over_original"][variant])])

    note = (
        "augmented adds simulated users, resampled adds real users drawn again, and random_clicks adds users with "
        "random clicks and histories. pooled and pooled_resampled train on all users at once, as the paper does."
    )
    if any(WHOLE_LOG in results["test"] for results in models.values()):
        note += f" {WHOLE_LOG} is all the training users, whom the simulator saw."
    header = ["Model", "Data", *metric_names, f"Gain in {summary['metric']}"]
    return Table("Test results, laid out as the paper's Table 2", header, rows, note)


def _gain_plot(summary: dict[str, Any]) -> Plot:
    """Plot each model's gain over the original data against the number of simulated users."""
    variant_by_count = {0: "original", summary["simulated_users"]: "augmented"}
    for count in summary["curve"]:  # the other numbers of simulated users that were tried
        variant_by_count[count] = f"augmented_{count}"
    counts = sorted(variant_by_count)
    # "over_original" holds each variant's test gain over the original data.
    gains = {}
    for name, results in summary["models"].items():
        gains[name] = [Estimate.read(results["over_original"][variant_by_count[count]]) for count in counts]

    figure, (axes,) = figures.panels()
    figures.curves(axes, counts, gains, "simulated users", f"gain in test {summary['metric']}")
    axes.axhline(0, color="grey", linewidth=1)
    return Plot(figure, "The gain of augmented over the original data, with paired 95% intervals.")
