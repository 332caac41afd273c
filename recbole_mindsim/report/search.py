"""A search's trials as a table."""

from pathlib import Path

from recbole_mindsim.report.tables import write_csv
from recbole_mindsim.search.search import Search


def write_trials(path: Path, search: Search) -> None:
    rows, first = search.table(), ["trial", "status", "epochs", "valid"]
    header = [*first[:-1], f"valid_{search.entry.settings.valid_metric}"]
    header += [f"max_{key}" if key in header else key for key in rows[0]["settings"]]
    lines = ([*(row[key] for key in first), *row["settings"].values(), row["error"]] for row in rows)
    write_csv(path, [*header, "error"], lines)
