"""What a policy is inside the package, and the built-in ones."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.traffic import STORED_SIGNALS, WINDOWS
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.site import Served
from recbole_mindsim.simulator.slates import best_slates, dots, latest_news, unit, vector_sums

if TYPE_CHECKING:
    import pandas as pd

REPEAT_PENALTY = 2.0
"""What each earlier showing takes from a score, in standard deviations of the pool's scores."""


class Chooser(ABC):
    """Picks the slates of one environment's users. ``Policy`` adds the exploration."""

    is_random = False
    learns = False
    """Whether a site calls ``learn``."""

    def __init__(self, view: EnvView) -> None:
        self.view = view

    @abstractmethod
    def slates(self, observation: Observation) -> np.ndarray:
        """[users, places]: indices into the pool. It gets each observation of each user once, in turn."""

    def learn(self, served: Served) -> None:  # noqa: B027
        """From the slates that its site has shown since the last call."""

    def learn_earlier(self, events: "pd.DataFrame") -> None:  # noqa: B027
        """From the real log's days before its site's first."""

    def require_latest(self, observation: Observation, name: str) -> None:
        if not (self.view.site or np.array_equal(observation["pool"], self.view.observed("pool"))):
            raise InputError(
                f"{name} needs its environment's latest observation, and not a logged one: "
                "it also asks the environment for the time and for popularity."
            )

    def best(self, scores: np.ndarray) -> np.ndarray:
        return best_slates(scores, self.view.places)

    def best_unseen(self, interest: np.ndarray, observation: Observation) -> np.ndarray:
        """By ``interest`` [users, pool] of any scale, less the penalty for earlier showings."""
        centred = interest - interest.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.einsum("un,un->u", centred, centred) / centred.shape[1])[:, None]
        return self.best(centred / (deviation + 1e-9) - REPEAT_PENALTY * observation["shown"])


class AtRandom(Chooser):
    is_random = True

    def slates(self, observation: Observation) -> np.ndarray:
        return np.tile(np.arange(self.view.places), (len(observation["pool"]), 1))


class ObservedClicks:
    """Each user's history and clicks so far, as an agent can piece them together from observations."""

    def __init__(self, users: int, length: int) -> None:
        self._length, self._clicks = length, np.zeros((users, 1), np.int32)

    def update(
        self, observation: Observation, rows: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the users ``rows``: the history, the clicks, and both joined, each cut to the latest and padded with 0."""
        continued = observation["slate"][:, :1] > 0
        clicks = self._join(self._clicks[rows] * continued, observation["slate"] * observation["clicks"])
        if (wider := clicks.shape[1] - self._clicks.shape[1]) > 0:
            self._clicks = np.pad(self._clicks, ((0, 0), (0, wider)))
        self._clicks[rows, : clicks.shape[1]], self._clicks[rows, clicks.shape[1] :] = clicks, 0
        history = self._join(observation.get("history", clicks[:, :0]))
        return history, clicks, self._join(history, clicks)

    def _join(self, *parts: np.ndarray) -> np.ndarray:
        return latest_news(self._length, *parts)


class Popular(Chooser):
    """Recent click rates, with a bonus for news that has had few chances. It ignores who the user is."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        shown, clicks = view.catalogue.shown_counts, view.catalogue.click_counts
        rates = np.log((clicks / clicks.sum() * shown.sum() + 25) / (shown + 25), dtype=np.float32)
        self._tie_breakers = rates / 1000 * (not view.site)
        """The training days' rates. They decide alone where a simulator keeps no recent counts."""

    def slates(self, observation: Observation) -> np.ndarray:
        self.require_latest(observation, "popular")
        return self.best_unseen(
            self.view.from_signals(hopeful_rates) + self._tie_breakers[observation["pool"]], observation
        )


def hopeful_rates(signals: np.ndarray) -> np.ndarray:
    """The log of the click rate over the usual one, in the last hour, six hours and day, plus half its error."""
    rates, clicks = signals[..., : len(WINDOWS)], signals[..., STORED_SIGNALS.index("clicks, last day")]
    return np.asarray(rates.mean(axis=-1) + 0.5 * np.exp((rates[..., -1] - clicks) / 2))


class Content(Chooser):
    """The cosine to the mean of the history and the clicks so far."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self._memory = ObservedClicks(view.users, view.longest_history)
        self._vectors = unit(view.catalogue.news_vectors)

    def slates(self, observation: Observation) -> np.ndarray:
        user = vector_sums(self._vectors, self._memory.update(observation, self.view.rows)[2])
        return self.best_unseen(dots(self._vectors, observation["pool"], user), observation)


class Oracle(Chooser):
    """The simulator's own logits, with its penalties: the best slate for the next click."""

    def slates(self, observation: Observation) -> np.ndarray:
        return self.best(self.view.true_logits())


class Lookahead(Chooser):
    """As ``Oracle``, but it gives up clicks now so as never to bore the user with a topic."""

    def slates(self, observation: Observation) -> np.ndarray:
        logits, limit = self.view.true_logits(), self.view.topic_limit
        if not limit:
            return self.best(logits)
        topics = self.view.catalogue.topics[observation["pool"]]
        order = np.lexsort((-logits, topics), axis=1)
        ordered, too_many = np.take_along_axis(topics, order, axis=1), np.zeros(topics.shape, bool)
        past_the_limit = ordered[:, limit:] == ordered[:, :-limit]
        np.put_along_axis(too_many, order[:, limit:], past_the_limit, axis=1)
        return self.best(logits - 1000 * too_many)


BUILT_IN: dict[str, type[Chooser]] = {
    "random": AtRandom,
    "popular": Popular,
    "content": Content,
    "oracle": Oracle,
    "lookahead": Lookahead,
}
