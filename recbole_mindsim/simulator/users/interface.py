"""The interface between the simulator and a user model. Nothing above this package knows which kind of model it has.

A ``UserModel`` holds what was learned, and does not change. It makes ``Users``, which hold the changing state of a
batch of simulated users.
"""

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
    from recbole_mindsim.runs.trained import TrainedModel

_DEFAULT_USER_MODEL = "recbole_mindsim.simulator.users.ranker:RankerUserModel"


@dataclass(frozen=True)
class Source:
    """What a user model is made from. It comes from a model that is fresh from training, or from a run folder."""

    bundled_name: str | None  # the name of a model that comes with the package, or None for a custom class
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    trained: Callable[[], "TrainedModel"]  # returns the whole trained model, and has to load RecBole for that
    device: torch.device

    def user_model(self, catalogue: Catalogue) -> "UserModel":
        """Build the user model for the articles of ``catalogue``.

        A bundled model may name its class under the key ``user_model`` of its YAML file. Every other model gets the
        class that works with any ranker.
        """
        properties = model_properties(self.bundled_name) if self.bundled_name else {}
        user_model_class = resolve_name(properties.get("user_model", _DEFAULT_USER_MODEL))
        # Drawing the initial weights must not disturb the random numbers of the caller's agent.
        with torch.random.fork_rng(devices=[]):
            return cast(UserModel, user_model_class(self, catalogue))


class Users(ABC):
    """The changing state of a batch of users.

    In every method, ``rows`` holds the indices of the users concerned, and the other arrays have an entry for each of
    them. Lists of articles are padded with 0.
    """

    reacts_within_slate: ClassVar[bool] = False
    """Whether ``pick`` changes the scores of the rest of a slate."""

    @abstractmethod
    def start(self, rows: np.ndarray, population: Population) -> None:
        """Replace the users ``rows`` with those of ``population``."""

    @abstractmethod
    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        """Return how much each user likes each of their articles ``news`` [rows, articles], in the same shape.

        The scores may have any scale, since the choice model fits a factor for them.
        """

    @abstractmethod
    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        """Add ``clicks`` [rows, clicks], oldest first, to what the users have read. This ends their slate."""

    def pick(self, rows: np.ndarray, news: np.ndarray, turn: int) -> None:  # noqa: B027
        """Note that each user has just clicked the article ``news`` [rows], on a slate that has not ended yet.

        ``turn`` is the number of this click on the slate, from 1. By default nothing happens.
        """

    def states(self, rows: np.ndarray) -> Tensor:
        """Return the features [rows, state size] from which the choice model predicts how readily each user stops."""
        return torch.zeros(len(rows), 0)


class Generator(Protocol):
    """Makes up users who are in no log."""

    def vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw ``count`` user vectors, as [users, size]. A user without a history has a vector of zeros."""

    def queries(self, vectors: np.ndarray) -> np.ndarray:
        """Return a query [users, size] for each user vector.

        The query's dot product with an article's vector says how likely that article is to be in the user's history.
        """


class UserModel(ABC):
    """What a run has learned about users' taste."""

    state_size = 0
    """The number of features that ``Users.states`` returns for each user."""

    generator: Generator | None = None
    """Makes up new users. Without a generator, the simulator's users are the logged ones."""

    may_overfit = True
    """Whether the scores may be much higher and more confident on the training days than later. If so, the overall
    click-through rate and the weight of the scores are calibrated on the validation days."""

    def __init__(self, source: Source, catalogue: Catalogue) -> None:
        self.source = source
        self.catalogue = catalogue
        self.device = source.device

    @abstractmethod
    def users(self, count: int) -> Users:
        """Allocate the state of ``count`` users. Each has to be started before it is used."""

    def at_impressions(self, population: Population, past: Past, rows: np.ndarray) -> Users:
        """Return a user for each of a log's impressions ``rows``, in the state that its reader had just before it.

        ``population`` has the reader of each impression as they were when the log began, and ``past`` has their clicks
        since. The users that are returned serve for one slate only.
        """
        users = self.users(len(rows))
        user_rows = np.arange(len(rows))
        users.start(user_rows, population)
        users.read(user_rows, past.log_clicks(rows))
        return users

    def encode(self, histories: Ragged) -> np.ndarray:
        """Return a user vector [users, size] for each history. By default it is the mean of the articles' vectors."""
        return histories.means(self.catalogue.news_vectors)


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return ``array`` as a float32 or int64 tensor on ``device``, sharing its memory where that is possible."""
    dtype = np.float32 if array.dtype.kind == "f" else np.int64
    return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(device)
