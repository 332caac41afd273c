"""An editor's levers, which change the slates of any policy.

An ``OpenedPolicy`` is a policy that has been loaded. Its ``chooser`` is a function from a view to the ``Chooser`` that
ranks the pools there. In an observation, "pool" holds the candidates' article numbers, and "shown" how often the reader
has been shown each.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from recbole_mindsim.core.errors import InputError, excerpt, suggestion
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.policy import OpenedPolicy, PolicyWrapper
from recbole_mindsim.rl.served import Served
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.site.view import SiteView

FRESH = "fresh"
Text = Annotated[str, BeforeValidator(str)]

_UNRANKED = 1e6
"""Candidates that the policy does not rank get ranks from here up."""
_TAKEN = -1
"""This is the rank of a candidate that has been pinned, and the content of a position that is still open."""
_FRESHNESS_OFFSET = 1e6
"""This keeps every candidate's freshness above 0, as ``_pin_best`` requires."""
_FRESHNESS_LOST_PER_SHOWING = 100.0
"""For the pin "fresh", each earlier showing outweighs any difference in the log of the age."""


class Edited(PolicyWrapper):
    """A policy whose slates an editor changes. It stands wherever a policy can.

    Args:
        policy: Any that ``compare`` takes.
        pin: By position, from 1: an article's id, or ``"fresh"`` for the newest that the reader has not been shown.
        cap: By category: the most articles of it on a slate.
        exploration: The probability that each position then goes to a random candidate.

    Example:
        >>> Edited("popular", pin={1: "fresh"}, cap={"sports": 2})
    """

    @checked
    def __init__(
        self,
        policy: Any,
        pin: dict[PositiveInt, Text] | None = None,
        cap: dict[Text, NonNegativeInt] | None = None,
        exploration: Annotated[float, Field(ge=0, le=1)] | None = None,
    ) -> None:
        self.policy = policy
        self.pin = pin or {}
        self.cap = cap or {}
        self.exploration = exploration

    def wrap(self, inner: OpenedPolicy) -> OpenedPolicy:
        """Return ``inner`` with these levers applied. Its name gains them as the command line writes them."""
        name = inner.name
        name += "".join(f"+pin={item_id}@{position}" for position, item_id in self.pin.items())
        name += "".join(f"+cap={category}:{limit}" for category, limit in self.cap.items())
        edited = replace(inner, name=name)
        if self.exploration is not None:
            edited = replace(
                edited, name=f"{name}+exploration={self.exploration:g}", exploration=self.exploration
            )
        if self.pin or self.cap:
            edited = replace(edited, chooser=partial(EditedChooser, self, inner.chooser))
        if set(self.pin.values()) - {FRESH}:  # Only a site can put a named article into the pools.
            edited = replace(edited, needs_site=True)
        return edited


class EditedChooser(Chooser):
    """Applies the pins and the caps of ``levers`` to the ranking of the chooser that ``make_chooser`` returns.

    A pinned article counts towards its category's cap, but is shown even if it exceeds the cap. The cap is also
    exceeded where the pool has too few other articles to fill the slate.
    """

    def __init__(self, levers: Edited, make_chooser: Callable[[EnvView], Chooser], view: EnvView) -> None:
        super().__init__(view)
        categories = view.catalogue.categories
        slate_size = view.options.slate_size
        for category in levers.cap.keys() - set(categories):
            raise InputError(
                f"No article has the category {excerpt(category)}.{suggestion(category, set(categories))}"
            )
        if max(levers.pin, default=0) > slate_size:
            raise InputError(
                f"Nothing can be pinned to position {max(levers.pin)} of a slate of {slate_size}."
            )
        self._cap_by_topic = {
            view.catalogue.topics[categories.index(category)]: limit for category, limit in levers.cap.items()
        }
        # Positions count from 0 here. Named articles are placed first, so that "fresh" cannot take one of them.
        self._pinned_items: dict[int, int] = {}
        self._fresh_positions: list[int] = []
        for position, item_id in levers.pin.items():
            if item_id == FRESH:
                self._fresh_positions.append(position - 1)
            else:
                assert isinstance(view, SiteView)
                # ``site.pin`` puts the article into the readers' pools, and returns its item number.
                self._pinned_items[position - 1] = view.site.pin(item_id)
        # The policy is asked to rank the whole pool, so that runners-up can replace the articles over a cap.
        whole_pool_view = copy.copy(view)
        whole_pool_view.ranking_length = view.options.pool_size
        self._chooser = make_chooser(whole_pool_view)
        self._rng = np.random.default_rng(0)
        self.learns = self._chooser.learns
        self.faults = self._chooser.faults

    def learn(self, served: Served) -> None:
        """Pass the site's slates on to the edited policy."""
        self._chooser.learn(served)

    def learn_earlier(self, events: pd.DataFrame) -> None:
        """Pass the real log's events on to the edited policy."""
        self._chooser.learn_earlier(events)

    def require_scores_in_row_order(self, earlier_events: pd.DataFrame | None) -> None:
        """Have the edited policy check that its scores are in the order of its candidates' rows."""
        self._chooser.require_scores_in_row_order(earlier_events)

    def slates(self, observation: Observation) -> np.ndarray:
        """Place the pins, and fill the other positions in the policy's order as far as the caps allow."""
        pools = observation["pool"]
        ranks = self._ranks(observation)
        slates = np.full((len(pools), self.view.options.slate_size), _TAKEN)
        for position, item in self._pinned_items.items():
            assert isinstance(self.view, SiteView)
            site = self.view.site
            # A new article may have the pinned one's text, and so its article number, but not its item number.
            is_item = site.articles.item_numbers(site.pool_slots) == item
            _pin_best(slates, position, is_item.astype(float), ranks)
        for position in self._fresh_positions:
            freshness = (
                _FRESHNESS_OFFSET - self._log_ages() - _FRESHNESS_LOST_PER_SHOWING * observation["shown"]
            )
            _pin_best(slates, position, freshness * (pools > 0), ranks)

        users = np.arange(len(pools))[:, None]
        # Pinned candidates come first in this order, and so count towards the caps.
        order = np.argsort(ranks, axis=1, kind="stable")
        topics = self.view.catalogue.topics[pools[users, order]]
        is_over_cap = np.zeros(pools.shape, bool)
        for topic, limit in self._cap_by_topic.items():
            is_of_topic = topics == topic
            is_over_cap |= is_of_topic & (is_of_topic.cumsum(axis=1) > limit)
        is_pinned = ranks[users, order] == _TAKEN
        # The open positions take the candidates within their caps first, and then those over a cap. Pinned ones come
        # last, because they are on the slate already, and so does a pool's padding. Ties keep the policy's order.
        is_padding = pools[users, order] == 0
        priorities = np.select([is_pinned | is_padding, is_over_cap], [-2.0, -1.0], default=0.0)
        fillers = order[users, best_slates(priorities, slates.shape[1])]
        is_open = slates == _TAKEN
        return np.where(is_open, fillers[users, is_open.cumsum(axis=1) - 1], slates)

    def _log_ages(self) -> np.ndarray:
        """Return log(1 + age in hours) of each candidate, as [users, pool]. A site counts it from publication."""
        if isinstance(self.view, SiteView):
            site = self.view.site
            return np.log1p(site.articles.age_hours(site.pool_slots, site.now), dtype=float)
        return self.view.from_signals(_log_age)

    def _ranks(self, observation: Observation) -> np.ndarray:
        """Return the policy's rank of each candidate, as [users, pool]. Those that it leaves out follow at random."""
        ranks = _UNRANKED + self._rng.random(observation["pool"].shape)
        # A random chooser returns only placeholders, so its ranks stay random.
        if not self._chooser.is_random:
            ranking = self._chooser.slates(observation)
            users, positions = np.indices(ranking.shape)
            np.minimum.at(ranks, (users, ranking), positions)
        return ranks


def _pin_best(slates: np.ndarray, position: int, priorities: np.ndarray, ranks: np.ndarray) -> None:
    """Give ``position`` of each slate to the free candidate with the highest of ``priorities``, if that is above 0.

    The candidate is then marked as taken in ``ranks``. ``priorities`` and ``ranks`` are [users, pool].
    """
    priorities = np.where(ranks == _TAKEN, 0, priorities)
    has_candidate = priorities.max(axis=1) > 0
    best = priorities.argmax(axis=1)[has_candidate]
    slates[has_candidate, position] = best
    ranks[has_candidate, best] = _TAKEN


def _log_age(signals: np.ndarray) -> np.ndarray:
    """Return log(1 + age in hours) for each article, from its ``signals`` [..., STORED_SIGNALS]."""
    return np.asarray(signals[..., STORED_SIGNALS.index("age")], float)
