"""Turns the result of a command into the text that it prints, on the command line and in Python.

``cli/main.py`` looks these functions up by the name of the command. Each imports what only it needs, so that a quick
command such as ``convert`` does not wait for torch and Matplotlib.

Each takes what the package's function of that name returned. In it, "output" is the folder that was written, and
"trained_on" names the log that a simulator learned from. ``conditions`` words the dataset and how it was split.
``UNCALIBRATED`` is a phrase that warns that a log of clicks alone gives no true click rates. ``in_words`` turns
"assumed", the list of what a simulation assumes and did not learn from its log, into sentences.
"""

from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from recbole_mindsim.core.errors import printable_lines
from recbole_mindsim.studies.report.tables import UNCALIBRATED, conditions, log_in_words


class Summary(dict[str, Any]):
    """A command's result. It is a dict, but it prints as the text that the function ``describe`` makes of it."""

    def __init__(
        self, content: dict[str, Any], describe: Callable[[dict[str, Any]], str] = dict.__repr__
    ) -> None:
        super().__init__(content)
        self._describe = describe

    def __repr__(self) -> str:
        return printable_lines(self._describe(self))


def train(run: Any) -> str:
    """Tabulate a run's validation and test metrics, and say how many impressions they cover.

    ``run.result`` is the content of the run's ``result.json``. Its "split" holds the counts of each part.
    """
    result = run.result
    heading = f"{result['model']} on {conditions(result)}"
    if simulated_users := result["simulated_users"]:
        heading += f", with {simulated_users:,} simulated users (synthetic) in training"

    rows = [[name, result["valid"].get(name), value] for name, value in result["test"].items()]
    # Only a run that built a simulator has these metrics, which say how well it predicts the logged clicks.
    if reader_metrics := result.get("reader"):
        reader_aucs = [reader_metrics.get(part, {}).get("auc") for part in ("valid", "test")]
        rows.append(["auc of the simulated reader", *reader_aucs])
    table = tabulate(rows, ["metric", "valid", "test"], floatfmt=".4f")

    valid = result["split"]["valid"]
    test = result["split"]["test"]
    coverage = (
        f"Means over {valid['impressions'] - valid['left_out']:,} validation and "
        f"{test['impressions'] - test['left_out']:,} test impressions."
    )
    if left_out := valid["left_out"] + test["left_out"]:
        coverage += f" {left_out:,} without both a click and a non-click are left out."
    return "\n".join([heading, table, coverage, f"Run folder: {run.path}"])


def convert(statistics: dict[str, Any]) -> str:
    """Tabulate the statistics of a converted log.

    "clicks_only" is true if the log recorded only clicks, so that we drew its unclicked candidates.
    """
    rows = [
        [name.replace("_", " "), f"{value:.2f}" if isinstance(value, float) else str(value)]
        for name, value in statistics.items()
    ]
    text = tabulate(rows, tablefmt="plain", disable_numparse=True)
    if statistics["clicks_only"]:
        text += f"\nThe unclicked news was drawn: this log is {UNCALIBRATED}."
    return text


def simulate(summary: dict[str, Any]) -> str:
    """Tabulate a policy's figures with their intervals, and list the assumptions that they rest on.

    In ``summary``, "text" says whether the simulator used the articles' text. "unfamiliar_slates" is the share of
    slates that were unlike any in its log, or None if that is unknown. "holds_real_data" says whether the written
    histories are real ones, or may copy them.
    """
    from recbole_mindsim.simulator.assumptions import in_words

    heading = (
        f"{summary['policy']} with {summary['users']:,} simulated users (synthetic data), "
        f"in a simulator trained on {log_in_words(summary['trained_on'])}"
    )
    if not summary["text"]:
        heading += " without text"
    if summary["clicks_only"]:
        heading += f", {UNCALIBRATED}"

    # A figure is any entry that holds a mean and the two ends of its interval.
    figures = {key: value for key, value in summary.items() if isinstance(value, dict) and "low" in value}
    rows = [[key.replace("_", " "), *figure.values()] for key, figure in figures.items()]
    table = tabulate(rows, ["", "mean", "95% from", "to"], floatfmt=".3f")
    assumptions = in_words(summary["assumed"], summary["unfamiliar_slates"])
    real_data_note = ", with real histories" if summary["holds_real_data"] else ""
    output_line = f"Log and trajectories{real_data_note}: {summary['output']}"
    return "\n".join([heading, table, *assumptions, output_line])


def benchmark(summary: dict[str, Any]) -> str:
    """Tabulate the models' metrics, their paired differences, and any runs that failed."""
    from recbole_mindsim.studies.benchmark import report as benchmark_report

    tables = [
        benchmark_report.main_table(summary),
        benchmark_report.paired_table(summary),
        *benchmark_report.failure_tables(summary),
    ]
    texts = [table.text() for table in tables]
    return "\n\n".join([*texts, f"Tables, runs and report.html: {summary['output']}"])


def tune(summary: dict[str, Any]) -> str:
    """Tabulate the trials of a search by falling validation metric, and name the best one.

    A trial's "valid" is its value of the metric, or None if it has none. "best" is the best trial's number, and the
    summary's own "valid" and "test" hold that trial's metrics.
    """
    if "winner" in summary:  # a recommender was tuned
        from recbole_mindsim.studies.tune.recommender_report import trials_table

        output_line = f"report.html, trials.csv and trade-off.png: {summary['output']}"
        return "\n\n".join([trials_table(summary).text(), "\n".join(summary["verdict"]), output_line])
    metric = summary["metric"]
    trials = summary["trials"]
    header = ["trial", "status", "epochs", f"valid {metric}", *trials[0]["settings"]]
    rows = [
        [
            trial["trial"],
            trial["status"],
            trial["epochs"],
            None if trial["valid"] is None else round(trial["valid"], 4),
            *trial["settings"].values(),
        ]
        for trial in sorted(trials, key=lambda trial: -(trial["valid"] or 0))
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
    """Say how many impressions were ranked and, if they have labels, tabulate the metrics."""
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
    """Give the overall verdict on a simulator, followed by one line for every check."""
    # "verdict" is the overall one. "verdicts" has each check's outcome, and under "words" its explanation.
    check_lines = [
        f"{name:14}{check['outcome']:17}{check['words']}" for name, check in summary["verdicts"].items()
    ]
    return "\n".join(
        [
            summary["verdict"],
            f"Held against {conditions(summary)}",
            *check_lines,
            f"fidelity.json and report.html: {summary['output']}",
        ]
    )


def augment(summary: dict[str, Any]) -> str:
    """Tabulate whether the simulated users helped, and any runs that failed."""
    from recbole_mindsim.studies.augment import report as augment_report
    from recbole_mindsim.studies.benchmark import report as benchmark_report

    tables = [augment_report.verdict_table(summary), *benchmark_report.failure_tables(summary)]
    texts = [table.text() for table in tables]
    return "\n\n".join([*texts, f"Tables, files and report.html: {summary['output']}"])


def agent(summary: dict[str, Any]) -> str:
    """Say when a trained agent was at its best, and list the assumptions of its simulator.

    "best" describes the evaluation with the highest mean return on the validation days. ``env_in_words`` gives the
    environment's id, with a remark if its rules are hand-made.
    """
    from recbole_mindsim.simulator.assumptions import env_in_words, in_words

    best = summary["best"]
    lines = [
        f"{summary['agent']} in {env_in_words(summary['env'])}, "
        f"in a simulator trained on {log_in_words(summary['trained_on'])}",
        f"It was best after {best['steps']:,} steps, with a simulated return of {best['valid_return']:.2f} an episode "
        "on the validation days. Pass its folder to compare, to try it on the test days.",
        *in_words(summary["assumed"]),
        f"Agent folder: {summary['output']}",
    ]
    return "\n".join(lines)


def compare(summary: dict[str, Any]) -> str:
    """Say what was simulated, give the verdict, and tabulate the policies for every simulator."""
    from recbole_mindsim.studies.compare import tables as compare_tables

    tables = [compare_tables.main_table(summary, simulator).text() for simulator in summary["simulators"]]
    verdict = "\n".join(summary["verdict"])
    output_line = f"report.html, tables and figures: {summary['output']}"
    # "played" is the text that says what was simulated.
    return "\n\n".join([summary["played"], verdict, *tables, output_line])


def backtest(summary: dict[str, Any]) -> str:
    """Give the verdict on a past test, and tabulate each arm's forecast beside what happened."""
    from recbole_mindsim.studies.backtest import report as backtest_report

    output_line = f"report.html, the table and the simulator: {summary['output']}"
    table = backtest_report.main_table(summary).text()
    return "\n\n".join([summary["verdict"], table, "\n".join(summary["notes"]), output_line])
