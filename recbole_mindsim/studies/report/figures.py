"""This module draws the few kinds of plot that the reports use."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from recbole_mindsim.core.errors import printable
from recbole_mindsim.model.evaluator.intervals import Estimate


def panels(
    count: int = 1, width: float = 7.5, height: float = 3.6, rows: int = 1
) -> tuple[Figure, list[Axes]]:
    """Return a figure of ``width`` by ``height`` inches, and its ``count`` empty panels, laid out in ``rows``."""
    figure = Figure(figsize=(width, height), layout="constrained")
    columns = math.ceil(count / rows)
    all_axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def label(text: str) -> str:
    """Return ``text`` made safe for a plot. Matplotlib would read what stands between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def error_bars(estimates: Sequence[Estimate]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values [estimates], and the lengths [2, estimates] of their error bars below and above.

    A length is 0 where an estimate has no interval, and is never negative, which Matplotlib would refuse.
    """
    values, low, high = np.array([[estimate.value, estimate.low, estimate.high] for estimate in estimates]).T
    bar_lengths = np.nan_to_num([values - low, high - values])
    return values, np.maximum(bar_lengths, 0)


def dots(
    axes: Axes, estimates: Mapping[str, Estimate], x_label: str, reference_line: float | None = None
) -> None:
    """Draw each estimate as a dot with its interval, in named rows from top to bottom.

    If ``reference_line`` is given, a vertical line marks that value.
    """
    values, bar_lengths = error_bars(list(estimates.values()))
    axes.errorbar(values, range(len(values)), xerr=bar_lengths, fmt="o", capsize=2)
    axes.set_yticks(range(len(values)), [label(name) for name in estimates])
    axes.set(xlabel=x_label, ylim=(len(values) - 0.5, -0.5))  # The reversed limits put the first row on top.
    axes.grid(axis="x", alpha=0.3)
    if reference_line is not None:
        axes.axvline(reference_line, color="grey", linewidth=1)


def curves(
    axes: Axes,
    x_values: Sequence[float | str],
    series: Mapping[str, Sequence[Estimate]],
    x_label: str,
    y_label: str,
) -> None:
    """Draw a line with error bars for each named series, which has an estimate for each of ``x_values``."""
    for name, estimates in series.items():
        values, bar_lengths = error_bars(estimates)
        axes.errorbar(np.array(x_values), values, yerr=bar_lengths, marker="o", capsize=2, label=label(name))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(fontsize="small", frameon=False)
