"""A simulator: a user model, the behaviour model above it, and the days of its log."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.behaviour.response import Response
from recbole_mindsim.model.behaviour.visits import ReadingModel, VisitModel
from recbole_mindsim.simulator.engine import Engine
from recbole_mindsim.simulator.habits import Habits
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.interface import UserModel
from recbole_mindsim.simulator.users.population import Population

USER_CHECKS = ("realism", "copying", "histories")


@dataclass(frozen=True, eq=False)
class Period:
    """The moments and the logged users of one split."""

    population: Population
    times: np.ndarray  # [moments]
    news: np.ndarray  # [moments, news], padded with 0
    weights: np.ndarray  # [moments, news], how much it was being shown
    appeal: np.ndarray  # [moments, news], the logit of what other readers had just done with it
    signals: np.ndarray  # [moments, news, STORED_SIGNALS]
    list_lengths: np.ndarray  # how many logged lists had each length
    # For the site
    requests: LoggedRequests | None = None
    published: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [news]: when the log first showed it
    # With a model of visits
    span: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the first and the last time
    habits: Habits | None = None
    lengths: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # [news, 2], of reading

    @property
    def start(self) -> float:
        """The time of the period's first impression, as exactly as the simulator knows it."""
        return float(min(self.times[0], *self.span[:1], self.requests.begin if self.requests else np.inf))

    @property
    def largest_pool(self) -> int:
        """That every moment has news for, with the default turnover."""
        on_offer = np.count_nonzero(self.news, axis=1)
        return int(min(on_offer.min() - 1, np.median(on_offer) // 1.2))

    def usual(self, table: np.ndarray) -> np.ndarray:
        """[moments, ...]: the mean of ``table`` [moments, news, ...] over what was being shown."""
        return np.asarray(
            np.einsum("mn,mn...->m...", self.weights / self.weights.sum(axis=1, keepdims=True), table)
        )

    def typical_list_length(self, slate_size: int) -> float:
        """The length of list at which a slate holds the share of clicks that it does on average.

        That is the harmonic mean of the lists that are long enough to hold the slate.
        """
        counts = self.list_lengths[slate_size:]
        lengths = np.arange(len(counts)) + slate_size
        return float(counts.sum() / (counts / lengths).sum()) if counts.any() else float(slate_size)


@dataclass(frozen=True, eq=False)
class Simulator:
    name: str  # for messages: its folder, or else its log's name
    dataset: dict[str, Any]  # what results say of its log
    hides_labels: bool  # whether its signals were counted without clicks
    user_model: UserModel
    choice: ChoiceModel
    response: Response
    visits: VisitModel | None
    reading: ReadingModel | None
    periods: dict[str, Period]
    impressions_per_user: np.ndarray  # how many training users had each number
    generated: Population | None
    generated_habits: Habits | None = None
    failed_checks: tuple[str, ...] | None = None
    """The checks that the generated users clearly failed in training, or None if they could not be checked."""
    has_held_out_users: bool = False
    """Whether some training users were kept from the generator, so that its users can be compared with them."""
    generated_are_private: bool = False
    """Whether the generated users may be copies of real ones, and so are treated as real users' data."""

    @property
    def catalogue(self) -> Catalogue:
        return self.user_model.catalogue

    @cached_property
    def user_source(self) -> str:
        """Unless another is asked for. Without its file of users, a simulator has no logged ones to turn to."""
        if self.generated and self.failed_checks and self.period("train").population.histories.lengths.any():
            logging.getLogger(__name__).warning(
                "The generated users of %s can be told from real ones, so it plays the logged ones. "
                'user_source="generated" plays them all the same.',
                self.name,
            )
            return "log"
        return "generated" if self.generated else "log"

    @property
    def knows_places(self) -> bool:
        """Whether its log showed what the place in a list does."""
        return self.response.clicks.uses("place")

    def among(self, catalogue: Catalogue) -> "Simulator":
        """The same readers and the same choices, among other news."""
        return replace(self, user_model=self.user_model.source.user_model(catalogue))

    def engine(self, count: int) -> Engine:
        """Room for ``count`` users."""
        return Engine(self.user_model.users(count), self.choice)

    def engine_with(self, population: Population) -> Engine:
        """With these users in rows 0, 1 and so on."""
        engine = self.engine(len(population))
        engine.users.start(np.arange(len(population)), population)
        return engine

    def period(self, split: str) -> Period:
        if split not in self.periods:
            raise InputError(f"{self.name} has no {split} days.")
        return self.periods[split]

    def new_users(self, count: int, rng: np.random.Generator) -> Population:
        """Generated users or, where there are none, logged training users."""
        return (self.generated or self.period("train").population).drawn(count, rng)
