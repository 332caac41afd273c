"""This module turns the summary of an augmentation study into tables and an HTML page.

``summary`` is the content of ``augment.json`` throughout. Its ``models`` hold each model's results, most of them by
data variant: the version of the training data that the model was trained on.
"""

from pathlib import Path
from typing import Any

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.studies.benchmark.report import failure_tables
from recbole_mindsim.studies.report import figures
from recbole_mindsim.studies.report.page import Part, Plot, write_page
from recbole_mindsim.studies.report.tables import Table, conditions, write_tables

DATA_VARIANTS = ("original", "augmented", "resampled", "random_clicks")
"""In order, these are the real users alone, and with simulated, resampled or randomly clicking users added."""
WHOLE_LOG = "whole_log"
"""This further variant has all training users. It is run if the simulator saw more of the log than the sample."""


def verdict_table(summary: dict[str, Any]) -> Table:
    """Return the table that says for each model whether simulated users help, with the gains behind the verdict."""
    metric = summary["metric"]
    seed_count = len(summary["seeds"])
    first_model = next(iter(summary["models"].values()))
    # "augmented_over" maps each other variant to the test gain of the augmented data over it.
    baselines = list(first_model["augmented_over"])
    rows = []
    for name, results in summary["models"].items():
        test_gains = [Estimate.read(results["augmented_over"][baseline]) for baseline in baselines]
        valid_gain = results["valid"]["augmented"][metric] - results["valid"]["original"][metric]
        # Each seed's run chooses on validation data how much weight the simulated users get,
        # and whether the projection from text to news vectors is fitted on them too.
        weights = [weight for weight in results["weights"]["augmented"] if weight is not None]
        seeds_with_projection = sum(map(bool, results["projections"]["augmented"]))
        rows.append(
            [
                name,
                results["verdict"],
                f"{results['test']['original'][metric]:.4f}",
                *(f"{gain:+.4f}" for gain in test_gains),
                f"{valid_gain:+.4f}",
                ", ".join(f"{weight:g}" for weight in weights),
                f"{seeds_with_projection} of {seed_count}",
            ]
        )
    # ``conditions`` names the dataset, and how it was split and scored.
    title = (
        f"{summary['simulated_users']:,} simulated users (synthetic) added to "
        f"{summary['real_users']:,} users of {conditions(summary)}"
    )
    header = [
        "Model",
        "Verdict",
        f"Original {metric}",
        *(f"Gain over {baseline}" for baseline in baselines),
        "Validation gain",
        "Weight, by seed",
        "Seeds with new news vectors",
    ]
    note = (
        f"Paired 95% intervals over {seed_count} seeds and {summary['impressions']:,} test impressions. "
        "Helps: the gains over original and over resampled are both clearly above zero. Hurts: that over original "
        "is clearly below."
    )
    return Table(title, header, rows, note)


def write_report(folder: Path, summary: dict[str, Any]) -> None:
    """Write the tables as ``augment.md`` and ``augment.tex``, and with a plot as ``report.html``."""
    tables = [*failure_tables(summary), verdict_table(summary), _test_results_table(summary)]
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
                gain = Estimate.read(results["over_original"][variant])
                rows.append(["", variant, *metric_cells, f"{gain:+.4f}"])

    note = "resampled adds real users drawn again. random_clicks adds users with random clicks and histories."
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
    return Plot(figure, "The gain over the original data, with paired 95% intervals.")
