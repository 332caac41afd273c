"""The few kinds of plot that the reports use."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recbole_mindsim.core.errors import printable
from recbole_mindsim.model.evaluator.intervals import Estimate


def panels(
    count: int = 1, width: float = 7.5, height: float = 3.6, rows: int = 1
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = [figure.add_subplot(rows, -(-count // rows), number + 1) for number in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label(text: str) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def _bars(estimates: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    values, low, high = np.array([[each.value, each.low, each.high] for each in estimates]).T
    return values, np.maximum(np.nan_to_num([values - low, high - values]), 0)


def dots(axes: Axes, estimates: Mapping[str, Estimate], title: str, line: float | None = None) -> None:
    """A row for each estimate, with its interval."""
    values, reach = _bars(list(estimates.values()))
    axes.errorbar(values, range(len(values)), xerr=reach, fmt="o", capsize=2)
    axes.set_yticks(range(len(values)), [label(name) for name in estimates])
    axes.set(xlabel=title, ylim=(len(values) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    if line is not None:
        axes.axvline(line, color="grey", linewidth=1)


def curves(
    axes: Axes, xs: Sequence[float | str], series: Mapping[str, Sequence[Estimate]], x: str, y: str
) -> None:
    for name, estimates in series.items():
        values, reach = _bars(estimates)
        axes.errorbar(np.array(xs), values, yerr=reach, marker="o", capsize=2, label=label(name))
    axes.set(xlabel=x, ylabel=y)
    axes.legend(fontsize="small", frameon=False)
