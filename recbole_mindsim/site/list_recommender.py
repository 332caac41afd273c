"""Plays a user's recommender that has ``recommend``, and so returns its own list of ids for each request.

An id that cannot be shown is skipped, and the later ones move up. Positions that stay empty get random candidates.
Both are counted in ``faults``. Each article of the site has a *slot*, and a request's *pool* holds its candidates.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.site.frames import COUNT_COLUMNS, list_columns
from recbole_mindsim.site.user_code import UserCodeChooser


class ListChooser(UserCodeChooser):
    """Shows each reader the first articles of their list that are among their candidates."""

    def slates(self, observation: Observation) -> np.ndarray:
        """Ask the recommender for the waiting readers' lists, and return each as indices into the reader's pool."""
        site = self._site
        waiting = self._waiting_requests(lengths=1)
        requests = pd.DataFrame(list_columns(waiting) | {"slate_size": self.view.options.slate_size})
        items = self._live_items()
        live_ids = pd.Index(items["item"].copy())
        result = self._call(
            "failed in recommend",
            self._recommender.recommend,
            requests,
            items,
            self._history_frame(site.rows),
        )
        ids = self._as_lists(result, waiting.numbers)

        requests_of_ids = ids.owners()
        live_indices = live_ids.get_indexer(ids.values)
        is_live = live_indices >= 0
        # This has the index of each slot in each request's pool, or -1.
        pool_indices = np.full((len(ids), len(site.counts)), -1, np.int32)
        np.put_along_axis(pool_indices, site.pool_slots, np.arange(site.pool_slots.shape[1]), axis=1)
        indices = np.where(is_live, pool_indices[requests_of_ids, site.live_slots[live_indices]], -1)
        is_repeated = (
            pd.Series(requests_of_ids * np.int64(len(live_ids)) + live_indices).duplicated().to_numpy()
        )
        is_usable = (indices >= 0) & ~is_repeated
        self._count_faults(ids, is_live, is_live & is_repeated, is_usable)

        # A pool is in random order, and equal scores keep that order.
        scores = np.zeros(site.pool_slots.shape)
        scores[requests_of_ids[is_usable], indices[is_usable]] = 1 / (1 + positions(ids.lengths)[is_usable])
        return self.best(scores)

    def _live_items(self) -> pd.DataFrame:
        """Return a row for each live article."""
        site = self._site
        slots = site.live_slots
        columns = self._item_columns(site.articles.item_numbers(slots))
        columns["age_hours"] = site.articles.age_hours(slots, site.now).astype(float)
        return pd.DataFrame(columns | dict(zip(COUNT_COLUMNS, site.counts[slots].T, strict=True)))

    def _as_lists(self, result: Any, request_numbers: np.ndarray) -> Ragged:
        """Turn the ``result`` of ``recommend`` into a list of ids, as text, for each request."""
        method = self._place_of("recommend")
        if isinstance(result, pd.Series):  # it may be indexed by request, or by row of ``requests``
            if result.index.name == "request" and result.index.isin(request_numbers).all():
                result = result.to_dict()
            else:
                result = result.sort_index() if result.index.dtype.kind == "i" else None
        if isinstance(result, Mapping):
            if not result.keys() <= set(request_numbers.tolist()):
                raise InputError(
                    f"{method} returned a dict whose keys are not the numbers in requests.request."
                )
            result = [result.get(number, []) for number in request_numbers.tolist()]
        lists = list(result) if _is_list(result) else []
        if len(lists) != len(request_numbers) or not all(map(_is_list, lists)):
            raise InputError(
                f"{method} should return a list of item ids for each of the {len(request_numbers)} rows of requests, "
                "in their order, or a dict of such lists by request."
            )
        id_lists = [[str(item_id) for item_id in item_ids] for item_ids in lists]
        ids = np.array([item_id for item_ids in id_lists for item_id in item_ids], object)
        return Ragged.from_lengths(ids, np.array([len(item_ids) for item_ids in id_lists]))

    def _count_faults(
        self, ids: Ragged, is_live: np.ndarray, is_repeated: np.ndarray, is_usable: np.ndarray
    ) -> None:
        """Count the ids that were skipped before their slate was full, and the positions that no id filled."""
        slate_size = self.view.options.slate_size
        usable_so_far = np.append(0, np.cumsum(is_usable))
        is_needed = usable_so_far[:-1] - usable_so_far[ids.offsets[:-1]].repeat(ids.lengths) < slate_size
        is_known = self._item_columns.are_known(ids.values[is_needed & ~is_live])
        self.faults.update(
            {
                "unknown ids": int((~is_known).sum()),
                "ids that were not live": int(is_known.sum()),
                "repeated ids": int((is_needed & is_repeated).sum()),
                "ids that the reader had read, or that a pool left out": int(
                    (is_needed & is_live & ~is_repeated & ~is_usable).sum()
                ),
                "positions that were filled at random": int(
                    np.maximum(slate_size - ids.like(is_usable).sums(), 0).sum()
                ),
            }
        )


def _is_list(value: Any) -> bool:
    """Return whether ``value`` holds several things, and is neither text nor a table with headings."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | pd.DataFrame)
