"""Where is the simulator most wrong? One half of the held-out readers finds the slices, and the other measures them."""

from collections.abc import Callable

import numpy as np

from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.features.subslates import SubSlates, draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.simulator.replay import click_shares, fewest_clicks
from recbole_mindsim.simulator.users.realism import ENOUGH
from recbole_mindsim.studies.fidelity.findings import Findings, judge, too_little, within
from recbole_mindsim.studies.fidelity.study import Study

LIMIT = 0.05
"""Of all clicks, the share that a slice may have too many or too few."""
_CANDIDATES, _DRAWS, _SLICES = 200_000, 3, 4

_WORDS: dict[str, tuple[str, Callable[[float], float]]] = {
    "place": ("the position is {} {:.0f}", lambda own: 3 * np.expm1(own) + 1),
    "clicks, last few slates": ("the reader's recent clicks are {} {:.1f}", float),
    "clicks on one topic, last few slates": ("recent clicks on one topic are {} {:.1f}", float),
    "clicks on its topic, last several slates": ("recent clicks on the article's topic are {} {:.1f}", float),
    "empty slates, last few slates": ("recent slates without a click are {} {:.1f}", float),
    "clicks, last days": ("the reader's clicks in the last days are {} {:.0f}", float),
    "slates, this visit": ("the visit has had {} {:.0f} slates", float),
    "showings to this reader": ("the reader has seen the article {} {:.0f} times", np.expm1),
    "likeness to what was read, ever": ("the article's cosine to past reading is {} {:.2f}", float),
    "others of its topic in its list": ("the list has {} {:.0f} others of the article's topic", np.expm1),
    "largest group in the list": ("the list has {} {:.0f} articles of one topic", np.exp),
    "length of the list": ("the list has {} {:.0f} articles", np.exp),
    "age": ("the article is {} {:.0f} hours old", np.expm1),
    "clicks over expected clicks, last hour": (
        "the article had {} {:.1f} times the usual clicks in the last hour",
        np.exp,
    ),
}
"""The inputs that are searched: how to say each, and how to get its own unit back."""


def check_slices(study: Study, rng: np.random.Generator) -> Findings:
    """Each held-out list is shown to its reader as they really were then. The overall level is left to other checks."""
    log, rows = study.data.log, rng.permutation(study.rows)
    rows = rows[np.cumsum(log.candidates.lengths[rows]) <= _CANDIDATES]
    if (users := study.user_count(rows[log.clicks.lengths[rows] > 0])) < ENOUGH:
        return too_little(users, "held-out users with a click", "slices")
    lists = draw_subslates(log, rows, 10**6, rng)
    simulated = click_shares(
        study.simulator, study.data, study.readers, lists, _DRAWS, rng, fewest=fewest_clicks(study.data)
    ).values
    real, owners = lists.labels.values.astype(float), lists.news.owners()
    finding = study.halves(rows, rng)[owners]
    for half in (finding, ~finding):
        simulated[half] *= real[half].sum() / max(simulated[half].sum(), 1e-9)
    words, conditions = _conditions(study, lists, real + simulated)
    who, found, rest = log.user[rows][owners][~finding], {}, simulated[finding]
    for _ in range(_SLICES):
        chosen = _worst(conditions[finding], real[finding] - rest)
        inside = conditions[:, chosen].min(axis=1)
        for side in (inside[finding], ~inside[finding]):  # so that the next slice has another cause
            rest[side] *= real[finding][side].sum() / max(rest[side].sum(), 1e-9)
        found[" and ".join(words[each] for each in chosen)] = [
            intervals.by_user((own * inside)[~finding], who, real[~finding])
            for own in (simulated - real, simulated, real)
        ]
    ranked = sorted(found, key=lambda name: -abs(found[name][0].value))
    outcomes = [within(found[name][0], -LIMIT, LIMIT) for name in ranked]
    named = [name for name, outcome in zip(ranked, outcomes, strict=True) if outcome is False] or ranked[:1]
    facts = "; ".join(
        f"{found[name][1].value:.0%} of simulated and {found[name][2].value:.0%} of real clicks come where {name}"
        for name in named
    )
    verdict = judge(
        outcomes, "Even the worst slice of the log is close", "It is wrong in places", f"{facts}."
    )
    return Findings(
        {"slice_error": found[ranked[0]][0]},
        {"slices": verdict},
        {"slices": {name: found[name] for name in ranked}},
    )


def _conditions(study: Study, lists: SubSlates, weights: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Their words, and [candidates, conditions]. The cuts leave a fair share of the ``weights`` on each side."""
    values = np.zeros((len(weights), len(_WORDS)), np.float32)
    for group in length_groups(lists.news.lengths, 512):
        news = lists.news.padded(group)
        inputs = study.data.signals.inputs(lists.rows[group], news, lists.places.padded(group))
        values[lists.news.places(group)] = np.column_stack([inputs.named(name)[news > 0] for name in _WORDS])
    found = {"any article is shown": np.ones(len(values), bool)}
    for (words, unit), column in zip(_WORDS.values(), values.T, strict=True):
        if (known := np.isfinite(column) & (weights > 0)).any():
            for cut in np.quantile(
                column[known], [0.1, 0.25, 0.5, 0.75, 0.9], weights=weights[known], method="inverted_cdf"
            ):
                found[words.format("at most", unit(cut))], found[words.format("over", unit(cut))] = (
                    column <= cut,
                    column > cut,
                )
    return list(found), np.column_stack(list(found.values()))


def _worst(conditions: np.ndarray, residuals: np.ndarray) -> list[int]:
    """The condition with the largest sum of ``residuals``, or the pair whose sum is clearly larger."""
    table = conditions.astype(np.float32)
    sums = np.abs(table.T @ (table * residuals[:, None].astype(np.float32)))
    if sums.max() <= 1.15 * sums.diagonal().max():
        return [int(sums.diagonal().argmax())]
    return sorted(divmod(int(sums.argmax()), len(sums)))
