"""Find the slices of the log in which the simulator is most wrong.

A slice is the set of candidates that meet one or two conditions, such as "the position is at most 3". One half of the
held-out readers is searched for slices, and the other half measures them, so that the search does not bias the figures.

``draw_subslates`` with the size ``WHOLE_LIST`` gives whole impressions as ``SubSlates``. Their ``rows`` are the
impressions, ``news`` the articles, ``labels`` the real clicks, and ``places`` the logged positions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recbole_mindsim.data.ragged import length_groups
from recbole_mindsim.features.subslates import SubSlates, draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.simulator.replay import click_shares, fewest_clicks
from recbole_mindsim.simulator.users.realism import MIN_HELD_OUT_USERS
from recbole_mindsim.studies.fidelity.findings import Findings, Verdict, make_verdict, too_little_data, within
from recbole_mindsim.studies.fidelity.study import WHOLE_LIST, Study

MAX_SLICE_ERROR = 0.05
"""A slice may have too many or too few simulated clicks by this share of all clicks."""
_MAX_CANDIDATES = 200_000
_REPLICATIONS = 3
_SLICE_COUNT = 4
_BATCH_SIZE = 512  # impressions
_THRESHOLD_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
_MIN_PAIR_ADVANTAGE = 1.15
"""A pair of conditions is preferred to a single one only if its error is larger by more than this factor."""


def _position_from_input(value: float) -> float:
    """Return the position in the list, counted from 1, by inverting ``features.inputs.position_input``."""
    return 3 * np.expm1(value) + 1


_SEARCHED_INPUTS: dict[str, tuple[str, Callable[[float], float]]] = {
    "place": ("the position is {} {:.0f}", _position_from_input),
    "clicks, last few slates": ("the reader's recent clicks are {} {:.1f}", float),
    "clicks on one topic, last few slates": ("recent clicks on one topic are {} {:.1f}", float),
    "clicks on its topic, last several slates": ("recent clicks on the article's topic are {} {:.1f}", float),
    "empty slates, last few slates": ("recent slates without a click are {} {:.1f}", float),
    "clicks, last days": ("the reader's clicks in the last days are {} {:.0f}", float),
    "slates, this visit": ("the visit's count of earlier slates is {} {:.0f}", float),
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
"""Conditions are thresholds on these inputs of the response model.

Each input has a template that describes a condition, and a function that turns its value back into natural units.
"""


class _SliceShares(NamedTuple):
    """Hold the clicks that fall in one slice, as shares of all clicks."""

    error: Estimate  # simulated minus real
    simulated: Estimate
    real: Estimate


def check_slices(study: Study, rng: np.random.Generator) -> Findings:
    """Check that no slice of the held-out candidates gets clearly too many or too few simulated clicks.

    Each held-out impression is shown to its reader in their real state at that time. Simulated clicks are scaled to the
    real total, because other checks judge the overall click rate.
    """
    data = study.data
    log = data.log
    rows = rng.permutation(study.rows)
    rows = rows[np.cumsum(log.candidates.lengths[rows]) <= _MAX_CANDIDATES]
    user_count = study.user_count(rows[log.clicks.lengths[rows] > 0])
    if user_count < MIN_HELD_OUT_USERS:
        return too_little_data(user_count, "held-out users with a click", "slices")
    impressions = draw_subslates(log, rows, WHOLE_LIST, rng)
    impression_of_candidate = impressions.news.owners()

    # These arrays have one entry for each candidate. ``click_shares`` is the share of the replications in which it is
    # clicked. ``fewest_clicks`` is 1 if the log holds only impressions with a click, so that the simulated ones do too.
    simulated_clicks = click_shares(
        study.simulator, data, study.readers, impressions, _REPLICATIONS, rng, min_clicks=fewest_clicks(data)
    ).values
    real_clicks = impressions.labels.values.astype(float)
    is_searched = study.random_half(rows, rng)[impression_of_candidate]
    is_measured = ~is_searched
    _match_totals(simulated_clicks, real_clicks, is_searched)

    descriptions, meets_condition = _conditions(study, impressions, real_clicks + simulated_clicks)
    worst_slices = _find_worst_slices(
        meets_condition[is_searched], simulated_clicks[is_searched], real_clicks[is_searched]
    )
    measured_users = log.user[rows][impression_of_candidate][is_measured]
    shares_by_slice = {}
    for conditions in worst_slices:
        description = " and ".join(descriptions[condition] for condition in conditions)
        in_slice = np.asarray(meets_condition[:, conditions].all(axis=1))
        shares_by_slice[description] = _measure_slice(
            in_slice[is_measured], simulated_clicks[is_measured], real_clicks[is_measured], measured_users
        )

    worst_first = sorted(
        shares_by_slice, key=lambda description: -abs(shares_by_slice[description].error.value)
    )
    ranked_slices = {description: shares_by_slice[description] for description in worst_first}
    largest_error = ranked_slices[worst_first[0]].error
    return Findings(
        {"slice_error": largest_error}, {"slices": _verdict(ranked_slices)}, {"slices": ranked_slices}
    )


def _match_totals(simulated_clicks: np.ndarray, real_clicks: np.ndarray, mask: np.ndarray) -> None:
    """Scale ``simulated_clicks`` in place so that their total is the real one, both inside and outside ``mask``."""
    for side in (mask, ~mask):
        simulated_clicks[side] *= real_clicks[side].sum() / max(simulated_clicks[side].sum(), 1e-9)


def _conditions(study: Study, impressions: SubSlates, weights: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the descriptions of all conditions, and a mask [candidates, conditions] of which candidates meet them.

    The first condition is always true. The others put an input at most at, or over, a threshold. The thresholds are
    quantiles under ``weights`` [candidates], so that each side holds a fair share of the weight.
    """
    input_values = _input_values(study, impressions)
    mask_by_description = {"any article is shown": np.ones(len(input_values), bool)}
    for (template, to_natural_units), values in zip(_SEARCHED_INPUTS.values(), input_values.T, strict=True):
        is_usable = np.isfinite(values) & (weights > 0)
        if not is_usable.any():
            continue
        thresholds = np.quantile(
            values[is_usable], _THRESHOLD_QUANTILES, weights=weights[is_usable], method="inverted_cdf"
        )
        for threshold in thresholds:
            natural_threshold = to_natural_units(threshold)
            mask_by_description[template.format("at most", natural_threshold)] = values <= threshold
            mask_by_description[template.format("over", natural_threshold)] = values > threshold
    return list(mask_by_description), np.column_stack(list(mask_by_description.values()))


def _input_values(study: Study, impressions: SubSlates) -> np.ndarray:
    """Return the values [candidates, inputs] of ``_SEARCHED_INPUTS`` for all candidates of ``impressions``."""
    candidates = impressions.news
    values = np.zeros((len(candidates.values), len(_SEARCHED_INPUTS)), np.float32)
    # A batch holds the indices of impressions of similar length, so that little padding is needed.
    for batch in length_groups(candidates.lengths, _BATCH_SIZE):
        articles = candidates.padded(batch)
        inputs = study.data.signals.inputs(
            impressions.rows[batch], articles, positions=impressions.places.padded(batch)
        )
        columns = [inputs.named(name)[articles > 0] for name in _SEARCHED_INPUTS]
        # On a ``Ragged``, ``places`` says where the batch's entries lie in its flat values.
        flat_indices = candidates.places(batch)
        values[flat_indices] = np.column_stack(columns)
    return values


def _find_worst_slices(
    meets_condition: np.ndarray, simulated_clicks: np.ndarray, real_clicks: np.ndarray
) -> list[list[int]]:
    """Find the slices with the largest errors one after another, and return the indices of each one's conditions.

    ``meets_condition`` is a mask [candidates, conditions], and both arrays of clicks are [candidates].
    """
    corrected_clicks = simulated_clicks.copy()
    slices = []
    for _ in range(_SLICE_COUNT):
        conditions = _worst_conditions(meets_condition, real_clicks - corrected_clicks)
        slices.append(conditions)
        # This slice's error is corrected, so that the next slice has another cause.
        in_slice = np.asarray(meets_condition[:, conditions].all(axis=1))
        _match_totals(corrected_clicks, real_clicks, in_slice)
    return slices


def _worst_conditions(meets_condition: np.ndarray, residuals: np.ndarray) -> list[int]:
    """Return the condition whose candidates have the largest absolute sum of ``residuals``, or a pair of conditions.

    A pair is returned if the sum over the candidates that meet both is clearly larger. ``meets_condition`` is a mask
    [candidates, conditions], and ``residuals`` is [candidates].
    """
    indicators = meets_condition.astype(np.float32)
    # Entry [i, j] is the error over the candidates that meet both i and j, so the diagonal holds single conditions.
    pair_errors = np.abs(indicators.T @ (indicators * residuals[:, None].astype(np.float32)))
    single_errors = pair_errors.diagonal()
    if pair_errors.max() <= _MIN_PAIR_ADVANTAGE * single_errors.max():
        return [int(single_errors.argmax())]
    first, second = np.unravel_index(pair_errors.argmax(), pair_errors.shape)
    return sorted([int(first), int(second)])


def _measure_slice(
    in_slice: np.ndarray, simulated_clicks: np.ndarray, real_clicks: np.ndarray, users: np.ndarray
) -> _SliceShares:
    """Return the simulated and real clicks in a slice, as shares of all real clicks. All arrays are [candidates]."""
    # ``by_user`` divides the sum of its first argument by that of its third, with an interval over users.
    return _SliceShares(
        error=intervals.by_user((simulated_clicks - real_clicks) * in_slice, users, real_clicks),
        simulated=intervals.by_user(simulated_clicks * in_slice, users, real_clicks),
        real=intervals.by_user(real_clicks * in_slice, users, real_clicks),
    )


def _verdict(ranked_slices: dict[str, _SliceShares]) -> Verdict:
    """Judge whether every slice's error is within the limit. ``ranked_slices`` has the worst slice first.

    The verdict names the slices that are clearly wrong or, if there are none, the worst one.
    """
    is_close_by_slice = {
        description: within(shares.error, -MAX_SLICE_ERROR, MAX_SLICE_ERROR)
        for description, shares in ranked_slices.items()
    }
    named_slices = [description for description, is_close in is_close_by_slice.items() if is_close is False]
    if not named_slices:
        named_slices = list(ranked_slices)[:1]
    facts = []
    for description in named_slices:
        shares = ranked_slices[description]
        facts.append(
            f"{shares.simulated.value:.0%} of simulated and {shares.real.value:.0%} of real clicks "
            f"come where {description}"
        )
    return make_verdict(
        list(is_close_by_slice.values()),
        "Even the worst slice of the log is close",
        "It is wrong in places",
        "; ".join(facts) + ".",
    )
