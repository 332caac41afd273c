"""What the simulator asks of a user model. Nothing above this package knows which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.core.resolve import model_properties
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.features.past import Past
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.population import Population

if TYPE_CHECKING:  # a simulator opens without RecBole
    from recbole_mindsim.model.mindsim.clicks import ClickModel
    from recbole_mindsim.runs.trained import TrainedModel


@dataclass(frozen=True)
class Source:
    """What a user model is made from: a model that is fresh from training, or a run folder."""

    bundled_name: str | None  # None for a class of the user's own
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    trained: Callable[[], "TrainedModel"]  # this loads RecBole
    device: torch.device

    def user_model(self, catalogue: Catalogue) -> "UserModel":
        """The one that the key ``user_model`` of a bundled model's file names, or else the one for any ranker."""
        properties = model_properties(self.bundled_name) if self.bundled_name else {}
        kind = resolve_name(
            properties.get("user_model", "recbole_mindsim.simulator.users.ranker:RankerUserModel")
        )
        with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the agent's own seed
            return cast(UserModel, kind(self, catalogue))


class Users(ABC):
    """The changing state of a batch of users. ``rows`` picks some of them, and 0 pads a list of news."""

    reacts_within_slate: ClassVar[bool] = False
    """Whether ``pick`` changes the scores of the rest of a slate."""

    @abstractmethod
    def start(self, rows: np.ndarray, population: Population) -> None:
        """Replace the users ``rows`` with those of ``population``."""

    @abstractmethod
    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        """[rows, news]: how much each user likes their list of ``news``. The choice model fits the scale."""

    @abstractmethod
    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        """Take in ``clicks`` [rows, clicks], oldest first. This ends a slate."""

    def pick(self, rows: np.ndarray, news: np.ndarray, turn: int) -> None:  # noqa: B027
        """Each user has just clicked one ``news``, their click number ``turn`` on a slate that goes on."""

    def states(self, rows: np.ndarray) -> Tensor:
        """[rows, state size]: what the choice model may use to tell how readily each user stops."""
        return torch.zeros(len(rows), 0)


class Generator(Protocol):
    """Makes up users who are in no log."""

    def vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """[users, size], with zeros for a user without a history."""

    def queries(self, vectors: np.ndarray) -> np.ndarray:
        """[users, size]: its product with a news's vector says how likely that news is in the user's history."""


class UserModel(ABC):
    """What a run has learned about users' taste."""

    state_size = 0
    generator: Generator | None = None
    """Without one, the simulator's users are the logged ones."""
    may_overfit = True
    """Whether its scores may be much higher and surer on the training days than later. If so, the level of clicks
    and the weight of the scores are set on the validation days."""

    click_model: "ClickModel | None" = None
    """Networks that the compiled step can run by itself, which is far faster than asking ``users``."""

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        self.source, self.catalogue, self.device = source, catalogue, source.device

    @abstractmethod
    def users(self, count: int) -> Users:
        """Room for ``count`` users at a time."""

    def at_impressions(self, population: Population, past: Past, rows: np.ndarray) -> Users:
        """For one slate each: the readers of a log's impressions ``rows``, who began as ``population``."""
        users, everyone = self.users(len(rows)), np.arange(len(rows))
        users.start(everyone, population)
        users.read(everyone, past.log_clicks(rows))
        return users

    def plain_scores(
        self, user: Population, clicks: list[int], picked: list[int], news: list[int]
    ) -> tuple[Tensor, Tensor]:
        """The plain form of ``Users``, which keeps no state: the scores of ``news``, and the state, of one ``user``.

        They made ``clicks`` on earlier slates, and have ``picked`` some of this one.
        """
        users, row = self.users(1), np.arange(1)
        users.start(row, user)
        users.read(row, np.array([[*clicks, 0]]))
        for turn, each in enumerate(picked, 1):
            users.pick(row, np.array([each]), turn)
        return users.scores(row, np.array([news]))[0], users.states(row)[0]

    def encode(self, histories: Ragged) -> np.ndarray:
        """[users, size]: a vector for each history. By default it is the mean of its news."""
        return histories.means(self.catalogue.news_vectors)


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Float32 or int64, without a copy where the array is that already."""
    kind = np.float32 if array.dtype.kind == "f" else np.int64
    return torch.from_numpy(np.ascontiguousarray(array, kind)).to(device)
