"""What the logged users had seen and clicked when a site's days begin, so that it starts as a real test would.

A *user* here is a row of the period's population. ``articles.py`` explains *slots*. ``simulator.logged_slates`` holds
the log's latest impressions, each with the log's numbers of its ``user`` and its ``reader``. A log's reader is a user
with one history, and ``requests`` has both numbers for each row of the population.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.earlier_events import LoggedSlates
from recbole_mindsim.simulator.kernel.layout import CLICKED
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.population import Population
from recbole_mindsim.site.articles import Slots

_NO_NUMBERS = np.zeros(0, np.int32)
_NO_SLATES = LoggedSlates(
    _NO_NUMBERS, _NO_NUMBERS, np.zeros(0), Ragged.from_lengths(_NO_NUMBERS, _NO_NUMBERS), np.zeros(0, bool)
)


@dataclass(frozen=True, eq=False)
class ReadersPast:
    """Each field but the last two has a row for each user."""

    showings: csr_array  # [users, slots]: how often they were shown each article, or CLICKED if they read it
    shown_at: csr_array  # [users, slots]: the seconds from the site's start to the latest showing, which are negative
    clicks: Ragged  # their latest clicked articles since their history ended, oldest first
    slates: Ragged  # their slates since then, oldest first, as indices into the next two
    slate_times: np.ndarray
    slate_clicks: Ragged  # the clicked articles of each slate

    @classmethod
    def of(
        cls, simulator: Simulator, period: Period, population: Population, slots: Slots, begin: float
    ) -> Self:
        """Collect the past of the period's ``population`` until the time ``begin``."""
        requests = period.requests
        assert requests
        logged = simulator.logged_slates or _NO_SLATES
        earlier = np.flatnonzero(logged.time < begin)

        # A user's history may hold their clicks from under an earlier history, so only this one's slates are added.
        slates = _slates_by_owner(logged.reader, earlier, requests.readers)
        slate_clicks = logged.articles.where(logged.is_clicked)
        slate_clicks = slate_clicks.sorted_by(slate_clicks.values)
        clicked = slate_clicks.take(slates.values)
        clicks = Ragged.grouped(slates.owners()[clicked.owners()], clicked.values, len(population))
        max_length = simulator.user_model.source.settings["MAX_ITEM_LIST_LENGTH"]

        seen_slates = _slates_by_owner(logged.user, earlier, requests.users)
        showings, shown_at = _showings(logged, seen_slates, population.histories, slots, begin)
        latest_clicks = clicks.take(np.arange(len(population)), last=max_length)
        return cls(showings, shown_at, latest_clicks, slates, logged.time, slate_clicks)


def _slates_by_owner(owner_of_slate: np.ndarray, slates: np.ndarray, owners: np.ndarray) -> Ragged:
    """Return, for each of ``owners``, those of the ``slates`` that are theirs by ``owner_of_slate``, in order."""
    return Ragged.grouped(owner_of_slate[slates], slates, count=owners.max() + 1).take(owners)


def _showings(
    logged: LoggedSlates, slates: Ragged, histories: Ragged, slots: Slots, begin: float
) -> tuple[csr_array, csr_array]:
    """Return the fields ``showings`` and ``shown_at``, for users with these ``slates`` and ``histories``."""
    shown = logged.articles.take(slates.values)
    on_slates = {
        "user": slates.owners()[shown.owners()],
        "slot": slots.of_articles(shown.values),
        "is_read": logged.is_clicked[logged.articles.places(slates.values)],
        "time": logged.time[slates.values][shown.owners()] - begin,
    }
    in_histories = {"user": histories.owners(), "slot": slots.of_articles(histories.values), "is_read": True}
    events = pd.concat([pd.DataFrame(on_slates), pd.DataFrame(in_histories)]).query("slot > 0")
    pairs = events.groupby(["user", "slot"]).agg(
        count=("is_read", "size"), is_read=("is_read", "any"), time=("time", "max")
    )
    places = (pairs.index.get_level_values("user"), pairs.index.get_level_values("slot"))
    counts = np.where(pairs["is_read"], CLICKED, pairs["count"].clip(upper=CLICKED - 1))
    shape = (len(histories), len(slots))
    return (
        csr_array((counts.astype(np.uint8), places), shape),
        csr_array((pairs["time"].fillna(0).to_numpy(np.float32), places), shape),
    )
