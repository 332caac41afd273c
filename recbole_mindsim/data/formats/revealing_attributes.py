"""Refuses an attribute that gives the click away, because it was filled in after the reader had responded.

A model would learn it, and so would predict the log well and new slates badly. ``MIN_SAMPLE_SIZE`` is the count below
which a pattern could be chance.
"""

import numpy as np
import pyarrow as pa
import scipy

from recbole_mindsim.core.errors import excerpt
from recbole_mindsim.data.attributes import as_numbers
from recbole_mindsim.data.formats.checks import MIN_SAMPLE_SIZE
from recbole_mindsim.data.log import Log, item_attributes_of
from recbole_mindsim.data.reading import Reading

_NUMBER_BINS = 20
_MAX_EXPLAINED_VARIANCE = 0.5
"""No trait of a reader explains more than this share of the variance in the clicks on an impression."""
_MAX_RANK_CORRELATION = 0.8
"""No trait of an article follows its clicks, or its click-through rate, more closely than this."""
_IMPOSSIBLE = 1e-12


def refuse_attributes_that_reveal_labels(log: Log, reading: Reading) -> None:
    """Refuse a user's or an article's attribute that says what was clicked, unless the check "attributes" is off."""
    if log.user_attributes is None and item_attributes_of(log.news) is None:
        return
    labelled = log.take(np.flatnonzero(log.labelled & log.real))
    sides = {
        "user_attributes": (labelled.user_attributes, _reveals_clicks_on_impression),
        "item_attributes": (item_attributes_of(labelled.news), _reveals_clicks_on_article),
    }
    for setting, (table, reveals) in sides.items():
        for name in table.column_names if table is not None and len(labelled) else []:
            if problem := reveals(table[name].combine_chunks(), labelled):  # type: ignore[index]
                reading.refuse_unless_skipped(
                    "attributes",
                    f"{log.name}: {excerpt(name)} {problem}, so it would give the clicks away. An attribute has to "
                    f"be known before the list is shown. Take it out of {setting}.",
                )


def _groups(cells: pa.Array) -> np.ndarray:
    """Number the values of ``cells``. Many distinct numbers are put into bins."""
    groups = np.asarray(cells.dictionary_encode().indices)
    numbers = as_numbers(cells)
    is_number = np.isfinite(numbers)
    if len(np.unique(numbers[is_number])) > _NUMBER_BINS:
        edges = np.unique(np.quantile(numbers[is_number], np.linspace(0, 1, _NUMBER_BINS)))
        groups = np.where(is_number, np.searchsorted(edges, numbers), len(edges) + 1 + groups)
    return np.unique(groups, return_inverse=True)[1]


def _reveals_clicks_on_impression(cells: pa.Array, log: Log) -> str | None:
    """Return a phrase for how the impressions' ``cells`` tell their clicks, or None if they do not."""
    groups = _groups(cells)
    groups = np.where(np.bincount(groups)[groups] < MIN_SAMPLE_SIZE, 0, groups + 1)
    sizes = np.bincount(groups)
    has_click = log.clicks.lengths > 0
    for outcome in (has_click, log.clicks.lengths):
        group_means = np.bincount(groups, outcome) / np.maximum(sizes, 1)
        if group_means[groups].var() > _MAX_EXPLAINED_VARIANCE * outcome.var() + _IMPOSSIBLE:
            return "says how many articles of a list were clicked"
    is_always_clicked = np.bincount(groups, has_click) == sizes
    if has_click.mean() < 0.9 and (has_click.mean() ** sizes[is_always_clicked] < _IMPOSSIBLE).any():
        return "has a value that only lists with a click have"
    return None


def _reveals_clicks_on_article(cells: pa.Array, log: Log) -> str | None:
    """Return a phrase for how the articles' ``cells`` tell their clicks, or None if they do not."""
    showings = np.bincount(log.candidates.values, minlength=log.news_count)[1:]
    clicks = np.bincount(log.clicks.values, minlength=log.news_count)[1:]
    if correlation := _correlation_with_clicks(as_numbers(cells), clicks, showings):
        return correlation
    groups = _groups(cells)
    expected_clicks = np.bincount(groups, showings) * clicks.sum() / showings.sum()
    if ((expected_clicks >= MIN_SAMPLE_SIZE) & (np.bincount(groups, clicks) == 0)).any():
        return "has a value whose articles are often shown and never clicked"
    return None


def _correlation_with_clicks(numbers: np.ndarray, clicks: np.ndarray, showings: np.ndarray) -> str | None:
    """Return a phrase for how closely the articles' ``numbers`` follow their clicks, or None if they do not."""
    is_compared = np.isfinite(numbers) & (clicks > 0)
    if len(np.unique(numbers[is_compared])) < _NUMBER_BINS:
        return None
    for name, outcome in {"clicks": clicks, "click-through rates": clicks / np.maximum(showings, 1)}.items():
        if np.ptp(outcome[is_compared]):
            correlation = scipy.stats.spearmanr(numbers[is_compared], outcome[is_compared]).statistic
            if abs(correlation) > _MAX_RANK_CORRELATION:
                return (
                    f"follows the articles' {name} in the whole log, with a correlation of {correlation:.2f}"
                )
    return None
