"""What a policy is inside the package, and the built-in ones."""

from abc import ABC, abstractmethod

import numpy as np

from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import best_slates, dots, latest_news, unit, vector_sums

REPEAT_PENALTY = 2.0
"""What each earlier showing takes from a score, in standard deviations of the pool's scores."""


class Chooser(ABC):
    """Picks the slates of one environment's users. ``Policy`` adds the exploration."""

    is_random = False

    def __init__(self, view: EnvView) -> None:
        self.view = view

    @abstractmethod
    def slates(self, observation: Observation) -> np.ndarray:
        """[users, slate]: indices into the pool. It gets each batched observation once, in turn."""

    def best(self, scores: np.ndarray) -> np.ndarray:
        return best_slates(scores, self.view.options.slate_size)

    def best_unseen(self, interest: np.ndarray, observation: Observation) -> np.ndarray:
        """By ``interest`` [users, pool] of any scale, less the penalty for earlier showings."""
        centred = interest - interest.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.einsum("un,un->u", centred, centred) / centred.shape[1])[:, None]
        return self.best(centred / (deviation + 1e-9) - REPEAT_PENALTY * observation["shown"])


class AtRandom(Chooser):
    is_random = True

    def slates(self, observation: Observation) -> np.ndarray:
        return np.tile(np.arange(self.view.options.slate_size), (self.view.users, 1))


class ObservedClicks:
    """Each user's history and clicks so far, as an agent can piece them together from observations."""

    def __init__(self, users: int, length: int) -> None:
        self._length, self._clicks = length, np.zeros((users, 1), np.int32)

    def update(self, observation: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The history, the clicks, and both joined, each cut to the latest and padded with 0."""
        continued = observation["slate"][:, :1] > 0
        self._clicks = self._join(self._clicks * continued, observation["slate"] * observation["clicks"])
        history = self._join(observation.get("history", self._clicks[:, :0]))
        return history, self._clicks, self._join(history, self._clicks)

    def _join(self, *parts: np.ndarray) -> np.ndarray:
        return latest_news(self._length, *parts)


class Popular(Chooser):
    """The click rate on the training days and among all simulated users so far. It ignores who the user is."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self.shown = view.catalogue.shown_counts.astype(float)
        self.clicks = view.catalogue.click_counts.astype(float)

    def slates(self, observation: Observation) -> np.ndarray:
        np.add.at(self.shown, observation["slate"], 1.0)
        np.add.at(self.clicks, observation["slate"], observation["clicks"].astype(float))
        pool, mean_rate = observation["pool"], self.clicks.sum() / self.shown.sum()
        return self.best_unseen((self.clicks[pool] + 25 * mean_rate) / (self.shown[pool] + 25), observation)


class Content(Chooser):
    """The cosine to the mean of the history and the clicks so far."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self._memory = ObservedClicks(view.users, view.longest_history)
        self._vectors = unit(view.catalogue.news_vectors)

    def slates(self, observation: Observation) -> np.ndarray:
        user = vector_sums(self._vectors, self._memory.update(observation)[2])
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
