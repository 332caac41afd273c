"""Keeps the latest clicks of a site's readers, as a recommender may know them."""

import numpy as np

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.kernel.slates import fill_latest
from recbole_mindsim.site.site import Site


class Histories:
    """Each reader's last ``length`` clicks, as item numbers. A logged article's item number is its article number.

    Only a reader's last slate is looked at, so ``of`` has to be called for each of their requests.
    """

    def __init__(self, site: Site, length: int) -> None:
        self._site = site
        users = site.audience.user
        before_start = np.hstack(
            [site.plan.arrivals.population.histories.padded(users), site.plan.past.clicks.padded(users)]
        )
        self._items = Ragged.from_padded(before_start).fixed_width(length)
        self._counted_slates = np.zeros(len(users), np.int64)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Return the histories [rows, length] of the readers ``rows``, oldest first and padded with 0."""
        readers = self._site.readers
        slate_counts = readers.records["slates"][rows]
        is_new_click = (readers.state.clicks[rows] > 0) & (slate_counts > self._counted_slates[rows])[:, None]
        self._counted_slates[rows] = slate_counts
        new_clicks = self._site.last_items[rows] * is_new_click
        histories = np.zeros((len(rows), self._items.shape[1]), np.int32)
        fill_latest(np.concatenate([self._items[rows], new_clicks], axis=1, dtype=np.int32), histories)
        self._items[rows] = histories
        return histories
