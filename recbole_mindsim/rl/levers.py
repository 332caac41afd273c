"""An editor's levers, on any policy."""

import copy
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from recbole_mindsim.core.errors import InputError, excerpt, suggestion
from recbole_mindsim.core.resolve import checked
from recbole_mindsim.features.traffic import STORED_SIGNALS
from recbole_mindsim.rl.choosers import Chooser
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.site import Served
from recbole_mindsim.simulator.slates import best_slates

FRESH = "fresh"
Text = Annotated[str, BeforeValidator(str)]


class Edited:
    """A policy whose slates an editor changes. It stands wherever a policy can.

    Args:
        policy: Any that ``compare`` takes.
        pin: By place, from 1: the id of a news, or ``"fresh"`` for the newest that the reader has not been shown.
        cap: By category: the most news of it on a slate.
        exploration: The chance that each place then goes to a random candidate.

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

    @property
    def suffix(self) -> str:
        """As the levers are typed after a policy's name."""
        pins = (f"+pin={item}@{place}" for place, item in self.pin.items())
        caps = (f"+cap={section}:{most}" for section, most in self.cap.items())
        exploration = "" if self.exploration is None else f"+exploration={self.exploration:g}"
        return "".join([*pins, *caps, exploration])


class EditedChooser(Chooser):
    """Pinned news counts towards a cap, and outlasts it. A pool with too little else fills the slate beyond it."""

    def __init__(self, levers: Edited, chooser: Callable[[EnvView], Chooser], view: EnvView) -> None:
        super().__init__(view)
        categories, size, deeper = view.catalogue.categories, view.options.slate_size, copy.copy(view)
        for section in levers.cap.keys() - set(categories):
            raise InputError(
                f"No news has the category {excerpt(section)}.{suggestion(section, set(categories))}"
            )
        if max(levers.pin, default=0) > size:
            raise InputError(f"Nothing can be pinned to place {max(levers.pin)} of a slate of {size}.")
        self._caps = {
            view.catalogue.topics[categories.index(name)]: most for name, most in levers.cap.items()
        }
        self._pins = {
            place - 1: view.site.pin(item) if view.site and item != FRESH else 0
            for place, item in sorted(levers.pin.items(), key=lambda pin: pin[1] == FRESH)
        }
        deeper.places = view.options.pool_size
        self._chooser, self._rng = chooser(deeper), np.random.default_rng(0)
        self.learns = self._chooser.learns

    def learn(self, served: Served) -> None:
        self._chooser.learn(served)

    def learn_earlier(self, events: Any) -> None:
        self._chooser.learn_earlier(events)

    def require_scores_in_row_order(self) -> None:
        self._chooser.require_scores_in_row_order()

    def slates(self, observation: Observation) -> np.ndarray:
        pool, rows = observation["pool"], np.arange(len(observation["pool"]))[:, None]
        ranks, size = self._ranks(observation), self.view.options.slate_size
        slates = np.full((len(pool), size), -1)
        for place, news in self._pins.items():
            keys = (
                1.0 * (pool == news)
                if news
                else 1e6 - self.view.from_signals(_age) - 100.0 * observation["shown"]
            )
            keys[ranks < 0] = 0
            best, is_there = keys.argmax(axis=1), keys.max(axis=1) > 0
            slates[is_there, place], ranks[is_there, best[is_there]] = best[is_there], -1
        order = np.argsort(ranks, axis=1, kind="stable")
        topics, is_last = self.view.catalogue.topics[pool[rows, order]], np.zeros(pool.shape, bool)
        for topic, most in self._caps.items():
            is_last |= (topics == topic) & ((topics == topic).cumsum(axis=1) > most)
        rest = order[rows, best_slates(-2.0 * (ranks[rows, order] < 0) - is_last, size)]
        is_open = slates < 0
        return np.where(is_open, rest[rows, is_open.cumsum(axis=1) - 1], slates)

    def _ranks(self, observation: Observation) -> np.ndarray:
        """[users, pool]. What the policy does not name follows in random order."""
        ranks = 1e6 + self._rng.random(observation["pool"].shape)
        if not self._chooser.is_random:
            wanted = self._chooser.slates(observation)
            rows, places = np.indices(wanted.shape)
            np.minimum.at(ranks, (rows, wanted), places)
        return ranks


def _age(signals: np.ndarray) -> np.ndarray:
    return np.asarray(signals[..., STORED_SIGNALS.index("age")], float)
