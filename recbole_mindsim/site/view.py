"""Shows a site to a policy as if it were an environment.

A *tick* is ten minutes of the site's clock, and ``site.now`` is the start of the present one. Each article of the
site's days has a *slot*, and ``site.pool_slots`` has those of the waiting requests' candidates.
"""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.signatures import has_method
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.site.frames import id_of_copy
from recbole_mindsim.site.list_recommender import ListChooser
from recbole_mindsim.site.logged import LoggedChooser
from recbole_mindsim.site.recommender import RecommenderChooser
from recbole_mindsim.site.site import Site


class SiteView(EnvView):
    """A view of the requests that a site is waiting to serve. Its signals are those of the site's traffic.

    ``logged_ids`` are the ids of the period's logged readers. With None, they are called "reader-0", "reader-1", etc.
    """

    is_site = True

    def __init__(self, site: Site, logged_ids: Sequence[str] | None = None) -> None:
        self.site = site
        self._logged_ids = logged_ids
        self._signals = np.zeros(0)
        self._signals_time = np.nan  # the start of the tick for which ``_signals`` was computed
        # This takes the place of ``EnvView.__init__``, and sets ``options``, ``catalogue`` and the like from the site.
        self._read_constants(len(site.audience))

    @property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        """The readers whose requests are waiting."""
        return self.site.rows

    @cached_property
    def user_ids(self) -> np.ndarray:
        """The id of every reader. A copy of a logged reader is another user, with a number after the id."""
        ids = []
        # ``user`` is the index of a logged reader. ``copy`` is 0 for that reader, 1 for their first copy, and so on.
        for user, copy in zip(self.site.audience.user, self.site.plan.copy_numbers, strict=True):
            logged_id = self._logged_ids[user] if self._logged_ids else f"reader-{user}"
            ids.append(id_of_copy(logged_id, copy))
        return np.array(ids, object)

    def recommender_chooser(self, recommender: Any, name: str) -> Chooser:
        """Return a chooser that asks a user's ``recommender`` for scores or, if it has no ``score``, for lists."""
        kind = RecommenderChooser if has_method(recommender, "score") else ListChooser
        return kind(recommender, name, self, self.site, self.user_ids)

    def logged_chooser(self) -> Chooser:
        """Return the chooser that imitates the log's recommender."""
        return LoggedChooser(self, self.site)

    def user_attributes(self, served: Served | None = None) -> pa.Table | None:
        """Return the attributes of the waiting readers, or of those of the ``served`` slates, if the log has any."""
        attributes = self.site.plan.requests.attributes
        if attributes is None:
            return None
        return attributes.take(served.logged_request if served else self.site.logged_requests)

    def observed(self, key: str) -> np.ndarray:
        """Return ``observation[key]`` for the readers whose requests are waiting."""
        return np.asarray(self.site.observation[key])

    def is_offered(self) -> np.ndarray:
        """Return which entries [rows, pool] of the waiting requests' pools are candidates, and not padding."""
        return self.site.pool_slots > 0

    def signal_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the signals of the site's articles at the start of this tick, and the row of each candidate."""
        site = self.site
        if self._signals_time != site.now:
            # Models learn this age from an article's first showing, which may be long after its publication.
            self._signals = site.traffic.signals(site.articles.hours_since_first_shown(site.now))
            self._signals_time = site.now
        return self._signals, site.pool_slots

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time of each waiting request, and the share of the site's days that is then left."""
        site = self.site
        times = site.request_times
        return times, (site.end - times) / (site.end - site.begin)

    def _answers(self, name: str) -> tuple[Any, ...]:
        """Return the site's attribute with the dotted ``name``, as a tuple of one.

        ``EnvView`` reads all that it knows through this method, and here the site takes the place of ``Episodes``.
        """
        return (operator.attrgetter(name)(self.site),)
