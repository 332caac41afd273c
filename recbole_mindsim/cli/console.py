"""What each command prints."""

from typing import Any

from tabulate import tabulate

from recbole_mindsim.simulator.assumptions import env_in_words, in_words
from recbole_mindsim.studies.augment import report as augment_report
from recbole_mindsim.studies.benchmark import report as benchmark_report
from recbole_mindsim.studies.compare import tables as compare_tables
from recbole_mindsim.studies.report.tables import UNCALIBRATED, conditions


def train(run: Any) -> str:
    result = run.result
    rows = [[name, result["valid"].get(name), value] for name, value in result["test"].items()]
    if reader := result.get("reader"):
        rows.append(
            ["auc of the simulated reader", *(reader.get(part, {}).get("auc") for part in ("valid", "test"))]
        )
    split = [result["split"][part] for part in ("valid", "test")]
    left_out = sum(part["left_out"] for part in split)
    lines = [
        f"{result['model']} on {conditions(result)}"
        + (
            f", with {added:,} simulated users (synthetic) in training"
            if (added := result["simulated_users"])
            else ""
        ),
        tabulate(rows, ["metric", "valid", "test"], floatfmt=".4f"),
        f"Means over {split[0]['impressions'] - split[0]['left_out']:,} validation and "
        f"{split[1]['impressions'] - split[1]['left_out']:,} test impressions."
        + (f" {left_out:,} without both a click and a non-click are left out." if left_out else ""),
        f"Run folder: {run.path}",
    ]
    return "\n".join(lines)


def convert(statistics: dict[str, Any]) -> str:
    rows = [
        [name.replace("_", " "), f"{value:.2f}" if isinstance(value, float) else str(value)]
        for name, value in statistics.items()
    ]
    note = f"\nThe unclicked news was drawn: this log is {UNCALIBRATED}." * statistics["clicks_only"]
    return tabulate(rows, tablefmt="plain", disable_numparse=True) + note


def simulate(summary: dict[str, Any]) -> str:
    figures = {key: value for key, value in summary.items() if isinstance(value, dict) and "low" in value}
    rows = [[key.replace("_", " "), *figure.values()] for key, figure in figures.items()]
    return "\n".join(
        [
            f"{summary['policy']} with {summary['users']:,} simulated users (synthetic data), "
            f"in a simulator trained on {summary['trained_on']}"
            + " without text" * (not summary["text"])
            + f", {UNCALIBRATED}" * summary["clicks_only"],
            tabulate(rows, ["", "mean", "95% from", "to"], floatfmt=".3f"),
            *in_words(summary["assumed"], summary["unfamiliar_slates"]),
            f"Log and trajectories{', with real histories' * summary['holds_real_data']}: {summary['output']}",
        ]
    )


def benchmark(summary: dict[str, Any]) -> str:
    tables = [benchmark_report.main_table(summary), benchmark_report.paired_table(summary)]
    texts = [table.text() for table in tables + benchmark_report.failure_tables(summary)]
    return "\n\n".join([*texts, f"Tables, runs and report.html: {summary['output']}"])


def tune(summary: dict[str, Any]) -> str:
    metric, trials = summary["metric"], summary["trials"]
    header = ["trial", "status", "epochs", f"valid {metric}", *trials[0]["settings"]]
    rows = [
        [
            row["trial"],
            row["status"],
            row["epochs"],
            row["valid"] and round(row["valid"], 4),
            *row["settings"].values(),
        ]
        for row in sorted(trials, key=lambda row: -(row["valid"] or 0))
    ]
    return "\n".join(
        [
            f"{summary['model']} on {conditions(summary)}",
            tabulate(rows, header),
            f"Trial {summary['best']} is best: {metric} {summary['valid'][metric]:.4f} on validation and "
            f"{summary['test'][metric]:.4f} on test. Trial 0 has the untuned settings.",
            f"trials.csv, best.yaml and the run in best/: {summary['output']}",
        ]
    )


def predict(result: dict[str, Any]) -> str:
    lines = [f"{result['model']} ranked {result['impressions']:,} impressions of {conditions(result)}"]
    if "test" in result:
        lines.append(tabulate(result["test"].items(), ["metric", "value"], floatfmt=".4f"))
        if result["impressions_within_training_days"]:
            lines.append(
                f"{result['impressions_within_training_days']:,} of them are no later than the training data, "
                "so these metrics may flatter the model."
            )
    return "\n".join([*lines, f"prediction.txt, prediction.zip and scores.tsv: {result['output']}"])


def fidelity(summary: dict[str, Any]) -> str:
    lines = [f"{name:14}{own['outcome']:17}{own['words']}" for name, own in summary["verdicts"].items()]
    return "\n".join(
        [
            summary["verdict"],
            f"Held against {conditions(summary)}",
            *lines,
            f"fidelity.json and report.html: {summary['output']}",
        ]
    )


def augment(summary: dict[str, Any]) -> str:
    tables = [augment_report.verdict_table(summary), *benchmark_report.failure_tables(summary)]
    return "\n\n".join(
        [*(table.text() for table in tables), f"Tables, files and report.html: {summary['output']}"]
    )


def agent(summary: dict[str, Any]) -> str:
    best = summary["best"]
    return (
        f"{summary['agent']} in {env_in_words(summary['env'])}, in a simulator trained on {summary['trained_on']}\n"
        f"It was best after {best['steps']:,} steps, with {best['valid_return']:.2f} an episode on the validation "
        f"days (synthetic data). compare tries it on the test days.\n"
        + "\n".join([*in_words(summary["assumed"]), f"Agent folder: {summary['output']}"])
    )


def compare(summary: dict[str, Any]) -> str:
    tables = [compare_tables.main_table(summary, own).text() for own in summary["simulators"]]
    words = summary["played"], "\n".join(summary["verdict"])
    return "\n\n".join([*words, *tables, f"report.html, tables and figures: {summary['output']}"])
