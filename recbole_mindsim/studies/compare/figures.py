"""Turns the tallies of an A/B test's arms into figures with intervals, for the site and for episodes alike."""

from typing import Any

import numpy as np

from recbole_mindsim.model.evaluator.intervals import Cells, Estimate, by_jackknife
from recbole_mindsim.simulator.assumptions import unfamiliar_share
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import SEGMENTS, Figures, Tally

ReaderColumns = dict[str, dict[str, np.ndarray]]
"""By policy, the columns of ``Comparison.readers``."""


def compare_tallies(tallies: dict[str, Tally], simulator: Simulator, main_figure: str) -> dict[str, Any]:
    """Compare each policy with the first, and return the ``segments`` and ``policies`` of the simulator's summary.

    All tallies are of one audience. The verdict is on ``main_figure``, which also appears under the name "return".
    """
    baseline = next(iter(tallies.values()))
    audience = baseline.audience
    cells = {segment: audience.cells(segment) for segment in audience.segments}
    policies = {}
    for label, tally in tallies.items():
        policy: dict[str, Any] = {
            segment: _paired(figures, baseline.by_segment[segment], cells[segment], main_figure)
            for segment, figures in tally.by_segment.items()
        }
        policy["outcome"] = "baseline" if tally is baseline else outcome_in_words(policy["all"]["return"])
        policy["unfamiliar_slates"] = unfamiliar_share(
            simulator, np.array(tally.unfamiliar_slates), tally.reader_totals["slates"]
        )
        if tally.by_day:
            policy["by_day"] = [
                _paired(day, baseline_day, cells["all"], main_figure)
                for day, baseline_day in zip(tally.by_day, baseline.by_day, strict=True)
            ]
        policies[label] = policy
    segment_sizes = {
        segment: {"episodes": int(mask.sum()), "users": len(np.unique(audience.user[mask]))}
        for segment, mask in audience.segments.items()
    }
    return {"segments": segment_sizes, "policies": policies}


def _paired(figures: Figures, baseline: Figures, cells: Cells, main_figure: str) -> dict[str, Any]:
    """Return each figure's mean, its difference from the baseline's and its relative gain, with their intervals."""
    result = {}
    with np.errstate(invalid="ignore", divide="ignore"):  # a gain over a baseline of 0 has no value
        for name, values in figures.items():
            kinds = {
                "mean": values,
                "difference": values - baseline[name],
                "gain": values / baseline[name] - 1,
            }
            result[name] = {
                kind: by_jackknife(kind_values, cells).json() for kind, kind_values in kinds.items()
            }
    return {"return": result[main_figure]} | result


def reader_columns(tallies: dict[str, Tally]) -> ReaderColumns:
    """Return each reader's segment, user and totals under each policy."""
    return {
        label: {"segment": np.array(SEGMENTS)[tally.audience.segment], "user": tally.audience.user}
        | tally.reader_totals
        for label, tally in tallies.items()
    }


def outcome_in_words(figure: dict[str, Any]) -> str:
    """Say how a policy's figure compares with the baseline's, by the very interval that is shown beside it."""
    shown = headline(figure)
    if shown.low > 0:
        return "better"
    return "worse" if shown.high < 0 else "cannot tell"


def headline(figure: dict[str, Any]) -> Estimate:
    """Return a figure's relative gain or, where that has no interval because the baseline is 0, its difference."""
    return Estimate.read(figure["difference" if figure["gain"]["low"] is None else "gain"])
