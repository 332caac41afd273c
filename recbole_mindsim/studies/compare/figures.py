"""Turns the tallies of an A/B test's arms into figures with intervals, for the site and for episodes alike.

A *figure* is a metric, such as clicks per reader. Once compared with the baseline, it is a dict of three estimates:
"mean", "difference" and the relative "gain". Each has a "value", and the ends "low" and "high" of its 95% interval,
which are None if they cannot be computed. A *segment* is all readers ("all"), or the new, light or heavy ones.

A ``Tally`` is what the readers did under one policy in one replication. It has each reader's totals
(``reader_totals``), and the figures ``by_segment`` and, on the site, ``by_day``.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.assumptions import unfamiliar_share
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.reader.replications import Replication
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import SEGMENTS, Audience, Figures, Tally
from recbole_mindsim.studies.compare.uncertainty import LEVEL_ERROR, gain_errors, margins, slate_distance

ReaderColumns = dict[str, dict[str, np.ndarray]]
"""This maps a policy's label and then a column's name to an array [readers], for ``Comparison.readers``."""

CANNOT_FORECAST = "cannot be forecast from this log"
"""A figure has this as its "note", and no difference or gain, if the log does not show how a policy moves it."""
FEWEST_USERS_OF_A_SEGMENT = 10
"""A smaller segment has only its means. Its few users can do the same in all replications, which would look certain."""
_DISTANCE_PLAYS = 4
"""The distance between two policies' slates hardly varies, so it is measured in only this many replications."""


class _Pairing(NamedTuple):
    """What is the same in all comparisons of one policy with the baseline."""

    draws: np.ndarray  # each replication's draw of the unknowns
    distance: float  # between the two policies' slates
    main_figure: str
    unsupported: Collection[str]  # the figures whose change cannot be forecast


def unsupported_figures(simulator: Simulator, options: EnvOptions) -> set[str]:
    """Return the figures that no policy moves in this simulator, only because its log does not show how they move."""
    if not simulator.visits:
        return {"slates"}
    response = simulator.response
    # A network ``is_zero`` if its fit found no effect.
    if not response.returning.is_zero:
        return set()
    leaves_without_click = bool(options.no_click_leaving) or not response.has_empty_slates
    if response.staying.is_zero and not leaves_without_click:
        return {"visits", "came_back", "slates"}
    return {"visits", "came_back"}


@dataclass(frozen=True, eq=False)
class Tallies:
    """What each policy's readers did in each of ``replications``, from which any two policies can be compared."""

    by_policy: dict[str, list[Tally]]
    replications: list[Replication]
    audience: Audience
    simulator: Simulator
    main_figure: str  # by which a policy is judged better or worse; it also appears under the name "return"
    unsupported: Collection[str] = ()  # the figures whose change the log cannot forecast

    def summary(self, baseline: str | None = None) -> dict[str, Any]:
        """Return the ``segments`` and ``policies`` of the simulator's summary, with gains over ``baseline``.

        That is the first policy by default. A segment's "episodes" counts its episodes or, on the site, its readers.
        Its "users" counts the distinct users, of whom several readers may be copies.
        """
        baseline = baseline or next(iter(self.by_policy))
        segment_sizes = {
            segment: {"episodes": int(mask.sum()), "users": self.audience.user_counts[segment]}
            for segment, mask in self.audience.segments.items()
        }
        policies = {label: self._policy_summary(label, baseline) for label in self.by_policy}
        return {"segments": segment_sizes, "policies": policies}

    def pairs(self) -> list[dict[str, Any]]:
        """Return the gain in the main figure of each challenger over each challenger before it."""
        _, *challengers = self.by_policy
        entries = []
        for baseline, label in itertools.combinations(challengers, 2):
            pairs, pairing = self._paired(label, baseline)
            figures = [(tally.by_segment["all"], base.by_segment["all"]) for tally, base in pairs]
            gain = _compare_with_baseline(figures, pairing)["return"]["gain"]
            entries.append({"policy": label, "against": baseline, "gain": gain})
        return entries

    def _paired(self, label: str, baseline: str) -> tuple[list[tuple[Tally, Tally]], _Pairing]:
        """Return the two policies' tallies in each replication, and what all of their comparisons share."""
        pairs = list(zip(self.by_policy[label], self.by_policy[baseline], strict=True))
        distances = [
            slate_distance(tally.first_slates, base.first_slates) for tally, base in pairs[:_DISTANCE_PLAYS]
        ]
        distance = float(np.mean(distances))
        # A policy that shows the baseline's very slates changes nothing, whatever the log can support. The distance
        # covers only some first slates, and the readers' clicks cover the rest.
        differs = distance or any(
            not np.array_equal(tally.reader_totals["clicks"], base.reader_totals["clicks"])
            for tally, base in pairs
        )
        draws = np.array([replication.draw for replication in self.replications])
        return pairs, _Pairing(draws, distance, self.main_figure, self.unsupported if differs else ())

    def _policy_summary(self, label: str, baseline: str) -> dict[str, Any]:
        """Return the figures of the policy ``label`` by segment and by day, and its outcome against ``baseline``."""
        tallies = self.by_policy[label]
        pairs, pairing = self._paired(label, baseline)
        policy: dict[str, Any] = {}
        for segment, user_count in self.audience.user_counts.items():
            figure_pairs = [(tally.by_segment[segment], base.by_segment[segment]) for tally, base in pairs]
            figures = _compare_with_baseline(figure_pairs, pairing)
            if segment != "all" and user_count < FEWEST_USERS_OF_A_SEGMENT:
                figures = {name: _mean_alone(figure) for name, figure in figures.items()}
            policy[segment] = figures
        policy["outcome"] = "baseline" if label == baseline else outcome_in_words(policy["all"]["return"])
        policy["slate_distance"] = pairing.distance
        slate_counts = np.array([tally.reader_totals["slates"].sum() for tally in tallies])
        # This is the share of slates for which an input of the response lay outside the range that it had in the log.
        policy["unfamiliar_slates"] = unfamiliar_share(
            self.simulator, np.array([tally.unfamiliar_slates for tally in tallies]), slate_counts
        )
        if tallies[0].faults:  # these are counts over all replications
            policy["faults"] = {
                name: sum(tally.faults[name] for tally in tallies) for name in tallies[0].faults
            }
            policy["lists"] = int(slate_counts.sum())
        if day_count := len(tallies[0].by_day):
            policy["by_day"] = [
                _compare_with_baseline(
                    [(tally.by_day[day], base.by_day[day]) for tally, base in pairs], pairing
                )
                for day in range(day_count)
            ]
        return policy


class Played(NamedTuple):
    """The outcome of an A/B test in one simulator."""

    summary: dict[str, Any]  # its entry in ``compare.json``
    readers: ReaderColumns
    tallies: Tallies


@np.errstate(invalid="ignore", divide="ignore")  # a gain over a baseline of 0 has no value
def _compare_with_baseline(figure_pairs: list[tuple[Figures, Figures]], pairing: _Pairing) -> dict[str, Any]:
    """Return each figure's mean, its difference from the baseline's and its relative gain, with their intervals.

    ``figure_pairs`` has the policy's figures and the baseline's, for each replication.
    """
    names = list(figure_pairs[0][0])
    values = np.array([[figures[name] for name in names] for figures, _ in figure_pairs])
    baseline_values = np.array([[baseline[name] for name in names] for _, baseline in figure_pairs])
    means = values.mean(axis=0)
    baseline_means = baseline_values.mean(axis=0)
    differences = means - baseline_means
    gains = differences / baseline_means
    # The gain is a ratio of means. This is each replication's part in its error, to first order.
    gain_deviations = (values - (1 + gains) * baseline_values) / baseline_means
    errors = gain_errors(gains, pairing.distance)
    difference_errors = np.nan_to_num(errors * np.abs(baseline_means))
    statistics = {
        "mean": (means, margins(values, pairing.draws, LEVEL_ERROR * np.abs(means))),
        "difference": (differences, margins(values - baseline_values, pairing.draws, difference_errors)),
        "gain": (gains, margins(gain_deviations, pairing.draws, errors)),
    }
    result: dict[str, Any] = {}
    for column, name in enumerate(names):
        result[name] = {}
        for statistic, (centres, widths) in statistics.items():
            centre = centres[column]
            # No figure is negative, so none can lose more than all of the baseline's.
            low = np.maximum(centre - widths[column], -1 if statistic == "gain" else -np.inf)
            result[name][statistic] = Estimate(centre, low, centre + widths[column]).json()
        if name in pairing.unsupported:
            no_estimate = Estimate(np.nan).json()
            result[name] |= {"difference": no_estimate, "gain": no_estimate, "note": CANNOT_FORECAST}
    return {"return": result[pairing.main_figure]} | result


def _mean_alone(figure: dict[str, Any]) -> dict[str, Any]:
    """Return ``figure`` with the value of its mean, and with no interval, difference or gain."""
    mean = Estimate(Estimate.read(figure["mean"]).value).json()
    no_estimate = Estimate(np.nan).json()
    return {"mean": mean, "difference": no_estimate, "gain": no_estimate, "note": "too few users"}


def reader_columns(audience: Audience, totals: dict[str, dict[str, np.ndarray]]) -> ReaderColumns:
    """Return each reader's segment, user and ``totals`` under each policy."""
    identity = {"segment": np.array(SEGMENTS)[audience.segment], "user": audience.user}
    taken_names = {"simulator", "policy", "reader", *identity, *next(iter(totals.values()))}
    for name, values in audience.attributes.items():
        identity[f"{name} (attribute)" if name in taken_names else name] = values
    return {label: identity | policy_totals for label, policy_totals in totals.items()}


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
