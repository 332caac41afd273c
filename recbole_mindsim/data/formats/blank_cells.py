"""Refuses a log in which a blank optional cell gives the click away.

That happens when a column was filled from the records of clicks alone. A model would learn it, and so would predict
the log almost perfectly and new slates badly.

``UNLABELLED`` is the label of a candidate whose outcome is not given. ``MIN_SAMPLE_SIZE`` is the count below which a
pattern could be chance.
"""

import numpy as np
import pyarrow.compute as pc

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.formats.checks import MIN_SAMPLE_SIZE
from recbole_mindsim.data.log import UNLABELLED, Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.reading import Reading

_MAX_CORRELATION = 0.05
_MAX_STANDARD_ERRORS = 4


def refuse_positions_that_reveal_labels(source: str, positions: Ragged, labels: np.ndarray) -> None:
    """Refuse positions that would give the clicks away. ``source`` names the file in the error.

    They do so if being blank, repeated within a list, or a placeholder correlates with being clicked. ``labels`` has an
    entry for each of ``positions.values``. Unlabelled candidates do not count.
    """
    is_labelled = labels != UNLABELLED
    is_click = labels[is_labelled] == 1
    is_blank = np.isnan(positions.values)
    for flaw, has_flaw in {
        "have no position": is_blank,
        "are in a list that lacks some positions": in_incomplete_list(positions),
        "share their position with another of their list": _is_repeated(positions),
        "have a position that only clicks have": _is_placeholder_for_clicks(positions, labels),
    }.items():
        has_flaw = has_flaw[is_labelled]
        if correlates_with_click(has_flaw, is_click):
            raise InputError(
                f"{source}: {has_flaw[is_click].mean():.0%} of the clicked articles {flaw}, and "
                f"{has_flaw[~is_click].mean():.0%} of the others, so the positions would give the clicks away. "
                "Log the position of every article shown, or pass --columns=position:none."
            )


def in_incomplete_list(positions: Ragged) -> np.ndarray:
    """Return for each candidate whether some candidate of its list has no position."""
    blank_counts = positions.like(np.isnan(positions.values)).sums()
    return np.repeat(blank_counts > 0, positions.lengths)


def _is_repeated(positions: Ragged) -> np.ndarray:
    """Return for each candidate whether another one of its list has the same position."""
    order = positions.order(positions.values)
    equals_next = (np.diff(positions.values[order]) == 0) & (np.diff(positions.owners()) == 0)
    is_repeated = np.zeros(len(order), bool)
    is_repeated[order[:-1][equals_next]] = True
    is_repeated[order[1:][equals_next]] = True
    return is_repeated


def _is_placeholder_for_clicks(positions: Ragged, labels: np.ndarray) -> np.ndarray:
    """Return for each candidate whether its position is a default, such as 0 or 99, that the records of clicks carry.

    Such a position is always clicked. Unlike a real one, it leaves a gap in its list where the true position was.
    """
    is_known = ~np.isnan(positions.values) & (labels != UNLABELLED)
    _, position_of_known = np.unique(positions.values[is_known], return_inverse=True)
    counts = np.bincount(position_of_known)
    is_always_clicked = (counts >= MIN_SAMPLE_SIZE) & (
        np.bincount(position_of_known, labels[is_known]) == counts
    )
    is_placeholder = np.zeros(len(labels), bool)
    if is_always_clicked.any():
        lists = positions.owners()
        steps = np.diff(positions.values[positions.order(positions.values)])
        is_before_gap = (steps > 1) & (np.diff(lists) == 0)
        is_in_list_with_gap = np.isin(lists, lists[:-1][is_before_gap])
        often_leaves_gap = np.bincount(position_of_known, is_in_list_with_gap[is_known]) > counts / 4
        is_placeholder[is_known] = (is_always_clicked & often_leaves_gap)[position_of_known]
    return is_placeholder


def correlates_with_click(flags: np.ndarray, is_click: np.ndarray) -> bool:
    """Return whether the booleans ``flags`` give the clicks away.

    They do if they equal the clicks or their opposite, or if the correlation is both sizeable and beyond chance.
    """
    if flags.all() or not flags.any() or is_click.all() or not is_click.any():
        return False
    covariance = np.mean(flags & is_click) - flags.mean() * is_click.mean()
    correlation = abs(covariance) / np.sqrt(flags.var() * is_click.var())
    is_exact = np.array_equal(flags, is_click) or np.array_equal(flags, ~is_click)
    is_beyond_chance = correlation * np.sqrt(len(flags)) > _MAX_STANDARD_ERRORS
    return is_exact or bool(correlation > _MAX_CORRELATION and is_beyond_chance)


def refuse_item_columns_that_reveal_labels(log: Log, reading: Reading) -> None:
    """Refuse a column of the articles, such as the title, in which a blank cell gives away that there is no click.

    That is so if the blank articles are never clicked, though at the log's click-through rate they would often be.
    """
    is_labelled = log.labels.values != UNLABELLED
    articles = log.candidates.values[is_labelled]
    is_click = log.labels.values[is_labelled] == 1
    showings = np.bincount(articles, minlength=log.news_count)[1:]
    clicks = np.bincount(articles[is_click], minlength=log.news_count)[1:]
    click_rate = clicks.sum() / max(1, showings.sum())
    for column in ("title", "category", "subcategory", "abstract"):
        is_blank = np.asarray(pc.equal(log.news[column], ""))
        expected_clicks = click_rate * showings[is_blank].sum()
        if expected_clicks >= MIN_SAMPLE_SIZE and not clicks[is_blank].any():
            setting = f"--columns={column}:none" + (" --text_model=none" if column == "title" else "")
            # "clicks" is the name by which --skip_checks turns this check off.
            reading.refuse_unless_skipped(
                "clicks",
                f"{log.name}: articles without a {column} are shown {showings[is_blank].sum():,} times and never "
                f"clicked, so a blank {column} would give the clicks away. Fill it in, or pass {setting}.",
            )
