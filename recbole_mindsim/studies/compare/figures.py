"""Turns the tallies of an A/B test's arms into figures with intervals, for the site and for episodes alike.

A *figure* is a metric, such as clicks per reader. Once compared with the baseline, it is a dict of three estimates:
"mean", "difference" and the relative "gain". Each has a "value", and the ends "low" and "high" of its 95% interval,
which are None if they cannot be computed. A *segment* is all readers ("all"), or the new, light or heavy ones.

A ``Tally`` is what the readers (its ``audience``) did under one policy. It has each reader's totals
(``reader_totals``), and the figures ``by_segment`` and, on the site, ``by_day``.
"""

from typing import Any

import numpy as np

from recbole_mindsim.model.evaluator.intervals import Cells, Estimate, by_jackknife
from recbole_mindsim.simulator.assumptions import unfamiliar_share
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import SEGMENTS, Figures, Tally

ReaderColumns = dict[str, dict[str, np.ndarray]]
"""This maps a policy's label and then a column's name to an array [readers], for ``Comparison.readers``."""


def compare_tallies(tallies: dict[str, Tally], simulator: Simulator, main_figure: str) -> dict[str, Any]:
    """Compare each policy with the first, and return the ``segments`` and ``policies`` of the simulator's summary.

    All tallies have the same readers. ``main_figure`` names the figure by which a policy is judged better or worse,
    and that figure also appears under the name "return". A segment's "episodes" counts its episodes or, on the site,
    its readers. Its "users" counts the distinct users, of whom several readers may be copies.
    """
    baseline = next(iter(tallies.values()))
    audience = baseline.audience
    # A cell holds the readers who share a group of users and a response. The jackknife leaves out one at a time.
    cells = {segment: audience.cells(segment) for segment in audience.segments}
    policies = {}
    for label, tally in tallies.items():
        policy: dict[str, Any] = {
            segment: _compare_with_baseline(
                figures, baseline.by_segment[segment], cells[segment], main_figure
            )
            for segment, figures in tally.by_segment.items()
        }
        policy["outcome"] = "baseline" if tally is baseline else outcome_in_words(policy["all"]["return"])
        # This is the share of slates for which an input of the response lay outside the range that it had in the log.
        policy["unfamiliar_slates"] = unfamiliar_share(
            simulator, np.array(tally.unfamiliar_slates), tally.reader_totals["slates"]
        )
        if tally.by_day:
            policy["by_day"] = [
                _compare_with_baseline(day, baseline_day, cells["all"], main_figure)
                for day, baseline_day in zip(tally.by_day, baseline.by_day, strict=True)
            ]
        policies[label] = policy
    segment_sizes = {
        segment: {"episodes": int(mask.sum()), "users": len(np.unique(audience.user[mask]))}
        for segment, mask in audience.segments.items()
    }
    return {"segments": segment_sizes, "policies": policies}


def _compare_with_baseline(
    figures: Figures, baseline: Figures, cells: Cells, main_figure: str
) -> dict[str, Any]:
    """Return each figure's mean, its difference from the baseline's and its relative gain, with their intervals.

    ``cells`` describes the groups of readers that the jackknife leaves out. Each array in ``figures`` and
    ``baseline`` is [1 + cells]: the value for all readers, and then the value without each cell in turn.
    """
    result = {}
    with np.errstate(invalid="ignore", divide="ignore"):  # a gain over a baseline of 0 has no value
        for name, values in figures.items():
            statistics = {
                "mean": values,
                "difference": values - baseline[name],
                "gain": values / baseline[name] - 1,
            }
            result[name] = {
                statistic: by_jackknife(statistic_values, cells).json()
                for statistic, statistic_values in statistics.items()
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
    """Return "better" or "worse" if the interval against the baseline excludes zero, or else "cannot tell".

    It uses the interval that the report shows, so that the two cannot disagree.
    """
    shown = headline(figure)
    if shown.low > 0:
        return "better"
    return "worse" if shown.high < 0 else "cannot tell"


def headline(figure: dict[str, Any]) -> Estimate:
    """Return a figure's relative gain or, where that has no interval because the baseline is 0, its difference."""
    return Estimate.read(figure["difference" if figure["gain"]["low"] is None else "gain"])
