"""Replay held-out visits slate by slate with the simulator's own clicks, so that its errors can add up.

``study.rows`` are the held-out impressions. A figure's name has no suffix for the simulator, and ``_real`` for real
readers. ``intervals.by_user(totals, users, counts)`` estimates the sum of ``totals`` over the sum of ``counts``, with
an interval that treats users as independent.
"""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.features.subslates import whole_impressions
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE
from recbole_mindsim.simulator.replay import FreeReaders, fewest_clicks, replay
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import Study

MAX_VISIT_LENGTH = 60
"""Only this many slates of a visit are played."""
_MAX_SLATES = 10_000  # over all sampled visits
_REPLICATIONS = 3

_CLICK_RATIO_LIMITS = (0.85, 1.15)  # for simulated clicks over real clicks
_CORRELATION_TOLERANCE = 0.1
_Z_95 = 1.96  # the half-width of a 95% interval, in standard errors


def check_free_run(study: Study, rng: np.random.Generator) -> Findings:
    """Check that the simulator clicks through whole visits as real readers do.

    Each reader begins a visit in their real state. From there on, the simulator sees only its own clicks. It passes if
    it makes about the real number of clicks in each half of a visit, and if the numbers of clicks on consecutive slates
    correlate about as the real ones do.
    """
    log = study.data.log
    all_visits = _held_out_visits(study)
    sampled = rng.permutation(np.flatnonzero(all_visits.lengths > 1))
    played_lengths = all_visits.lengths[sampled].clip(max=MAX_VISIT_LENGTH)
    sampled = sampled[np.cumsum(played_lengths) <= _MAX_SLATES]
    user_count = study.user_count(all_visits.take(sampled).values)
    if user_count < MIN_HELD_OUT_USERS:
        return too_little_data(user_count, "held-out users with a visit of several slates", "whole_visits")
    visits = all_visits.take(np.tile(sampled, _REPLICATIONS))
    # ``positions`` numbers the slates of each visit from 0.
    visits = visits.where(positions(visits.lengths) < MAX_VISIT_LENGTH)

    # These arrays have one entry for each slate that is played.
    simulated_clicks = _simulate_visits(study, visits, rng)
    real_clicks = log.clicks.lengths[visits.values]
    users = log.user[visits.values]
    step_in_visit = positions(visits.lengths)
    starts_visit = step_in_visit == 0
    in_second_half = 2 * step_in_visit >= visits.lengths[visits.owners()]

    # These are the clicks per visit, the share of them in its second half, and their correlation from slate to slate.
    figures = {}
    for suffix, clicks in (("", simulated_clicks), ("_real", real_clicks)):
        figures[f"visit_clicks{suffix}"] = intervals.by_user(clicks, users, starts_visit)
        figures[f"late_clicks{suffix}"] = intervals.by_user(
            clicks * in_second_half, users, clicks
        ).clipped_to_unit_interval()
        figures[f"click_runs{suffix}"] = _autocorrelation(clicks, users, starts_visit)

    early_ratio = intervals.by_user(simulated_clicks * ~in_second_half, users, real_clicks * ~in_second_half)
    late_ratio = intervals.by_user(simulated_clicks * in_second_half, users, real_clicks * in_second_half)
    simulated_correlation = figures["click_runs"]
    real_correlation = figures["click_runs_real"]
    correlation_error = _difference(simulated_correlation, real_correlation)
    verdict = make_verdict(
        [
            within(early_ratio, *_CLICK_RATIO_LIMITS),
            within(late_ratio, *_CLICK_RATIO_LIMITS),
            within(correlation_error, -_CORRELATION_TOLERANCE, _CORRELATION_TOLERANCE),
        ],
        "Left to itself, it clicks through visits as real readers do",
        "Left to itself, it strays from real visits",
        f"it makes {early_ratio:.2f} times their clicks in the first half of a visit "
        f"and {late_ratio:.2f} in the second. "
        f"The clicks on one slate and the next correlate at {simulated_correlation.value:.2f}, "
        f"and the real ones at {real_correlation.value:.2f}.",
    )
    return Findings(figures, {"whole_visits": verdict})


def _held_out_visits(study: Study) -> Ragged:
    """Group the held-out impressions into visits, and return each visit's impressions in order of time.

    A visit ends after half an hour without an impression. The timeline sorts the impressions by reader and time: its
    ``rows`` is that order, and its ``visit`` numbers the visits. ``end``, when observation stopped, changes neither.
    """
    log = study.data.log
    timeline = Timeline.of(log.reader[study.rows], log.time[study.rows], end=np.inf)
    return Ragged.from_lengths(study.rows[timeline.rows], np.bincount(timeline.visit))


def _autocorrelation(clicks: np.ndarray, users: np.ndarray, starts_visit: np.ndarray) -> Estimate:
    """Return the correlation between the numbers of clicks on consecutive slates of a visit.

    The arrays have one entry for each slate, with each visit's slates together and in order of time.
    """
    deviations = clicks - clicks.mean()
    later_slates = np.flatnonzero(~starts_visit)
    products = deviations[later_slates] * deviations[later_slates - 1]
    return intervals.by_user(products, users[later_slates], np.full(len(later_slates), deviations.var()))


def _difference(first: Estimate, second: Estimate) -> Estimate:
    """Return ``first`` minus ``second``, with an interval that treats the two as independent and normal."""
    half_width = np.hypot(first.high - first.value, second.high - second.value)
    return intervals.around(first.value - second.value, error=half_width / _Z_95, freedom=np.inf)


def _simulate_visits(study: Study, visits: Ragged, rng: np.random.Generator) -> np.ndarray:
    """Show each visit's impressions in turn to a simulated reader, and return the number of clicks on each.

    ``visits`` lists the impressions of each visit, and the result lines up with ``visits.values``. Every visit has a
    simulated reader of its own, who starts in the real reader's state.
    """
    simulator = study.simulator
    data = study.data
    log = data.log
    first_rows = visits.values[visits.offsets[:-1]]
    users = simulator.started_users(study.readers.take(log.reader[first_rows]))
    # The users start with their history from before the log. This adds their clicks within it, up to the visit.
    users.read(np.arange(len(first_rows)), data.past.log_clicks(first_rows))
    # The response model is an ensemble, and each visit is played by one of its members.
    ensemble_members = rng.integers(ENSEMBLE_SIZE, size=len(first_rows))
    # Each draws a hidden taste, from what the events before the visit reveal about the real reader's.
    assert simulator.filtered
    (tastes,) = simulator.filtered.tastes(first_rows).draws(1, rng)
    # Free readers remember their simulated clicks and not the logged ones. ``memory`` holds their traces at the start.
    readers = FreeReaders(users, data.signals.memory(first_rows), ensemble_members, tastes, visits.owners())
    min_clicks = fewest_clicks(data)  # 1 if the log holds only impressions with a click
    click_counts = np.zeros(len(visits.values))
    for batch in replay(simulator.user_model, data, whole_impressions(log, visits.values), readers):
        # The draws are [slates, copies of the reader, positions], and ``batch.indices`` indexes ``visits.values``.
        click_counts[batch.indices] = batch.sample_clicks(simulator, rng, min_clicks).sum(axis=(1, 2))
    return click_counts
