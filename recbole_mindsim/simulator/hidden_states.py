"""Infers a fitted simulator's hidden states from a log, in either of two ways. ``reader/hidden.py`` explains them.

*Smoothed* states rest on later events as well as earlier ones. Environments and the site use them, because they ask
what would have happened on the log's days. *Filtered* states rest on strictly earlier events, and serve whatever is
scored on held-out clicks or trains a model. The shared weights stay as they are in both.
"""

from dataclasses import replace

import numpy as np

from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.simulator.reader.filtered import FilteredStates
from recbole_mindsim.simulator.reader.filtering import filter_states
from recbole_mindsim.simulator.reader.hidden import Posterior
from recbole_mindsim.simulator.reader.observations import Observations, observe, rows_within_budget
from recbole_mindsim.simulator.reader.smoothing import smooth
from recbole_mindsim.simulator.simulator import Simulator

_MOST_CANDIDATES = 4_000_000
"""In a log with more candidates than this, a sample of the users is followed. The others keep the prior."""


def with_smoothed_states(
    simulator: Simulator, data: NewsDataset, users_by_period: dict[str, np.ndarray]
) -> Simulator:
    """Return ``simulator`` with the posteriors of its articles and its logged users, given all impressions of ``data``.

    The training period's rest on the training days alone, so that a model which learns from simulated clicks on those
    days can still be scored on the later ones.

    ``users_by_period`` has the log's number of each user in each period's population. The last period's users are the
    first to be followed.
    """
    periods = dict(simulator.periods)
    training_users = users_by_period["train"]
    article_states, (states,) = smoothed_states(simulator, data.part("train"), [training_users])
    periods["train"] = replace(periods["train"], states=states, article_states=article_states)

    later_users = {name: users for name, users in users_by_period.items() if name != "train"}
    if later_users:
        article_states, later_states = smoothed_states(simulator, data, list(later_users.values()))
        for name, states in zip(later_users, later_states, strict=True):
            periods[name] = replace(periods[name], states=states)
    return replace(simulator, article_states=article_states, periods=periods)


def smoothed_states(
    simulator: Simulator, data: NewsDataset, user_groups: list[np.ndarray]
) -> tuple[Posterior, list[Posterior]]:
    """Return the posterior of the articles, and that of each of ``user_groups``. The last group is followed first."""
    parts, users = _observe(simulator, data, user_groups[-1])
    posteriors = smooth(parts, simulator.choice, simulator.hidden, len(users), np.random.default_rng(1))
    rows_by_group = [
        np.where(np.isin(group, users), np.searchsorted(users, group), -1) for group in user_groups
    ]
    return posteriors.articles, [posteriors.users.take(rows) for rows in rows_by_group]


def with_filtered_states(simulator: Simulator, data: NewsDataset, scored_rows: np.ndarray) -> Simulator:
    """Return a copy of ``simulator`` that knows only what earlier impressions of ``data`` say about hidden states.

    The users of the impressions ``scored_rows`` are the first to be followed. No later part of the split than theirs is
    read, and without the setting ``earlier_clicks`` their own held-out part is not read either. In an environment of
    the copy, readers draw their states from the prior.
    """
    last_part = int(data.split.part[scored_rows].max(initial=0))
    if not data.settings.earlier_clicks:
        last_part = max(0, last_part - 1)
    known_data = data.only(data.rows[data.split.part[data.rows] <= last_part])
    if simulator.hidden.has_state and len(known_data):
        parts, users = _observe(simulator, known_data, data.log.user[scored_rows])
        # The filter has its own random numbers, so that later impressions do not shift the draws of earlier ones.
        rng = np.random.default_rng(1)
        filtered = filter_states(parts, simulator.choice, simulator.hidden, data, users, rng)
    else:
        filtered = FilteredStates.prior(simulator.hidden, simulator.features, data)
    periods = {
        name: replace(period, states=None, article_states=None) for name, period in simulator.periods.items()
    }
    return replace(simulator, filtered=filtered, article_states=None, periods=periods)


def follows_all_users(data: NewsDataset) -> bool:
    """Return whether ``data`` is small enough that no user has to be left with the prior."""
    return bool(data.log.candidates.lengths[data.rows].sum() <= _MOST_CANDIDATES)


def _observe(
    simulator: Simulator, data: NewsDataset, first_users: np.ndarray
) -> tuple[list[Observations], np.ndarray]:
    """Return the real impressions of the users who are followed, and the sorted numbers of those users."""
    real_data = data.only(data.rows[data.log.real[data.rows]])
    followed = data.only(rows_within_budget(real_data, _MOST_CANDIDATES, first_users))
    users = np.unique(data.log.user[followed.rows])
    rng = np.random.default_rng(0)
    parts = observe(simulator.user_model, simulator.hidden, simulator.response.clicks, followed, users, rng)
    return parts, users
