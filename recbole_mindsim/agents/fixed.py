"""The built-in policies, each as scores [users, pool] from a batched observation."""

import numpy as np

from recbole_mindsim.envs.view import EnvView
from recbole_mindsim.simulator.episodes import Observation
from recbole_mindsim.simulator.slates import dots, latest_news, unit, vector_sums

REPEAT_PENALTY = 2.0
"""What each earlier showing takes from a score, in standard deviations of the pool's scores."""


class Scorer:
    def __init__(self, view: EnvView) -> None:
        self.view = view

    def __call__(self, observation: Observation) -> np.ndarray:
        scores = self.interest(observation)
        centred = scores - scores.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.einsum("un,un->u", centred, centred) / centred.shape[1])[:, None]
        return np.asarray(centred / (deviation + 1e-9) - REPEAT_PENALTY * observation["shown"])

    def interest(self, observation: Observation) -> np.ndarray:
        raise NotImplementedError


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


class Popular(Scorer):
    """The click rate on the training days and among all simulated users so far. It ignores who the user is."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self.shown, self.clicks = (
            view.catalogue.shown_counts.astype(float),
            view.catalogue.click_counts.astype(float),
        )

    def interest(self, observation: Observation) -> np.ndarray:
        np.add.at(self.shown, observation["slate"], 1.0)
        np.add.at(self.clicks, observation["slate"], observation["clicks"].astype(float))
        pool, mean_rate = observation["pool"], self.clicks.sum() / self.shown.sum()
        return np.asarray((self.clicks[pool] + 25 * mean_rate) / (self.shown[pool] + 25))


class Content(Scorer):
    """The cosine to the mean of the history and the clicks so far."""

    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self._memory = ObservedClicks(view.users, view.catalogue.folder.settings()["MAX_ITEM_LIST_LENGTH"])
        self._vectors = unit(view.catalogue.news_vectors)

    def interest(self, observation: Observation) -> np.ndarray:
        user = vector_sums(self._vectors, self._memory.update(observation)[2])
        return dots(self._vectors, observation["pool"], user)


class Oracle(Scorer):
    """The simulator's own logits, with its penalties: the best slate for the next click."""

    def __call__(self, observation: Observation) -> np.ndarray:
        return self.view.true_logits()


class Lookahead(Oracle):
    """As ``Oracle``, but it gives up clicks now so as never to bore the user with a topic."""

    def __call__(self, observation: Observation) -> np.ndarray:
        logits, limit = self.view.true_logits(), self.view.topic_limit
        if limit is None:
            return logits
        topics = self.view.catalogue.topics[observation["pool"]]
        order = np.lexsort((-logits, topics), axis=1)
        ordered, too_many = np.take_along_axis(topics, order, axis=1), np.zeros(topics.shape, bool)
        past_the_limit = ordered[:, limit:] == ordered[:, :-limit]
        np.put_along_axis(too_many, order[:, limit:], past_the_limit, axis=1)
        return np.asarray(logits - 1000 * too_many)


SCORERS: dict[str, type[Scorer]] = {
    "popular": Popular,
    "content": Content,
    "oracle": Oracle,
    "lookahead": Lookahead,
}
