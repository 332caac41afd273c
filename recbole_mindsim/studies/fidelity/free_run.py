"""Held-out visits, played slate by slate with the simulator's own clicks, so that its errors can add up."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged, length_groups, positions
from recbole_mindsim.data.visits import Timeline
from recbole_mindsim.features.subslates import times_ignored
from recbole_mindsim.model.behaviour.response import RESPONSES
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.replay import fewest_clicks, offsets_of, remember
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

_SLATES, _PLAYS = 10_000, 3
LONGEST_VISIT = 60
"""Slates. The rest of a longer visit is not played."""


def check_free_run(study: Study, rng: np.random.Generator) -> Findings:
    """Each reader begins a visit as they really were. From there on nothing of what they did is used."""
    log = study.data.log
    timeline = Timeline.of(log.reader[study.rows], log.time[study.rows], np.inf)
    visits = Ragged.from_lengths(study.rows[timeline.rows], np.bincount(timeline.visit))
    some = rng.permutation(np.flatnonzero(visits.lengths > 1))
    some = some[np.cumsum(visits.lengths[some].clip(max=LONGEST_VISIT)) <= _SLATES]
    if (users := study.user_count(visits.take(some).values)) < ENOUGH:
        return too_little(users, "held-out users with a visit of several slates", "whole_visits")
    visits = visits.take(np.tile(some, _PLAYS))
    visits = visits.where(positions(visits.lengths) < LONGEST_VISIT)
    simulated, real = _played(study, visits, rng), log.clicks.lengths[visits.values]
    user, place = log.user[visits.values], positions(visits.lengths)
    is_late, follows = 2 * place >= visits.lengths[visits.owners()], np.flatnonzero(place > 0)
    figures = {}
    for suffix, own in (("", simulated), ("_real", real)):
        off = own - own.mean()
        figures[f"visit_clicks{suffix}"] = intervals.by_user(own, user, place == 0)
        figures[f"late_clicks{suffix}"] = intervals.by_user(own * is_late, user, own).as_share()
        figures[f"click_runs{suffix}"] = intervals.by_user(
            off[follows] * off[follows - 1], user[follows], np.full(len(follows), off.var())
        )
    levels = [intervals.by_user(simulated * half, user, real * half) for half in (~is_late, is_late)]
    ours, theirs = figures["click_runs"], figures["click_runs_real"]
    runs = intervals.around(
        ours.value - theirs.value, np.hypot(ours.high - ours.value, theirs.high - theirs.value) / 1.96, np.inf
    )
    verdict = judge(
        [*(within(own, 0.85, 1.15) for own in levels), within(runs, -0.1, 0.1)],
        "Left to itself, it clicks through visits as real readers do",
        "Left to itself, it strays from real visits",
        f"it makes {levels[0]:.2f} times their clicks in the first half of a visit and {levels[1]:.2f} in the second. "
        f"The clicks on one slate and the next correlate at {ours.value:.2f}, and the real ones at {theirs.value:.2f}.",
    )
    return Findings(figures, {"whole_visits": verdict})


def _played(study: Study, visits: Ragged, rng: np.random.Generator) -> np.ndarray:
    """The number of simulated clicks on each impression of ``visits``."""
    simulator, data, log = study.simulator, study.data, study.data.log
    first, clicks = visits.values[visits.offsets[:-1]], np.zeros(len(visits.values))
    engine, memory = simulator.engine_with(study.readers.take(log.reader[first])), data.signals.memory(first)
    engine.users.read(np.arange(len(first)), data.past.log_clicks(first))
    numbers, fewest = rng.integers(RESPONSES, size=len(first)), fewest_clicks(data)
    lists = log.candidates.take(visits.values)
    repeats = lists.like(times_ignored(log, visits.values[lists.owners()], lists.values))
    for place in range(visits.lengths.max()):
        staying = np.flatnonzero(visits.lengths > place)
        for group in length_groups(lists.lengths[visits.offsets[staying] + place], 2048):
            who, own = staying[group], visits.offsets[staying[group]] + place
            rows, news = visits.values[own], lists.padded(own)
            inputs, scores = (
                data.signals.inputs(rows, news, log.places(rows), (memory, who)),
                engine.users.scores(who, news),
            )
            shown = (
                news,
                offsets_of(simulator, inputs, scores, numbers[who]),
                repeats.padded(own),
                lists.lengths[own],
            )
            clicked = engine.show(who, *shown, rng, fewest, scores=scores).turns > 0
            remember(simulator, memory, who, log.time[rows], news * clicked)
            clicks[own] = clicked.sum(axis=1)
    return clicks
